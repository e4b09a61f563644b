#include "irc/driver/Compiler.h"

#include <utility>

#include "Arrays.h"
#include "Bindings.h"
#include "Model.h"
#include "Ports.h"
#include "Unlocked.h"
#include "irc/driver/OperatorFunction.h"
#include "irc/inspect/View.h"
#include "irc/ir/Builder.h"
#include "irc/text/Printer.h"
#include "support/Files.h"

namespace irc::python {
namespace {

using namespace nb::literals;

std::string_view viewOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bindOptions(nb::module_& core) {
  nb::class_<Options>(core, "Options")
      .def(nb::init<>())
      .def_rw("entry", &Options::entry)
      .def_rw("cpu", &Options::cpu)
      .def_rw("threads", &Options::threads)
      .def_rw("bfloat16", &Options::bfloat16)
      .def_rw("target", &Options::triple)
      .def_rw("cache_dir", &Options::cacheDir);
  nb::class_<LoadOptions>(core, "LoadOptions")
      .def(nb::init<>())
      .def_rw("state", &LoadOptions::state)
      .def("add_file", [](LoadOptions& self, const std::string& path) { self.params.push_back(path); })
      .def("set_shape",
           [](LoadOptions& self, const std::string& name, const Shape& shape) { self.shapes[name] = shape; })
      .def("set_extent",
           [](LoadOptions& self, const std::string& name, const Extent& value) { self.extents[name] = value; })
      .def("set_constant", [](LoadOptions& self, const std::string& name, nb::handle value) {
        self.constants[name] = copyOf(value, {fmt::format("parameter '{}'", name)});
      });
}

std::string picture(const Compiler& compiler, const Module& module, const std::string& format,
                    const std::string& title) {
  const inspect::Compilation compilation(compiler, compiler.settleExtents(module));
  if (format == "html") return inspect::viewHtml(compilation, title);
  return format == "svg" ? inspect::viewSvg(compilation) : inspect::viewDot(compilation);
}

void bindModule(nb::module_& core) {
  nb::class_<Module>(core, "Module")
      .def_prop_ro("node_count",
                   [](const Module& self) {
                     size_t count = 0;
                     for (const FunctionRef& fn : self.functions) count += fn->nodes().size();
                     return count;
                   })
      .def_prop_ro("constant_bytes",
                   [](const Module& self) {
                     size_t bytes = 0;
                     for (const FunctionRef& fn : self.functions) {
                       for (const Node& node : fn->nodes())
                         bytes += node.constant.defined() ? node.constant.bytes() : 0;
                     }
                     return bytes;
                   })
      .def(
          "text",
          [](const Module& self, bool types, bool summarise) {
            return toText(unlocked([&] { return printRelay(self, {types, summarise}); }));
          },
          "types"_a = false, "summarise"_a = false)
      .def("__str__", [](const Module& self) { return toText(printRelay(self, {.summarise = true})); });
}

/// Gives the names that the text has defined.
std::vector<std::string> addDefinitions(Compiler& compiler, const std::string& text, const std::string& name) {
  const RegistryRef before = compiler.registry();
  compiler.addLibraryText(text, name);
  const std::vector<OpRef>& ops = compiler.registry()->userOps();
  std::vector<std::string> names;
  for (size_t i = before->userOps().size(); i < ops.size(); ++i) names.push_back(ops[i]->name);
  return names;
}

void bindDefinitions(nb::class_<Compiler>& compiler) {
  compiler
      .def(
          "add_definitions",
          [](Compiler& self, const std::string& text, const std::string& name) {
            return unlocked([&] { return addDefinitions(self, text, name); });
          },
          "text"_a, "name"_a = "<text>")
      .def("add_library", [](Compiler& self, const std::string& path) { unlocked([&] { self.addLibrary(path); }); })
      .def("add_plugin", [](Compiler& self, const std::string& path) { unlocked([&] { self.addPlugin(path); }); })
      .def("operator_names", [](const Compiler& self) { return self.registry()->names(); })
      .def("find", [](const Compiler& self, const std::string& name) {
        return self.registry()->find(name).empty() ? std::nullopt : std::optional(OperatorFunction(self, name));
      });
}

void bindReading(nb::class_<Compiler>& compiler) {
  compiler
      .def("load", [](const Compiler& self, const std::string& path,
                      const LoadOptions& how) { return unlocked([&] { return self.load(path, how); }); })
      .def("parse", [](const Compiler& self, const std::string& text,
                       const LoadOptions& how) { return unlocked([&] { return self.parse(text, how); }); })
      .def("parse_onnx",
           [](const Compiler& self, const nb::bytes& model, const LoadOptions& how) {
             return unlocked([&, bytes = viewOf(model)] { return self.parseOnnx(bytes, how); });
           })
      .def("bind", [](const Compiler& self, const Module& module,
                      const LoadOptions& how) { return unlocked([&] { return self.bind(module, how); }); })
      .def("module_of",
           [](const Compiler& self, Builder& builder, Value result) {
             // A builder is finished once. This one is left empty, and refuses its old values.
             return self.moduleOf(std::exchange(builder, Builder(builder.registry())).finish(result));
           })
      .def("signature", [](const Compiler& self, const Module& module) {
        const Signature signature = Signature::of(*self.entry(module));
        return std::pair(typesByName(signature.inputs), typesByName(signature.outputs));
      });
}

void bindCompiling(nb::class_<Compiler>& compiler) {
  compiler
      .def("run_passes",
           [](const Compiler& self, const Module& module, const std::vector<std::string>& names) {
             return unlocked([&] { return self.runPasses(module, names); });
           })
      .def(
          "compile",
          [](const Compiler& self, Module& module, bool consume) {
            Module own = consume ? std::exchange(module, {}) : module;
            return Model(unlocked([&] { return self.compile(std::move(own)); }));
          },
          "module"_a, "consume"_a = false)
      .def("compile_file",
           [](const Compiler& self, const std::string& path, const LoadOptions& how) {
             return Model(unlocked([&] { return self.compileFile(path, how); }));
           })
      .def("compile_onnx",
           [](const Compiler& self, const nb::bytes& model, const LoadOptions& how) {
             return Model(unlocked([&, bytes = viewOf(model)] { return self.compileOnnx(bytes, how); }));
           })
      .def("build", [](const Compiler& self, const Module& module, const std::string& path, const std::string& name,
                       bool separateWeights) { unlocked([&] { self.build(module, path, {name, separateWeights}); }); })
      .def("interpret", [](const Compiler& self, const Module& module, const nb::args& args, const nb::kwargs& named) {
        const std::vector<TensorSpec> inputs = Signature::of(*self.entry(module)).inputs;
        const Arrays arrays = Ports(inputs).arguments(args, named);
        std::vector<Tensor> outputs = unlocked([&] { return self.interpret(module, arrays.tensors()); });
        // The interpreter may give an input, or one of the module's constants, as it is.
        for (Tensor& output : outputs) output = copyOf(output);
        return resultOf(arrays, std::move(outputs));
      });
}

void bindInspecting(nb::class_<Compiler>& compiler) {
  compiler
      .def("emit",
           [](const Compiler& self, const Module& module, const std::string& stage) {
             const std::map<std::string, Stage> stages = {
                 {"te", Stage::Te}, {"loops", Stage::Loops}, {"llvm", Stage::Llvm}, {"asm", Stage::Asm}};
             if (!stages.contains(stage))
               throw error({}, "unknown stage '{}'", stage).hint("the stages are graph, te, loops, llvm and asm");
             return toText(unlocked([&] { return self.emit(module, stages.at(stage)); }));
           })
      .def("explain",
           [](const Compiler& self, const Module& module) {
             return toText(unlocked([&] { return inspect::explanation({self, self.settleExtents(module)}); }));
           })
      .def("picture",
           [](const Compiler& self, const Module& module, const std::string& format, const std::string& title) {
             return toText(unlocked([&] { return picture(self, module, format, title); }));
           });
}

}  // namespace

void bindCompiler(nb::module_& core) {
  core.def("read_text", [](const std::string& path) { return toText(readSource(path)->text); });
  core.def("write_text",
           [](const std::string& path, std::string_view text) { unlocked([&] { writeFile(path, text); }); });
  bindOptions(core);
  bindModule(core);
  nb::class_<Compiler> compiler(core, "Compiler");
  compiler.def(
      "__init__",
      [](Compiler* self, const std::optional<Options>& options, const Compiler* defaults) {
        new (self) Compiler(options.value_or(Options()));
        if (defaults != nullptr) self->useDefinitionsOf(*defaults);
        observe(*self);
      },
      "options"_a = nb::none(), "defaults"_a = nb::none());
  bindDefinitions(compiler);
  bindReading(compiler);
  bindCompiling(compiler);
  bindInspecting(compiler);
}

}  // namespace irc::python
