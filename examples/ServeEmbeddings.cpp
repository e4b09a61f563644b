// Serves sentence embeddings from one compile, whatever the requests' sizes: serve_embeddings MODEL FOLDER [THREADS]
//
// Each .npz file in FOLDER is a request: a tokenizer's arrays for a batch of sentences, padded to the longest. The
// model's first output has a vector for each token. Their mean under `attention_mask` is the sentence's embedding.

#include <fmt/ranges.h>
#include <irc/irc.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Embedding = std::vector<float>;

std::vector<irc::NamedTensors> readRequests(const std::string& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".npz") files.push_back(entry.path());
  }
  if (files.empty()) throw irc::error(irc::SourceLoc::named(folder), "the folder has no .npz file");
  std::ranges::sort(files);
  std::vector<irc::NamedTensors> requests;
  for (const std::filesystem::path& file : files) requests.push_back(irc::readTensors(file));
  return requests;
}

void normalise(Embedding& embedding) {
  float squares = 0;
  for (const float value : embedding) squares += value * value;
  const float scale = squares > 0 ? 1 / std::sqrt(squares) : 0;
  for (float& value : embedding) value *= scale;
}

/// One of length 1 for each sentence of the request.
std::vector<Embedding> embed(const irc::Executable& model, const irc::NamedTensors& request) {
  const irc::Tensor tokens = model.run(request).at(0);
  const auto mask = request.find("attention_mask");
  const irc::Shape& shape = tokens.shape();
  if (tokens.dtype() != irc::DType::F32 || shape.size() != 3 || mask == request.end() ||
      mask->second.shape() != irc::Shape{shape[0], shape[1]}) {
    throw irc::error({}, "expected a float32 vector for each entry of attention_mask, but got {}",
                     irc::Type::of(tokens));
  }
  const int64_t length = shape[1];
  const int64_t width = shape[2];
  std::vector<Embedding> embeddings(shape[0], Embedding(width));
  for (int64_t token = 0; token < shape[0] * length; ++token) {
    if (mask->second.integer(token) == 0) continue;
    const std::span<const float> vector = tokens.elements<float>().subspan(token * width, width);
    Embedding& sum = embeddings[token / length];
    for (int64_t i = 0; i < width; ++i) sum[i] += vector[i];
  }
  for (Embedding& embedding : embeddings) normalise(embedding);
  return embeddings;
}

std::vector<Embedding> serve(const irc::Executable& model, const std::vector<irc::NamedTensors>& requests) {
  std::vector<Embedding> all;
  for (const irc::NamedTensors& request : requests) {
    for (Embedding& embedding : embed(model, request)) all.push_back(std::move(embedding));
  }
  return all;
}

double secondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw irc::error({}, "usage: serve_embeddings MODEL FOLDER [THREADS]");
  const std::vector<irc::NamedTensors> requests = readRequests(argv[2]);

  Clock::time_point start = Clock::now();
  const irc::Executable model = irc::Compiler({.threads = argc == 4 ? std::stoi(argv[3]) : 0}).compileFile(argv[1]);
  serve(model, requests);
  const double cold = secondsSince(start);

  start = Clock::now();
  const std::vector<Embedding> embeddings = serve(model, requests);
  const double warm = secondsSince(start);

  Embedding last = embeddings.empty() ? Embedding() : embeddings.back();
  last.resize(std::min<size_t>(last.size(), 4));
  fmt::print(R"({{"requests": {}, "sentences": {}, "compiles": {}, "cold_s": {:.3f}, "warm_s": {:.3f}, )"
             R"("last_starts_with": [{:.4f}]}})"
             "\n",
             requests.size(), embeddings.size(), model.compileCount(), cold, warm, fmt::join(last, ", "));
} catch (const std::exception& failure) {
  std::cerr << failure.what();
  return 1;
}
