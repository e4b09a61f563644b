// Calls of compiled models and of their sessions.

#include <algorithm>
#include <mutex>
#include <utility>

#include "Model.h"
#include "irc/inspect/Profile.h"

namespace irc::python {
namespace {

using namespace nb::literals;

std::vector<TensorSpec> declaredInputs(const Executable& code) {
  try {
    return code.inputs();
  } catch (const Error&) {
    std::vector<TensorSpec> inputs;
    for (const std::string& name : code.inputNames()) inputs.push_back({name, {}});
    return inputs;
  }
}

nb::dict byName(const std::vector<std::string>& names, const Arrays& arguments, std::vector<Tensor> outputs) {
  nb::dict all;
  for (size_t i = 0; i < outputs.size(); ++i) all[toText(names.at(i))] = arguments.toPython(std::move(outputs[i]));
  return all;
}

/// Any mapping will do, such as a tokenizer's result or an open `.npz` file.
nb::dict asDict(nb::handle inputs) {
  if (nb::isinstance<nb::dict>(inputs)) return nb::borrow<nb::dict>(inputs);
  if (!nb::hasattr(inputs, "keys")) {
    throw error({}, "run takes a dict of inputs by name, not a {}", nb::inst_name(inputs).c_str())
        .hint("to give inputs by position, call the object itself");
  }
  return nb::borrow<nb::dict>(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(inputs));
}

nb::dict runByName(const Model& model, nb::handle inputs) {
  const Arrays arrays = model.ports.arguments(nb::tuple(), asDict(inputs));
  std::vector<std::string> names;
  std::vector<Tensor> outputs = arrays.call([&] {
    const bool isReadable = model.inputs.empty() || model.inputs[0].type.isTensor();
    const Executable code = isReadable ? model.code : model.code.specialise(arrays.tensors());
    for (const TensorSpec& output : code.outputs()) names.push_back(output.name);
    return code.run(arrays.tensors());
  });
  return byName(names, arrays, std::move(outputs));
}

/// Python's threads may share one, so its calls take turns.
class SharedSession {
 public:
  explicit SharedSession(const Model& model) : session_(model.code.session()), ports_(passed(model.inputs)) {}

  nb::object call(const nb::args& positional, const nb::kwargs& named) {
    const Arrays arrays = arguments(positional, named);
    return resultOf(arrays, arrays.call([&] { return Turn(*this)->run(arrays.tensors()); }));
  }

  nb::dict run(nb::handle inputs) {
    const Arrays arrays = arguments(nb::tuple(), asDict(inputs));
    std::vector<Tensor> outputs = arrays.call([&] { return Turn(*this)->run(arrays.tensors()); });
    return byName(outputNames(), arrays, std::move(outputs));
  }

  void reset() {
    unlocked([&] { Turn(*this)->reset(); });
  }

  nb::object state(const std::string& name) {
    Tensor value = unlocked([&] { return Turn(*this)->state(name); });
    return givesTorch_ ? toTorch(value) : toNumPy(std::move(value));
  }

  void setState(const std::string& name, nb::handle value) {
    Arrays arrays;
    arrays.add(value, [&] { return Arrays::Role{fmt::format("state '{}'", name)}; });
    unlocked([&] { Turn(*this)->setState(name, arrays.tensors().front()); });
  }

  std::vector<std::string> inputNames() const { return session_.inputNames(); }
  std::vector<std::string> stateNames() const { return session_.stateNames(); }
  std::vector<std::string> outputNames() {
    return unlocked([&] { return Turn(*this)->outputNames(); });
  }

 private:
  /// The session, locked until the end of the expression.
  class Turn {
   public:
    explicit Turn(SharedSession& shared) : lock_(shared.mutex_), session_(shared.session_) {}
    Session* operator->() const { return &session_; }

   private:
    std::lock_guard<std::mutex> lock_;
    Session& session_;
  };

  Ports passed(std::vector<TensorSpec> inputs) const {
    std::erase_if(
        inputs, [names = inputNames()](const TensorSpec& input) { return std::ranges::count(names, input.name) == 0; });
    return Ports(std::move(inputs));
  }

  Arrays arguments(const nb::tuple& positional, const nb::dict& named) {
    Arrays arrays = ports_.arguments(positional, named);
    givesTorch_ = arrays.hasTorch();
    return arrays;
  }

  Session session_;
  Ports ports_;
  std::mutex mutex_;
  bool givesTorch_ = false;
};

}  // namespace

Model::Model(Executable compiled) : code(std::move(compiled)), inputs(declaredInputs(code)), ports(inputs) {}

void bindModels(nb::module_& core) {
  nb::class_<SharedSession>(core, "Session", "A run of calls that carries a model's state from each to the next.")
      .def("__call__", &SharedSession::call)
      .def("run", &SharedSession::run, "inputs"_a.none())
      .def("reset", &SharedSession::reset)
      .def("state", &SharedSession::state, "name"_a)
      .def("set_state", &SharedSession::setState, "name"_a, "value"_a.none())
      .def_prop_ro("input_names", &SharedSession::inputNames)
      .def_prop_ro("output_names", &SharedSession::outputNames)
      .def_prop_ro("state_names", &SharedSession::stateNames);

  nb::class_<Model>(core, "Model", "Native code with its weights. Threads may share it.")
      .def("__call__",
           [](const Model& self, const nb::args& positional, const nb::kwargs& named) {
             const Arrays arrays = self.ports.arguments(positional, named);
             return resultOf(arrays, arrays.call([&] { return self.code.run(arrays.tensors()); }));
           })
      .def("run", runByName, "inputs"_a.none())
      .def("_run_for_torch",
           [](const Model& self, const nb::list& inputs) {
             Arrays arrays = self.ports.arguments(nb::tuple(inputs), nb::dict());
             arrays.giveTorch();
             nb::list outputs;
             for (const Tensor& output : arrays.call([&] { return self.code.run(arrays.tensors()); }))
               outputs.append(toTorch(output));
             return outputs;
           })
      .def("prepare",
           [](const Model& self, const nb::args& positional, const nb::kwargs& named) {
             const Arrays arrays = self.ports.arguments(positional, named);
             unlocked([&] { self.code.specialise(arrays.tensors()); });
           })
      .def("profile",
           [](const Model& self, const nb::args& positional, const nb::kwargs& named) {
             constexpr double kSeconds = 0.5;
             const Arrays arrays = self.ports.arguments(positional, named);
             return toText(arrays.call([&] {
               const Executable sized = self.code.specialise(arrays.tensors());
               const Machine host = Compiler({.threads = sized.threads()}).lowerOptions().target;
               return inspect::profileTable(inspect::profileKernels(sized, host, arrays.tensors(), kSeconds));
             }));
           })
      .def(
          "session", [](const Model& self) { return new SharedSession(self); }, nb::rv_policy::take_ownership)
      .def_prop_ro("input_names", [](const Model& self) { return self.code.inputNames(); })
      .def_prop_ro("inputs", [](const Model& self) { return typesByName(self.code.inputs()); })
      .def_prop_ro("outputs", [](const Model& self) { return typesByName(self.code.outputs()); })
      .def_prop_ro("threads", [](const Model& self) { return self.code.threads(); })
      .def_prop_ro("compile_count", [](const Model& self) { return self.code.compileCount(); });
}

}  // namespace irc::python
