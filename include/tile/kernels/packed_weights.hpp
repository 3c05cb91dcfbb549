// Quantised weights in the orders that are fast: one for a GPU's tensor cores, and one for a CPU's vectors. Every
// grouped format is repacked into these once, when it is loaded.
//
// Both hold integers of 4 or 8 bits in words, and a scale for each group. Where the scales' tensor has two parts, the
// second is the group's offset. The tensors' shapes say which it is, so one kernel serves all formats.
#pragma once

#include "tile/kernels/gemm_tiles.hpp"
#include "tile/kernels/weight_formats.hpp"

namespace tile::kernels {
namespace detail {

/// What the two orders have in common. `Order` says where a weight is, and which weight a word's field is.
template <class Order, TensorOfRank<3> Words, TensorOfRank<4> Scales>
struct Packed {
  Words words;
  Scales scales;
  Index rows;
  Index columns;
  Index field_bits;
  Index group;

  Index bits() const { return field_bits; }
  Index parts() const { return extent_of<2>(scales); }

  Value<float> operator()(const Index& n, const Index& k) const {
    const auto part = [&](int which) -> Value<float> { return Order::scale(scales, n, k / group, which); };
    const auto word = Order::word(words, n, Order::word_of(k, field_bits), field_bits);
    return integer_in(word, k, field_bits) * part(0) - part(1);
  }

  /// A field is half of its range too large.
  static Value<int32_t> integer_in(const Value<uint32_t>& word, const Index& k, const auto& bits) {
    const auto field = word >> cast<uint32_t>(Order::shift_of(k, bits)) & Value<uint32_t>((1 << bits) - 1);
    return cast<int32_t>(field) - Value<int32_t>(1 << (bits - 1));
  }
};

/// A thread of the tensor cores finds all its weights in whole words, with each two neighbours placed so that they are
/// widened together. A block's rows lie together, for each 128 columns.
struct MmaOrder {
  static constexpr int step = 128;

  // These two also take the host's integers. Neighbours are 16 bits apart if they have 4, and otherwise 8.
  static auto word_of(const auto& k, const auto& bits) { return k / (128 / bits) * 4 + k % 8 / 2; }
  static auto shift_of(const auto& k, const auto& bits) {
    return k / 8 % (16 / bits) * (bits * bits / 4) + k % 2 * (64 / bits);
  }
  static Index column_of(const Index& word, const Index& field, const Index& bits) {
    return word / 4 * (128 / bits) + word % 4 * 2 + field / 2 * 8 + field % 2;
  }
  static auto word(const auto& words, const Index& n, const Index& at, const Index& bits) {
    return words(at / (4 * bits), n, at % (4 * bits));
  }
  static auto scale(const auto& scales, const Index& n, const Index& g, const Index& part) {
    return scales(g / extent_of<1>(scales), g % extent_of<1>(scales), part, n);
  }
};

/// A lane of a vector is a row, and a word's bytes are neighbours along K. With 4 bits, the low nibbles come first.
struct LaneOrder {
  static constexpr int panel = 32;

