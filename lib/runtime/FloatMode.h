#pragma once

#include <stdint.h>

namespace irc::runtime {

/// While one lives, this thread's kernels round to nearest, keep subnormal numbers and trap nothing. It runs for every
/// launch, where `fesetenv` would take longer than a small kernel, so it only reads one register as a rule.
class KernelFloatMode {
 public:
  KernelFloatMode() {
    if (differs()) write(kDefault);
  }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() {
    if (differs()) write(callers_);
  }

 private:
#if defined(__x86_64__)
  /// MXCSR with all exceptions masked. Its lowest bits only record those that have happened.
  static constexpr uint64_t kDefault = 0x1f80;
  static constexpr uint64_t kStatusBits = 0x3f;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kDefault = 0;
  static constexpr uint64_t kStatusBits = 0;
  static uint64_t read() {
    uint64_t mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kDefault = 0;
  static constexpr uint64_t kStatusBits = 0;
  static uint64_t read() { return kDefault; }
  static void write(uint64_t) {}
#endif

  bool differs() const { return (callers_ & ~kStatusBits) != kDefault; }

  uint64_t callers_ = read();
};

}  // namespace irc::runtime
