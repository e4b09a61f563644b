#include "Arrays.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "irc/support/DLPack.h"

namespace irc::python {
namespace {

nb::object helper(const char* name) { return nb::module_::import_("irc_compiler._arrays").attr(name); }

/// These skip the Python code around DLPack, which would take several microseconds.
struct Torch {
  nb::handle tensor;
  nb::handle parameter;
  nb::handle toCapsule;
  nb::handle fromCapsule;
  nb::handle isNegated;
};

/// Set by the first torch tensor, since irc itself never imports torch.
std::optional<Torch> torch;

void findTorch() {
  const nb::module_ module = nb::module_::import_("torch");
  const auto kept = [](nb::object value) { return value.release(); };
  torch = {kept(module.attr("Tensor")), kept(module.attr("nn").attr("Parameter")),
           kept(module.attr("_C").attr("_to_dlpack")), kept(module.attr("_C").attr("_from_dlpack")),
           kept(module.attr("Tensor").attr("is_neg"))};
}

bool isNumPy(nb::handle value) { return std::strcmp(Py_TYPE(value.ptr())->tp_name, "numpy.ndarray") == 0; }

}  // namespace

bool Arrays::addTorch(nb::handle value) {
  // DLPack has no word for a view that negates lazily.
  if (nb::cast<bool>(torch->isNegated(value))) return false;
  nb::object capsule = torch->toCapsule(value);
  const auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  tensors_.push_back(fromDLPack(managed->dl_tensor));
  capsules_.push_back(std::move(capsule));
  return hasTorch_ = true;
}

bool Arrays::addDense(nb::handle value) {
  try {
    if (torch && (value.type().is(torch->tensor) || value.type().is(torch->parameter))) return addTorch(value);
    nb::ndarray<nb::ro, nb::c_contig> array;
    if (!isNumPy(value) || !nb::try_cast(value, array, false)) return false;
    const nb::dlpack::dtype dtype = array.dtype();
    tensors_.push_back(fromDLPack(DLTensor{.data = const_cast<void*>(array.data()),
                                           .device = {kDLCPU, 0},
                                           .ndim = static_cast<int>(array.ndim()),
                                           .dtype = {dtype.code, dtype.bits, dtype.lanes},
                                           .shape = const_cast<int64_t*>(array.shape_ptr())}));
    arrays_.emplace_back(array);
    return true;
  } catch (const Error&) {
    return false;
  } catch (const nb::python_error& failure) {
    if (!failure.matches(PyExc_Exception)) throw;
    return false;
  }
}

void Arrays::addConverted(nb::handle value, const Role& role) {
  const nb::object wanted = role.dtype ? nb::cast(dtypeName(*role.dtype)) : nb::none();
  const auto [dense, dtype] =
      nb::cast<std::pair<nb::object, std::string>>(helper("dense")(value, toText(role.name), wanted));
  if (!torch && !isNumPy(dense)) findTorch();
  if (!addDense(dense)) throw error({}, "{} cannot be read as a dense tensor in the CPU's memory", role.name);
  // NumPy's bfloat16 arrives as its bits.
  Tensor& added = tensors_.back();
  added = Tensor::view(parseDType(dtype).value(), added.shape(), added.data());
}

nb::object Arrays::toPython(Tensor tensor) const { return hasTorch_ ? toTorch(tensor) : toNumPy(std::move(tensor)); }

Tensor copyOf(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  std::copy_n(static_cast<const char*>(tensor.data()), tensor.bytes(), static_cast<char*>(copy.data()));
  return copy;
}

Tensor copyOf(nb::handle value, const Arrays::Role& role) {
  Arrays arrays;
  arrays.add(value, [&] { return role; });
  return copyOf(arrays.tensors().front());
}

nb::object toNumPy(Tensor tensor) {
  using Code = nb::dlpack::dtype_code;
  const DType dtype = tensor.dtype();
  Code code = isSigned(dtype) ? Code::Int : Code::UInt;
  if (dtype == DType::Bool) code = Code::Bool;
  if (isFloat(dtype) && dtype != DType::BF16) code = Code::Float;
  const auto* held = new Tensor(std::move(tensor));
  const nb::capsule owner(held, [](void* self) noexcept { delete static_cast<Tensor*>(self); });
  const std::vector<size_t> shape(held->shape().begin(), held->shape().end());
  nb::object array = nb::ndarray<nb::numpy>(held->data(), shape.size(), shape.data(), owner, nullptr,
                                            {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byteSize(dtype)), 1})
                         .cast();
  if (!array) throw nb::python_error();
  return dtype == DType::BF16 ? helper("as_bfloat16")(array) : array;
}

nb::object toTorch(const Tensor& tensor) {
  if (!torch) findTorch();
  // A consumer renames the capsule when it takes the tensor over.
  const auto dropIfUnused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    managed->deleter(managed);
  };
  return torch->fromCapsule(nb::steal(PyCapsule_New(toDLPack(tensor), "dltensor", dropIfUnused)));
}

}  // namespace irc::python
