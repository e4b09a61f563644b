#include "irc/driver/OpenMp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <utility>

#include "CurrentTeam.h"

namespace irc {
namespace {

thread_local bool isOn = false;

/// GNU's runtime waits for ever for the threads that a fork has left behind.
std::atomic<bool> isForked = false;
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] { isForked = true; });

template <typename Function>
bool findSymbol(const char* name, Function*& into) {
  into = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  return into != nullptr;
}

}  // namespace

OnOpenMpThreads::OnOpenMpThreads() : wasOn_(std::exchange(isOn, true)) {}
OnOpenMpThreads::~OnOpenMpThreads() { isOn = wasOn_; }

const runtime::Team* currentTeam() {
  if (!isOn || isForked) return nullptr;
  // LLVM's and Intel's runtimes have GNU's entry points too.
  static runtime::Team team;
  static const bool isFound = findSymbol("GOMP_parallel", team.run) && findSymbol("omp_get_thread_num", team.self) &&
                              findSymbol("omp_get_max_threads", team.size);
  return isFound ? &team : nullptr;
}

}  // namespace irc
