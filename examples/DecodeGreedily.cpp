// Decodes greedily from token ids, with the cache in a session: decode_greedily MODEL PROMPT.npz [STEPS] [THREADS]
//
// The model takes `input_ids` and `position_ids`, both (1, tokens), and the cache `past0`, `past1`, ... It gives
// `logits`, whose last row scores the next token, and `present0`, `present1`, ... PROMPT.npz holds `input_ids`.

#include <fmt/ranges.h>
#include <irc/irc.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Tokens = std::vector<int64_t>;

double secondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

Tokens readPrompt(const std::string& path) {
  const irc::NamedTensors arrays = irc::readTensors(path);
  const auto ids = arrays.find("input_ids");
  if (ids == arrays.end() || ids->second.size() == 0)
    throw irc::error(irc::SourceLoc::named(path), "it has no input_ids");
  Tokens prompt;
  for (int64_t i = 0; i < ids->second.size(); ++i) prompt.push_back(ids->second.integer(i));
  return prompt;
}

/// Feeds the session `tokens`, of which the first is at `position`, and gives the likeliest one to follow.
int64_t nextToken(irc::Session& session, const Tokens& tokens, int64_t position) {
  Tokens positions(tokens.size());
  std::iota(positions.begin(), positions.end(), position);
  const auto row = [](const Tokens& ids) {
    return irc::Tensor::fromIntegers(irc::DType::I64, {1, std::ssize(ids)}, ids);
  };
  const irc::Tensor logits = session.run({{"input_ids", row(tokens)}, {"position_ids", row(positions)}}).at(0);
  if (logits.dtype() != irc::DType::F32 || logits.shape().empty() || logits.size() == 0) {
    throw irc::error({}, "expected float32 logits, but got {}", irc::Type::of(logits));
  }
  const std::span<const float> scores = logits.elements<float>().last(logits.shape().back());
  return std::ranges::max_element(scores) - scores.begin();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 5) throw irc::error({}, "usage: decode_greedily MODEL PROMPT.npz [STEPS] [THREADS]");
  const Tokens prompt = readPrompt(argv[2]);
  const int steps = argc > 3 ? std::stoi(argv[3]) : 64;

  const Clock::time_point opened = Clock::now();
  const irc::Compiler compiler({.threads = argc > 4 ? std::stoi(argv[4]) : 0});
  const irc::Executable model = compiler.compileFile(argv[1], {.state = {{"past*", "present*"}}});
  irc::Session session = model.session();

  // The rates are the best of three runs, of which the first also compiles.
  double firstToken = 0;
  double promptRate = 0;
  double stepRate = 0;
  Tokens tokens;
  for (int run = 0; run < 3; ++run) {
    session.reset();
    Clock::time_point start = Clock::now();
    int64_t token = nextToken(session, prompt, 0);
    promptRate = std::max(promptRate, static_cast<double>(prompt.size()) / secondsSince(start));
    if (run == 0) firstToken = secondsSince(opened);

    tokens.clear();
    start = Clock::now();
    for (int step = 0; step < steps; ++step) {
      tokens.push_back(token);
      token = nextToken(session, {token}, std::ssize(prompt) + step);
    }
    stepRate = std::max(stepRate, steps / secondsSince(start));
  }
  fmt::print(R"({{"compiles": {}, "first_token_s": {:.3f}, "prompt_per_s": {:.1f}, "steps_per_s": {:.1f}, )"
             R"("tokens": [{}]}})"
             "\n",
             model.compileCount(), firstToken, promptRate, stepRate, fmt::join(tokens, ", "));
} catch (const std::exception& failure) {
  std::cerr << failure.what();
  return 1;
}
