#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <string>

#include "irc/irc.h"

namespace irc::testing {

/// Has a folder's name to itself, and counts how often code is generated.
class Scratch : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder); }

  Compiler counting(const Options& options) {
    Compiler compiler(options);
    compiler.observer().time = [this](const std::string& step, double) { compiles += step == "codegen" ? 1 : 0; };
    return compiler;
  }

  std::atomic<int> compiles = 0;
  const std::string folder = fmt::format("{}irc-deploy-{}", ::testing::TempDir(), getpid());
};

}  // namespace irc::testing
