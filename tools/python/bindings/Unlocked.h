#pragma once

#include <type_traits>

#include "Bindings.h"
#include "irc/driver/Compiler.h"

/// Running irc while other Python threads go on.
namespace irc::python {

/// Makes Ctrl-C stop the compiler's work, and keeps its notes for `warnOfNotes`.
void observe(Compiler& compiler);
/// Issues this thread's notes as Python warnings.
void warnOfNotes();
void dropNotes();

/// Returns `work()`, which runs without the GIL and so must touch no Python object.
template <typename Work>
auto unlocked(const Work& work) {
  dropNotes();
  const auto withoutGil = [&] {
    const nb::gil_scoped_release release;
    return work();
  };
  if constexpr (std::is_void_v<decltype(work())>) {
    withoutGil();
    warnOfNotes();
  } else {
    auto result = withoutGil();
    warnOfNotes();
    return result;
  }
}

}  // namespace irc::python
