// What an importer needs: extents, types, places in a source, and the builder.

#include <nanobind/operators.h>

#include <algorithm>
#include <array>

#include "Arrays.h"
#include "Bindings.h"
#include "ir/ForeignOps.h"
#include "irc/driver/OperatorFunction.h"
#include "irc/ir/Builder.h"

namespace irc::python {
namespace {

using namespace nb::literals;

nb::object fromExtent(const Extent& extent) { return extent.isOpen() ? nb::cast(extent) : nb::int_(extent.value()); }

Attr toAttr(nb::handle value, const std::string& name, int depth = 0) {
  constexpr int kDeepestList = 8;
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (int64_t whole = 0; nb::isinstance<nb::int_>(value) && nb::try_cast(value, whole)) return whole;
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (nb::isinstance<Extent>(value)) return nb::cast<Extent>(value);
  if (depth == kDeepestList) throw error({}, "the attribute '{}' is nested too deeply", name);
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value))
    return toAttr(nb::module_::import_("irc_compiler._arrays").attr("plain_attribute")(value, name), name, depth + 1);
  Attr::List items;
  for (const nb::handle item : value) items.push_back(toAttr(item, name, depth + 1));
  return items;
}

void bindExtent(nb::module_& core) {
  static constexpr std::array kOperations = {"number", "name", "add", "mul", "floordiv", "min", "max"};
  nb::class_<Extent> extent(core, "Extent");
  extent.def(nb::init_implicit<int64_t>())
      .def_static(
          "named",
          [](const std::string& name, int64_t min, int64_t max, int64_t typical) {
            return fromExtent(Extent::named(name, min, max, typical));
          },
          "name"_a, "min"_a = 0, "max"_a = Extent::kLargest, "typical"_a = 128)
      .def_static("minimum", [](const Extent& a, const Extent& b) { return fromExtent(minimum(a, b)); })
      .def_static("maximum", [](const Extent& a, const Extent& b) { return fromExtent(maximum(a, b)); })
      .def_prop_ro("is_open", &Extent::isOpen)
      .def_prop_ro("min", &Extent::min)
      .def_prop_ro("max", &Extent::max)
      .def("__neg__", [](const Extent& self) { return fromExtent(-self); })
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", [](const Extent& self) { return std::hash<std::string>()(self.str()); })
      .def("__repr__", &Extent::str)
      .def_prop_ro("operation", [](const Extent& self) { return kOperations.at(static_cast<size_t>(self.kind())); })
      .def_prop_ro("operands",
                   [](const Extent& self) {
                     if (self.kind() < Extent::Kind::Sum) return nb::tuple();
                     const auto [left, right] = self.operands();
                     return nb::make_tuple(fromExtent(left), fromExtent(right));
                   })
      .attr("LARGEST") = Extent::kLargest;

  const auto arithmetic = [&](const std::string& name, Extent (*apply)(const Extent&, const Extent&)) {
    extent.def(("__" + name + "__").c_str(),
               [apply](const Extent& a, const Extent& b) { return fromExtent(apply(a, b)); }, nb::is_operator());
    extent.def(("__r" + name + "__").c_str(),
               [apply](const Extent& a, const Extent& b) { return fromExtent(apply(b, a)); }, nb::is_operator());
  };
  arithmetic("add", [](const Extent& a, const Extent& b) { return a + b; });
  arithmetic("sub", [](const Extent& a, const Extent& b) { return a - b; });
  arithmetic("mul", [](const Extent& a, const Extent& b) { return a * b; });
  arithmetic("floordiv", [](const Extent& a, const Extent& b) { return floorDiv(a, b); });
  arithmetic("mod", [](const Extent& a, const Extent& b) { return floorMod(a, b); });
}

void bindType(nb::module_& core) {
  nb::class_<Type>(core, "Type")
      .def(
          "__init__",
          [](Type* self, std::string_view dtype, std::vector<Extent> shape) {
            const std::optional<DType> parsed = parseDType(dtype);
            if (!parsed) throw error({}, "irc has no dtype {}", dtype);
            new (self) Type(*parsed, std::move(shape));
          },
          "dtype"_a, "shape"_a)
      .def_static("tuple", &Type::tuple)
      .def_prop_ro("is_tensor", &Type::isTensor)
      .def_prop_ro("dtype", [](const Type& self) { return dtypeName(self.dtype()); })
      .def_prop_ro("shape",
                   [](const Type& self) {
                     nb::list extents;
                     for (const Extent& extent : self.extents()) extents.append(fromExtent(extent));
                     return nb::tuple(extents);
                   })
      .def_prop_ro("fields", [](const Type& self) { return self.fields(); })
      .def("leaves", &Type::leaves)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__repr__", &Type::str);
}

