#include "Outputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "Workbench.h"
#include "irc/support/TensorFile.h"
#include "support/Files.h"

namespace irc::cli {
namespace {

std::string outputName(size_t position) { return fmt::format("out{}", position); }

std::string describe(const Tensor& tensor) {
  constexpr int64_t kShown = 8;
  const int64_t size = tensor.size();
  std::vector<std::string> first;
  for (int64_t i = 0; i < std::min(size, kShown); ++i) first.push_back(elementText(tensor, i));
  std::string text = fmt::format("{} = [{}{}]", Type::of(tensor), fmt::join(first, ", "), size > kShown ? ", ..." : "");
  if (size <= kShown) return text;

  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  double sum = 0;
  int64_t nans = 0;
  for (int64_t i = 0; i < size; ++i) {
    const double value = tensor.real(i);
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
  }
  if (nans < size) text += fmt::format("  min {:g}, max {:g}, mean {:g}", low, high, sum / (size - nans));
  if (nans > 0) text += fmt::format("  {} NaN", nans);
  return text;
}

/// `entries`, with `out0`, `out1`, ... in place of the outputs' own names. A model may call its first output `out1`, so
/// a file that has every position is left as it is.
template <typename T>
std::map<std::string, T> byPosition(const std::map<std::string, T>& entries, const std::vector<TensorSpec>& outputs,
                                    const std::vector<std::string>& taps) {
  size_t positions = 0;
  while (positions < outputs.size() && entries.contains(outputName(positions))) ++positions;
  if (positions == outputs.size()) return entries;
  std::map<std::string, T> renamed = entries;
  for (const TensorSpec& output : outputs) {
    if (std::ranges::count(taps, output.name) == 0) renamed.erase(output.name);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto found = entries.find(outputs[i].name); found != entries.end())
      renamed[outputName(i)] = found->second;
  }
  return renamed;
}

}  // namespace

Outputs::Outputs(const Settings& settings, const Function& entry) : settings_(settings) {
  const std::string& path = settings.expect;
  std::error_code ignored;
  if (path.empty()) return;
  if (std::filesystem::is_directory(path, ignored)) {
    for (auto& [file, tensor] : readTensorFolder(path, "output")) {
      expected_.emplace(outputName(expected_.size()), std::move(tensor));
    }
  } else if (hasExtension(path, ".npy") || hasExtension(path, ".pb")) {
    expected_[outputName(0)] = readTensor(path);
  } else {
    TensorArchive archive = readArchive(path);
    expected_ = std::move(archive.tensors);
    unsupported_ = std::move(archive.unsupported);
    const std::vector<TensorSpec> outputs = Signature::of(entry).outputs;
    expected_ = byPosition(expected_, outputs, settings.taps);
    unsupported_ = byPosition(unsupported_, outputs, settings.taps);
  }
}

void Outputs::addTaps(const Type& result) {
  for (size_t i = 0; i < settings_.taps.size(); ++i) {
    const Type& type = result.fields()[i + 1];
    for (size_t leaf = 0, count = type.leaves().size(); leaf < count; ++leaf) {
      taps_.push_back(type.isTensor() ? settings_.taps[i] : fmt::format("{}.{}", settings_.taps[i], leaf));
    }
  }
  for (size_t i = 0, count = result.fields()[0].leaves().size(); i < count; ++i) {
    std::replace(taps_.begin(), taps_.end(), outputName(i), "%" + outputName(i));
  }
}

std::string Outputs::nameOf(size_t position, size_t count) const {
  const size_t own = count - taps_.size();
  return position < own ? outputName(position) : taps_[position - own];
}

int Outputs::deliver(const std::vector<Tensor>& outputs) const {
  NamedTensors named;
  for (size_t i = 0; i < outputs.size(); ++i) named[nameOf(i, outputs.size())] = outputs[i];
  if (settings_.output.ends_with(".npy")) {
    if (outputs.size() != 1) {
      throw error(SourceLoc::named(settings_.output), "a .npy file holds one tensor, but there are {} outputs",
                  outputs.size())
          .hint("write a .npz file");
    }
    writeNpy(settings_.output, outputs.front());
  } else if (!settings_.output.empty()) {
    writeNpz(settings_.output, named);
  }
  if (settings_.expect.empty()) return kSuccess;

  int status = kSuccess;
  const auto fail = [&](const Error& failure) {
    printDiagnostic(failure.diagnostic());
    status = kFailure;
  };
  const SourceLoc loc = SourceLoc::named(settings_.expect);
  for (const auto& [name, got] : named) {
    const auto want = expected_.find(name);
    if (const auto refusal = unsupported_.find(name); refusal != unsupported_.end()) {
      fail(Error(refusal->second));
    } else if (want == expected_.end()) {
      const bool isTap = std::find(taps_.begin(), taps_.end(), name) != taps_.end();
      if (!isTap) fail(error(loc, "it has no value for the output {}", name));
    } else if (const std::string apart = difference(got, want->second, settings_.tolerance); !apart.empty()) {
      fail(error(loc, "{}: {}", name, apart));
    }
  }
  for (const auto& [name, want] : expected_) {
    if (named.contains(name)) continue;
    fail(error(loc, "it expects '{}', which is not an output", name)
             .hint(fmt::format("outputs go by their own names or by out0, out1 and so on, and the model has {}",
                               outputs.size())));
  }
  return status;
}

std::string Outputs::summary(const std::vector<Tensor>& outputs) const {
  std::string text;
  for (size_t i = 0; i < outputs.size(); ++i) {
    text += fmt::format("{}: {}\n", nameOf(i, outputs.size()), describe(outputs[i]));
  }
  return text;
}

}  // namespace irc::cli
