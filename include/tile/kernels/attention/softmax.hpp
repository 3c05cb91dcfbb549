// FlashAttention's inner loop: some rows of queries take their keys a tile at a time, with an online softmax.
#pragma once

#include "tile/kernels/attention/steps.hpp"

namespace tile::kernels::detail::flash {

inline constexpr float log2_e = 1.44269504F;

/// The type in which products are made: that of the keys, unless they are stored in 8 bits.
template <class Q, class K, class V>
struct Products {
  using Stored = typename K::ElementT;
  using Type = std::conditional_t<sizeof(Stored) == 1, typename Q::ElementT, Stored>;

  static_assert(std::same_as<Stored, typename V::ElementT>, "tile: the types disagree. Give K and V the same one");
  static_assert(std::same_as<Type, half> || std::same_as<Type, bfloat16> || std::same_as<Type, float>,
                "tile: attention multiplies half, bfloat16 or float. Give K one of those, or Q if K has 8 bits");
};

/// The scale is applied after a row's largest score is found, so it must keep their order.
inline Value<float> checked_scale(const AttentionOptions& options, const Index& dim, SourceLocation where) {
  require({options.window >= 0, where}, "the window must not be negative");
  if (!options.scale) return rsqrt(cast<float>(dim));
  require({*options.scale > 0, where}, "the scale must be positive");
  return *options.scale;
}

template <class T>
using SharedMatrix = decltype(shared_of<T>("", 0, 0));
template <class T>
using FragmentMatrix = decltype(fragment_of<T>("", 0, 0));
using FragmentVector = decltype(fragment_of<float>("", 0));

template <class Q, class K, class V>
class OnlineAttention {
  using T = typename Products<Q, K, V>::Type;
  using Stored = typename Products<Q, K, V>::Stored;

 public:
  OnlineAttention(const AttentionOptions& options, const Value<float>& scale, const Index& rows, const Index& keys,
                  const Index& dim, const Index& value_dim)
      : q(shared_of<T>("q", rows, dim)),
        k(shared_of<Stored>("k", keys, dim)),
        v(shared_of<Stored>("v", keys, value_dim)),
        options_(options),
        scale_(scale),
        to_exponent_(options.score ? Value<float>(log2_e) : log2_e * scale),
        rows_(rows),
        keys_(keys),
        value_dim_(value_dim) {}

  void start() const {
    fill(peak_, -1e30F);  // finite, since a row may see nothing in its first tile
    clear(total_);
    clear(out_);
  }

  /// Takes in the keys and values that are in `k` and `v`, of a sequence that has `length`. `index(i, j)` says where a
  /// score is.
  template <std::invocable<Index, Index> Place>
  void add(const Step& step, const Place& index, const Index& length) const {
    gemm(q, k, score_, transpose_b, clear_accum);
    if (options_.score) {
      for (auto [i, j] : Parallel(rows_, keys_))
        score_(i, j) = ChangedScore::by(options_.score, score_(i, j) * scale_, index(i, j)).value;
    }
    apply_mask(options_, step, score_, index);
    // The causal mask also hides what is past the end, from each query that exists.
    for (auto [i, j] : Parallel(rows_, keys_)) {
      const ScoreIndex at = index(i, j);
      score_(i, j) =
          select((options_.causal || at.key < length) && in_band(options_, at), score_(i, j), -infinity<float>);
    }

    copy(peak_, decay_);
    reduce_max<1>(score_, peak_, accumulate);
    for (auto i : Parallel(rows_)) decay_(i) = fast_exp2((decay_(i) - peak_(i)) * to_exponent_);
    for (auto [i, j] : Parallel(rows_, keys_)) score_(i, j) = fast_exp2(exponent(score_(i, j), peak_(i)));
    for (auto i : Parallel(rows_)) total_(i) *= decay_(i);
    reduce_sum<1>(score_, total_, accumulate);

    copy(score_, weight_);
    for (auto [i, j] : Parallel(rows_, value_dim_)) out_(i, j) *= decay_(i);
    gemm(weight_, v, out_);
  }

  /// Row i of the result goes to row `first + i`. One that saw no key is zero.
  template <TensorOfRank<2> Result>
  void store(const Result& result, const Index& first) const {
    for (auto i : Parallel(rows_)) decay_(i) = fast_reciprocal(sum(i));
    for (auto [i, j] : Parallel(rows_, value_dim_)) result(first + i, j) = out_(i, j) * decay_(i);
  }

  /// log2 of each row's sum of exponentials. That of a row that saw no key is so low that it counts for nothing.
  template <TensorOfRank<1> LogSums>
  void store_log_sums(const LogSums& log_sums, const Index& first) const {
    for (auto i : Parallel(rows_)) log_sums(first + i) = peak_(i) * to_exponent_ + fast_log2(sum(i));
  }

  SharedMatrix<T> q;
  SharedMatrix<Stored> k;
  SharedMatrix<Stored> v;

 private:
  /// One fused multiply-add is off by the rounding of the peak's product. That overflows where a score function adds a
  /// bias such as -1e20 to a whole tile, so those scores are subtracted first.
  Value<float> exponent(const Value<float>& score, const Value<float>& peak) const {
    return options_.score ? (score - peak) * to_exponent_ : score * to_exponent_ - peak * to_exponent_;
  }
  Value<float> sum(const Index& row) const { return select(total_(row) == 0, 1.0F, total_(row)); }

  const AttentionOptions& options_;
  Value<float> scale_;
  Value<float> to_exponent_;  // from what `score_` holds to a power of two
  Index rows_;
  Index keys_;
  Index value_dim_;
  FragmentMatrix<float> score_ = fragment_of<float>("score", rows_, keys_);
  FragmentMatrix<T> weight_ = fragment_of<T>("weight", rows_, keys_);
  FragmentMatrix<float> out_ = fragment_of<float>("out", rows_, value_dim_);
  FragmentVector peak_ = fragment_of<float>("peak", rows_);
  FragmentVector decay_ = fragment_of<float>("decay", rows_);  // by which the latest keys shrink all earlier weights
  FragmentVector total_ = reducer_of<float>("total", rows_);
};

}  // namespace tile::kernels::detail::flash
