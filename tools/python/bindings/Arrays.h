#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <span>

#include "Bindings.h"
#include "Unlocked.h"
#include "irc/driver/OpenMp.h"
#include "irc/support/Tensor.h"

namespace irc::python {

/// The arrays of one call, as tensors that view their memory for as long as this lives.
class Arrays {
 public:
  /// What errors call a value, such as "input 'x'", and the dtype that a number or a list should get.
  struct Role {
    std::string name;
    std::optional<DType> dtype = std::nullopt;
  };

  /// Copies only what is not dense already. `role` is asked only then.
  template <typename GetRole>
  void add(nb::handle value, const GetRole& role) {
    if (!addDense(value)) addConverted(value, role());
  }

  std::span<const Tensor> tensors() const { return tensors_; }
  /// A torch tensor if one of the arrays is, and else a NumPy array. It shares the tensor's memory.
  nb::object toPython(Tensor tensor) const;
  bool hasTorch() const { return hasTorch_; }
  void giveTorch() { hasTorch_ = true; }

  /// Returns `work()` without the GIL. Between PyTorch's calls it runs on PyTorch's threads.
  template <typename Work>
  auto call(const Work& work) const {
    std::optional<OnOpenMpThreads> threads;
    if (hasTorch_) threads.emplace();
    return unlocked(work);
  }

 private:
  bool addDense(nb::handle value);
  bool addTorch(nb::handle value);
  void addConverted(nb::handle value, const Role& role);

  std::vector<Tensor> tensors_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<nb::object> capsules_;
  bool hasTorch_ = false;
};

Tensor copyOf(const Tensor& tensor);
/// A copy, which nothing that Python does later can change.
Tensor copyOf(nb::handle value, const Arrays::Role& role);
nb::object toNumPy(Tensor tensor);
nb::object toTorch(const Tensor& tensor);

}  // namespace irc::python
