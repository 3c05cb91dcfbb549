// Quantised weights of [N, K], read as their files store them.
//
// In all but MXFP4, a row comes in groups. Weight k of row n is `integer(n, k) * scale(n, g) - offset(n, g)`, where
// g = k / group, and the integer is signed and has `width` bits.
#pragma once

#include <functional>

#include "tile/kernels/operands.hpp"

namespace tile::kernels {

/// Weights in groups of integers, which can be repacked.
template <class W>
concept GroupedWeights = Matrix<W> && requires(const W& w, Index i) {
  { w.integer(i, i) } -> std::same_as<Value<int32_t>>;
  { w.scale(i, i) } -> std::same_as<Value<float>>;
  { w.offset(i, i) } -> std::same_as<Value<float>>;
  Index(w.group);
  int{W::width};
  bool{W::has_offsets};
};

namespace detail {

template <class T>
concept TensorOfWords = TensorOfRank<T, 2> && std::integral<typename T::ElementT> && sizeof(typename T::ElementT) == 4;

/// `count` bits of `word`, from bit `first`.
inline Value<int32_t> bits_at(const auto& word, const Index& first, int count) {
  return cast<int32_t>(cast<uint32_t>(word) >> cast<uint32_t>(first) & ((1U << count) - 1));
}

/// One block of a GGUF tensor.
struct GgufBlock {
  std::function<Value<uint8_t>(const Index&)> byte;
  std::function<Value<float>(const Index&)> half_at;  // by the byte that it starts at

  Value<int32_t> signed_byte(const Index& at) const { return bit_cast<int8_t>(byte(at)); }
};

/// A half, and 32 signed bytes.
struct Q8Layout {
  static constexpr int weights = 32, bytes = 34, group = 32, width = 8;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) { return block.signed_byte(2 + k); }
  static Value<float> scale(const GgufBlock& block, const Index& /*g*/) { return block.half_at(0); }
};

/// A half and 16 bytes. Their low nibbles come first and then their high ones, each 8 too large.
struct Q4Layout {
  static constexpr int weights = 32, bytes = 18, group = 32, width = 4;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) {
    return bits_at(block.byte(2 + k % 16), k / 16 * 4, 4) - 8;
  }
  static Value<float> scale(const GgufBlock& block, const Index& /*g*/) { return block.half_at(0); }
};

/// Two halves, 12 bytes with a 6-bit factor and minimum for each of 8 groups, and 32 bytes for each two groups. A
/// weight is the first half * factor * nibble - the second half * minimum.
struct Q4KLayout {
  static constexpr int weights = 256, bytes = 144, group = 32, width = 4;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) {
    return bits_at(block.byte(16 + k / 64 * 32 + k % 32), k / 32 % 2 * 4, 4) - 8;
  }
  static Value<float> scale(const GgufBlock& block, const Index& g) { return block.half_at(0) * six_bits(block, g, 0); }
  static Value<float> offset(const GgufBlock& block, const Index& g) {
    return block.half_at(2) * six_bits(block, g, 1) - 8 * scale(block, g);
  }

  /// The last four groups have their low bits in the last four bytes, and their top two above those of the first four.
  static Value<int32_t> six_bits(const GgufBlock& block, const Index& g, int which) {
    const Value<uint8_t> own = block.byte(4 + which * 4 + g % 4);
    return select(g < 4, own & 63, bits_at(block.byte(12 + g % 4), which * 4, 4) | (own >> 6 << 4));
  }
};

/// 128 bytes of low nibbles, 64 of the top two bits, a signed factor for each of 16 groups, and a half. In each 128
/// weights, the nibbles are two runs of 64 and the top bits four runs of 32. The six bits are 32 too large.
struct Q6KLayout {
  static constexpr int weights = 256, bytes = 210, group = 16, width = 6;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) {
    const auto low = bits_at(block.byte(k / 128 * 64 + k % 64), k / 64 % 2 * 4, 4);
    const auto high = bits_at(block.byte(128 + k / 128 * 32 + k % 32), k / 32 % 4 * 2, 2);
    return (low | high << 4) - 32;
  }
  static Value<float> scale(const GgufBlock& block, const Index& g) {
    return block.half_at(208) * block.signed_byte(192 + g);
  }
};

