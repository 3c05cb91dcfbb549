// First drafts of quantisers and dequantisers. None is ever rewritten to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;

TILE_KERNEL(d_quantise_int8, Tensor<half, M, N> X, Tensor<int8_t, M, N> Q, Tensor<float, M> Scales) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, N> x;
    copy(X(row, All), x);
    const auto scale = reduce_absmax(x) / 127;
    Scales(row) = scale;
    for (auto j : Parallel(N)) Q(row, j) = cast<int8_t>(rint(x(j) / scale));
  }
}

TILE_KERNEL(d_quantise_fp8, Tensor<bfloat16, M, N> X, Tensor<float8_e4m3, M, N> Q, Tensor<float, M, N / 128> Scales) {
  for (auto [bx, by] : Kernel(N / 128, ceildiv(M, 32))) {
    Fragment<float, 32, 128> x;
    Fragment<float, 32> scale;
    copy(X(by * 32, bx * 128), x);
    reduce_absmax<1>(x, scale);
    for (auto i : Parallel(32)) {
      scale(i) = max(scale(i), 1e-4f) / 448;
      Scales(by * 32 + i, bx) = scale(i);
    }
    for (auto [i, j] : Parallel(32, 128)) Q(by * 32 + i, bx * 128 + j) = x(i, j) / scale(i);
  }
}

// A row is one group, and a byte holds two neighbours.
TILE_KERNEL(d_quantise_int4, Tensor<bfloat16, M, 64> X, Tensor<uint8_t, M, 32> Q, Tensor<float, M> Scales) {
  for (auto block : Kernel(ceildiv(M, 64))) {
    Fragment<float, 64, 64> x;
    Fragment<float, 64> peak;
    copy(X(block * 64, 0), x);
    reduce_absmax<1>(x, peak);
    for (auto i : Parallel(64)) Scales(block * 64 + i) = peak(i) / 7;
    for (auto [i, j] : Parallel(64, 32)) {
      const auto low = cast<int32_t>(rint(x(i, 2 * j) / (peak(i) / 7))) + 8;
      const auto high = cast<int32_t>(rint(x(i, 2 * j + 1) / (peak(i) / 7))) + 8;
      Q(block * 64 + i, j) = cast<uint8_t>(low | high << 4);
    }
  }
}

TILE_KERNEL(d_dequantise_fp8, Tensor<float8_e4m3, M, N> Q, Tensor<float, M / 128, N / 128> Scales,
            Tensor<bfloat16, M, N> Y) {
  for (auto [bx, by] : Kernel(N / 128, M / 128, threads(256)))
    for (auto [i, j] : Parallel(128, 128))
      Y(by * 128 + i, bx * 128 + j) = Q(by * 128 + i, bx * 128 + j) * Scales(by, bx);
}

TILE_KERNEL(d_dequantise_int4, Tensor<uint8_t, M, N / 2> Q, Tensor<half, M, N / 128> Scales, Tensor<half, M, N> Y) {
  const auto nibbles = view<uint4_t>(Q);
  for (auto row : Kernel(M, threads(256)))
    for (auto j : Parallel(N)) Y(row, j) = (cast<int32_t>(nibbles(row, j)) - 8) * Scales(row, j / 128);
}

// A block is a half's two bytes, and 32 signed bytes.
TILE_KERNEL(d_dequantise_q8, Tensor<uint8_t, M, 34> Blocks, Tensor<half, M, 32> Y) {
  const auto scales = view<half>(Blocks);
  for (auto block : Kernel(ceildiv(M, 128)))
    for (auto [i, j] : Parallel(128, 32)) {
      const auto b = block * 128 + i;
      Y(b, j) = scales(b, 0) * bit_cast<int8_t>(Blocks(b, 2 + j));
    }
}

// A block is a half's two bytes, and 16 bytes whose low nibbles come before their high ones.
TILE_KERNEL(d_dequantise_q4, Tensor<uint8_t, M, 18> Blocks, Tensor<half, M, 32> Y) {
  for (auto block : Kernel(ceildiv(M, 128)))
    for (auto [i, j] : Parallel(128, 16)) {
      const auto b = block * 128 + i;
      const auto scale = bit_cast<half>(cast<uint16_t>(Blocks(b, 0) | Blocks(b, 1) << 8));
      const auto pair = Blocks(b, 2 + j);
      Y(b, j) = scale * ((pair & 15) - 8);
      Y(b, 16 + j) = scale * ((pair >> 4) - 8);
    }
}

// Each row is N of those blocks of 34 bytes.
TILE_KERNEL(d_gemv_q8, Tensor<uint8_t, M, N, 34> Blocks, Tensor<half, N, 32> X, Tensor<float, M> Y) {
  const auto scales = view<half>(Blocks);
  const auto steps = view<int8_t>(Blocks);
  for (auto row : Kernel(M)) {
    Fragment<float, N> parts;
    for (auto b : Parallel(N)) {
      Var<float> sum = 0;
      for (auto j : Serial(32)) sum += steps(row, b, 2 + j) * X(b, j);
      parts(b) = sum * scales(row, b, 0);
    }
    Y(row) = reduce_sum(parts);
  }
}
