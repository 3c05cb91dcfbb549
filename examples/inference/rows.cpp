// Kernels that read each row once and keep it in registers, for widths from 64 to 262,144.
#include <tile/kernels/rows.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"held"> held{32};  // elements per thread, while there are threads enough
constexpr Const<"warps"> warps{8};
constexpr Const<"epsilon", float> epsilon{1e-6f};

using Matrix = Tensor<bfloat16, M, N>;

TILE_KERNEL(softmax_rows, Matrix X, Matrix Y) { kernels::softmax(X, Y, {held, warps}); }

TILE_KERNEL(cross_entropy, Matrix Logits, Tensor<int32_t, M> labels, Tensor<float, M> losses) {
  kernels::cross_entropy(Logits, labels, losses, {held, warps});
}

TILE_KERNEL(rms_norm, Matrix X, Tensor<bfloat16, N> weights, Matrix Y) {
  kernels::rms_norm(X, weights, epsilon, Y, {held, warps});
}

// A fusion of one's own, on the library's launch.
// Residual += X, in place. Then Y * scales is the RMSNorm of that, with each row's largest element at 448.
TILE_KERNEL(add_norm_quantize, Matrix X, Matrix Residual, Tensor<bfloat16, N> weights, Tensor<float8_e4m3, M, N> Y,
            Tensor<float, M> scales) {
  const kernels::RowTiles tiles{held, warps};
  const Index rows = tiles.rows(N);
  const auto quantize = [&](Index first) {
    const auto sum = fragment_of<bfloat16>("sum", rows, N);
    const auto squares = fragment_of<float>("squares", rows, N);
    const auto sizes = fragment_of<float>("sizes", rows, N);
    const auto factor = fragment_of<float>("factor", rows);
    const auto largest = fragment_of<float>("largest", rows);
    for (auto [i, j] : Parallel(rows, N)) sum(i, j) = X(first + i, j) + Residual(first + i, j);
    for (auto [i, j] : Parallel(rows, N)) squares(i, j) = sum(i, j) * sum(i, j);
    reduce_sum<1>(squares, factor);
    for (auto i : Parallel(rows)) factor(i) = rsqrt(factor(i) / cast<float>(N) + epsilon);
    for (auto [i, j] : Parallel(rows, N)) sizes(i, j) = abs(sum(i, j) * weights(j));
    reduce_max<1>(sizes, largest);
    copy(sum, Residual(first, 0));
    for (auto i : Parallel(rows)) scales(first + i) = largest(i) * factor(i) / 448;
    for (auto i : Parallel(rows)) factor(i) = 448 / max(largest(i), 1e-30f);
    for (auto [i, j] : Parallel(rows, N)) Y(first + i, j) = sum(i, j) * weights(j) * factor(i);
  };
  tiles.for_each(M, N, quantize, 1);
}
