#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/ir/Signature.h"

namespace irc {

class Executable;

/// A run of calls of one model, in which some outputs become the next call's inputs: a decoder's cache, or a recurrent
/// layer's memory. The state stays in the session, so calls neither give nor get it. It starts as zeros, and empty
/// along an open axis that no other input decides.
///
/// Sessions are independent of each other, and keep their model alive. Each is for one thread at a time.
class Session {
 public:
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// The model's inputs and outputs that are not state, in order.
  std::vector<std::string> inputNames() const;
  std::vector<std::string> outputNames() const;
  /// The inputs that are state.
  std::vector<std::string> stateNames() const;

  /// Takes and gives those of `inputNames` and `outputNames`.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  /// Takes the inputs by name.
  std::vector<Tensor> run(const NamedTensors& inputs);
  /// Writes into the caller's `outputs`.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

  /// Goes back to the start.
  void reset();
  /// A copy of what the next call will get as the input `name`.
  Tensor state(const std::string& name) const;
  /// Replaces that by a copy of `value`. The next call checks that the shapes of all states fit each other.
  void setState(const std::string& name, const Tensor& value);

 private:
  friend class Executable;
  class Calls;

  explicit Session(const Executable& model);

  std::unique_ptr<Calls> calls_;
};

}  // namespace irc
