// One token through quantised weights, in GGUF's blocks as they lie in the file: Y = W * X.
//
// As in ggml, X is first rounded to bytes with a scale for every 32, so that a block's dot product is one of integers.
#include <tile/lang.hpp>
using namespace tile;

namespace {

constexpr Dyn<"N"> N;
constexpr Const<"K"> K;
constexpr auto blocks = K / 32;

using Bytes = Workspace<int8_t, blocks, 32>;
using PerBlock = Workspace<float, blocks>;

void round_to_bytes(const Tensor<float, K>& X, const Bytes& Q, const PerBlock& Scales) {
  require(K % 32 == 0);
  const auto x = reshape<blocks, 32>(X);
  Fragment<float, blocks> peak{"peak"};
  reduce_absmax<1>(x, peak);
  for (auto b : Parallel(blocks)) {
    Scales(b) = peak(b) / 127;
    peak(b) = select(peak(b) > 1e-30F, 127 / peak(b), 0);
  }
  for (auto [b, k] : Parallel(blocks, 32)) Q(b, k) = cast<int8_t>(rint(x(b, k) * peak(b)));
}

/// The same, with each block's sum. An offset that all of a block's weights have is then one product.
void round_and_sum(const Tensor<float, K>& X, const Bytes& Q, const PerBlock& Scales, const PerBlock& Sums) {
  round_to_bytes(X, Q, Scales);
  Fragment<int32_t, blocks> sums{"sums"};
  reduce_sum<1>(Q, sums);
  for (auto b : Parallel(blocks)) Sums(b) = Scales(b) * cast<float>(sums(b));
}

/// The sum over blocks b of `weigh(b, dot)`, where `dot` is the sum over k of `weight(b, k) * Q(b, k)`.
template <class Weight, class Weigh>
auto sum_of_blocks(const Bytes& Q, const Weight& weight, const Weigh& weigh) {
  Fragment<int32_t, blocks, 32> products{"products"};
  Fragment<int32_t, blocks> dots{"dots"};
  Fragment<float, blocks> terms{"terms"};
  for (auto [b, k] : Parallel(blocks, 32)) products(b, k) = weight(b, k) * Q(b, k);
  reduce_sum<1>(products, dots);
  for (auto b : Parallel(blocks)) terms(b) = weigh(b, cast<float>(dots(b)));
  return reduce_sum(terms);
}

}  // namespace

// A block is a scale in half, and 32 signed bytes.
TILE_KERNEL(matvec_q8_0, Tensor<uint8_t, N, blocks, 34> W, Tensor<float, K> X, Tensor<float, N> Y, Bytes Q,
            PerBlock S) {
  const auto weights = view<int8_t>(W);
  const auto scales = view<half>(W);
  for (auto all : Kernel(1)) round_to_bytes(X, Q, S);
  for (auto n : Kernel(N)) {
    Y(n) = sum_of_blocks(
        Q, [&](Index b, Index k) { return cast<int32_t>(weights(n, b, 2 + k)); },
        [&](Index b, Value<float> dot) { return dot * scales(n, b, 0) * S(b); });
  }
}

// A block is a scale and 16 bytes. Their low nibbles come first and then their high ones, each 8 too large.
TILE_KERNEL(matvec_q4_0, Tensor<uint8_t, N, blocks, 18> W, Tensor<float, K> X, Tensor<float, N> Y, Bytes Q, PerBlock S,
            PerBlock Sums) {
  const auto scales = view<half>(W);
  for (auto all : Kernel(1)) round_and_sum(X, Q, S, Sums);
  for (auto n : Kernel(N)) {
    Y(n) = sum_of_blocks(
        Q, [&](Index b, Index k) { return W(n, b, 2 + k % 16) >> (k / 16 * 4) & 15; },
        [&](Index b, Value<float> dot) { return scales(n, b, 0) * (dot * S(b) - 8 * Sums(b)); });
  }
}

// Eight blocks share 144 bytes: two halves, 12 bytes that hold a 6-bit scale and offset for each block, and 32 bytes
// for each two blocks. A weight is the first half * scale * nibble - the second half * offset.
TILE_KERNEL(matvec_q4_k, Tensor<uint8_t, N, K / 256, 144> W, Tensor<float, K> X, Tensor<float, N> Y, Bytes Q,
            PerBlock S, PerBlock Sums) {
  require(K % 256 == 0);
  const auto halves = view<half>(W);
  const auto words = view<uint32_t>(W);
  for (auto all : Kernel(1)) round_and_sum(X, Q, S, Sums);
  for (auto n : Kernel(N)) {
    const auto nibble = [&](Index b, Index k) { return W(n, b / 8, 16 + b % 8 / 2 * 32 + k) >> (b % 2 * 4) & 15; };
    Y(n) = sum_of_blocks(Q, nibble, [&](Index b, Value<float> dot) {
      // The last four blocks have their low bits in the third word, and their top two above those of the first four.
      const auto six_bits = [&](int word) {
        const auto own = words(n, b / 8, 1 + word) >> (b % 4 * 8);
        const auto low = words(n, b / 8, 3) >> (b % 4 * 8 + word * 4);
        return cast<float>(cast<int32_t>(select(b % 8 < 4, own & 63U, (low & 15U) | (own >> 2 & 48U))));
      };
      return halves(n, b / 8, 0) * six_bits(0) * dot * S(b) - halves(n, b / 8, 1) * six_bits(1) * Sums(b);
    });
  }
}
