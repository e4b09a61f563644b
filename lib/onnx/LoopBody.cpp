#include "LoopBody.h"

#include <algorithm>
#include <utility>

#include "GraphImporter.h"
#include "Sizes.h"
#include "TripCount.h"
#include "ir/SetExtents.h"

namespace irc::onnx {
namespace {

/// So few steps compile about as fast as a loop, and fuse with what is around them.
constexpr int64_t kMostUnrolledSteps = 2;

bool requiresEqual(const Builder& builder, const Extent& a, const Extent& b) {
  const auto saysSo = [&](const Requirement& each) {
    return each.condition == Condition::equal(a, b) || each.condition == Condition::equal(b, a);
  };
  return std::ranges::any_of(builder.nodes(),
                             [&](const irc::Node& node) { return std::ranges::any_of(node.requirements, saysSo); });
}

/// Of two extents that an operator requires to be equal, its result has either. A carried value must keep its own.
Term withExtentsOf(const Term& carried, const Term& next) {
  const auto agree = [&](const Extent& a, const Extent& b) { return a == b || requiresEqual(next.builder(), a, b); };
  const bool fits = next.type().isTensor() && std::ranges::equal(carried.extents(), next.extents(), agree);
  return fits ? next.reshape(carried.extents()) : next;
}

/// The body of a conditional loop, for one that runs all its steps.
FunctionRef withoutCondition(const Function& body) {
  Builder builder(body.registry(), {}, {}, body.loc());
  Values arguments;
  for (const Value param : body.params()) {
    arguments.push_back(param.id == 1 ? builder.scalar(DType::Bool, 1) : builder.append(body[param]));
  }
  const Terms results = Term(builder, builder.inlineCall(body, arguments)).fields();
  return builder.finish(tuple(builder, {results.begin() + 1, results.end()}).value());
}

}  // namespace

LoopBody::LoopBody(const Site& site)
    : site_(site),
      builder_(site.builder().registry(), {}, {}, site.node().loc),
      step_(builder_, builder_.param("step", {DType::I64, {}})) {}

Term LoopBody::link(std::vector<Link>& links, std::string_view role, const Term& outer, Type type, bool backwards) {
  if (!outer.type().isTensor()) throw site_.error("it carries a sequence");
  Term inner(builder_, builder_.param(fmt::format("{}{}", role, links.size()), std::move(type)));
  links.push_back({inner, outer, backwards});
  return inner;
}

Term LoopBody::carry(const Term& initial) { return link(carried_, "state", initial, initial.type()); }

Term LoopBody::scan(const Term& rows, bool backwards) {
  return link(scanned_, "row", rows, {rows.dtype(), rows.extents(1, rows.rank())}, backwards);
}

Term LoopBody::use(const Term& outer) {
  Term& inner = used_[outer.value()];
  if (inner) return inner;
  if (isLiteral(outer)) return inner = {builder_, builder_.append(site_.builder()[outer.value()])};
  if (outer.type().isTensor()) return inner = link(invariant_, "outer", outer, outer.type());
  Terms fields = outer.fields();
  for (Term& field : fields) field = use(field);
  return inner = tuple(builder_, fields);
}

Term LoopBody::usedAs(Value param) const {
  const auto found = std::ranges::find(invariant_, param, [](const Link& each) { return each.inner.value(); });
  return found == invariant_.end() ? Term() : found->outer;
}

std::vector<LoopBody::Link> LoopBody::links() const {
  std::vector<Link> all = carried_;
  all.insert(all.end(), scanned_.begin(), scanned_.end());
  all.insert(all.end(), invariant_.begin(), invariant_.end());
  return all;
}

Terms LoopBody::operands() const {
  Terms all;
  for (const Link& each : links()) all.push_back(each.outer);
  return all;
}

Terms LoopBody::addLoop(const FunctionRef& body, const Trips& trips) const {
  Terms all = operands();
  if (!trips.steps) all.insert(all.begin(), trips.count);
  Shape backwards;
  for (size_t i = 0; i < scanned_.size(); ++i) {
    if (scanned_[i].backwards) backwards.push_back(static_cast<int64_t>(i));
  }
  Attrs attrs{{"carried", carried_.size()},
              {"scanned", scanned_.size()},
              {"backwards", backwards},
              {"conditional", static_cast<bool>(trips.starts)}};
  if (trips.steps) attrs.set("steps", *trips.steps);
  if (trips.starts || !trips.steps) attrs.set("extent", extentSetByData(site_, trips.steps.value_or(Extent::kLargest)));
  Terms outputs = Term(site_.builder(), site_.builder().loop(body, valuesOf(all), attrs)).fields();
  if (trips.starts) outputs.erase(outputs.begin());
  return outputs;
}

FunctionRef LoopBody::ordered(const Function& body) const {
  Builder builder(body.registry(), {}, {}, body.loc());
  // The parameters of `body` are in the order in which they were made.
  std::map<Value, const irc::Node*> made{{step_.value(), nullptr}};
  for (const Link& each : links()) made.emplace(each.inner.value(), nullptr);
  auto param = body.params().begin();
  for (auto& entry : made) entry.second = &body[*param++];

  std::map<Value, Value> copies{{step_.value(), builder.append(*made.at(step_.value()))}};
  for (const Link& each : links()) copies[each.inner.value()] = builder.append(*made.at(each.inner.value()));
  Values arguments;
  for (const auto& entry : copies) arguments.push_back(entry.second);
  return builder.finish(builder.inlineCall(body, arguments));
}

Terms LoopBody::unrolled(const Function& body, int64_t steps) const {
  Builder& builder = site_.builder();
  site_.spend(steps * std::ssize(body.nodes()));
  Terms state;
  for (const Link& each : carried_) state.push_back(each.outer);
  std::vector<Terms> rows(body.resultType().fields().size() - state.size());
  for (int64_t step = 0; step < steps; ++step) {
    Terms arguments{number(builder, step)};
    arguments.insert(arguments.end(), state.begin(), state.end());
    for (const Link& each : scanned_)
      arguments.push_back(pick(each.outer, 0, each.backwards ? steps - 1 - step : step));
    for (const Link& each : invariant_) arguments.push_back(each.outer);
    const Terms results = Term(builder, builder.inlineCall(body, valuesOf(arguments))).fields();
    std::copy_n(results.begin(), state.size(), state.begin());
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(results[state.size() + i]);
  }
  for (const Terms& each : rows) state.push_back(stack(each, 0));
  return state;
}

Terms LoopBody::finish(const Terms& results, Trips trips) {
  Terms fields = results;
  for (size_t i = 0; i < carried_.size(); ++i) fields[i] = withExtentsOf(carried_[i].inner, fields[i]);
  if (trips.starts) {
    carry(trips.starts);
    std::rotate(carried_.begin(), carried_.end() - 1, carried_.end());
    fields.insert(fields.begin(), trips.goesOn);
  }
  FunctionRef body = ordered(*builder_.finish(tuple(builder_, fields).value()));
  // Adding the loop checks the body's types, which the better forms rely on.
  Terms outputs = addLoop(body, trips);
  if (!trips.steps || trips.steps->isOpen()) return outputs;
  if (trips.starts) {
    const std::optional<int64_t> steps = countSteps(site_, *body, operands(), carried_.size(), trips.steps->value());
    if (!steps) return outputs;
    trips = {.steps = *steps};
    carried_.erase(carried_.begin());
    body = withoutCondition(*body);
    outputs = addLoop(body, trips);
  }
  const int64_t steps = trips.steps->value();
  return steps > 0 && steps <= kMostUnrolledSteps && extentsSetIn(*body).empty() ? unrolled(*body, steps) : outputs;
}

}  // namespace irc::onnx
