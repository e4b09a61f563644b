#include "DerivedOps.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "te/Bounds.h"
#include "te/Print.h"
#include "te/Recurrence.h"
#include "te/Simplify.h"
#include "te/Surrogate.h"
#include "te/Walk.h"
#include "text/CarriedDefinitions.h"
#include "text/Names.h"
#include "text/Reader.h"

namespace irc::grad {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

Expr guardedRead(const Expr& e) {
  return e.op() == Op::Load ? te::padded(e.tensor(), e.args(), te::integer(e.dtype(), 0)) : e;
}

Expr clampedRead(const Expr& e) {
  if (e.op() != Op::Load) return e;
  Exprs indices = e.args();
  for (size_t d = 0; d < indices.size(); ++d) indices[d] = te::clamp(indices[d], 0, e.tensor().extents()[d] - 1);
  return te::simplify(e.with(std::move(indices)));
}

bool hasProvableReads(const Expr& body, const std::vector<Condition>& given) {
  try {
    te::checkReads(body, given);
    return true;
  } catch (const Error&) {
    return false;
  } catch (const OpenExtent&) {
    return false;
  }
}

/// Every read that counts is in range, as it was in the forward pass. Where the proof of that has been lost with the
/// guards that were around it, each read gets a guard of its own, or failing that a clamp.
Expr withProvableReads(const Expr& body, const std::vector<Condition>& given) {
  if (hasProvableReads(body, given)) return body;
  const Expr safe = te::transform(body, guardedRead);
  return hasProvableReads(safe, given) ? safe : te::transform(body, clampedRead);
}

/// The text of one definition. It numbers axes and open extents as they come, so that like layers get one text.
class Speller {
 public:
  /// The attributes that a call gives for the open extents.
  Attrs attrs;

  std::string definition(const te::Compute& compute, const std::vector<Condition>& conditions) {
    std::vector<std::string> params;
    std::set<std::string> taken;
    const auto declare = [&](const te::Tensor& tensor) {
      const std::string stem = text::isPlainWord(tensor.name()) ? tensor.name() : "x";
      std::string& name = tensorNames_[tensor.id()] = stem;
      for (int copy = 2; !taken.insert(name).second; ++copy) name = stem + std::to_string(copy);
      return fmt::format("%{}: {}", name, typeOf(tensor.dtype(), tensor.extents()));
    };
    std::ranges::transform(compute.inputs, std::back_inserter(params), declare);
    const te::Tensor self = te::ownResult(compute);
    const std::string binding = self ? fmt::format("let {} = ", declare(self)) : "";
    Extents shape;
    std::vector<std::string> indices;
    for (const Expr& axis : compute.axes) {
      shape.push_back(axis.size());
      indices.push_back(fmt::format("i{}", indices.size()));
      axes_[axis] = te::axis(indices.back(), renamed(axis.size()));
    }
    const Type result = typeOf(compute.body.dtype(), shape);
    std::string requirements;
    for (const Condition& each : conditions) {
      const Extent left = renamed(each.left());
      requirements +=
          fmt::format("  require {} {} {};\n", left, each.isEquality() ? "==" : "<=", renamed(each.right()));
    }
    const Expr body = te::transform(compute.body, [&](const Expr& e) { return spellable(e); });
    const te::Printed printed = te::print(
        {body}, "    ", {.tensorName = [&](const te::Tensor& tensor) { return tensorNames_.at(tensor.id()); }});
    for (const Attrs::Entry& attr : attrs) params.push_back(attr.first + ": int");
    return fmt::format("({}) -> {} {{\n{}  {}compute [{}] {{\n{}    {}\n  }}{}\n}}", fmt::join(params, ", "), result,
                       requirements, binding, fmt::join(indices, ", "), printed.lets, printed.roots[0],
                       self ? ";\n  %" + tensorNames_.at(self.id()) : "");
  }

 private:
  Extent renamed(const Extent& extent) {
    for (const Extent& each : extent.names()) {
      if (extents_.contains(each.name())) continue;
      const std::string name = fmt::format("n{}", attrs.size());
      extents_[each.name()] = Extent::named(name, each.min(), each.max(), each.typical());
      attrs.set(name, each);
    }
    return extent.with(extents_);
  }

  Type typeOf(DType dtype, Extents extents) {
    for (Extent& extent : extents) extent = renamed(extent);
    return {dtype, std::move(extents)};
  }

  Expr spellable(const Expr& e) {
    if (e.op() == Op::Extent) return renamed(e.size());
    if (e.op() == Op::Axis) {
      Expr& axis = axes_[e];
      if (!axis.defined()) axis = te::axis(fmt::format("k{}", reducedAxes_++), renamed(e.size()));
      return axis;
    }
    // The text has no `all` and `any`, but they are the extremes of bools.
    if (e.op() != Op::Reduce || e.dtype() != DType::Bool || e.combiner() < Op::And) return e;
    return te::reduce(e.combiner() == Op::And ? Op::Min : Op::Max, Exprs(e.args().begin() + 1, e.args().end()),
                      e.arg(0));
  }

  ExtentValues extents_;
  te::ExprMap<Expr> axes_;
  std::map<uint64_t, std::string> tensorNames_;
  int reducedAxes_ = 0;
};

}  // namespace

DerivedOps::DerivedOps(RegistryRef given) : given_(std::move(given)), registry_(std::make_shared<Registry>(*given_)) {}

Value DerivedOps::call(Builder& builder, const std::string& origin, const te::Compute& compute, const Values& operands,
                       const std::vector<Requirement>& requirements) {
  std::vector<Condition> conditions;
  for (const Requirement& requirement : requirements) conditions.push_back(requirement.condition);
  const Expr body = withProvableReads(te::simplify(te::withoutSurrogates(compute.body)), conditions);
  Speller speller;
  const OpRef& op = define(origin, speller.definition({compute.inputs, compute.axes, body}, conditions));
  return builder.call({&op, 1}, operands, speller.attrs);
}

const OpRef& DerivedOps::define(const std::string& origin, const std::string& definition) {
  OpRef& op = made_[{origin, definition}];
  if (op) return op;
  std::string name;
  while (name.empty() || !registry_->find(name).empty()) name = fmt::format("{}.grad{}", origin, ++counts_[origin]);
  const auto isShadowed = [&](std::string_view callee) {
    const std::span<const OpRef> meant = given_->find(callee);
    return !meant.empty() && !meant.front()->builtin;
  };
  const std::string written = fmt::format("/// A part of the gradient of {}.\nop {}{}", text::dottedNameText(origin),
                                          text::dottedNameText(name), definition);
  const auto source =
      std::make_shared<const Source>(Source{"<" + name + ">", text::withBuiltinPrefixes(written, isShadowed)});
  const OpRef read = readRelay(source, {.registry = given_}).registry->find(name).front();
  // A registry holds its own copy, and a definition in text needs the one that was read to live on.
  OpDef copy = *read;
  copy.infer = [read](const Call& call) { return read->infer(call); };
  return op = registry_->add(std::move(copy));
}

}  // namespace irc::grad
