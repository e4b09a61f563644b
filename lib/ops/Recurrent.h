#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "Formulas.h"

namespace irc::ops {

using Activation = std::function<Term(const Term&)>;

inline Activation activationBy(std::string op, Attrs attrs = {}) {
  return [op = std::move(op), attrs = std::move(attrs)](const Term& x) { return x.call(op, attrs); };
}

/// The recurrent weights of some gates, and their bias, which may be absent.
struct Projection {
  Term weights;
  Term bias;

  Term operator()(const Term& state) const;
};

/// One step of an RNN, a GRU or an LSTM.
struct Cell {
  int64_t hidden;
  /// For the gates, the candidate and an LSTM's output.
  std::vector<Activation> activations;
  /// One for all gates. A GRU that resets its state before the product has a second, for the candidate.
  std::vector<Projection> projections = {};
  /// Where the weights have a GRU's update, reset and candidate gates, or an LSTM's input, output, forget and
  /// candidate.
  std::array<int64_t, 4> places = {0, 1, 2, 3};
  /// An LSTM's, for its first three gates; empty if it has none.
  Terms peepholes = {};
  /// Bounds what goes into each activation.
  std::optional<double> clip = std::nullopt;
  /// An LSTM forgets as much as it admits.
  bool couplesGates = false;

  /// The part of `x`, along its last axis, for the places from `first` up to `last`.
  Term gates(const Term& x, int64_t first, int64_t last) const { return x.slice(-1, first * hidden, last * hidden); }
  Term gate(const Term& x, size_t which) const { return gates(x, places.at(which), places.at(which) + 1); }
  Term activate(size_t which, const Term& x) const;
};

/// Gives the next state, whose first entry is the output. `input` has been through the input weights.
using CellStep = Terms (*)(const Cell& cell, const Term& input, const Terms& state);

Terms rnnStep(const Cell& cell, const Term& input, const Terms& state);
Terms gruStep(const Cell& cell, const Term& input, const Terms& state);
Terms lstmStep(const Cell& cell, const Term& input, const Terms& state);

}  // namespace irc::ops
