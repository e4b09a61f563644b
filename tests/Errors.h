#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "irc/support/Diagnostic.h"

namespace irc::testing {

/// Whether `work` throws an `Error` whose rendered text holds `part`.
template <typename Work>
::testing::AssertionResult refuses(const Work& work, std::string_view part) {
  try {
    work();
  } catch (const Error& failure) {
    if (std::string_view(failure.what()).find(part) != std::string_view::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the error is: " << failure.what();
  }
  return ::testing::AssertionFailure() << "there is no error";
}

}  // namespace irc::testing

#define EXPECT_REFUSED(statement, part) EXPECT_TRUE(::irc::testing::refuses([&] { statement; }, part))
