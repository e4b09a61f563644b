#pragma once

#include <functional>
#include <string>

#include "IrBuilder.h"

/// Kernels that are no nest of loops around a formula, such as a sort, and so are written instruction by instruction.
namespace irc::loop {

/// A scalar or a vector of the kernel that is being written. Operators append instructions.
class Reg {
 public:
  Reg(IrBuilder& ir, Id id) : ir_(&ir), id_(id) {}

  IrBuilder& ir() const { return *ir_; }
  Id id() const { return id_; }
  DType dtype() const { return ir_->type(id_).dtype; }
  int lanes() const { return ir_->type(id_).lanes; }

  /// A scalar of the same dtype.
  Reg like(int64_t value) const { return {*ir_, ir_->constant(te::integer(dtype(), value))}; }
  Reg like(const Reg& value) const { return value; }
  Reg as(DType other) const { return {*ir_, ir_->convert(id_, other)}; }
  Reg splat(int count) const { return {*ir_, ir_->splat(id_, count)}; }
  /// Of a scalar: it and the numbers after it.
  Reg ramp(int count) const;
  /// The `count` lanes from `first` on that are `stride` apart.
  Reg pick(int first, int stride, int count) const;
  /// The lanes combined.
  Reg fold(te::Op op) const;
  Reg apply(te::Op op, const Reg& other) const;

 private:
  IrBuilder* ir_;
  Id id_;
};

#define IRC_REG_BINARY(name, op)           \
  template <typename T>                    \
  Reg name(const Reg& a, const T& b) {     \
    return a.apply(te::Op::op, a.like(b)); \
  }
IRC_REG_BINARY(operator+, Add)
IRC_REG_BINARY(operator-, Sub)
IRC_REG_BINARY(operator*, Mul)
IRC_REG_BINARY(operator/, FloorDiv)
IRC_REG_BINARY(operator&, And)
IRC_REG_BINARY(operator|, Or)
IRC_REG_BINARY(operator^, Xor)
IRC_REG_BINARY(operator<<, ShiftLeft)
IRC_REG_BINARY(operator>>, ShiftRight)
IRC_REG_BINARY(operator<, Lt)
IRC_REG_BINARY(operator<=, Le)
IRC_REG_BINARY(eq, Eq)
IRC_REG_BINARY(ne, Ne)
IRC_REG_BINARY(minimum, Min)
IRC_REG_BINARY(maximum, Max)
#undef IRC_REG_BINARY

Reg select(const Reg& condition, const Reg& then, const Reg& otherwise);
/// The lanes of `a` and of `b` in turns.
Reg interleave(const Reg& a, const Reg& b);

/// A register that a loop or a branch may change.
class Variable {
 public:
  Variable(const std::string& name, const Reg& initial);

  Reg operator*() const;
  void set(const Reg& value) const;

 private:
  Reg slot_;
};

/// Elements in memory. Loads and stores stay in the order in which they are written.
struct Array {
  int buffer;
  /// In bytes.
  Reg start;
  DType dtype;
  std::string name;

  /// The elements from `index` on.
  template <typename T>
  Array operator+(const T& index) const {
    return {buffer, start + start.like(index) * byteSize(dtype), dtype, name};
  }
  Reg load(int lanes = 1) const;
  void store(const Reg& value) const;
  template <typename T>
  Reg operator[](const T& index) const {
    return (*this + index).load();
  }
};

/// Runs `body` for each int64 from `begin` up to `end`.
void forRange(const std::string& name, const Reg& begin, const Reg& end, const std::function<void(Reg)>& body);
/// Covers the same range with as many vectors of the first of `widths` as fit, then of the next, and last with scalars.
void forVectors(const std::string& name, Reg begin, const Reg& end, std::vector<int> widths,
                const std::function<void(Reg first, int lanes)>& body);
void when(const Reg& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});

/// What a routine's task starts from.
struct Task {
  Reg number;
  std::function<Reg(const Extent&)> valueOf;
  std::function<Array(const te::Tensor&)> reads;
  std::function<Array(const te::Tensor&)> writes;
};

struct Routine {
  /// Stands for the schedule in profiles.
  std::string description;
  Extent tasks;
  std::function<void(const Task&)> write;
};

}  // namespace irc::loop
