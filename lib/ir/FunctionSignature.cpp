#include "irc/ir/Signature.h"

namespace irc {
namespace {

void appendLeaves(const std::string& name, const Type& type, std::vector<TensorSpec>& specs) {
  if (type.isTensor()) specs.push_back({name, type});
  for (size_t i = 0; i < type.fields().size(); ++i)
    appendLeaves(fmt::format("{}.{}", name, i), type.fields()[i], specs);
}

/// The list may be short, since a tool can add outputs to a function.
std::string outputName(const Attr* names, size_t position) {
  const bool isNamed =
      names && names->is<Attr::List>() && position < names->list().size() && names->list()[position].is<std::string>();
  return isNamed ? names->list()[position].text() : fmt::format("out{}", position);
}

}  // namespace

Signature Signature::of(const Function& fn) {
  Signature signature;
  for (const Value param : fn.params()) appendLeaves(fn[param].name, fn[param].type, signature.inputs);
  const Attr* names = fn.attrs().find("Outputs");
  for (const Type& type : fn.resultType().leaves()) {
    signature.outputs.push_back({outputName(names, signature.outputs.size()), type});
  }
  return signature;
}

}  // namespace irc
