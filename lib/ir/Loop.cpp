#include "Loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "SetExtents.h"
#include "Signature.h"

namespace irc {
namespace {

std::optional<Extent> optionalExtent(const Attr& value) {
  return value.isNone() ? std::nullopt : std::optional(value.extent());
}

class LoopChecker {
 public:
  LoopChecker(Node& loop, const std::vector<Node>& graph) : loop_(loop), body_(*loop.callee), graph_(graph) {}

  void run() {
    loop_.attrs = completeAttrs(loopSignature(), loop_.attrs, loop_.loc);
    checkCounts();
    const LoopParts parts(loop_);
    checkControls(parts);
    checkParameters(parts);
    loop_.type = resultType(parts);
  }

 private:
  template <typename... Args>
  Error failure(fmt::format_string<Args...> format, Args&&... args) const {
    return error(loop_.loc, "loop: {}", fmt::format(format, std::forward<Args>(args)...));
  }

  const Type& typeOf(Value value) const { return graph_[value.id].type; }

  void require(const Condition& condition, const std::string& message) {
    if (condition.neverHolds()) throw failure("{}", message);
    if (!condition.alwaysHolds()) loop_.requirements.push_back({condition, "loop: " + message, loop_.loc});
  }

  /// What `LoopParts` relies on.
  void checkCounts() const {
    const Attrs& attrs = loop_.attrs;
    for (const char* name : {"carried", "scanned", "backwards"}) {
      if (attrs[name].isOpen()) throw failure("'{}' cannot depend on an extent", name);
    }
    int64_t left = std::ssize(loop_.operands);
    if (attrs["steps"].isNone() && left-- == 0) throw failure("it needs 'steps', or a count as its first operand");
    for (const char* name : {"carried", "scanned"}) {
      const int64_t count = attrs[name].integer();
      if (count < 0 || count > left) throw failure("'{}' is {}, but {} operands are left for it", name, count, left);
      left -= count;
    }
    const int64_t scanned = attrs["scanned"].integer();
    for (const int64_t position : attrs["backwards"].integers()) {
      if (position < 0 || position >= scanned)
        throw failure("'backwards' lists {}, but {} operands are scanned", position, scanned);
    }
    for (size_t i = 0; i < loop_.operands.size(); ++i) {
      const Type& type = typeOf(loop_.operands[i]);
      if (!type.isTensor()) throw failure("operand {} must be a tensor, but is the tuple {}", i + 1, type);
    }
  }

  void checkControls(const LoopParts& parts) {
    if (parts.steps) require(Condition::atMost(0, *parts.steps), fmt::format("it cannot take {} steps", *parts.steps));
    if (parts.count && typeOf(*parts.count) != Type(DType::I64, {}))
      throw failure("without 'steps', operand 1 must be an int64 scalar, but is {}", typeOf(*parts.count));
    if (parts.count && !parts.scanned.empty()) throw failure("it needs 'steps' to scan its operands");
    if (parts.isConditional && (parts.carried.empty() || typeOf(parts.carried[0]) != Type(DType::Bool, {})))
      throw failure("the first carried value of a conditional loop must be a bool scalar");
    if (parts.extent && !parts.dependsOnData())
      throw failure("it always takes {} steps, so it sets no 'extent'", *parts.steps);
  }

  Type rowOf(Value scanned, const Extent& steps) {
    const Type& type = typeOf(scanned);
    if (type.rank() == 0) throw failure("it cannot scan the scalar {}", type);
    require(Condition::equal(type.extent(0), steps), fmt::format("it takes {} steps, but scans {}", steps, type));
    const Extents extents = type.extents();
    return {type.dtype(), Extents(extents.begin() + 1, extents.end())};
  }

  void checkParameters(const LoopParts& parts) {
    std::vector<Type> wanted{Type(DType::I64, {})};
    for (const Value value : parts.carried) wanted.push_back(typeOf(value));
    for (const Value value : parts.scanned) wanted.push_back(rowOf(value, *parts.steps));
    for (const Value value : parts.invariant) wanted.push_back(typeOf(value));
    if (body_.params().size() != wanted.size()) {
      throw failure("the body must take {} parameters, but takes {}", wanted.size(), body_.params().size())
          .hint(
              "they are the step's number, the carried values, a row of each scanned operand, and the other operands");
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Node& parameter = body_[body_.params()[i]];
      if (parameter.type == wanted[i]) continue;
      Error mismatch =
          failure("the body's parameter %{} is {}, but gets {}", parameter.name, parameter.type, wanted[i]);
      if (parameter.loc) throw std::move(mismatch).note(parameter.loc, "the parameter is declared here");
      throw Error(std::move(mismatch));
    }
  }

  Type resultType(const LoopParts& parts) const {
    const Type& given = body_.resultType();
    std::vector<Type> fields = given.fields();
    if (given.isTensor() || fields.size() < parts.carried.size() || !std::ranges::all_of(fields, &Type::isTensor)) {
      throw failure("the body must give a tuple of tensors that starts with the {} carried, but gives {}",
                    parts.carried.size(), given);
    }
    for (size_t i = 0; i < parts.carried.size(); ++i) {
      if (fields[i] != typeOf(parts.carried[i]))
        throw failure("carried value {} starts as {}, but the body gives {}", i + 1, typeOf(parts.carried[i]),
                      fields[i]);
    }
    const ExtentValues local = extentsSetIn(body_);
    for (const auto& [name, extent] : namedExtents(Node{.type = given})) {
      if (local.contains(name)) throw failure("the body gives {}, but '{}' may differ from step to step", given, name);
    }
    const std::optional<Extent>& rows = parts.dependsOnData() ? parts.extent : parts.steps;
    for (Type& field : std::span(fields).subspan(parts.carried.size())) {
      if (!rows) throw failure("the data decide how many rows it stacks, so it needs a name for that in 'extent'");
      Extents extents = field.extents();
      extents.insert(extents.begin(), *rows);
      field = Type(field.dtype(), std::move(extents));
    }
    return Type::tuple(std::move(fields));
  }

  Node& loop_;
  const Function& body_;
  const std::vector<Node>& graph_;
};

}  // namespace

const OpDef& loopSignature() {
  static const OpDef signature{.name = "loop",
                               .attrs = {{"steps", AttrKind::Int, Attr()},
                                         {"carried", AttrKind::Int, Attr(0)},
                                         {"scanned", AttrKind::Int, Attr(0)},
                                         {"backwards", AttrKind::Ints, Attr(Attr::List())},
                                         {"conditional", AttrKind::Bool, Attr(false)},
                                         {"extent", AttrKind::Int, Attr()}}};
  return signature;
}

LoopParts::LoopParts(const Node& loop)
    : steps(optionalExtent(loop.attrs["steps"])),
      isConditional(loop.attrs["conditional"].flag()),
      extent(optionalExtent(loop.attrs["extent"])) {
  std::span<const Value> rest = loop.operands;
  const auto take = [&](int64_t size) { return std::exchange(rest, rest.subspan(size)).first(size); };
  if (!steps) count = take(1).front();
  carried = take(loop.attrs["carried"].integer());
  scanned = take(loop.attrs["scanned"].integer());
  invariant = rest;
  isBackwards.resize(scanned.size());
  for (const int64_t position : loop.attrs["backwards"].integers()) isBackwards[position] = true;
}

void inferLoop(Node& loop, const std::vector<Node>& graph) { LoopChecker(loop, graph).run(); }

}  // namespace irc
