// Norms, softmax and cross-entropy. Each reads a row once and keeps it in registers, for widths up to 262,144.
#pragma once

#include <numbers>

#include "tile/kernels/operands.hpp"

namespace tile::kernels {

/// Constants that change only the speed. Narrow rows share a block, and wide ones spread over up to eight
/// multiprocessors.
struct RowTiles {
  Index held = 32;  // elements per thread, while there are threads enough
  Index warps = 8;

  Index capacity() const { return held * 32 * warps; }
  /// The rows of one block. Each also has a few sums, which count as some elements.
  Index rows(const Index& width) const { return max(capacity() / max(width, 8), 1); }

  /// A launch that calls `body` with each block's first row. Rows that are still too wide first put `stretch` times as
  /// much in each thread, and then take more threads.
  template <std::invocable<Index> Body>
  void for_each(const Index& count, const Index& width, const Body& body, int stretch = 2) const {
    const Index parts = min(ceildiv(width, capacity()), 8);
    const Index block_threads = min(ceildiv(width, stretch * capacity() * parts) * 32 * warps, 1024);
    for (auto block : Kernel(ceildiv(count, rows(width)), threads(block_threads), spread(parts), dependent_launch)) {
      annotate_min_blocks_per_sm(max(512 * stretch / block_threads, 1));
      body(block * rows(width));
    }
  }
};

namespace detail {

/// Rows are held as they are stored, or as the floats that they are computed in if that takes less room.
template <class X, class Own = typename HeldAs<X>::type>
using HeldType = std::conditional_t<(sizeof(Own) > sizeof(float)), float, Own>;

/// How many of them go in the register of one float, for RowTiles::for_each.
template <class X>
inline constexpr int stretch_of = sizeof(HeldType<X>) < sizeof(float) ? 2 : 1;

/// The rows of x that one block holds.
template <Matrix X>
class HeldRows {
 public:
  HeldRows(const X& x, const Index& first, const RowTiles& tiles)
      : first_(first), count_(rows_of(x)), height_(tiles.rows(columns_of(x))), width_(columns_of(x)) {
    for (auto [i, j] : Parallel(height_, width_)) x_(i, j) = x(first + i, j);
  }

  Value<float> operator()(const Index& i, const Index& j) const { return x_(i, j); }

  /// For each row, `finish` of the sum of `term(i, j)`.
  auto sums(const auto& term, const auto& finish) const {
    const auto terms = fragment_of<float>("terms", height_, width_);
    auto totals = fragment_of<float>("totals", height_);
    for (auto [i, j] : Parallel(height_, width_)) terms(i, j) = term(i, j);
    reduce_sum<1>(terms, totals);
    for (auto i : Parallel(height_)) totals(i) = finish(totals(i));
    return totals;
  }

  /// One over the root mean square of `term(i, j)`.
  auto inverse_rms(const auto& term, const Value<float>& epsilon) const {
    return sums([&](const Index& i, const Index& j) { return term(i, j) * term(i, j); },
                [&](const Value<float>& sum) { return rsqrt(sum / cast<float>(width_) + epsilon); });
  }

  auto peaks() const {
    auto largest = fragment_of<float>("peaks", height_);
    reduce_max<1>(x_, largest);
    return largest;
  }

  /// exp(x - peak) as a function. Computing it twice leaves room for twice the rows in registers.
  auto weights(const auto& peaks) const {
    return [this, peaks](const Index& i, const Index& j) {
      return fast_exp2((x_(i, j) - peaks(i)) * std::numbers::log2e_v<float>);
    };
  }

  void store_to(const auto& y, const auto& value) const {
    for (auto [i, j] : Parallel(height_, width_)) store(y, first_ + i, j, first_ + i < count_, value(i, j));
  }

 private:
  using Held = HeldType<X>;

  Index first_;
  Index count_;
  Index height_;
  Index width_;
  decltype(fragment_of<Held>("x", 1, 1)) x_ = fragment_of<Held>("x", height_, width_);
};

template <Matrix X, class Result>
void for_held_rows(const X& x, const Result& y, const RowTiles& tiles, SourceLocation where, const auto& body) {
  require_constant_row(columns_of(x), where);
  require_shape(y, rows_of(x), columns_of(x), where);
  tiles.for_each(
      rows_of(x), columns_of(x), [&](const Index& first) { body(HeldRows(x, first, tiles), first); }, stretch_of<X>);
}

template <Matrix X, TensorOfRank<1> Scales>
struct RmsNormalized {
  X source;
  Scales weights;
  Value<float> epsilon;
};

/// A row's factor is known only once all of it is read. So a kernel works on the rest, and multiplies at its end.
template <Matrix X>
const X& without_factors(const X& x) {
  return x;
}
template <class X, class Scales>
auto without_factors(const RmsNormalized<X, Scales>& x) {
  return with_prologue<float>(x.source, [x](const Index&, const Index& k, auto value) { return value * x.weights(k); });
}

template <Matrix X>
Value<float> factor_of(const X& /*x*/, const Index& /*row*/) {
  return 1;
}
template <class X, class Scales>
Value<float> factor_of(const RmsNormalized<X, Scales>& x, const Index& row) {
  const Index width = columns_of(x.source);
  const auto squares = fragment_of<float>("squares", width);
  for (auto k : Parallel(width)) squares(k) = x.source(row, k) * x.source(row, k);
  return rsqrt(reduce_sum(squares) / cast<float>(width) + x.epsilon);
}

}  // namespace detail

/// A matrix, or an rms_normalized one.
template <class X>
concept Rows = requires(const X& x) { detail::without_factors(x); };

/// rms_norm's result as an operand of gemv or quantize, which then need no launch for it.
template <Matrix X, TensorOfRank<1> Scales>
auto rms_normalized(const X& x, const Scales& weights, const Value<float>& epsilon,
                    SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(weights) == detail::columns_of(x), where}, "the weights must be as long as a row");
  return detail::RmsNormalized<X, Scales>{x, weights, epsilon};
}

