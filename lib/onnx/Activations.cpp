#include "Activations.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <map>

namespace irc::onnx {
namespace {

double takeNext(std::deque<double>& values, double otherwise) {
  if (values.empty()) return otherwise;
  const double next = values.front();
  values.pop_front();
  return next;
}

}  // namespace

ops::Activation activationCalled(const Site& site, const std::string& name, ActivationParameters& parameters) {
  using ops::activationBy;
  static const std::map<std::string, std::string> kPlain{
      {"relu", "nn.relu"},         {"sigmoid", "sigmoid"}, {"softplus", "nn.softplus"},
      {"softsign", "nn.softsign"}, {"tanh", "tanh"},       {"hardswish", "nn.hard_swish"}};
  std::string kind = name;
  std::ranges::transform(kind, kind.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto alpha = [&](double otherwise) { return takeNext(parameters.alphas, otherwise); };
  const auto beta = [&](double otherwise) { return takeNext(parameters.betas, otherwise); };
  if (kPlain.contains(kind)) return activationBy(kPlain.at(kind));
  if (kind == "elu") return activationBy("nn.elu", {{"alpha", alpha(1)}});
  if (kind == "leakyrelu") return activationBy("nn.leaky_relu", {{"alpha", alpha(0.01)}});
  if (kind == "hardsigmoid") return activationBy("nn.hard_sigmoid", {{"alpha", alpha(0.2)}, {"beta", beta(0.5)}});
  if (kind == "clip") {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return activationBy("clip", {{"a_min", alpha(-kInfinity)}, {"a_max", beta(kInfinity)}});
  }
  if (kind == "thresholdedrelu") return [a = alpha(1)](const Term& x) { return where(x > a, x, x.scalar(0)); };
  if (kind == "affine") return [a = alpha(1), b = beta(0)](const Term& x) { return x * a + b; };
  if (kind == "scaledtanh") return [a = alpha(1), b = beta(1)](const Term& x) { return (x * b).call("tanh") * a; };
  throw site.error("the activation {} is not supported", name);
}

}  // namespace irc::onnx