  static Index word_of(const Index& k, const Index& bits) { return k / (32 / bits); }
  static Index shift_of(const Index& k, const Index& bits) { return k % 4 * 8 + select(bits == 4, k / 4 % 2 * 4, 0); }
  static Index column_of(const Index& word, const Index& field, const Index& bits) {
    return word * (32 / bits) + field;
  }
  static auto word(const auto& words, const Index& n, const Index& at, const Index& /*bits*/) {
    return words(n / panel, at, n % panel);
  }
  static auto scale(const auto& scales, const Index& n, const Index& g, const Index& part) {
    return scales(n / panel, g, part, n % panel);
  }
};

/// The weights are the tensor cores' left operand, so the tokens take the side that has any width.
inline std::vector<GemmCandidate> packed_candidates(int matrices) {
  std::vector<GemmCandidate> all{{128, 128, MmaOrder::step, 8 / matrices}};
  const auto offer = [&](int tokens, int lines, int parts, int blocks) {
    all.push_back({tokens, lines * matrices, MmaOrder::step, lines / 16, parts, blocks});
  };
  for (const int parts : {1, 2, 4, 8}) {
    for (const int few : {8, 16, 32}) {
      offer(few, 64, parts, (few < 32 ? 4 : 3) - matrices + 1);
      offer(few, 128, parts, 2 / matrices);
    }
    offer(64, 64, parts, 2);
    offer(64, 128, parts, 1);
  }
  offer(192 / matrices, 128, 1, 1);
  return all;
}

template <class Words, class Scales>
struct MmaPacked : Packed<MmaOrder, Words, Scales> {
  template <int matrices>
  static GemmTiles tiles() {
    return choose_tiles(packed_candidates(std::min(matrices, 2)), Const<"packed_rows">(), Const<"packed_columns">(),
                        Const<"packed_step">(), Const<"packed_warps">(), Const<"packed_splits">(),
                        Const<"packed_blocks_per_sm">(), Const<"packed_cluster_rows">(),
                        Const<"packed_cluster_columns">());
  }

