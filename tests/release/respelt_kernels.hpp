// Kernels whose traced text has, or might have, changed since release 0.1.0, which wrote 0.1.0/respelt_tuning.txt for
// them.
#pragma once

#include <tile/tile.hpp>

namespace release::respelt {

using namespace tile;
using Rows = Tensor<float, 4, 64>;
inline constexpr Const<"width"> width;

inline Value<float> horner(const Value<float>& x, int degree) {
  return degree > 0 ? horner(x, degree - 1) * x + 1.f / static_cast<float>(degree) : x;
}

inline void long_expressions(Rows X, Rows Y) {
  for (auto row : Kernel(4)) {
    for (auto i : Parallel(width)) {
      const auto x = X(row, i) * 2.f + X(row, i + 1);
      const auto t = tanh(0.79f * (x + 0.044f * x * x * x));
      const auto slope = 0.5f * (1 + t) + 0.5f * x * (1 - t * t) * 0.79f * (1 + 0.134f * x * x);
      Y(row, i) = select(x > 0, slope, -slope);
      Y(row, width + i) = select(i > 3, horner(X(row, i), 12), slope);
    }
  }
}

inline void positions_and_magnitudes(Rows X, Rows Y) {
  for (auto block : Kernel(1)) {
    Fragment<half, 4, 64> x;
    Fragment<int32_t, 4> places;
    copy(X, x);
    reduce_argmin<1>(x, places);
    reduce_abssum<0>(x, Y(0, All), accumulate);
    copy(places, Y(1, Slice(0, 4)));
    Y(2, 0) = reduce_argmax(X(0, All));
    for (auto i : Parallel(4)) {
      Local<float, 8> own;
      copy(X(i, Slice(width, 8)), own);
      Y(3, i) = reduce_argmax(own);
      Y(3, 4 + i) = reduce_absmax(own);
    }
  }
}

inline void with_a_safe_value(Rows X, Rows Y) {
  annotate_safe_value(X, 1.f);
  for (auto row : Kernel(4)) {
    Y(row, 0) = reduce_argmax(X(row, Slice(width, 64)));
    Y(row, 1) = reduce_absmax(X(row, All));
  }
}

/// Tunes each, and gives how many configurations were timed.
inline size_t tune_all(const std::string& records) {
  Array<float> x({4, 64});
  Array<float> y({4, 64});
  size_t trials = 0;
  for (const auto& kernel : {prim_func("long_expressions", long_expressions, {"X", "Y"}),
                             prim_func("positions_and_magnitudes", positions_and_magnitudes, {"X", "Y"}),
                             prim_func("with_a_safe_value", with_a_safe_value, {"X", "Y"})})
    trials += autotune(kernel, TuningSpace{.choices = {{width = 32}}, .records = records}, x, y).trials.size();
  return trials;
}

}  // namespace release::respelt
