#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "irc/ir/Attr.h"

/// The extension `irc_compiler._core`. _core.pyi describes it.
namespace irc::python {

namespace nb = nanobind;

void bindGraphs(nb::module_& core);
void bindCompiler(nb::module_& core);
void bindModels(nb::module_& core);
void bindOperators(nb::module_& core);
void bindGradients(nb::module_& core);
void bindMemory(nb::module_& core);
void bindUnlocking(nb::module_& core);

Attrs toAttrs(const nb::dict& values);
nb::object fromAttr(const Attr& attr);

/// Text that may hold bytes of a model's names, which need not be UTF-8.
inline nb::object toText(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

}  // namespace irc::python