struct SourceText {
  /// The line without its indentation. One that the text lacks has only a name.
  SourceLoc line(int number) const {
    const std::string_view text = source->text;
    if (number < 1 || number >= std::ssize(starts)) return SourceLoc::named(fmt::format("{}:{}", source->name, number));
    const size_t end = starts[number] - 1;
    const size_t start = std::min(text.find_first_not_of(" \t", starts[number - 1]), end);
    return {source, start, end - start};
  }

  std::shared_ptr<const Source> source;
  /// Of each line, and of one after the last.
  std::vector<size_t> starts = {0};
};

void bindLocations(nb::module_& core) {
  nb::class_<SourceLoc>(core, "Location")
      .def_static("named", &SourceLoc::named)
      .def(
          "error",
          [](const SourceLoc& self, const std::string& message, const std::string& hint) {
            return toText(Diagnostic{self, message, hint}.render());
          },
          "message"_a, "hint"_a = "")
      .def("note",
           [](const SourceLoc& self, const std::string& message) { return toText(Note{self, message}.render()); })
      .def("__repr__", &SourceLoc::str);
  nb::class_<SourceText>(core, "Source")
      .def("__init__",
           [](SourceText* self, const std::string& name, const std::string& text) {
             new (self) SourceText{std::make_shared<const Source>(Source{name, text})};
             for (size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n', end + 1))
               self->starts.push_back(end + 1);
             if (!text.ends_with('\n')) self->starts.push_back(text.size() + 1);
           })
      .def("line", &SourceText::line);
}

Value checked(const Builder& builder, Value value) {
  if (value.id >= builder.nodes().size()) throw error(builder.loc(), "this is not a value of the function being built");
  return value;
}

void bindBuilder(nb::module_& core) {
  nb::class_<Value>(core, "Value").def("__repr__", [](Value self) { return fmt::format("%{}", self.id); });
  nb::class_<Builder>(core, "Builder")
      .def(
          "__init__",
          [](Builder* self, const Compiler& compiler, const std::string& name,
             const std::optional<std::vector<std::string>>& outputs) {
            Attrs attrs;
            if (outputs) attrs.set("Outputs", Attr::List(outputs->begin(), outputs->end()));
            new (self) Builder(compiler.registry(), name, attrs);
          },
          "compiler"_a, "name"_a = "main", "outputs"_a = nb::none())
      .def("set_location", &Builder::setLoc)
      .def("set_name",
           [](Builder& self, Value value, const std::string& name) { self.setName(checked(self, value), name); })
      .def("param", &Builder::param)
      .def("constant", [](Builder& self, nb::handle value) { return self.constant(copyOf(value, {"a constant"})); })
      .def(
          "call",
          [](Builder& self, const OperatorFunction& op, const Values& operands, const nb::dict& attrs) {
            return self.call(op.definitions(), operands, toAttrs(attrs));
          },
          "op"_a, "operands"_a, "attrs"_a = nb::dict())
      .def(
          "call",
          [](Builder& self, std::string_view op, const Values& operands, const nb::dict& attrs) {
            return self.call(op, operands, toAttrs(attrs));
          },
          "op"_a, "operands"_a, "attrs"_a = nb::dict())
      .def("tuple", &Builder::tuple)
      .def("field", &Builder::field)
      .def("if_else", &Builder::ifElse)
      .def("type", [](const Builder& self, Value value) { return self.type(checked(self, value)); });
}

void bindForeignOps(nb::module_& core) {
  core.def("bound_name", [](const Compiler& compiler, const std::string& domain, const std::string& type) {
    return ForeignOp{domain, type}.boundName(*compiler.registry(), true);
  });
  core.def("definition_to_fill", [](const std::string& domain, const std::string& type,
                                    const std::vector<std::string>& operands, const nb::dict& attrs, size_t results) {
    const Attrs given = toAttrs(attrs);
    return ForeignOp{domain, type}.definitionToFill(operands, {given.begin(), given.end()}, results);
  });
}

}  // namespace

Attrs toAttrs(const nb::dict& values) {
  Attrs attrs;
  for (const auto& [key, value] : values) {
    const auto name = nb::cast<std::string>(key);
    attrs.set(name, toAttr(value, name));
  }
  return attrs;
}

nb::object fromAttr(const Attr& attr) {
  if (attr.isNone()) return nb::none();
  if (attr.is<bool>()) return nb::bool_(attr.flag());
  if (attr.is<double>()) return nb::float_(attr.real());
  if (attr.is<std::string>()) return toText(attr.text());
  if (!attr.is<Attr::List>()) return fromExtent(attr.extent());
  nb::list items;
  for (const Attr& item : attr.list()) items.append(fromAttr(item));
  return items;
}

void bindGraphs(nb::module_& core) {
  bindExtent(core);
  bindType(core);
  bindLocations(core);
  bindBuilder(core);
  bindForeignOps(core);
}

}  // namespace irc::python
