// First drafts of activations, rotary embeddings and optimiser steps. None is ever rewritten to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"H"> H;

TILE_KERNEL(d_bias_gelu, Tensor<half, M, N> X, Tensor<half, N> Bias, Tensor<half, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 256), ceildiv(M, 16)))
    for (auto [i, j] : Parallel(16, 256)) {
      const auto x = X(by * 16 + i, bx * 256 + j) + Bias(bx * 256 + j);
      Y(by * 16 + i, bx * 256 + j) = 0.5f * x * (1 + erf(x * 0.70710678f));
    }
}

TILE_KERNEL(d_swiglu, Tensor<bfloat16, M, 2 * N> X, Tensor<bfloat16, M, N> Y) {
  for (auto row : Kernel(M, threads(256)))
    for (auto j : Parallel(N)) Y(row, j) = X(row, j) * sigmoid(X(row, j)) * X(row, N + j);
}

TILE_KERNEL(d_swiglu_backward, Tensor<bfloat16, M> Gate, Tensor<bfloat16, M> Up, Tensor<bfloat16, M> Dy,
            Tensor<bfloat16, M> Dgate, Tensor<bfloat16, M> Dup) {
  for (auto block : Kernel(ceildiv(M, 1024)))
    for (auto i : Parallel(1024)) {
      const auto at = block * 1024 + i;
      const auto s = sigmoid(Gate(at));
      Dgate(at) = Dy(at) * Up(at) * s * (1 + Gate(at) * (1 - s));
      Dup(at) = Dy(at) * Gate(at) * s;
    }
}

TILE_KERNEL(d_geglu_interleaved, Tensor<bfloat16, M, 2 * N> X, Tensor<bfloat16, M, N> Y) {
  for (auto row : Kernel(M))
    for (auto j : Parallel(N)) {
      const auto x = X(row, 2 * j);
      Y(row, j) = 0.5f * x * (1 + tanh(0.79788456f * (x + 0.044715f * x * x * x))) * X(row, 2 * j + 1);
    }
}

TILE_KERNEL(d_dropout, Tensor<float, M> X, Tensor<uint8_t, M> Keep, Tensor<float, M> Y) {
  for (auto block : Kernel(ceildiv(M, 2048), threads(256)))
    for (auto i : Parallel(2048)) {
      const auto at = block * 2048 + i;
      If(
          Keep(at) != 0, [&] { Y(at) = X(at) / 0.9f; }, [&] { Y(at) = 0; });
    }
}

// In place, with the angles of each token's position from a table.
TILE_KERNEL(d_rope_halves, Tensor<half, M, H, 128> X, Tensor<int32_t, M> Positions, Tensor<float, N, 128> CosSin) {
  for (auto t : Kernel(M, threads(256)))
    for (auto [h, j] : Parallel(H, 64)) {
      const auto c = CosSin(Positions(t), j), s = CosSin(Positions(t), 64 + j);
      const auto a = X(t, h, j), b = X(t, h, 64 + j);
      X(t, h, j) = a * c - b * s;
      X(t, h, 64 + j) = a * s + b * c;
    }
}

// Only the first 32 of a head's 80 channels turn.
TILE_KERNEL(d_rope_partial, Tensor<bfloat16, M, H, 80> X, Tensor<float, M, 16> Cos, Tensor<float, M, 16> Sin,
            Tensor<bfloat16, M, H, 80> Y) {
  for (auto t : Kernel(M))
    for (auto [h, j] : Parallel(H, 80))
      If(
          j < 32,
          [&] {
            const auto other = select(j < 16, -X(t, h, j + 16), X(t, h, j - 16));
            Y(t, h, j) = X(t, h, j) * Cos(t, j % 16) + other * Sin(t, j % 16);
          },
          [&] { Y(t, h, j) = X(t, h, j); });
}

TILE_KERNEL(d_adamw, Tensor<bfloat16, M> Gradient, Tensor<float, M> Weight, Tensor<float, M> First,
            Tensor<float, M> Second) {
  for (auto block : Kernel(ceildiv(M, 1024), threads(256)))
    for (auto i : Parallel(1024)) {
      const auto at = block * 1024 + i;
      const auto g = Gradient(at);
      First(at) = 0.9f * First(at) + 0.1f * g;
      Second(at) = 0.99f * Second(at) + 0.01f * g * g;
      Weight(at) -= 0.01f * (First(at) / (sqrt(Second(at)) + 1e-8f) + 0.1f * Weight(at));
    }
}

TILE_KERNEL(d_momentum, Tensor<float, M> Gradient, Tensor<float, M> Weight, Tensor<float, M> Velocity) {
  for (auto block : Kernel(ceildiv(M, 1024), threads(256)))
    for (auto t : Threads()) {
      const auto first = block * 1024 + t * 4;
      Local<float, 4> v;
      for (auto i : Unroll(4)) v(i) = 0.9f * Velocity(first + i) + Gradient(first + i);
      for (auto i : Unroll(4)) {
        Velocity(first + i) = v(i);
        Weight(first + i) -= 0.01f * v(i);
      }
    }
}
