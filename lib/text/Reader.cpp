#include "Reader.h"

#include "Definition.h"
#include "FunctionTable.h"
#include "Parser.h"
#include "support/Allowance.h"

namespace irc {

Module readRelay(const std::shared_ptr<const Source>& source, const ReadOptions& options) {
  const Allowance allowance;
  const std::shared_ptr<text::SyntaxTree> tree = text::parseFile(source);
  Module module;
  module.registry = text::defineOps(tree, options);
  module.rules = text::readRules(tree, module.registry);
  module.functions = text::FunctionTable(*tree, module.registry, options).readAll();
  return module;
}

}  // namespace irc
