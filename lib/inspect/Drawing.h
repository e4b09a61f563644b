#pragma once

#include <set>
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
    /// Its constant operands, which have no shapes of their own.
    std::string constants = {};
    /// The shapes that it reads, each once.
    std::vector<int> operands = {};
    std::vector<int> launches = {};
  };

  /// A shape or a box, which holds the shapes from `first` up to `end - 1`.
  struct Part {
    int first;
    int end;
    /// -1 for a shape.
    int box = -1;
  };

  struct Box {
    /// None for a fused group.
    std::vector<std::string> names;
    /// Operands come before their users.
    std::vector<Part> parts;
  };

  /// The inputs come first and the outputs last.
  std::vector<Shape> shapes;
  std::vector<Box> boxes;
  /// What is in no box.
  std::vector<Part> parts;
  /// Each launch's share of the time; empty without a profile.
  std::vector<double> shares;

  static Drawing of(const Compilation& compilation, const Profile& profile);
  /// Those of the shapes from `first` up to `end - 1`.
  std::set<int> launchesOf(int first, int end) const;
  double shareOf(int first, int end) const;
};

/// The operator of `node`, a node of `fn`, on its operands' types and with the attributes that are not at their
/// default.
std::string callText(const Function& fn, const Node& node);
/// Such as "float32 1×3×8".
std::string typeText(const Type& type);

}  // namespace irc::inspect
