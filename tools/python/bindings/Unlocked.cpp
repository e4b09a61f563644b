#include "Unlocked.h"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace irc::python {
namespace {

/// A fork waits for the compiler's step to end, with the GIL in hand. So no step may wait for the GIL meanwhile: a
/// thread holds this while it polls or forks, and notes are kept until the work is done.
std::mutex pollingOrForking;
/// Python runs signal handlers on this thread alone.
std::atomic<pthread_t> mainThread;
thread_local std::vector<std::string> notes;

void runSignalHandlers() {
  if (pthread_equal(pthread_self(), mainThread) == 0) return;
  const std::unique_lock lock(pollingOrForking, std::try_to_lock);
  if (!lock) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

void observe(Compiler& compiler) {
  compiler.observer().poll = runSignalHandlers;
  compiler.observer().note = [](const Note& note) { notes.push_back(note.render()); };
}

void dropNotes() { notes.clear(); }

void warnOfNotes() {
  if (notes.empty()) return;
  const nb::object warn = nb::module_::import_("irc_compiler._errors").attr("warn");
  for (const std::string& note : std::exchange(notes, {})) warn(toText(note));
}

void bindUnlocking(nb::module_&) {
  using namespace nb::literals;
  mainThread = nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  const auto before = [] {
    const nb::gil_scoped_release release;
    pollingOrForking.lock();
  };
  const auto inChild = [] {
    mainThread = pthread_self();
    pollingOrForking.unlock();
  };
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(before), "after_in_child"_a = nb::cpp_function(inChild),
      "after_in_parent"_a = nb::cpp_function([] { pollingOrForking.unlock(); }));
}

}  // namespace irc::python
