// Draws a token from each row of logits. Nothing is sorted: a row stays in registers, and top-k and top-p each search
// for the least value that they keep, one bit at a time.
#pragma once

#include "tile/kernels/operands.hpp"

namespace tile::kernels {

/// As in transformers, the temperature comes first, then top-k, and then top-p of what is left. Tokens that tie with
/// the last one kept are kept too.
struct Sampling {
  Value<float> temperature = 0;  // 0 takes the first of the likeliest tokens
  Index top_k = 0;               // 0 keeps all
  Value<float> top_p = 1;
  Value<uint64_t> seed = 0;
  Value<uint64_t> step = 0;  // draws that differ in it, or in their row, are independent
};

namespace detail {

/// A fragment of `term(j)`.
template <class T>
auto terms_of(const Index& count, const auto& term) {
  auto terms = fragment_of<T>("terms", count);
  for (auto j : Parallel(count)) terms(j) = term(j);
  return terms;
}

/// The largest value such that the weights of the elements that reach it add up to `wanted`.
Value<float> threshold(const auto& x, const auto& weight, const Value<float>& wanted) {
  constexpr uint32_t sign = 0x80000000;
  // Keys are in the order of their floats.
  const auto float_of = [&](const Value<uint32_t>& key) {
    return bit_cast<float>(select(key >= sign, key ^ sign, ~key));
  };
  Var<uint32_t> key = 0;
  for (auto bit : Serial(32)) {
    const Value<uint32_t> trial = key | sign >> cast<uint32_t>(bit);
    const Value<float> least = float_of(trial);
    const auto kept =
        terms_of<float>(extent_of<0>(x), [&](const Index& j) { return select(x(j) >= least, weight(j), 0.0F); });
    key = select(reduce_sum(kept) >= wanted, trial, key);
  }
  return max(float_of(key), -infinity<float>);
}

/// Turns logits into scores, of which each is the largest with its token's probability.
void add_chance(const auto& x, const Value<float>& peak, const Sampling& options, const Index& row) {
  const Index count = extent_of<0>(x);
  const auto drop_below = [&](const Value<float>& least, float dropped) {
    for (auto j : Parallel(count)) x(j) = select(x(j) >= least, x(j), dropped);
  };
  If(options.top_k > 0 && options.top_k < count, [&] {
    drop_below(threshold(
                   x, [](const Index&) { return 1.0F; }, options.top_k),
               -infinity<float>);
  });
  for (auto j : Parallel(count)) x(j) = select(x(j) > -infinity<float>, exp((x(j) - peak) / options.temperature), 0);
  // The likeliest token has a weight of 1, and always stays.
  If(options.top_p < 1, [&] { drop_below(threshold(x, x, max(options.top_p * reduce_sum(x), 1)), 0); });
  // The exponential race: a token arrives after a random time, at the rate of its weight, and the first wins.
  for (auto j : Parallel(count))
    x(j) /= -log(max(random_uniform(options.seed, row * count + j, options.step), 0x1p-25F));
}

}  // namespace detail

/// tokens(i) is drawn from row i of the logits. `options` is a Sampling, or a lambda that gives one for a row. A NaN
/// counts as minus infinity.
template <Matrix Logits, TensorOfRank<1> Tokens, class Options = Sampling>
void sample(const Logits& logits, const Tokens& tokens, const Options& options = {},
            SourceLocation where = SourceLocation::here()) {
  const Index count = detail::columns_of(logits);
  detail::require_constant_row(count, where);
  const Index parts = min(ceildiv(count, 8192), 8);
  const Index warps = min(ceildiv(count, parts * 32 * 32 * 4) * 4, 32);  // with up to 32 elements in a thread
  require({extent_of<0>(tokens) == detail::rows_of(logits), where}, "each row of the logits must have a token");
  using Token = typename Tokens::ElementT;
  static_assert(std::integral<Token> && sizeof(Token) >= 4,
                "tile: a token may not fit that type. Use int32_t or int64_t");
  for (auto row : Kernel(detail::rows_of(logits), threads(32 * warps), spread(parts), dependent_launch)) {
    const Sampling own = [&] {
      if constexpr (std::invocable<Options, Index>) {
        return options(row);
      } else {
        return options;
      }
    }();
    const auto x =
        detail::terms_of<float>(count, [&](const Index& j) { return max(logits(row, j), -infinity<float>); });
    Var<float> peak = reduce_max(x);
    If(own.temperature > 0 && isfinite(peak), [&] {
      detail::add_chance(x, peak, own, row);
      peak = reduce_max(x);
    });
    const Value<float> best = peak;
    tokens(row) =
        reduce_min(detail::terms_of<int32_t>(count, [&](const Index& j) { return select(x(j) == best, j, count); }));
  }
}

}  // namespace tile::kernels
