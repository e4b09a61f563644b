#pragma once

#include <vector>

#include "irc/target/Machine.h"
#include "irc/te/Expr.h"
#include "target/Intrinsics.h"

namespace irc::plan {

/// One of the products into which a step expands.
struct StepProduct {
  te::Expr value;
  /// It reuses its operands' registers, so it must follow the other products of its row.
  bool overwritesOperands = false;
};

/// How a contraction adds some terms to its accumulators. The tile search, the loop order and the emitter know a step
/// by this description alone. Code generation has its own table of the instructions for each intrinsic.
struct DotStep {
  /// Where the terms of one step are.
  enum class Layout : uint8_t {
    InLanes,      ///< Side by side in each 32-bit lane, first term lowest. The call is (sum, a, b).
    InRegisters,  ///< Each in a register of its own. The call is (the sum of their products, phase, plain).
  };

  Intrinsic intrinsic;
  DType operand;
  DType sum;

  /// Its shape: the terms of each result, and the vectors of results that belong together. Those take turns over as
  /// many steps, so a tile has a multiple of them, and a turn of its loop that many steps.
  int terms = 1;
  int vectors = 1;
  Layout layout = Layout::InLanes;

  /// How many turns of an FMA port it takes for one vector.
  double portTurns = 1;
  /// The least share of plain multiply-adds' time that it has been measured to take, where its other instructions keep
  /// the ports from being full.
  double leastShare = 0;
  /// If set, only a machine with this has one instruction for it. Elsewhere it needs a register and an addition more.
  bool Machine::* instruction = nullptr;
  /// If set, the registers that the operands of a tile of so many vectors take.
  int (*operandRegisters)(int vectors) = nullptr;
  /// If set, the loop IR never holds a call, but these products.
  std::vector<StepProduct> (*expand)(const Machine&, const te::Expr& call) = nullptr;

  bool isOneInstruction(const Machine& machine) const { return instruction == nullptr || machine.*instruction; }
  /// The steps of the reduction's axes that one call covers.
  int axisSteps() const { return layout == Layout::InRegisters ? terms : 1; }
};

const DotStep& dotStep(Intrinsic intrinsic);
/// The step that `term` of a sum calls, or a multiply-add for a product of floats; otherwise null.
const DotStep* dotStepOf(const te::Expr& term);

/// The sum of `product` over `term`, in steps whose terms are in registers. `column` numbers the results along the
/// vectors, and where `plain` holds the steps multiply as written.
te::Expr sumInSteps(const DotStep& step, const Machine& machine, const te::Expr& product, const te::Expr& term,
                    const te::Expr& column, const te::Expr& plain);
/// Whether vectors may run along `axis`, as far as the steps in `e` are concerned.
bool stepsAllowVectorsAlong(const te::Expr& e, const te::Expr& axis);

}  // namespace irc::plan
