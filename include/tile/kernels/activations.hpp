// Activation functions of one value, for prologues and epilogues. They use the fast_ functions.
#pragma once

#include <numbers>

#include "tile/lang.hpp"

namespace tile::kernels {

/// x * sigmoid(x), also called swish.
inline Value<float> silu(const Value<float>& x) {
  return x * fast_reciprocal(1 + fast_exp2(-std::numbers::log2e_v<float> * x));
}

inline Value<float> gelu(const Value<float>& x) { return 0.5F * x * (1 + erf(x * (std::numbers::sqrt2_v<float> / 2))); }

/// GELU's approximation by tanh(sqrt(2 / pi) * (x + 0.044715 x^3)).
inline Value<float> gelu_tanh(const Value<float>& x) {
  return 0.5F * x * (1 + fast_tanh(x * (0.7978845608F + 0.0356774081F * x * x)));
}

inline Value<float> relu(const Value<float>& x) { return select(x < 0, 0, x); }

}  // namespace tile::kernels
