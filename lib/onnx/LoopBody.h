#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "Site.h"

namespace irc::onnx {

/// How long a loop runs.
struct Trips {
  /// The most steps. Where data decide that, `count` has it.
  std::optional<Extent> steps;
  Term count = {};
  /// Whether the first step runs, and, in the body, whether the next does. Absent if all steps run.
  Term starts = {};
  Term goesOn = {};
};

/// Builds the body of one loop. Its methods take values of the function around it, and give values of the body.
class LoopBody {
 public:
  explicit LoopBody(const Site& site);
  LoopBody(const LoopBody&) = delete;
  LoopBody& operator=(const LoopBody&) = delete;

  Builder& builder() { return builder_; }
  /// The number of the step, from 0.
  const Term& step() const { return step_; }
  /// A value that each step hands to the next.
  Term carry(const Term& initial);
  /// For each step, one slice along axis 0.
  Term scan(const Term& rows, bool backwards);
  /// A value that is the same in all steps.
  Term use(const Term& outer);
  /// What `use` made a parameter of; absent for other parameters.
  Term usedAs(Value param) const;

  /// Adds the loop. `results` are the next carried values, then rows to stack. It gives the last of the former, and the
  /// stacks.
  Terms finish(const Terms& results, Trips trips);

 private:
  /// A parameter, and the value outside that it comes from.
  struct Link {
    Term inner;
    Term outer;
    bool backwards = false;
  };

  Term link(std::vector<Link>& links, std::string_view role, const Term& outer, Type type, bool backwards = false);
  // These have the order that a loop's operands have.
  std::vector<Link> links() const;
  Terms operands() const;
  FunctionRef ordered(const Function& body) const;

  Terms addLoop(const FunctionRef& body, const Trips& trips) const;
  Terms unrolled(const Function& body, int64_t steps) const;

  const Site& site_;
  Builder builder_;
  Term step_;
  std::vector<Link> carried_;
  std::vector<Link> scanned_;
  std::vector<Link> invariant_;
  std::map<Value, Term> used_;
};

}  // namespace irc::onnx