/// y = x / sqrt(mean(x^2) + epsilon) * weights, for each row.
template <Matrix X, TensorOfRank<1> Scales, class Result>
void rms_norm(const X& x, const Scales& weights, const Value<float>& epsilon, const Result& y,
              const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(weights) == detail::columns_of(x), where}, "the weights must be as long as a row");
  detail::for_held_rows(x, y, tiles, where, [&](const auto& held, const Index&) {
    const auto factors = held.inverse_rms(held, epsilon);
    held.store_to(y, [&](const Index& i, const Index& j) { return held(i, j) * factors(i) * weights(j); });
  });
}

/// residual += x, in place, and y is the rms_norm of that.
template <Matrix X, TensorOfRank<2> Residual, TensorOfRank<1> Scales, class Result>
void add_rms_norm(const X& x, const Residual& residual, const Scales& weights, const Value<float>& epsilon,
                  const Result& y, const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(weights) == detail::columns_of(x), where}, "the weights must be as long as a row");
  detail::require_shape(x, extent_of<0>(residual), extent_of<1>(residual), where,
                        "x and the residual must have the same shape");
  const auto sum = with_prologue(residual, [&](const Index& i, const Index& j, auto old) { return old + x(i, j); });
  detail::for_held_rows(sum, y, tiles, where, [&](const auto& held, const Index&) {
    const auto factors = held.inverse_rms(held, epsilon);
    held.store_to(residual, held);
    held.store_to(y, [&](const Index& i, const Index& j) { return held(i, j) * factors(i) * weights(j); });
  });
}

/// y = (x - mean) / sqrt(variance + epsilon) * weights + biases, for each row.
template <Matrix X, TensorOfRank<1> Scales, TensorOfRank<1> Biases, class Result>
void layer_norm(const X& x, const Scales& weights, const Biases& biases, const Value<float>& epsilon, const Result& y,
                const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  const Index width = detail::columns_of(x);
  require({extent_of<0>(weights) == width && extent_of<0>(biases) == width, where},
          "the weights and the biases must be as long as a row");
  detail::for_held_rows(x, y, tiles, where, [&](const auto& held, const Index&) {
    const auto means = held.sums(held, [&](const Value<float>& sum) { return sum / cast<float>(width); });
    const auto centred = [&](const Index& i, const Index& j) { return held(i, j) - means(i); };
    const auto factors = held.inverse_rms(centred, epsilon);
    held.store_to(y,
                  [&](const Index& i, const Index& j) { return centred(i, j) * factors(i) * weights(j) + biases(j); });
  });
}

template <Matrix X, class Result>
void softmax(const X& x, const Result& y, const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  detail::for_held_rows(x, y, tiles, where, [&](const auto& held, const Index&) {
    const auto weight = held.weights(held.peaks());
    const auto factors = held.sums(weight, [](const Value<float>& sum) { return 1 / sum; });
    held.store_to(y, [&](const Index& i, const Index& j) { return weight(i, j) * factors(i); });
  });
}

/// losses(i) = -log(softmax(logits)(i, labels(i))). A label that is no column, such as -100, has a loss of 0.
template <Matrix X, TensorOfRank<1> Labels, TensorOfRank<1> Losses>
void cross_entropy(const X& logits, const Labels& labels, const Losses& losses, const RowTiles& tiles = {},
                   SourceLocation where = SourceLocation::here()) {
  const Index width = detail::columns_of(logits);
  detail::require_constant_row(width, where);
  require({extent_of<0>(labels) == detail::rows_of(logits) && extent_of<0>(losses) == extent_of<0>(labels), where},
          "each row must have a label and a loss");
  const auto of_rows = [&](const Index& first) {
    const detail::HeldRows held(logits, first, tiles);
    const auto peaks = held.peaks();
    const auto logs = held.sums(held.weights(peaks), [](const Value<float>& sum) { return log(sum); });
    for (auto i : Parallel(tiles.rows(width))) {
      const Index label = labels(first + i);
      losses(first + i) = select(label >= 0 && label < width, logs(i) + (peaks(i) - logits(first + i, label)), 0);
    }
  };
  tiles.for_each(detail::rows_of(logits), width, of_rows, detail::stretch_of<X>);
}

}  // namespace tile::kernels
