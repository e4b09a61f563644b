#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "irc/driver/Executable.h"

namespace irc::inspect {

/// Calls `work` for about `seconds`, but at least `minimum` times, and gives the calls' microseconds in rising order.
std::vector<double> timeCalls(double seconds, size_t minimum, const std::function<void()>& work);
double quantile(const std::vector<double>& sorted, double share);

/// A launch with its median time, beside what this machine could do at best.
struct KernelProfile : LaunchProfile {
  /// Of the time of all launches.
  double share = 0;
  /// The time of a copy of as many bytes or, if that is longer, of its reductions as multiply-adds in registers.
  double limitMicroseconds = 0;
  bool limitedByMemory = false;

  double gigaOperationsPerSecond() const { return static_cast<double>(operations) / nanoseconds(); }
  double gigabytesPerSecond() const { return static_cast<double>(bytes) / nanoseconds(); }
  double shareOfLimit() const { return 1e3 * limitMicroseconds / nanoseconds(); }
  std::vector<std::string> operators() const;

 private:
  /// Never 0, though a clock may say so.
  double nanoseconds() const { return microseconds > 1e-3 ? 1e3 * microseconds : 1; }
};
using Profile = std::vector<KernelProfile>;

/// Times each launch for about `seconds`, then measures the limits of `target`, for which `model` was compiled.
Profile profileKernels(const Executable& model, const Machine& target, std::span<const Tensor> inputs, double seconds);

/// A row per launch.
std::string profileTable(const Profile& profile);
/// One call, with each launch at its median time, in the JSON of Chrome's trace viewer and Perfetto.
std::string chromeTrace(const Profile& profile);

}  // namespace irc::inspect
