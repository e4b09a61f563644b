// Operators: their definitions, and calls of them.

#include <algorithm>
#include <array>
#include <utility>

#include "Arrays.h"
#include "irc/driver/OperatorFunction.h"

namespace irc::python {
namespace {

using namespace nb::literals;

nb::list attributesOf(const OpDef& op) {
  // In the order of `AttrKind`, and spelt as in a definition.
  static constexpr std::array kKinds = {"bool", "int", "float", "string", "dtype", "[int]", "[float]", "any"};
  nb::list attrs;
  for (const auto& [name, kind, fallback] : op.attrs) {
    attrs.append(nb::make_tuple(name, kKinds.at(static_cast<size_t>(kind)), fallback.has_value(),
                                fromAttr(fallback.value_or(Attr()))));
  }
  return attrs;
}

struct Definition {
  OpRef op;
};

bool takesTuple(const OperatorFunction& function, size_t count, size_t position) {
  return std::ranges::any_of(function.definitions(), [&](const OpRef& op) {
    return op->inputs.size() == count && op->inputs[position].ends_with("...");
  });
}

nb::object call(const OperatorFunction& function, const nb::sequence& operands, const nb::dict& attrs) {
  using Operands = OperatorFunction::Operands;
  const size_t count = nb::len(operands);
  Arrays arrays;
  std::vector<int> grouping;
  for (size_t i = 0; i < count; ++i) {
    const nb::object operand = operands[i];
    const auto role = [&] {
      return Arrays::Role{fmt::format("operand {} of {}", i + 1, function.definitions().front()->name)};
    };
    if ((nb::isinstance<nb::list>(operand) || nb::isinstance<nb::tuple>(operand)) && takesTuple(function, count, i)) {
      grouping.resize(count, Operands::kTensor);
      grouping[i] = static_cast<int>(nb::len(operand));
      for (const nb::handle field : operand) arrays.add(field, role);
    } else {
      arrays.add(operand, role);
    }
  }
  const Attrs given = toAttrs(attrs);
  auto [tensors, isTuple] = arrays.call([&] { return function({arrays.tensors(), grouping}, given); });
  if (!isTuple) return arrays.toPython(std::move(tensors[0]));
  nb::list fields;
  for (Tensor& tensor : tensors) fields.append(arrays.toPython(std::move(tensor)));
  return nb::tuple(fields);
}

}  // namespace

void bindOperators(nb::module_& core) {
  nb::class_<Definition>(core, "Definition")
      .def_prop_ro("inputs", [](const Definition& self) { return self.op->inputs; })
      .def_prop_ro("attrs", [](const Definition& self) { return attributesOf(*self.op); })
      .def_prop_ro("summary", [](const Definition& self) { return self.op->summary; })
      .def_prop_ro("text", [](const Definition& self) { return self.op->text; })
      .def_prop_ro("is_builtin", [](const Definition& self) { return self.op->builtin; });

  nb::class_<OperatorFunction>(core, "Operator")
      .def(nb::init<Compiler, const std::string&>(), "compiler"_a, "name"_a)
      .def_prop_ro("name", [](const OperatorFunction& self) { return self.definitions().front()->name; })
      .def_prop_ro("overloads",
                   [](const OperatorFunction& self) {
                     std::vector<Definition> overloads;
                     for (const OpRef& op : self.definitions()) overloads.push_back({op});
                     return overloads;
                   })
      .def_prop_ro("compile_count", &OperatorFunction::compileCount)
      .def("result_type", [](const OperatorFunction& self, const std::vector<Type>& operands,
                             const nb::dict& attrs) { return self.resultType(operands, toAttrs(attrs)); })
      .def("call", call);
}

}  // namespace irc::python
