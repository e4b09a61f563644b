// The backward pass of an operator, as another operator.

#include "Bindings.h"
#include "irc/driver/OperatorFunction.h"
#include "irc/grad/Gradient.h"

namespace irc::python {

void bindGradients(nb::module_& core) {
  core.def("gradient_operator", [](const OperatorFunction& forward) {
    Compiler compiler = forward.compiler();
    std::string name;
    for (const OpRef& op : forward.definitions())
      name = compiler.addOp(gradientOp(op, forward.compiler().registry()))->name;
    return OperatorFunction(std::move(compiler), name);
  });
}

}  // namespace irc::python
