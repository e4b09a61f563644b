#pragma once

#include <stddef.h>
#include <stdint.h>

/// All that the runtime asks of libc on 64-bit Linux. It is declared here, under the symbols' own names, so that the
/// runtime compiles for another architecture without that architecture's headers.
namespace irc::runtime::sys {

using Thread = unsigned long;

struct Time {
  int64_t seconds;
  int64_t nanoseconds;
};

/// The layout of both `cpu_set_t` and `sigset_t`.
struct BitSet {
  static constexpr int kWords = 16;
  uint64_t words[kWords];
};

/// `Elf64_Phdr`.
struct Segment {
  uint32_t type;
  uint32_t flags;
  uint64_t fileOffset;
  uint64_t address;
  uint64_t physicalAddress;
  uint64_t fileBytes;
  uint64_t bytes;
  uint64_t alignment;
};

/// The start of `dl_phdr_info`.
struct LoadedObject {
  uintptr_t base;
  const char* path;
  const Segment* segments;
  uint16_t segmentCount;
};

inline constexpr int kReadWrite = 0x3;
inline constexpr int kPrivateAnonymous = 0x22;
inline constexpr int kAdviseHugePages = 14;
inline constexpr int kMonotonicClock = 1;
inline constexpr int kSetSignalMask = 2;
inline constexpr int kFutexWaitPrivate = 128;
inline constexpr int kFutexWakePrivate = 129;
inline constexpr int kOpenReadOnly = 0x80000;      // With close-on-exec.
inline constexpr unsigned long kProgramPath = 31;  // AT_EXECFN.
#ifdef __x86_64__
inline constexpr long kFutexCall = 202;
#else
inline constexpr long kFutexCall = 98;
#endif

void* map(void* at, size_t bytes, int protection, int flags, int file, int64_t offset) noexcept __asm__("mmap");
int unmap(void* at, size_t bytes) noexcept __asm__("munmap");
int advise(void* at, size_t bytes, int advice) noexcept __asm__("madvise");
int openFile(const char* path, int flags, ...) noexcept __asm__("open");
long readFile(int file, void* into, size_t bytes) noexcept __asm__("read");
int closeFile(int file) noexcept __asm__("close");
void* openStream(const char* path, const char* mode) noexcept __asm__("fopen");
long readLine(char** line, size_t* capacity, void* stream) noexcept __asm__("getline");
int closeStream(void* stream) noexcept __asm__("fclose");
void* allocateAligned(size_t alignment, size_t bytes) noexcept __asm__("aligned_alloc");
void release(void* memory) noexcept __asm__("free");
int forEachLoadedObject(int (*visit)(const LoadedObject*, size_t, void*), void* context) noexcept
    __asm__("dl_iterate_phdr");
int format(char* into, size_t capacity, const char* pattern, ...) noexcept __asm__("snprintf");
size_t length(const char* text) noexcept __asm__("strlen");
int compare(const char* a, const char* b) noexcept __asm__("strcmp");
char* findLast(const char* text, int character) noexcept __asm__("strrchr");
char* takeField(char** rest, const char* separators) noexcept __asm__("strsep");
long parseLong(const char* text, char** end, int base) noexcept __asm__("strtol");
int readClock(int clock, Time* time) noexcept __asm__("clock_gettime");
int sleepFor(const Time* duration, Time* left) noexcept __asm__("nanosleep");
int yield() noexcept __asm__("sched_yield");
int affinity(int process, size_t bytes, BitSet* cpus) noexcept __asm__("sched_getaffinity");
int setAffinity(int process, size_t bytes, const BitSet* cpus) noexcept __asm__("sched_setaffinity");
int currentCpu() noexcept __asm__("sched_getcpu");
int processId() noexcept __asm__("getpid");
long call(long number, ...) noexcept __asm__("syscall");
unsigned long auxiliaryValue(unsigned long key) noexcept __asm__("getauxval");
int startThread(Thread* thread, const void* attributes, void* (*main)(void*), void* argument) noexcept
    __asm__("pthread_create");
Thread currentThread() noexcept __asm__("pthread_self");
int joinThread(Thread thread, void** result) noexcept __asm__("pthread_join");
int maskSignals(int how, const BitSet* mask, BitSet* old) noexcept __asm__("pthread_sigmask");

inline int64_t nanoseconds() {
  Time now{};
  readClock(kMonotonicClock, &now);
  return now.seconds * 1'000'000'000 + now.nanoseconds;
}

}  // namespace irc::runtime::sys
