#pragma once

#include <deque>
#include <string>

#include "Site.h"
#include "ops/Recurrent.h"

/// The functions that recurrent and fused nodes name in their attributes.
namespace irc::onnx {

/// Each activation takes the next of those that it needs. Once they run out, it has the defaults of its operator.
struct ActivationParameters {
  std::deque<double> alphas;
  std::deque<double> betas;
};

/// `name` may be in any letter case.
ops::Activation activationCalled(const Site& site, const std::string& name, ActivationParameters& parameters);

}  // namespace irc::onnx