template <class Layout, TensorOfRank<2> Bytes>
struct GgufWeights {
  static_assert(std::same_as<typename Bytes::ElementT, uint8_t>,
                "tile: GGUF's blocks are read as bytes. Use a tensor of uint8_t");

  static constexpr int width = Layout::width;
  static constexpr int group = Layout::group;
  static constexpr bool has_offsets = requires { &Layout::offset; };

  GgufWeights(Bytes file, SourceLocation where) : bytes(std::move(file)) {
    require({extent_of<1>(bytes) % Layout::bytes == 0, where},
            "a row's bytes are not a whole number of this format's blocks");
  }

  Value<int32_t> integer(const Index& n, const Index& k) const {
    return Layout::integer(block(n, k / Layout::weights), k % Layout::weights);
  }
  Value<float> scale(const Index& n, const Index& g) const { return Layout::scale(block(n, g / groups), g % groups); }
  Value<float> offset(const Index& n, const Index& g) const {
    if constexpr (has_offsets) return Layout::offset(block(n, g / groups), g % groups);
    return 0;
  }
  Value<float> operator()(const Index& n, const Index& k) const {
    return integer(n, k) * scale(n, k / group) - offset(n, k / group);
  }

  GgufBlock block(const Index& n, const Index& b) const {
    return {
        [=, this](const Index& at) -> Value<uint8_t> { return bytes(n, b * Layout::bytes + at); },
        [=, this](const Index& at) -> Value<float> { return view<half>(bytes)(n, b * (Layout::bytes / 2) + at / 2); }};
  }

  static constexpr int groups = Layout::weights / group;  // of a block
  Bytes bytes;
  Index rows = extent_of<0>(bytes);
  Index columns = extent_of<1>(bytes) / Layout::bytes * Layout::weights;
};

/// AWQ's and GPTQ's weights: (nibble - zero point) * scale.
struct ZeroPointWeights {
  static constexpr int width = 4;
  static constexpr bool has_offsets = true;
  using Field = std::function<Value<int32_t>(const Index&, const Index&)>;

  Index rows;
  Index columns;
  Index group;
  Field nibble;  // of a row and column
  Field zero;    // of a row and group, as is the next
  std::function<Value<float>(const Index&, const Index&)> scale;

  Value<int32_t> integer(const Index& n, const Index& k) const { return nibble(n, k) - 8; }
  Value<float> offset(const Index& n, const Index& g) const { return (zero(n, g) - 8) * scale(n, g); }
  Value<float> in_group(const Index& n, const Index& k, const Index& g) const {
    return (nibble(n, k) - zero(n, g)) * scale(n, g);
  }
  Value<float> operator()(const Index& n, const Index& k) const { return in_group(n, k, k / group); }
};

template <TensorOfRank<1> Groups>
struct ReorderedWeights {
  ZeroPointWeights source;
  Groups group_of;
  Index rows = source.rows;
  Index columns = source.columns;

  Value<float> operator()(const Index& n, const Index& k) const { return source.in_group(n, k, group_of(k)); }
};

template <TensorOfRank<2> Elements, TensorOfRank<2> Scales>
struct Mxfp4Weights {
  static constexpr int group = 32;

  Elements elements;
  Scales scales;
  Index rows = extent_of<0>(elements);
  Index columns = extent_of<1>(elements);

  Value<float> operator()(const Index& n, const Index& k) const { return elements(n, k) * scales(n, k / group); }
  static Index bits() { return 4; }
  template <class T>
  auto tile(const char* name, const Index& n, const Index& k, const Index& height, const Index& width) const {
    const auto codes = load_tile<float4_e2m1>("codes", elements, n, k, height, width);
    auto operand = shared_of<T>(name, height, width);
    for (auto [i, j] : Parallel(height, width)) operand(i, j) = codes(i, j) * scales(n + i, (k + j) / group);
    return operand;
  }
};

template <class Zeros, class Scales>
void require_groups(const Zeros& zeros, const Scales& scales, const Index& n, const Index& k, const Index& group,
                    SourceLocation where) {
  require({group > 0, where}, "the group must be positive. Where a checkpoint says -1, give K");
  const Index groups = ceildiv(k, max(group, 1));
  require_shape(scales, groups, n, where, "the scales must be [ceildiv(K, group), N]");
  require_shape(zeros, groups, ceildiv(n, 8), where, "the zero points must be [ceildiv(K, group), N / 8]");
}

}  // namespace detail

