#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "irc/loop/Ir.h"

namespace irc::loop {

/// Appends instructions to a kernel. A pure one is made once, in the outermost block that has its operands.
class IrBuilder {
 public:
  explicit IrBuilder(Kernel& kernel) : kernel_(kernel), open_(1) {}

  const Instr& operator[](Id id) const { return kernel_.instrs[id]; }
  Type type(Id id) const { return (*this)[id].type; }
  /// How many blocks enclose the current one.
  int depth() const { return static_cast<int>(open_.size()) - 1; }
  int depthOf(Id id) const { return homes_[id].depth; }
  /// Whether the block that holds `id` is still open.
  bool isVisible(Id id) const;

  /// Goes no further out than `outermost`.
  Id pure(Instr instr, int outermost = 0);
  /// Goes at the end of the current block.
  Id append(Instr instr);

  /// For the pure instructions that follow and stay in the current block.
  void setStrand(int strand) { strand_ = strand; }

  Id constant(const te::Expr& value, int lanes = 1);
  Id apply(te::Op op, DType dtype, std::vector<Id> args);
  Id convert(Id value, DType dtype);
  /// A scalar in every lane; a vector as it is.
  Id splat(Id value, int lanes);
  /// Lane `i` of the result is lane `pick(i)` of the sources joined.
  Id shuffle(std::vector<Id> sources, int lanes, const std::function<int(int)>& pick);
  /// Of a square matrix whose side is a power of two.
  std::vector<Id> transpose(std::vector<Id> rows);

  void loop(const std::string& name, Id begin, Id end, const std::function<void(Id)>& body);
  void branch(Id condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  /// A branch that no load may leave, since it could then read past an open extent.
  void guard(Id condition, const std::function<void()>& then);
  /// The depth of the innermost such branch, or 0.
  int guardDepth() const { return guardDepth_; }

  /// Removes what no store depends on, and hands the outermost block to the kernel.
  void finish();

 private:
  struct Scope {
    Block block;
    int serial = 0;
    bool isLoop = false;
  };
  struct Home {
    int depth;
    int serial;
  };
  using Key = std::tuple<Opcode, DType, int, std::vector<Id>, te::Op, int64_t, int, int, std::vector<int>>;

  Id create(Instr instr, int depth);
  Block nested(bool isLoop, const std::function<void()>& fill);

  Kernel& kernel_;
  std::vector<Scope> open_;
  std::vector<Home> homes_;
  std::map<Key, Id> numbered_;
  int scopes_ = 0;
  int strand_ = 0;
  int guardDepth_ = 0;
};

}  // namespace irc::loop
