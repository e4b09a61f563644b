#pragma once

#include <fstream>
#include <sstream>
#include <string>

namespace irc {

/// The operators of the example, and some of other forms.
inline std::string recurrentOperators() {
  std::ostringstream example;
  example << std::ifstream(IRC_EXAMPLES "/recurrences.relay").rdbuf();
  return example.str() + R"(
op my.gated(%a: Tensor[(B, L, D), T], %x: Tensor[(B, L, D), T]) -> Tensor[(B, L, D), T] {
  let %h: Tensor[(B, L, D), T] = compute [b, t, d] { where(t > 0, %a[b, t, d] * %h[b, t - 1, d], 0) + %x[b, t, d] };
  %h
}
op my.rnn(%x: Tensor[(L, B, D), T], %u: Tensor[(D, D), T], %w: Tensor[(D, D), T]) -> Tensor[(L, B, D), T] {
  let %h: Tensor[(L, B, D), T] = compute [t, b, d] {
    tanh(sum(k < D) { %x[t, b, k] * %u[d, k] } + where(t > 0, sum(k < D) { %h[t - 1, b, k] * %w[d, k] } / D, 0))
  };
  %h
}
op my.forward(%emit: Tensor[(L, S), T], %move: Tensor[(S, S), T]) -> Tensor[(S), T] {
  let %p: Tensor[(L, S), T] = compute [t, s] {
    %emit[t, s] + where(t > 0, (
      let peak = max(k < S) { %p[t - 1, k] };
      peak + log(sum(k < S) { exp(%p[t - 1, k] - peak + %move[k, s]) })), 0)
  };
  compute [s] { %p[L - 1, s] }
}
op my.viterbi(%emit: Tensor[(L, S), T], %move: Tensor[(S, S), T]) -> Tensor[(L, S), T] {
  let %p: Tensor[(L, S), T] = compute [t, s] { %emit[t, s] + where(t > 0, max(k < S) { %p[t - 1, k] + %move[k, s] }, 0) };
  %p
}
op my.solve(%m: Tensor[(N, N), T], %b: Tensor[(N, C), T]) -> Tensor[(N, C), T] {
  let %x: Tensor[(N, C), T] = compute [i, c] { %b[i, c] - sum(k < i) { %m[i, k] * %x[k, c] } / N };
  %x
}
op my.down_tree(%x: Tensor[(N, D), T], %parent: Tensor[(N), int32]) -> Tensor[(N, D), T] {
  let %h: Tensor[(N, D), T] = compute [i, d] {
    %x[i, d] + where(i > 0, %h[minimum(%parent[i], i - 1), d] * %x[0, d] - %h[floor_divide(i, 2), d] / 4, 0)
  };
  %h
}
op my.diffuse(%x: Tensor[(N), T], steps: int) -> Tensor[(N), T] {
  let %u: Tensor[(steps, N), T] = compute [t, i] {
    where(t > 0, (%u[t - 1, maximum(i - 1, 0)] + %u[t - 1, minimum(i + 1, N - 1)]) / 2, %x[i])
  };
  compute [i] { %u[steps - 1, i] }
}
op my.areas(%x: Tensor[(H, W, C), T]) -> Tensor[(H, W, C), T] {
  let %s: Tensor[(H, W, C), T] = compute [i, j, c] {
    %x[i, j, c] + where(i > 0, %s[i - 1, j, c], 0) / 2 + where(j > 0, %s[i, j - 1, c], 0) / 2
  };
  %s
}
)";
}

}  // namespace irc
