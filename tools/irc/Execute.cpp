// The commands that compile a model to native code: build, run and bench.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "Outputs.h"
#include "Workbench.h"

namespace irc::cli {
namespace {

using Clock = std::chrono::steady_clock;

double microsecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

/// Calls `work` for about `seconds`, but at least `minimum` times, and gives each call's microseconds.
template <typename Work>
std::vector<double> repeat(double seconds, size_t minimum, const Work& work) {
  constexpr size_t kMaxCalls = 2'000'000;
  std::vector<double> times;
  for (double total = 0; times.size() < minimum || (total < seconds * 1e6 && times.size() < kMaxCalls);) {
    const Clock::time_point start = Clock::now();
    work();
    times.push_back(microsecondsSince(start));
    total += times.back();
  }
  return times;
}

double quantile(std::vector<double>& values, double share) {
  const auto place = values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

/// Each launch with its median time.
std::vector<LaunchProfile> profile(const Executable& model, const std::vector<Tensor>& inputs,
                                   const std::vector<Tensor>& outputs, double seconds) {
  std::vector<LaunchProfile> launches = model.profile(inputs, outputs);
  std::vector<std::vector<double>> times(launches.size());
  repeat(seconds, 3, [&] {
    const std::vector<LaunchProfile> call = model.profile(inputs, outputs);
    for (size_t i = 0; i < call.size(); ++i) times[i].push_back(call[i].microseconds);
  });
  for (size_t i = 0; i < launches.size(); ++i) launches[i].microseconds = quantile(times[i], 0.5);
  return launches;
}

std::vector<std::string> operatorsOf(const LaunchProfile& launch) {
  std::vector<std::string> names;
  for (const loop::Origin& origin : launch.origins) names.push_back(origin.op);
  return names;
}

std::string profileTable(const std::vector<LaunchProfile>& launches) {
  constexpr double kTiny = 1e-9;
  double total = kTiny;
  size_t width = std::string_view("kernel").size();
  for (const LaunchProfile& launch : launches) {
    total += launch.microseconds;
    width = std::max(width, launch.name.size());
  }
  std::string text =
      fmt::format("\n{:>10} {:>6} {:>8} {:>8}  {:{}}  operators\n", "us", "share", "GOP/s", "GB/s", "kernel", width);
  for (const LaunchProfile& launch : launches) {
    const double nanoseconds = 1e3 * launch.microseconds + kTiny;
    text += fmt::format("{:10.2f} {:5.1f}% {:8.1f} {:8.1f}  {:{}}  {}\n", launch.microseconds,
                        100 * launch.microseconds / total, static_cast<double>(launch.operations) / nanoseconds,
                        static_cast<double>(launch.bytes) / nanoseconds, launch.name, width,
                        fmt::join(operatorsOf(launch), ", "));
  }
  return text;
}

nlohmann::ordered_json profileJson(const std::vector<LaunchProfile>& launches) {
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  for (const LaunchProfile& launch : launches) {
    rows.push_back({{"kernel", launch.name},
                    {"operators", operatorsOf(launch)},
                    {"schedule", launch.schedule},
                    {"median_us", launch.microseconds},
                    {"operations", launch.operations},
                    {"bytes", launch.bytes}});
  }
  return rows;
}

}  // namespace

int build(const Settings& settings) {
  const Workbench workbench(settings);
  workbench.compiler().build(workbench.load(workbench.readInputs()), settings.output, settings.build);
  return kSuccess;
}

int run(const Settings& settings) {
  const Workbench workbench(settings);
  const Inputs inputs = workbench.readInputs();
  Module module = workbench.load(inputs);
  const std::vector<Tensor> arguments = workbench.arguments(module, inputs, settings.random);
  const Outputs destination(settings);
  const std::vector<Tensor> outputs = settings.interpret
                                          ? workbench.compiler().interpret(module, arguments)
                                          : workbench.compiler().compile(std::move(module)).run(arguments);
  if (settings.output.empty()) print(summary(outputs));
  return destination.deliver(outputs);
}

int bench(const Settings& settings) {
  // Compile time runs from the file to a callable; reading and making inputs is no part of it.
  Clock::time_point start = Clock::now();
  const Workbench workbench(settings);
  double compileUs = microsecondsSince(start);
  const Inputs inputs = workbench.readInputs();
  start = Clock::now();
  Module module = workbench.load(inputs);
  compileUs += microsecondsSince(start);
  const std::vector<Tensor> arguments = workbench.arguments(module, inputs, true);
  const Outputs destination(settings);
  start = Clock::now();
  const Executable model = workbench.compiler().compile(std::move(module));
  compileUs += microsecondsSince(start);

  if (settings.perfMap) model.writePerfMap();
  const std::vector<Tensor> outputs = model.allocateOutputs();
  const auto call = [&] { model.run(arguments, outputs); };
  repeat(settings.seconds / 4, 2, call);
  std::vector<double> times = repeat(settings.seconds, 5, call);
  const double median = quantile(times, 0.5);
  const double fastest = quantile(times, 0);
  const double slow = quantile(times, 0.9);
  std::vector<LaunchProfile> launches;
  if (settings.profile) launches = profile(model, arguments, outputs, settings.seconds / 2);

  if (settings.json) {
    nlohmann::ordered_json report = {{"median_us", median},
                                     {"min_us", fastest},
                                     {"p90_us", slow},
                                     {"calls", times.size()},
                                     {"threads", model.threads()},
                                     {"compile_ms", compileUs / 1e3},
                                     {"kernels", model.kernelCount()},
                                     {"arena_bytes", model.arenaBytes()},
                                     {"weight_bytes", model.weightBytes()}};
    if (settings.profile) report["profile"] = profileJson(launches);
    print(report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  } else {
    print(fmt::format("{}: {:.2f} us a call (median of {}; fastest {:.2f}, 90% within {:.2f}), threads: {}\n",
                      settings.file, median, times.size(), fastest, slow, model.threads()));
    print(fmt::format("  compiled in {:.1f} ms; kernels: {}, arena: {} bytes, weights: {} bytes\n", compileUs / 1e3,
                      model.kernelCount(), model.arenaBytes(), model.weightBytes()));
    if (settings.profile) print(profileTable(launches));
  }
  return destination.deliver(outputs);
}

}  // namespace irc::cli
