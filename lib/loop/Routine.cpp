#include "Routine.h"

#include "te/Simplify.h"

namespace irc::loop {

using te::Op;

Reg Reg::ramp(int count) const {
  return count == 1 ? *this : *this + Reg(*ir_, ir_->pure({.opcode = Opcode::Iota, .type = {dtype(), count}}));
}

Reg Reg::pick(int first, int stride, int count) const {
  return {*ir_, ir_->shuffle({id_}, count, [&](int lane) { return first + lane * stride; })};
}

Reg Reg::fold(Op op) const {
  if (lanes() == 1) return *this;
  return {*ir_, ir_->pure({.opcode = Opcode::Fold, .type = {dtype(), 1}, .args = {id_}, .op = op})};
}

Reg Reg::apply(Op op, const Reg& other) const {
  const auto isNumber = [&](const Reg& x) { return x.lanes() == 1 && (*ir_)[x.id_].opcode == Opcode::Const; };
  const auto number = [&](const Reg& x) { return te::integer(x.dtype(), (*ir_)[x.id_].bits); };
  // Folding lets fixed extents decide which loops and branches are written at all.
  if (isNumber(*this) && isNumber(other)) {
    const te::Expr folded = te::simplify(te::apply(op, number(*this), number(other)));
    if (folded.op() == Op::Const) return {*ir_, ir_->constant(folded)};
  }
  return {*ir_, ir_->apply(op, op >= Op::Eq && op <= Op::Le ? DType::Bool : dtype(), {id_, other.id_})};
}

Reg select(const Reg& condition, const Reg& then, const Reg& otherwise) {
  return {then.ir(), then.ir().apply(Op::Select, then.dtype(), {condition.id(), then.id(), otherwise.id()})};
}

Reg interleave(const Reg& a, const Reg& b) {
  const int lanes = a.lanes();
  return {a.ir(), a.ir().shuffle({a.id(), b.id()}, 2 * lanes, [&](int i) { return i % 2 * lanes + i / 2; })};
}

Variable::Variable(const std::string& name, const Reg& initial)
    : slot_(initial.ir(), initial.ir().append({.opcode = Opcode::Variable,
                                               .type = {initial.dtype(), initial.lanes()},
                                               .args = {initial.id()},
                                               .name = name})) {}

Reg Variable::operator*() const {
  IrBuilder& ir = slot_.ir();
  return {ir, ir.append({.opcode = Opcode::Read, .type = ir.type(slot_.id()), .args = {slot_.id()}})};
}

void Variable::set(const Reg& value) const {
  IrBuilder& ir = slot_.ir();
  ir.append({.opcode = Opcode::Write, .type = ir.type(slot_.id()), .args = {slot_.id(), value.id()}});
}

Reg Array::load(int lanes) const {
  return {start.ir(), start.ir().append({.opcode = Opcode::Load,
                                         .type = {dtype, lanes},
                                         .args = {start.id()},
                                         .buffer = buffer,
                                         .active = lanes,
                                         .name = name})};
}

void Array::store(const Reg& value) const {
  start.ir().append({.opcode = Opcode::Store,
                     .type = {dtype, value.lanes()},
                     .args = {start.id(), value.as(dtype).id()},
                     .buffer = buffer,
                     .active = value.lanes(),
                     .name = name});
}

void forRange(const std::string& name, const Reg& begin, const Reg& end, const std::function<void(Reg)>& body) {
  IrBuilder& ir = begin.ir();
  const Instr& runs = ir[(begin < end).id()];
  if (runs.opcode == Opcode::Const && runs.bits == 0) return;
  ir.loop(name, begin.id(), end.id(), [&](Id index) { body({ir, index}); });
}

void forVectors(const std::string& name, Reg begin, const Reg& end, std::vector<int> widths,
                const std::function<void(Reg, int)>& body) {
  widths.push_back(1);
  for (const int lanes : widths) {
    const Reg count = (end - begin) / lanes;
    forRange(name, count.like(0), count, [&](Reg i) { body(begin + i * lanes, lanes); });
    begin = begin + count * lanes;
  }
}

void when(const Reg& condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  condition.ir().branch(condition.id(), then, otherwise);
}

}  // namespace irc::loop
