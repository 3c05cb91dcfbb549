// Rotary position embeddings, alone and as keys and values join a paged cache.
#pragma once

#include "tile/kernels/operands.hpp"

namespace tile::kernels {

/// Which two elements of a head turn together: i and i + pairs, as in transformers, or 2i and 2i + 1, as in GGUF.
enum class RopeStyle : uint8_t { Halves, Neighbours };

/// Fills a table of [positions, 2, pairs] with the cosine and the sine of each position times `frequency(pair)`, which
/// is a tensor or a lambda.
template <std::invocable<Index> Frequency, TensorOfRank<3> Table>
void rope_table(const Frequency& frequency, const Table& table, SourceLocation where = SourceLocation::here()) {
  constexpr int lines = 16;
  require({extent_of<1>(table) == 2, where}, "the table must be [positions, 2, pairs]");
  for (auto block : Kernel(ceildiv(extent_of<0>(table), lines))) {
    for (auto [i, pair] : Parallel(lines, extent_of<2>(table))) {
      const Index position = block * lines + i;
      const auto angle = cast<float>(position) * frequency(pair);
      table(position, 0, pair) = cos(angle);
      table(position, 1, pair) = sin(angle);
    }
  }
}

/// One pair, turned by the table's angle.
template <TensorOfRank<3> Table>
std::pair<Value<float>, Value<float>> rotated(const Value<float>& first, const Value<float>& second, const Table& table,
                                              const Index& position, const Index& pair) {
  const Value<float> cosine = table(position, 0, pair);
  const Value<float> sine = table(position, 1, pair);
  return {first * cosine - second * sine, first * sine + second * cosine};
}

namespace detail {

/// The start of each head of `source`, [heads, dim], turned into `target`.
void rotate_heads(const auto& source, const auto& target, const auto& table, const Index& position, RopeStyle style) {
  const Index pairs = extent_of<2>(table);
  for (auto [head, pair] : Parallel(extent_of<0>(source), pairs)) {
    const Index one = style == RopeStyle::Halves ? pair : 2 * pair;
    const Index other = style == RopeStyle::Halves ? pair + pairs : 2 * pair + 1;
    const auto [first, second] = rotated(source(head, one), source(head, other), table, position, pair);
    target(head, one) = first;
    target(head, other) = second;
  }
}

void require_rope(const auto& x, const auto& positions, const auto& table, SourceLocation where) {
  require({extent_of<0>(x) == extent_of<0>(positions), where}, "each token must have a position");
  require({extent_of<1>(table) == 2 && 2 * extent_of<2>(table) <= extent_of<2>(x), where},
          "the table must be [positions, 2, pairs], with at most dim / 2 pairs");
}

}  // namespace detail

/// Turns x, [tokens, heads, dim], in place. Elements beyond twice the table's pairs stay as they are.
template <TensorOfRank<3> X, TensorOfRank<1> Positions, TensorOfRank<3> Table>
void rope(const X& x, const Positions& positions, const Table& table, RopeStyle style = RopeStyle::Halves,
          SourceLocation where = SourceLocation::here()) {
  detail::require_rope(x, positions, table, where);
  for (auto token : Kernel(extent_of<0>(x), dependent_launch))
    detail::rotate_heads(x(token, All, All), x(token, All, All), table, positions(token), style);
}

/// Turns q in place, and puts the turned k and v in caches of [pages, page, kv_heads, dim]. A token goes to row
/// slot % page of page slot / page, or with a negative slot nowhere.
template <TensorOfRank<3> Q, TensorOfRank<3> K, TensorOfRank<3> V, TensorOfRank<1> Positions, TensorOfRank<3> Table,
          TensorOfRank<1> Slots, TensorOfRank<4> Keys, TensorOfRank<4> Values>
void rope_append(const Q& q, const K& k, const V& v, const Positions& positions, const Table& table, const Slots& slots,
                 const Keys& keys, const Values& values, RopeStyle style = RopeStyle::Halves,
                 SourceLocation where = SourceLocation::here()) {
  const Index page = extent_of<1>(keys);
  const Index turned = 2 * extent_of<2>(table);
  detail::require_rope(q, positions, table, where);
  detail::require_rope(k, positions, table, where);
  require({extent_of<0>(v) == extent_of<0>(k) && extent_of<0>(slots) == extent_of<0>(k), where},
          "k, v and the slots must have the same tokens");
  require({extent_of<2>(keys) == extent_of<1>(k) && extent_of<3>(keys) == extent_of<2>(k), where},
          "the keys' cache must have k's heads and dim");
  require({extent_of<2>(values) == extent_of<1>(v) && extent_of<3>(values) == extent_of<2>(v), where},
          "the values' cache must have v's heads and dim");
  require({extent_of<0>(values) == extent_of<0>(keys) && extent_of<1>(values) == page, where},
          "both caches must have the same pages");
  for (auto token : Kernel(extent_of<0>(q), dependent_launch)) {
    const Index slot = slots(token);
    const auto key = keys(floordiv(slot, page), floormod(slot, page), All, All);
    detail::rotate_heads(q(token, All, All), q(token, All, All), table, positions(token), style);
    detail::rotate_heads(k(token, All, All), key, table, positions(token), style);
    for (auto [head, i] : Parallel(extent_of<1>(k), extent_of<2>(k) - turned))
      key(head, turned + i) = k(token, head, turned + i);
    copy(v(token, All, All), values(floordiv(slot, page), floormod(slot, page), All, All));
  }
}

}  // namespace tile::kernels
