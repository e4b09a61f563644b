#include "RecordedLoop.h"

#include <algorithm>
#include <span>
#include <utility>

#include "Backward.h"
#include "ir/Loop.h"
#include "irc/ops/Term.h"

namespace irc::grad {
namespace {

using ops::Term;

/// The loop of the backward pass, whose operands must be added in their order: carried, scanned, invariant.
class BackwardLoop {
 public:
  Builder body;

  explicit BackwardLoop(Builder& outer) : body(outer.registry(), {}, {}, outer.loc()), outer_(outer) {
    body.param({}, {DType::I64, {}});
  }

  /// Each of these gives the body's parameter.
  Value carry(Value first) {
    ++carried_;
    return pass(first);
  }
  Value scan(Value rows, bool fromEnd) {
    if (fromEnd) backwards_.push_back(scanned_);
    ++scanned_;
    operands_.push_back(rows);
    const Extents extents = outer_.type(rows).extents();
    return body.param({}, {outer_.type(rows).dtype(), Extents(extents.begin() + 1, extents.end())});
  }
  Value pass(Value operand) {
    operands_.push_back(operand);
    return body.param({}, outer_.type(operand));
  }

  Values finish(const Extent& steps, Values results) {
    const Attrs attrs{{"steps", steps}, {"carried", carried_}, {"scanned", scanned_}, {"backwards", backwards_}};
    return leavesOf(outer_, outer_.loop(body.finish(body.tuple(std::move(results))), operands_, attrs));
  }

 private:
  Builder& outer_;
  Values operands_;
  int64_t carried_ = 0;
  int64_t scanned_ = 0;
  std::vector<int64_t> backwards_;
};

}  // namespace

RecordedLoop::RecordedLoop(Builder& builder, Node loop) : builder_(builder), loop_(std::move(loop)) {
  const Function& step = *loop_.callee;
  Builder body(builder.registry(), {}, {}, step.loc());
  Values params;
  for (const Value param : step.params()) params.push_back(body.append(step[param]));
  Values fields = leavesOf(body, body.inlineCall(step, params));
  const auto given = std::ssize(fields);
  fields.insert(fields.end(), params.begin(), params.begin() + 1 + std::ssize(LoopParts(loop_).carried));
  builder.setLoc(loop_.loc);
  const Values all = leavesOf(builder, builder.loop(body.finish(body.tuple(fields)), loop_.operands, loop_.attrs));
  value_ = builder.tuple({all.begin(), all.begin() + given});
  records_.assign(all.begin() + given, all.end());
}

/// It carries the gradients of the carried values, and those of the invariants so far. It stacks those of the rows.
Gradients RecordedLoop::gradients(DerivedOps& ops, const Gradients& incoming, const std::vector<bool>& varies) const {
  const LoopParts parts(loop_);
  const Values& operands = loop_.operands;
  const size_t firstScanned = parts.carried.size();
  const size_t firstInvariant = firstScanned + parts.scanned.size();
  // A carried value may start as a constant, and vary from the second step on.
  std::vector<bool> wanted;
  for (size_t i = 0; i < operands.size(); ++i)
    wanted.push_back(isFloat(builder_.type(operands[i]).dtype()) && (i < firstScanned || varies[i]));

  BackwardLoop backward(builder_);
  Builder& body = backward.body;
  const std::vector<Type> fields = loop_.callee->resultType().fields();
  Gradients ofFields(fields.size());
  Gradients totals(operands.size());
  std::vector<size_t> order;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!wanted[i] || (i >= firstScanned && i < firstInvariant)) continue;
    order.push_back(i);
    const Type type = builder_.type(operands[i]);
    if (i >= firstInvariant) {
      totals[i] = backward.carry(zerosOf(builder_, {isHalf(type.dtype()) ? DType::F32 : type.dtype(), type.extents()}));
    } else {
      const std::optional<Value>& last = incoming[i];
      ofFields[i] = backward.carry(last ? *last : zerosOf(builder_, type));
    }
  }
  Values arguments;
  for (const Value record : records_) arguments.push_back(backward.scan(record, true));
  for (size_t i = 0; i < parts.scanned.size(); ++i) {
    arguments.push_back(backward.scan(parts.scanned[i], !parts.isBackwards[i]));
    if (wanted[firstScanned + i]) order.push_back(firstScanned + i);
  }
  for (size_t i = firstScanned; i < fields.size(); ++i) {
    if (const std::optional<Value>& stack = incoming[i]) ofFields[i] = backward.scan(*stack, true);
  }
  for (const Value operand : parts.invariant) arguments.push_back(backward.pass(operand));

  wanted.insert(wanted.begin(), false);  // The step's number.
  const Gradients ofStep = addBackwardPass(body, ops, *loop_.callee, arguments, ofFields, wanted, loop_.name);
  Values results;
  for (const size_t i : order) {
    const std::optional<Value>& found = ofStep[i + 1];
    const Term part(body, found ? *found : zerosOf(body, body.type(arguments[i + 1])));
    const std::optional<Value>& total = totals[i];
    results.push_back(total ? Term(body, *total) + part.cast(body.type(*total).dtype()) : part);
  }
  const Values outcome = backward.finish(loop_.attrs["steps"].extent(), std::move(results));

  Gradients all(operands.size());
  for (size_t k = 0; k < order.size(); ++k) {
    const size_t i = order[k];
    const bool isReversed = i >= firstScanned && i < firstInvariant && !parts.isBackwards[i - firstScanned];
    const Term gradient = Term(builder_, outcome[k]).cast(builder_.type(operands[i]).dtype());
    all[i] = (isReversed ? gradient.call("reverse", {{"axis", 0}}) : gradient).value();
  }
  return all;
}

}  // namespace irc::grad
