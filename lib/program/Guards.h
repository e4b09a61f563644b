#pragma once

#include <set>
#include <string>
#include <tuple>

#include "Layout.h"

namespace irc::program {

/// Lowering makes up names with a dot, which mean nothing to the user.
inline bool hasInternalName(const std::string& formula) { return formula.find('.') != std::string::npos; }

/// Adds a layout's guards, each once, with the words for their failures. A call reports the first that fails.
class Guards {
 public:
  Guards(Layout& layout, Formulas& formulas) : layout_(layout), formulas_(formulas) {}

  // `subject` says what the value is, such as "axis 1 of input 'x'".
  void requireRange(Quantity value, int64_t least, int64_t most, const std::string& subject, const SourceLoc& loc = {});
  void requireEqual(Quantity value, const Extent& expected, const std::string& subject, const SourceLoc& loc = {});
  void require(const Requirement& requirement);
  /// The value of `bytes`, held to the limit on a tensor's size.
  Quantity size(const Extent& bytes, const std::string& name);
  /// The same for a dense tensor, none of whose extents may be negative.
  Quantity size(DType dtype, const Extents& extents, const std::string& name);

 private:
  void requireSize(Quantity bytes, const Extent& formula, const std::string& name);
  void add(runtime::Guard guard, Refusal refusal, const Extents& involved);

  Layout& layout_;
  Formulas& formulas_;
  std::set<std::tuple<Quantity, Quantity, Quantity>> known_;
};

}  // namespace irc::program
