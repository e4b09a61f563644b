#pragma once

#include <string>
#include <vector>

#include "irc/inspect/View.h"

namespace irc::inspect {

/// The final graph, with each call drawn as a box around its function's nodes.
struct Drawing {
  struct Shape {
    /// An operator's name, or that of an input or an output.
    std::string title;
    Type type;
    /// The operator on its operands' types, with its attributes.
    std::string call;
    /// The source's name for the value, if any.
    std::string name;
    SourceLoc loc;
    bool isOperator = false;
  };

  /// Number i has the id "n<i>" in `dot`.
  std::vector<Shape> shapes;
  std::string dot;

  static Drawing of(const Compilation& compilation, const Profile& profile);
  /// Runs Graphviz.
  std::string svg() const;
};

/// The operator of `node`, a node of `fn`, on its operands' types and with the attributes that are not at their
/// default.
std::string callText(const Function& fn, const Node& node);
/// Such as "float32 1×3×8".
std::string typeText(const Type& type);

}  // namespace irc::inspect
