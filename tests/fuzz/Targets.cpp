// libFuzzer targets for the readers. Any input may end in `irc::Error`; every other way to fail is a finding.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "interp/Operations.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/ir/Op.h"
#include "irc/ir/Signature.h"
#include "irc/support/Random.h"
#include "irc/support/TensorFile.h"
#include "irc/text/Printer.h"
#include "onnx/Importer.h"
#include "ops/Builtins.h"
#include "passes/FakeQuantToInteger.h"
#include "passes/FoldConstants.h"
#include "passes/Fuse.h"
#include "passes/MergeComposites.h"
#include "passes/Partition.h"
#include "passes/Raise.h"
#include "passes/Rewrite.h"
#include "passes/Simplify.h"
#include "text/Reader.h"

namespace irc {
namespace {

/// A path for the readers that take one. The file is only in memory, so nothing is left of it however the process ends.
std::string fileOf(const char* data, size_t size) {
  static const int kFile = memfd_create("input", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, data, size, 0) != static_cast<ssize_t>(size)) {
    throw std::runtime_error("cannot write the input");
  }
  return "/proc/self/fd/" + std::to_string(kFile);
}

const ReadOptions& readOptions() {
  static const ReadOptions options{.registry = std::make_shared<const Registry>(builtinOps())};
  return options;
}

Module parse(std::string text) {
  return readRelay(std::make_shared<const Source>(Source{"input", std::move(text)}), readOptions());
}

/// Runs `step`, and says whether it accepted its input.
template <typename Step>
bool accepts(const Step& step) {
  try {
    step();
    return true;
  } catch (const Error&) {
    return false;
  } catch (const OpenExtent&) {
    return false;
  }
}

/// `fn` with a small value for each extent of its inputs.
FunctionRef atSmallSizes(const FunctionRef& fn) {
  ExtentValues sizes;
  for (const Value param : fn->params()) {
    for (const auto& [name, extent] : namedExtents((*fn)[param]))
      sizes[name] = std::clamp<int64_t>(3, extent.min(), extent.max());
  }
  return sizes.empty() ? fn : bindExtents(fn, sizes);
}

/// Whether the interpreter gets through `fn` in a moment.
bool isSmall(const Function& fn) {
  constexpr int64_t kMaxElements = 4096;
  constexpr double kMaxOperations = 100'000;
  int64_t elements = 0;
  for (const Node& node : fn.nodes()) {
    if (node.kind == NodeKind::Loop || node.type.isOpen()) return false;  // The data decide how long these take.
    for (const Type& leaf : node.type.leaves()) elements += std::min(leaf.size(), kMaxElements);
  }
  return elements < kMaxElements && interpretedOperations(fn) < kMaxOperations;
}

/// Takes a module that a reader has accepted through the rest of the front end.
void exercise(Module module) {
  parse(printRelay(module));
  FunctionRef entry;
  bool small = false;
  accepts([&] {
    entry = primitiveForm(*atSmallSizes(module.entry()));
    small = isSmall(*entry);
  });
  if (!small) return;

  accepts([&] {
    std::vector<Tensor> inputs;
    for (const TensorSpec& input : Signature::of(*entry).inputs) {
      inputs.push_back(randomTensor(input.type.dtype(), input.type.shape(), inputs.size()));
    }
    interpret(*entry, inputs);
  });
  accepts([&] {
    for (const auto pass :
         {applyRewrites, mergeComposites, partition, foldConstants, raiseOps, fakeQuantToInteger, simplify, fuseOps}) {
      module = pass(module, {});
    }
  });
  verify(module);
}

}  // namespace

extern "C" int fuzzText(const char* data, size_t size) {
  Module module;
  if (accepts([&] { module = parse({data, size}); })) exercise(std::move(module));
  return 0;
}

extern "C" int fuzzOnnx(const char* data, size_t size) {
  Module module;
  if (accepts([&] { module = readOnnx(fileOf(data, size), readOptions()); })) exercise(std::move(module));
  return 0;
}

extern "C" int fuzzTensors(const char* data, size_t size) {
  const std::string path = fileOf(data, size);
  // Writing a record reads all of a tensor's bytes.
  accepts([&] { tensorRecord(readNpy(path)); });
  accepts([&] { tensorRecord(readOnnxTensor(path)); });
  accepts([&] {
    for (const auto& entry : readTensors(path)) tensorRecord(entry.second);
  });
  return 0;
}

}  // namespace irc
