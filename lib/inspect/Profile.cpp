#include "irc/inspect/Profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

#include "MachineLimits.h"
#include "support/Terminal.h"

namespace irc::inspect {

std::vector<double> timeCalls(double seconds, size_t minimum, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kMaxCalls = 2'000'000;
  std::vector<double> times;
  for (double total = 0; times.size() < minimum || (total < seconds * 1e6 && times.size() < kMaxCalls);) {
    const Clock::time_point start = Clock::now();
    work();
    const Clock::time_point end = Clock::now();
    total += times.emplace_back(std::chrono::duration<double, std::micro>(end - start).count());
  }
  std::sort(times.begin(), times.end());
  return times;
}

double quantile(const std::vector<double>& sorted, double share) {
  return sorted[static_cast<size_t>(share * static_cast<double>(sorted.size() - 1))];
}

std::vector<std::string> KernelProfile::operators() const {
  std::vector<std::string> names;
  for (const loop::Origin& origin : origins) names.push_back(origin.op);
  return names;
}

Profile profileKernels(const Executable& model, const Machine& target, std::span<const Tensor> inputs, double seconds) {
  const std::vector<Tensor> outputs = model.run(inputs);
  Profile profile;
  for (LaunchProfile& launch : model.profile(inputs, outputs)) profile.push_back({std::move(launch)});
  std::vector<std::vector<double>> times(profile.size());
  timeCalls(seconds, 3, [&] {
    const std::vector<LaunchProfile> call = model.profile(inputs, outputs);
    for (size_t i = 0; i < call.size(); ++i) times[i].push_back(call[i].microseconds);
  });
  MachineLimits limits(target);
  double total = 0;
  for (size_t i = 0; i < profile.size(); ++i) {
    KernelProfile& kernel = profile[i];
    std::sort(times[i].begin(), times[i].end());
    kernel.microseconds = quantile(times[i], 0.5);
    total += kernel.microseconds;
    const double computing = kernel.reduces ? limits.computeMicroseconds(kernel.operations, kernel.operandType) : 0;
    const double copying = limits.copyMicroseconds(kernel.bytes);
    kernel.limitMicroseconds = std::max(computing, copying);
    kernel.limitedByMemory = copying >= computing;
  }
  for (KernelProfile& kernel : profile) kernel.share = total > 0 ? kernel.microseconds / total : 0;
  return profile;
}

std::string profileTable(const Profile& profile) {
  size_t width = std::string_view("kernel").size();
  for (const KernelProfile& kernel : profile) width = std::max(width, kernel.name.size());
  std::string text = fmt::format("{:>4} {:>10} {:>6} {:>8} {:>7} {:>13}  {:{}}  operators\n", "#", "us", "share",
                                 "GFLOP/s", "GB/s", "of the limit", "kernel", width);
  for (size_t i = 0; i < profile.size(); ++i) {
    const KernelProfile& kernel = profile[i];
    text += fmt::format("{:4} {:10.2f} {:5.1f}% {:8.1f} {:7.1f} {:4.0f}% {:7}  {:{}}  {}\n", i, kernel.microseconds,
                        100 * kernel.share, kernel.gigaOperationsPerSecond(), kernel.gigabytesPerSecond(),
                        100 * kernel.shareOfLimit(), kernel.limitedByMemory ? "memory" : "compute", kernel.name, width,
                        fmt::join(kernel.operators(), ", "));
  }
  return printable(text);
}

std::string chromeTrace(const Profile& profile) {
  using Json = nlohmann::ordered_json;
  Json events = Json::array();
  double start = 0;
  for (const KernelProfile& kernel : profile) {
    std::vector<std::string> places;
    for (const loop::Origin& origin : kernel.origins) places.push_back(origin.loc.str());
    events.push_back({{"name", kernel.name},
                      {"cat", "kernel"},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", kernel.microseconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args",
                       {{"operators", kernel.operators()},
                        {"sources", places},
                        {"schedule", kernel.schedule},
                        {"share_of_limit", kernel.shareOfLimit()}}}});
    start += kernel.microseconds;
  }
  return Json{{"traceEvents", std::move(events)}}.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace irc::inspect