  template <class T>
  auto tile(const char* name, const Index& n, const Index& k, const Index& height, const Index& width) const {
    const auto codes = shared_of<uint32_t>("words", height, 4 * this->bits());
    const auto factors = shared_of<typename Scales::ElementT>("scales", width / this->group, this->parts(), height);
    auto operand = shared_of<T>(name, height, width);
    // Each case is spelled by itself, which is how the compiler knows to widen and scale two at a time.
    const auto widen = [&](int bits, bool has_offsets) {
      for (auto [i, j] : Parallel(height, width)) {
        const Index g = j / this->group;
        const Value<float> scaled = this->integer_in(codes(i, MmaOrder::word_of(j, bits)), j, bits) * factors(g, 0, i);
        operand(i, j) = has_offsets ? scaled - factors(g, 1, i) : scaled;
      }
    };
    copy(this->words(k / width, Slice(n, height), All), codes, evict_first);
    copy(this->scales(k / width, All, All, Slice(n, height)), factors);
    const auto of_bits = [&](int bits) {
      If(
          this->parts() > 1, [&] { widen(bits, true); }, [&] { widen(bits, false); });
    };
    If(
        this->bits() == 4, [&] { of_bits(4); }, [&] { of_bits(8); });
    return operand;
  }
};

template <class Words, class Scales>
using LanePacked = Packed<LaneOrder, Words, Scales>;

template <class Words, class Scales>
void require_packed(const Words& /*words*/, const Scales& scales, const Index& bits, SourceLocation where) {
  static_assert(std::same_as<typename Words::ElementT, uint32_t>, "tile: packed weights are words. Use uint32_t");
  static_assert(!is_integer<typename Scales::ElementT>, "tile: scales are floats. Use half, bfloat16 or float");
  require({(bits == 4 || bits == 8) && (extent_of<2>(scales) == 1 || extent_of<2>(scales) == 2), where},
          "packed weights must have 4 or 8 bits, and their scales 1 or 2 parts");
}

}  // namespace detail

/// Weights of [N, `depth`] for linear on a GPU: words of [ceildiv(depth, 128), N, 4 * bits], and scales of
/// [ceildiv(depth, 128), 128 / group, parts, N]. They are widened fastest if the scales have the activations' type.
template <TensorOfRank<3> Words, TensorOfRank<4> Scales>
auto mma_packed(const Words& words, const Scales& scales, const Index& depth,
                SourceLocation where = SourceLocation::here()) {
  constexpr int step = detail::MmaOrder::step;
  const Index bits = extent_of<2>(words) / 4;
  detail::require_packed(words, scales, bits, where);
  require({extent_of<0>(words) == ceildiv(depth, step) && extent_of<2>(words) % 4 == 0, where},
          "the words must be [ceildiv(K, 128), N, 4 * bits]");
  require({extent_of<0>(scales) == extent_of<0>(words) && extent_of<3>(scales) == extent_of<1>(words), where},
          "the scales must be [ceildiv(K, 128), 128 / group, parts, N]");
  require({step % extent_of<1>(scales) == 0, where}, "the groups must divide 128");
  return detail::MmaPacked<Words, Scales>{
      {words, scales, extent_of<1>(words), depth, bits, step / extent_of<1>(scales)}};
}

/// Weights of [`rows`, `depth`] for integer_linear on a CPU: words of [ceildiv(rows, 32), depth * bits / 32, 32], and
/// scales of [ceildiv(rows, 32), depth / group, parts, 32]. A group is 32, or with 8 bits and no offsets may be 16.
template <TensorOfRank<3> Words, TensorOfRank<4> Scales>
auto lane_packed(const Words& words, const Scales& scales, const Index& rows, const Index& depth,
                 SourceLocation where = SourceLocation::here()) {
  constexpr int panel = detail::LaneOrder::panel;
  const Index bits = extent_of<1>(words) * 32 / depth;
  const Index group = depth / extent_of<1>(scales);
  detail::require_packed(words, scales, bits, where);
  require({depth % 32 == 0 && extent_of<1>(words) * 32 == depth * bits && extent_of<1>(scales) * group == depth, where},
          "K must be a multiple of 32, which the words and the scales' groups fill exactly");
  require({extent_of<0>(words) == ceildiv(rows, panel) && extent_of<0>(scales) == extent_of<0>(words), where},
          "the words and the scales must have ceildiv(N, 32) panels");
  require({extent_of<2>(words) == panel && extent_of<3>(scales) == panel, where},
          "the last extent of the words and of the scales must be 32");
  require({group == 32 || (group == 16 && bits == 8 && extent_of<2>(scales) == 1), where},
          "a group must be 32, or 16 with 8 bits and 1 part");
  return detail::LanePacked<Words, Scales>{words, scales, rows, depth, bits, group};
}

/// Fills the tensors of an mma_packed or a lane_packed. The integers are kept, and scales and offsets are rounded to
/// their tensor's type. The target may have more bits than the source, and smaller groups.
template <GroupedWeights Source, class Order, class Words, class Scales>
void repack(const Source& source, const detail::Packed<Order, Words, Scales>& target,
            SourceLocation where = SourceLocation::here()) {
  constexpr int lines = detail::LaneOrder::panel;
  const Index bits = target.field_bits;
  const Index depth = ceildiv(target.columns, detail::MmaOrder::step) * detail::MmaOrder::step;
  detail::require_shape(source, target.rows, target.columns, where,
                        "the source and the target must have the same N and K");
  require({bits >= Source::width && source.group % target.group == 0, where},
          "the target must have at least the source's bits, and groups that divide the source's");
  if constexpr (Source::has_offsets)
    require({target.parts() == 2, where}, "this format has offsets, so the target's scales must have 2 parts");
  for (auto block : Kernel(ceildiv(target.rows, lines))) {
    for (auto [i, word] : Parallel(lines, depth * bits / 32)) {
      const Index n = block * lines + i;
      Var<uint32_t> fields = 0;
      for (auto field : Unroll(32 / bits)) {
        const Index k = Order::column_of(word, field, bits);
        fields |= cast<uint32_t>(source.integer(n, k) + (1 << (bits - 1))) << cast<uint32_t>(Order::shift_of(k, bits));
      }
      Order::word(target.words, n, word, bits) = fields;
    }
    for (auto [i, g] : Parallel(lines, depth / target.group)) {
      const Index n = block * lines + i;
      const Index own = g * target.group / source.group;
      Order::scale(target.scales, n, g, 0) = source.scale(n, own);
      Order::scale(target.scales, n, g, 1) = source.offset(n, own);
    }
  }
}

template <Matrix Source, class Target>
  requires(!GroupedWeights<Source>)
void repack(const Source& /*source*/, const Target& /*target*/) {
  static_assert(GroupedWeights<Source>,
                "tile: only GGUF's, AWQ's and GPTQ's weights are repacked. Use others as they are");
}

}  // namespace tile::kernels
