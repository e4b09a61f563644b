#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "Statics.h"
#include "ir/ReadOptions.h"

namespace irc::text {

/// The parameters of a function that nothing calls, whose types come from the text and from the options.
struct EntryParams {
  /// What the names in their types stand for.
  Statics statics;
  /// Nothing for one whose use must decide its type.
  std::vector<std::optional<Type>> types;
};

/// The named extents of one file, which all its functions may use. Each is a number if the options decide it.
class ModuleExtents {
 public:
  ModuleExtents(const SyntaxTree& tree, const ReadOptions& options);

  const NameStack<Attr>& values() const { return values_; }
  /// Adds the names in the types of the parameters. Each `?` gets a name of its own.
  EntryParams addParams(const FunctionSyntax& function);
  /// Adds a name that is declared, or that a node sets, unless it is known.
  void introduce(std::string_view name, Range where);
  /// Once all names are added: throws `Error` if the options give an extent that is none of them.
  void checkGivenNames() const;

 private:
  /// The function's parameters, with a name for each `?`.
  using Params = std::vector<Binding>;

  void checkShapeNames() const;
  void nameUnknowns(Syntax& type, const std::string& stem);
  std::string_view freshName(std::string name);
  std::optional<Extent> givenExtent(std::string_view name, const Params& params) const;
  bool staysOpen(std::string_view name) const;
  Statics decideNames(const Params& params) const;
  Extent valueOf(std::string_view name, const Params& params, Range where);
  void checkRange(std::string_view name, const Extent& value, Range where) const;
  std::optional<Type> typeOf(const Binding& param, const Statics& statics) const;

  const SyntaxTree& tree_;
  const ReadOptions& options_;
  std::map<std::string_view, const ExtentDeclaration*> declarations_;
  NameStack<Attr> values_;
  /// The parameters' names, and those that were made up.
  std::set<std::string, std::less<>> taken_;
  std::map<const FunctionSyntax*, Params> params_;
};

}  // namespace irc::text
