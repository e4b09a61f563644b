#include <fmt/args.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "LibraryParts.h"
#include "codegen/Isa.h"
#include "runtime/Model.h"

namespace irc::codegen {
namespace {

constexpr std::string_view kHeader = R"({start} for {triple}, {cpus}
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
{moreStatuses}
#define {name}_INPUT_COUNT {inputs}
#define {name}_OUTPUT_COUNT {outputs}
{ranges}
#ifdef __cplusplus
extern "C" {{
#endif

{runs}const char* {name}_status_text(int status);

/* The name of the CPU whose code runs on this machine, or NULL if the machine lacks instructions that all need. */
const char* {name}_cpu(void);

/* NULL past the last one. */
const irc_tensor_info* {name}_input(int index);
const irc_tensor_info* {name}_output(int index);

/* How many threads {name}_{run} uses. Setting 0 restores the default: {threads}. */
int {name}_threads(void);
void {name}_set_threads(int threads);

{workspaces}/* {weights} */
int {name}_load_weights(const char* path);
/* Frees what calls have allocated. No call may be running; a later one allocates again. */
void {name}_release(void);

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kFixedRun =
    R"(/* Runs the model and returns an irc_status, 0 for success. Several threads may call it at once. */
int {name}_run(const void* const* inputs, void* const* outputs);
)";

constexpr std::string_view kFixedWorkspace =
    R"(/* Runs in the caller's workspace, at any alignment, on `threads` threads, or on {name}_threads() with 0. */
size_t {name}_workspace_bytes(int threads);
int {name}_run_in(const void* const* inputs, void* const* outputs, void* workspace, size_t bytes, int threads);

)";

/// Apart from the other statuses, since a header of a fixed model may have declared those.
constexpr std::string_view kMoreStatuses = R"(
#ifndef IRC_SHAPED_STATUSES
#define IRC_SHAPED_STATUSES
enum {{ IRC_BAD_EXTENT = {badExtent}, IRC_SMALL_OUTPUT = {smallOutput}, IRC_NO_SUCH_STATE = {noSuchState} }};
#endif
)";

constexpr std::string_view kShapeRules =
    R"(/* Calls return a status, 0 for success. Their arrays have one entry for each input or output:
 *   input_shapes   its extents; NULL will do where irc_tensor_info has them all, with no -1
 *   capacities     the bytes that it has room for
 *   output_shapes  gets its extents, also with IRC_SMALL_OUTPUT; the array and its entries may be NULL
 * An empty tensor may be NULL. Before a run, an extent that depends on data is given as -1. */
)";

constexpr std::string_view kShapedRun =
    R"(int {name}_output_shapes(const int64_t* const* input_shapes, int64_t* const* output_shapes);
/* Several threads may call it at once. */
int {name}_shaped_run(const void* const* inputs, const int64_t* const* input_shapes,
    void* const* outputs, const size_t* capacities, int64_t* const* output_shapes);
)";

constexpr std::string_view kShapedWorkspace =
    R"(/* Runs in the caller's workspace, at any alignment, on `threads` threads, or on {name}_threads() with 0. Tensors
 * whose sizes depend on data take room beyond `bytes`. */
int {name}_shaped_workspace_bytes(const int64_t* const* input_shapes, int threads, size_t* bytes);
int {name}_shaped_run_in(const void* const* inputs, const int64_t* const* input_shapes,
    void* const* outputs, const size_t* capacities, int64_t* const* output_shapes,
    void* workspace, size_t bytes, int threads);

)";

constexpr std::string_view kSessions = R"(
/* A session carries the states from each call to the next. They start empty, or as zeros. Sessions are independent,
 * and each serves one thread at a time. */
#define {name}_STATE_COUNT {states}
typedef struct {name}_session {name}_session;
/* NULL if there is no memory. */
{name}_session* {name}_session_create(void);
void {name}_session_reset({name}_session* session);
void {name}_session_free({name}_session* session);
int {name}_session_output_shapes({name}_session* session, const int64_t* const* input_shapes,
    int64_t* const* output_shapes);
int {name}_session_run({name}_session* session, const void* const* inputs, const int64_t* const* input_shapes,
    void* const* outputs, const size_t* capacities, int64_t* const* output_shapes);

/* These copy a state out or in, as a dense tensor. With NULL for `data`, the first gives only its shape. */
int {name}_session_get(const {name}_session* session, int state, void* data, size_t capacity, int64_t* shape);
int {name}_session_set({name}_session* session, int state, const void* data, const int64_t* shape);
const irc_tensor_info* {name}_state(int index);

)";

/// A name from a model must not end the comment that it stands in, or start another.
std::string commentText(std::string text) {
  std::replace_if(text.begin(), text.end(), [](unsigned char c) { return c == '*' || c < ' '; }, '_');
  return text;
}

/// The same for a type, whose formulas need their asterisks.
std::string commentText(const Type& type) {
  std::string text = type.str();
  std::replace_if(text.begin(), text.end(), [](unsigned char c) { return c == '/' || c < ' '; }, '_');
  return text;
}

std::string tensorLines(std::string_view role, const std::vector<TensorSpec>& specs) {
  std::string lines;
  for (size_t i = 0; i < specs.size(); ++i) {
    lines += fmt::format(" *   {}[{}]  {}: {}\n", role, i, commentText(specs[i].name), commentText(specs[i].type));
  }
  return lines;
}