// GGUF's types. The tensor has a row of bytes for each row of weights.

template <TensorOfRank<2> Bytes>
auto gguf_q8_0(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q8Layout, Bytes>(bytes, where);
}
template <TensorOfRank<2> Bytes>
auto gguf_q4_0(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q4Layout, Bytes>(bytes, where);
}
template <TensorOfRank<2> Bytes>
auto gguf_q4_k(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q4KLayout, Bytes>(bytes, where);
}
template <TensorOfRank<2> Bytes>
auto gguf_q6_k(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q6KLayout, Bytes>(bytes, where);
}

/// AWQ's 4-bit GEMM format: qweight of [K, N / 8], qzeros of [K / group, N / 8] and scales of [K / group, N].
template <detail::TensorOfWords Words, detail::TensorOfWords Zeros, TensorOfRank<2> Scales>
auto awq(const Words& qweight, const Zeros& qzeros, const Scales& scales, const Index& group,
         SourceLocation where = SourceLocation::here()) {
  // A word has its four even rows, and then its four odd ones.
  const auto field = [](const auto& words) {
    return [words](const Index& n, const Index& at) {
      return detail::bits_at(words(at, n / 8), n % 8 / 2 * 4 + n % 2 * 16, 4);
    };
  };
  const Index rows = extent_of<1>(qweight) * 8;
  detail::require_groups(qzeros, scales, rows, extent_of<0>(qweight), group, where);
  return detail::ZeroPointWeights{
      rows,          extent_of<0>(qweight),
      group,         field(qweight),
      field(qzeros), [scales](const Index& n, const Index& g) -> Value<float> { return scales(g, n); }};
}

/// What a checkpoint's `checkpoint_format` calls gptq stores each zero point less one, and gptq_v2 as it is.
enum class GptqFormat : uint8_t { V1, V2 };

/// GPTQ's 4-bit format: qweight of [K / 8, N], qzeros of [K / group, N / 8] and scales of [K / group, N].
template <detail::TensorOfWords Words, detail::TensorOfWords Zeros, TensorOfRank<2> Scales>
auto gptq(const Words& qweight, const Zeros& qzeros, const Scales& scales, const Index& group,
          GptqFormat format = GptqFormat::V1, SourceLocation where = SourceLocation::here()) {
  const int missing = format == GptqFormat::V1 ? 1 : 0;
  const Index columns = extent_of<0>(qweight) * 8;
  detail::require_groups(qzeros, scales, extent_of<1>(qweight), columns, group, where);
  return detail::ZeroPointWeights{
      extent_of<1>(qweight),
      columns,
      group,
      [qweight](const Index& n, const Index& k) { return detail::bits_at(qweight(k / 8, n), k % 8 * 4, 4); },
      [=](const Index& n, const Index& g) { return detail::bits_at(qzeros(g, n / 8), n % 8 * 4, 4) + missing; },
      [scales](const Index& n, const Index& g) -> Value<float> { return scales(g, n); }};
}

/// GPTQ's weights with `desc_act`, where column k is in group `g_idx(k)`.
template <TensorOfRank<1> Groups>
auto with_groups(const detail::ZeroPointWeights& weights, const Groups& g_idx,
                 SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(g_idx) == weights.columns, where}, "g_idx must have a group for each column");
  return detail::ReorderedWeights<Groups>{weights, g_idx};
}

/// float4_e2m1 elements of [N, K], and float8_e8m0 scales of [N, K / 32].
template <TensorOfRank<2> Elements, TensorOfRank<2> Scales>
auto mxfp4(const Elements& elements, const Scales& scales, SourceLocation where = SourceLocation::here()) {
  static_assert(
      std::same_as<typename Elements::ElementT, float4_e2m1> && std::same_as<typename Scales::ElementT, float8_e8m0>,
      "tile: mxfp4 takes float4_e2m1 and float8_e8m0. Use view<T> on tensors of bytes");
  require({extent_of<1>(elements) % 32 == 0, where}, "the columns of MXFP4 weights must be a multiple of 32");
  detail::require_shape(scales, extent_of<0>(elements), extent_of<1>(elements) / 32, where,
                        "the scales must be [N, K / 32]");
  return detail::Mxfp4Weights<Elements, Scales>{elements, scales};
}

}  // namespace tile::kernels
