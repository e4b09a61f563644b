#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/driver/Compiler.h"

namespace irc {

/// One operator as a function of tensors, which compiles when a call needs it. Each set of attributes and dtypes gets
/// code for its first few shapes. After those, the extents that have varied are open, and compiling ends.
/// Copies share the code, and threads may share a function.
class OperatorFunction {
 public:
  /// Tensors are depth first. Where operands are tuples, `grouping` has an entry for each operand: the tuple's size, or
  /// `kTensor`.
  struct Operands {
    static constexpr int kTensor = -1;

    std::span<const Tensor> tensors;
    std::span<const int> grouping = {};
  };

  struct Result {
    /// Depth first.
    std::vector<Tensor> tensors;
    bool isTuple;
  };

  /// Throws `Error` if `compiler` has no operator of that name.
  OperatorFunction(Compiler compiler, const std::string& name);

  const Compiler& compiler() const;
  std::span<const OpRef> definitions() const;
  /// Compiles nothing. The types may be open.
  Type resultType(std::span<const Type> operands, const Attrs& attrs = {}) const;
  Result operator()(const Operands& operands, const Attrs& attrs = {}) const;
  int compileCount() const;

 private:
  class Variants;
  std::shared_ptr<Variants> variants_;
};

}  // namespace irc
