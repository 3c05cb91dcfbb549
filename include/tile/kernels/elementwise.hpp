// Kernels that make each element by itself: conversions, dequantising, activations and embeddings.
#pragma once

#include "tile/kernels/operands.hpp"

namespace tile::kernels {

/// y = x, converted. With a prologue or quantised weights for x, it applies the one or decodes the other.
template <Matrix X, class Result>
void evaluate(const X& x, const Result& y, SourceLocation where = SourceLocation::here()) {
  constexpr int elements = 2048;  // of a block
  const Index rows = detail::rows_of(x);
  const Index columns = detail::columns_of(x);
  const Index width = clamp(columns, 1, elements);
  const Index height = elements / width;
  detail::require_shape(y, rows, columns, where);
  for (auto [across, down] : Kernel(ceildiv(columns, width), ceildiv(rows, height), dependent_launch)) {
    for (auto [i, j] : Parallel(height, width)) {
      const Index row = down * height + i;
      const Index column = across * width + j;
      detail::store(y, row, column, row < rows && column < columns, x(row, column));
    }
  }
}

/// Row i of y is row `ids(i)` of the table, which may be quantised. An id that is no row of it gives zeros.
template <Matrix Table, TensorOfRank<1> Ids, class Result>
void embedding(const Table& table, const Ids& ids, const Result& y, SourceLocation where = SourceLocation::here()) {
  evaluate(gathered(table, ids), y, where);
}

/// y = activation(gate) * up, where each row of x is a gate and then as many elements of up. With silu, that is SwiGLU.
template <Matrix X, std::invocable<Value<float>> Activation, class Result>
void gated_activation(const X& x, const Activation& activation, const Result& y,
                      SourceLocation where = SourceLocation::here()) {
  const Index width = detail::columns_of(x) / 2;
  require({detail::columns_of(x) % 2 == 0, where},
          "each row must be a gate and as many elements of up, but its length is odd");
  const auto product = [&](const Index& i, const Index& j) { return activation(x(i, j)) * x(i, width + j); };
  evaluate(computed<float>(detail::rows_of(x), width, product), y, where);
}

}  // namespace tile::kernels