/// A pair of constants for each named extent of the inputs and states.
std::string rangeLines(const LibraryInterface& interface, const std::string& prefix) {
  ExtentValues names;
  for (const auto* specs : {&interface.passed.inputs, &interface.states}) {
    for (const TensorSpec& spec : *specs) {
      for (const Extent& extent : spec.type.extents()) {
        for (const Extent& name : extent.names()) names.emplace(name.name(), name);
      }
    }
  }
  std::string lines = names.empty() ? "" : "\n/* The range of each named extent. */\n";
  std::set<std::string> taken;
  for (const auto& entry : names) taken.insert(entry.first);
  for (const auto& [name, extent] : names) {
    std::string word = name;
    std::replace_if(word.begin(), word.end(), [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
    while (word != name && !taken.insert(word).second) word += '_';
    lines +=
        fmt::format("#define {0}_MIN_{1} {2}\n#define {0}_MAX_{1} {3}\n", prefix, word, extent.min(), extent.max());
  }
  return lines;
}

std::string cpuLines(std::span<const LibraryVariant> variants) {
  const auto needs = [](const Machine& target) {
    const std::string features = featureList(Isa(target).features(), "", " ");
    return features.empty() ? "the architecture's baseline" : features;
  };
  const Machine& first = variants.front().target;
  if (variants.size() == 1) return fmt::format("CPU {}.\n * Instructions needed: {}.", first.cpu, needs(first));
  std::string lines = "with code for these CPUs, and the instructions that each needs:";
  for (const LibraryVariant& each : variants)
    lines += fmt::format("\n *   {}: {}", each.target.cpu, needs(each.target));
  return lines;
}

std::string loadingComment(const LibraryOptions& options, bool packs) {
  if (options.weightsFile.empty()) {
    return packs ? "Packs the weights for this CPU, once, and ignores `path`. Without this call, the first run does."
                 : "Does nothing: the weights are inside the code.";
  }
  return fmt::format("Reads the weights{}, once. Without this call, the first run reads {} from the code's folder.",
                     packs ? " and packs them" : "", commentText(options.weightsFile));
}

bool anyOpen(const std::vector<TensorSpec>& specs) {
  return std::ranges::any_of(specs, [](const TensorSpec& spec) { return spec.type.isOpen(); });
}

}  // namespace

LibraryInterface::LibraryInterface(const Signature& signature, const program::Layout& layout)
    : SignatureParts(signature, layout),
      hasSessions(!states.empty()),
      hasFixedCalls(!hasSessions && !anyOpen(signature.inputs) && !anyOpen(signature.outputs)),
      hasShapedCalls(!hasSessions && !layout.formulas.empty()) {}

bool LibraryInterface::declares(std::string_view function) const {
  if (function.starts_with("session_") || function == "state") return hasSessions;
  if (function.starts_with("shaped_") || function == "output_shapes") return hasShapedCalls;
  if (function.starts_with("run") || function == "workspace_bytes") return hasFixedCalls;
  return true;
}

std::string libraryHeader(const LibraryInterface& interface, std::span<const LibraryVariant> variants,
                          const LibraryOptions& options) {
  fmt::dynamic_format_arg_store<fmt::format_context> fields;
  const auto set = [&](const char* name, const auto& value) {
    fields.push_back(fmt::arg(name, fmt::to_string(value)));
  };
  const auto section = [&](bool isPresent, std::string_view text) {
    return isPresent ? fmt::vformat(text, fields) : "";
  };
  for (const auto& [name, status] : {std::pair("success", runtime::Success),
                                     {"unsupportedCpu", runtime::UnsupportedCpu},
                                     {"outOfMemory", runtime::OutOfMemory},
                                     {"nullTensor", runtime::NullTensor},
                                     {"overlappingTensors", runtime::OverlappingTensors},
                                     {"smallWorkspace", runtime::SmallWorkspace},
                                     {"badWeights", runtime::BadWeights},
                                     {"badIndex", runtime::BadIndex},
                                     {"badExtent", runtime::BadExtent},
                                     {"smallOutput", runtime::SmallOutput},
                                     {"noSuchState", runtime::NoSuchState}}) {
    set(name, +status);
  }
  const Signature& passed = interface.passed;
  set("start", kHeaderStart);
  set("name", options.prefix);
  set("triple", variants.front().target.triple);
  set("cpus", cpuLines(variants));
  set("tensors", tensorLines("inputs", passed.inputs) + tensorLines("outputs", passed.outputs) +
                     tensorLines("states", interface.states));
  set("inputs", passed.inputs.size());
  set("outputs", passed.outputs.size());
  set("states", interface.states.size());
  set("ranges", rangeLines(interface, options.prefix));
  set("threads", options.defaultThreads > 0 ? std::to_string(options.defaultThreads) : "one per usable CPU");
  set("weights", loadingComment(options, variants.size() > 1));

  const bool takesShapes = interface.hasShapedCalls || interface.hasSessions;
  set("run", interface.hasFixedCalls ? "run" : interface.hasSessions ? "session_run" : "shaped_run");
  set("moreStatuses", section(takesShapes, kMoreStatuses));
  set("runs", section(interface.hasFixedCalls, kFixedRun) + section(takesShapes, kShapeRules) +
                  section(interface.hasShapedCalls, kShapedRun) + section(interface.hasSessions, kSessions));
  set("workspaces",
      section(interface.hasFixedCalls, kFixedWorkspace) + section(interface.hasShapedCalls, kShapedWorkspace));
  return fmt::vformat(kHeader, fields);
}

}  // namespace irc::codegen
