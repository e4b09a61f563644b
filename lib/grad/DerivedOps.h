#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "irc/ir/Builder.h"

namespace irc::grad {

/// Makes operators of tensor expressions. Each is defined by its text, so a module that calls it prints and reads back.
class DerivedOps {
 public:
  explicit DerivedOps(RegistryRef given);

  /// The given operators, and those that have been made so far.
  RegistryRef registry() const { return registry_; }

  /// Calls an operator `ORIGIN.gradN` that computes `compute`, whose inputs are `operands`. It has the `requirements`
  /// of the node that it comes from, which may itself drop out of the gradient.
  Value call(Builder& builder, const std::string& origin, const te::Compute& compute, const Values& operands,
             const std::vector<Requirement>& requirements);

 private:
  /// `definition` is all that follows the name.
  const OpRef& define(const std::string& origin, const std::string& definition);

  RegistryRef given_;
  std::shared_ptr<Registry> registry_;
  /// By origin and definition.
  std::map<std::pair<std::string, std::string>, OpRef> made_;
  std::map<std::string, int> counts_;
};

}  // namespace irc::grad
