#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "Metadata.h"
#include "ModuleExtents.h"
#include "Syntax.h"
#include "ir/ReadOptions.h"

namespace irc::text {

/// The functions of one file. One whose parameters' types are open is made once for each list of argument types.
class FunctionTable {
 public:
  FunctionTable(const SyntaxTree& tree, RegistryRef registry, const ReadOptions& options);

  /// The global functions, callees first.
  std::vector<FunctionRef> readAll();

 private:
  friend class FunctionReader;

  const FunctionSyntax& global(const Syntax& reference) const;
  std::vector<const FunctionSyntax*> calleesFirst() const;
  void addEntries();
  bool fullyTyped(const FunctionSyntax& function) const;
  /// With no `arguments`, the types come from the text and from the options.
  FunctionRef instance(const FunctionSyntax& function, const std::vector<Type>* arguments, const SourceLoc& call);
  FunctionRef read(const FunctionSyntax& function, const std::vector<Type>* arguments, const SourceLoc& call);
  std::string unusedName(const FunctionSyntax& function);

  const SyntaxTree& tree_;
  RegistryRef registry_;
  const ReadOptions& options_;
  std::optional<Metadata> metadata_;
  ModuleExtents extents_;
  /// The functions that nothing calls.
  std::unordered_map<const FunctionSyntax*, EntryParams> entries_;
  std::unordered_map<std::string_view, const FunctionSyntax*> globals_;
  std::map<std::pair<const FunctionSyntax*, std::string>, FunctionRef> instances_;
  std::set<const FunctionSyntax*> open_;
  std::unordered_map<const FunctionSyntax*, int> copies_;
  int64_t copiedNodes_ = 0;
  std::set<std::string> copyNames_;
  std::unordered_map<const FunctionSyntax*, std::vector<FunctionRef>> finished_;
  /// The types of constants whose data was left out, by their spelling.
  std::map<std::string, Type> missing_;
};

}  // namespace irc::text
