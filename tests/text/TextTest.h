#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "irc/interp/Interpreter.h"
#include "irc/text/Printer.h"
#include "ops/Builtins.h"
#include "text/Reader.h"

namespace irc::testing {

using Reals = std::vector<double>;

inline Module read(std::string text, ReadOptions options = {}) {
  static const RegistryRef kBuiltins = std::make_shared<const Registry>(builtinOps());
  if (!options.registry) options.registry = kBuiltins;
  return readRelay(std::make_shared<const Source>(Source{"test.relay", std::move(text)}), options);
}

/// The printed module, which must print the same once it is read back.
inline std::string printed(const Module& module, const PrintOptions& options = {}) {
  std::string text = printRelay(module, options);
  EXPECT_EQ(printRelay(read(text), options), text);
  return text;
}

inline std::string printed(std::string text) { return printed(read(std::move(text))); }

/// All elements of all outputs of an entry that has no parameters.
inline Reals valuesOf(const Module& module) {
  Reals values;
  for (const Tensor& output : interpret(*module.entry(), {})) {
    for (int64_t i = 0; i < output.size(); ++i) values.push_back(output.real(i));
  }
  return values;
}

/// The values of a text, which its printed form must have too.
inline Reals run(std::string text) {
  const Module module = read(std::move(text));
  Reals values = valuesOf(module);
  EXPECT_EQ(valuesOf(read(printed(module))), values);
  return values;
}

inline ::testing::AssertionResult has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "no '" << part << "' in:\n" << text;
}

/// Whether reading fails on `line` with a diagnostic that holds each of `parts`.
inline ::testing::AssertionResult refused(std::string text, int line, const std::vector<std::string>& parts,
                                          ReadOptions options = {}) {
  try {
    read(std::move(text), std::move(options));
  } catch (const Error& failure) {
    if (failure.diagnostic().loc.line() != line)
      return ::testing::AssertionFailure() << "wrong line: " << failure.what();
    for (const std::string& part : parts) {
      if (auto found = has(failure.what(), part); !found) return found;
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "the text was accepted";
}

inline std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

}  // namespace irc::testing
