#include "irc/support/DLPack.h"

#include <memory>
#include <utility>

#include "Limits.h"
#include "irc/support/Diagnostic.h"

namespace irc {
namespace {

/// `kDLBool`, which headers before DLPack 0.8 lack.
constexpr uint8_t kBoolCode = 6;

DLDataType dataTypeOf(DType dtype) {
  uint8_t code = isFloat(dtype) ? kDLFloat : isSigned(dtype) ? kDLInt : kDLUInt;
  if (dtype == DType::Bool) code = kBoolCode;
  if (dtype == DType::BF16) code = kDLBfloat;
  return {code, static_cast<uint8_t>(8 * byteSize(dtype)), 1};
}

DType dtypeOf(DLDataType type) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    const DLDataType known = dataTypeOf(static_cast<DType>(i));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return static_cast<DType>(i);
  }
  throw error({}, "the DLPack tensor has an unsupported dtype: code {}, {} bits, {} lanes", type.code, type.bits,
              type.lanes);
}

void requireDense(const Shape& shape, const int64_t* strides) {
  if (!strides || elementCount(shape) == 0) return;
  const Shape dense = denseStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == dense[axis]) continue;
    throw error({}, "the DLPack tensor of shape {} has the strides {}, not the row-major {}", shapeText(shape),
                shapeText({strides, strides + shape.size()}), shapeText(dense))
        .hint("make it contiguous first");
  }
}

Tensor view(const DLTensor& tensor, std::shared_ptr<const void> owner) {
  const int device = tensor.device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost) {
    throw error({}, "the DLPack tensor is on a device of type {}, not in the CPU's memory", device);
  }
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape)) {
    throw error({}, "the DLPack tensor has the rank {} and no shape for it", tensor.ndim);
  }
  const DType dtype = dtypeOf(tensor.dtype);
  Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  checkShape(dtype, shape, {});
  requireDense(shape, tensor.strides);
  void* data = tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
  return Tensor::view(dtype, std::move(shape), data, std::move(owner));
}

struct Exported {
  Tensor tensor;
  Shape shape;
  Shape strides;
  DLManagedTensor managed;
};

}  // namespace

Tensor fromDLPack(const DLTensor& tensor) { return view(tensor, nullptr); }

Tensor fromDLPack(DLManagedTensor* tensor) {
  if (!tensor) throw error({}, "the DLPack tensor is a null pointer");
  const std::shared_ptr<DLManagedTensor> owner(tensor, [](DLManagedTensor* managed) {
    if (managed->deleter) managed->deleter(managed);
  });
  return view(tensor->dl_tensor, owner);
}

DLManagedTensor* toDLPack(const Tensor& tensor) {
  auto* exported = new Exported{tensor, tensor.shape(), denseStrides(tensor.shape()), {}};
  exported->managed = {.dl_tensor = {.data = tensor.data(),
                                     .device = {kDLCPU, 0},
                                     .ndim = static_cast<int>(exported->shape.size()),
                                     .dtype = dataTypeOf(tensor.dtype()),
                                     .shape = exported->shape.data(),
                                     .strides = exported->strides.data(),
                                     .byte_offset = 0},
                       .manager_ctx = exported,
                       .deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
  return &exported->managed;
}

}  // namespace irc
