#include "Values.h"

#include <algorithm>
#include <stdexcept>

#include "stage/IntrinsicCalls.h"
#include "te/OpenBounds.h"
#include "te/Print.h"

namespace irc::loop {
namespace {

using te::Expr;
using te::Op;

bool isNarrowIndex(const Expr& e) { return e.dtype() == DType::I64 && e.bounds().within(INT32_MIN + 1, INT32_MAX); }

/// Whether `e` can be computed from narrow operands, without computing it in 64 bits first.
bool narrows(const Expr& e) {
  if (!isNarrowIndex(e)) return false;
  if (e.op() == Op::Axis) return true;
  if (e.op() == Op::Cast) return !isFloat(e.arg(0).dtype());
  const bool arithmetic = (e.op() >= Op::Add && e.op() <= Op::Max) || e.op() == Op::Select;
  return arithmetic && std::all_of(e.args().end() - 2, e.args().end(), isNarrowIndex);
}

}  // namespace

Expr Values::define(const std::string& name, const Extent& extent, const Expr& value) {
  if (extent == 1) return 0;
  if (value.op() == Op::Const) return value;
  // A copy in this block keeps what relies on the range from being hoisted to where the range does not hold.
  const Id copy =
      ir_.append({.opcode = Opcode::Apply, .args = {emit(value), ir_.constant(0)}, .op = Op::Add, .name = name});
  Expr axis = te::axis(name, extent);
  bind(axis, copy);
  return axis;
}

bool Values::has(const Expr& e) const {
  const auto found = values_.find(e);
  return found != values_.end() && ir_.isVisible(found->second);
}

Expr Values::laneAxis(int count, int active) {
  Expr& axis = laneAxes_[{count, active}];
  if (!axis.defined()) {
    axis = te::axis("lane", active);
    lanesByAxis_[axis.id()] = {axis, count};
  }
  return axis;
}

Expr Values::maskedLaneAxis(int count, int active, const Expr& remaining) {
  const Id lane = ir_.pure({.opcode = Opcode::Iota, .type = {DType::I32, count}});
  const Id limit = ir_.convert(emit(te::minimum(remaining, active)), DType::I32);
  Expr axis = te::axis("lane", active);
  lanesByAxis_[axis.id()] = {axis, count, ir_.apply(Op::Lt, DType::Bool, {lane, limit})};
  return axis;
}

Lanes Values::lanesOf(const Expr& e) const {
  for (const Expr& axis : e.freeAxes()) {
    if (const auto found = lanesByAxis_.find(axis.id()); found != lanesByAxis_.end()) return found->second;
  }
  return {};
}

Id Values::emit(const Expr& e) {
  if (has(e)) return values_.at(e);
  const Id value = compute(e);
  return values_[e] = value;
}

Id Values::compute(const Expr& e) {
  if (e.op() == Op::Const) return ir_.constant(e);
  if (e.op() == Op::Extent) return extentValue(e.size());
  if (e.op() == Op::Load) return load(e, e.dtype());
  if (plan::isIntrinsic(e, Intrinsic::Word)) return word(e.arg(0));
  const int lanes = lanesOf(e).count;
  if (lanes > 1 && narrows(e)) return ir_.convert(narrow(e), DType::I64);
  if (e.op() == Op::Axis || e.op() == Op::Reduce) throw std::logic_error("lowering met the unbound " + te::print(e));

  const bool readsIndices = e.op() == Op::Cast || (e.op() >= Op::Eq && e.op() <= Op::Le);
  const bool inNarrow = lanes > 1 && readsIndices && std::all_of(e.args().begin(), e.args().end(), isNarrowIndex);
  std::vector<Id> args;
  for (const Expr& arg : e.args()) args.push_back(inNarrow ? narrow(arg) : emit(arg));
  if (e.op() == Op::Cast) return ir_.convert(args[0], e.dtype());
  if (e.op() != Op::Intrinsic) return operation(e.op(), e.dtype(), e, std::move(args));
  for (Id& arg : args) arg = ir_.splat(arg, lanes);
  return ir_.pure(
      {.opcode = Opcode::Intrinsic, .type = {e.dtype(), lanes}, .args = std::move(args), .bits = e.integer()});
}

Id Values::extentValue(const Extent& extent) {
  using Kind = Extent::Kind;
  if (extent.kind() == Kind::Named) {
    return ir_.pure({.opcode = Opcode::Load,
                     .args = {ir_.constant(0)},
                     .buffer = sources_.bufferOf(extent),
                     .active = 1,
                     .name = extent.name()});
  }
  constexpr Op kOps[] = {Op::Const, Op::Const, Op::Add, Op::Mul, Op::FloorDiv, Op::Min, Op::Max};
  const auto [a, b] = extent.operands();
  return emit(te::apply(kOps[static_cast<int>(extent.kind())], a, b));
}

Id Values::word(const Expr& first) {
  if (first.op() == Op::Load) return load(first, DType::I32);
  if (first.op() == Op::Select)
    return ir_.apply(Op::Select, DType::I32, {emit(first.arg(0)), word(first.arg(1)), word(first.arg(2))});
  // A word lies wholly inside its tensor or wholly in the padding.
  const bool bytes = byteSize(first.dtype()) == 1;
  const Expr bits = te::cast(DType::I32, te::reinterpret(bytes ? DType::U8 : DType::U16, first));
  return emit(bits * (bytes ? 0x01010101 : 0x00010001));
}

Id Values::operation(Op op, DType dtype, const Expr& e, std::vector<Id> args) {
  const bool divides = (op == Op::FloorDiv || op == Op::FloorMod) && e.dtype() == DType::I64;
  if (!divides || !te::isAtLeast(e.arg(0), 0) || !te::isAtLeast(e.arg(1), 1))
    return ir_.apply(op, dtype, std::move(args));
  const DType natural = isNarrowIndex(e.arg(0)) && isNarrowIndex(e.arg(1)) ? DType::U32 : DType::U64;
  for (Id& arg : args) arg = ir_.convert(arg, natural);
  return ir_.convert(ir_.apply(op == Op::FloorDiv ? Op::Div : Op::Mod, natural, std::move(args)), dtype);
}

Id Values::narrow(const Expr& e) {
  if (e.op() == Op::Const) return ir_.constant(te::integer(DType::I32, e.integer()));
  const int lanes = lanesOf(e).count;
  if (lanes == 1 || !narrows(e)) return ir_.convert(emit(e), DType::I32);
  if (e.op() == Op::Axis) return ir_.pure({.opcode = Opcode::Iota, .type = {DType::I32, lanes}});
  if (e.op() == Op::Cast) return ir_.convert(emit(e.arg(0)), DType::I32);
  if (const auto found = narrowed_.find(e); found != narrowed_.end() && ir_.isVisible(found->second))
    return found->second;
  std::vector<Id> args;
  for (const Expr& arg : e.args()) args.push_back(arg.dtype() == DType::Bool ? emit(arg) : narrow(arg));
  const Id value = operation(e.op(), DType::I32, e, std::move(args));
  return narrowed_[e] = value;
}

}  // namespace irc::loop
