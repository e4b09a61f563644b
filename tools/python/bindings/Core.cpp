#include "Bindings.h"
#include "irc/driver/Plugin.h"
#include "irc/support/Extent.h"

namespace irc::python {
namespace {

void raise(nb::handle type, std::string_view rendered) {
  if (rendered.ends_with('\n')) rendered.remove_suffix(1);
  PyErr_SetObject(type.ptr(), toText(rendered).ptr());
}

void translate(const std::exception_ptr& failure, void*) {
  const auto errorClass = [](const char* name) -> nb::object {
    return nb::module_::import_("irc_compiler._errors").attr(name);
  };
  try {
    std::rethrow_exception(failure);
  } catch (const NeedsFixedExtent& need) {
    raise(errorClass("NeedsFixedExtent"), need.what());
  } catch (const OpenExtent& open) {
    raise(errorClass("NeedsFixedExtent"), NeedsFixedExtent(open).what());
  } catch (const Error& error) {
    raise(errorClass("Error"), error.what());
  }
}

}  // namespace
}  // namespace irc::python

NB_MODULE(_core, core) {
  using namespace irc::python;
  // Operators stay registered with PyTorch until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  core.attr("__version__") = IRC_VERSION;
  core.attr("Error") = nb::module_::import_("irc_compiler._errors").attr("Error");
  bindUnlocking(core);
  bindGraphs(core);
  bindCompiler(core);
  bindModels(core);
  bindOperators(core);
  bindGradients(core);
  bindMemory(core);
}
