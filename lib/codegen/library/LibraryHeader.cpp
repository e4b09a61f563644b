#include <fmt/format.h>

#include <algorithm>

#include "LibraryParts.h"
#include "codegen/Isa.h"
#include "runtime/Model.h"

namespace irc::codegen {
namespace {

constexpr std::string_view kHeader = R"({start} for {triple}, CPU {cpu}.
 * Instructions needed: {features}.
 *
 * Tensors are dense and row-major, at any alignment. A bool is one byte.
{tensors} */
#ifndef {name}_MODEL_H
#define {name}_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifndef IRC_MODEL_TYPES
#define IRC_MODEL_TYPES
enum irc_status {{
  IRC_SUCCESS = {success},
  IRC_UNSUPPORTED_CPU = {unsupportedCpu},
  IRC_OUT_OF_MEMORY = {outOfMemory},
  IRC_NULL_TENSOR = {nullTensor},
  IRC_OVERLAPPING_TENSORS = {overlappingTensors},
  IRC_SMALL_WORKSPACE = {smallWorkspace},
  IRC_BAD_WEIGHTS = {badWeights},
  IRC_BAD_INDEX = {badIndex}
}};

typedef struct irc_tensor_info {{
  const char* name;
  const char* dtype; /* Such as "float32". */
  const int64_t* shape;
  int64_t rank;
  int64_t bytes;
}} irc_tensor_info;
#endif

#define {name}_INPUT_COUNT {inputs}
#define {name}_OUTPUT_COUNT {outputs}

#ifdef __cplusplus
extern "C" {{
#endif

/* Runs the model and returns an irc_status, 0 for success. Several threads may call it at once. */
int {name}_run(const void* const* inputs, void* const* outputs);
const char* {name}_status_text(int status);

/* NULL past the last one. */
const irc_tensor_info* {name}_input(int index);
const irc_tensor_info* {name}_output(int index);

/* How many threads {name}_run uses. Setting 0 restores the default: {threads}. */
int {name}_threads(void);
void {name}_set_threads(int threads);

/* Runs in the caller's workspace, at any alignment, on `threads` threads, or on {name}_threads() with 0. */
size_t {name}_workspace_bytes(int threads);
int {name}_run_in(const void* const* inputs, void* const* outputs, void* workspace, size_t bytes, int threads);

/* {weights} */
int {name}_load_weights(const char* path);
/* Frees what calls have allocated. No call may be running; a later one allocates again. */
void {name}_release(void);

#ifdef __cplusplus
}}
#endif

#endif
)";

/// A name from a model must not end the comment that it stands in, or start another.
std::string commentText(std::string text) {
  std::replace_if(text.begin(), text.end(), [](unsigned char c) { return c == '*' || c < ' '; }, '_');
  return text;
}

std::string tensorLines(std::string_view role, const std::vector<TensorSpec>& specs) {
  std::string lines;
  for (size_t i = 0; i < specs.size(); ++i) {
    lines += fmt::format(" *   {}[{}]  {}: {}\n", role, i, commentText(specs[i].name), specs[i].type);
  }
  return lines;
}

}  // namespace

std::string libraryHeader(const Signature& signature, const Machine& target, const LibraryOptions& options) {
  using fmt::arg;
  const std::string features = featureList(Isa(target).features(), "", " ");
  const std::string weights =
      options.weightsFile.empty()
          ? "Does nothing: the weights are inside the code."
          : fmt::format("Reads the weights, once. Without this call, the first run reads {} from the code's folder.",
                        commentText(options.weightsFile));
  return fmt::format(
      kHeader, arg("start", kHeaderStart), arg("name", options.prefix), arg("triple", target.triple),
      arg("cpu", target.cpu), arg("features", features.empty() ? "the architecture's baseline" : features),
      arg("tensors", tensorLines("inputs", signature.inputs) + tensorLines("outputs", signature.outputs)),
      arg("inputs", signature.inputs.size()), arg("outputs", signature.outputs.size()),
      arg("threads", options.defaultThreads > 0 ? std::to_string(options.defaultThreads) : "one per usable CPU"),
      arg("weights", weights), arg("success", +runtime::Success), arg("unsupportedCpu", +runtime::UnsupportedCpu),
      arg("outOfMemory", +runtime::OutOfMemory), arg("nullTensor", +runtime::NullTensor),
      arg("overlappingTensors", +runtime::OverlappingTensors), arg("smallWorkspace", +runtime::SmallWorkspace),
      arg("badWeights", +runtime::BadWeights), arg("badIndex", +runtime::BadIndex));
}

}  // namespace irc::codegen
