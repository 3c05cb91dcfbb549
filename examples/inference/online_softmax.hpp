// What the attention kernels share: a softmax that takes its keys a block at a time.
#pragma once

#include <tile/lang.hpp>

namespace online {
using namespace tile;

/// The running maximum and sum of `rows` queries. A weight is 2 to the power of `scale` times its score.
template <auto rows, auto keys>
struct Softmax {
  Value<float> scale;
  Fragment<float, rows, keys> score{"score"};
  Fragment<float, rows> peak{"peak"};
  Fragment<float, rows> decay{"decay"};  // by which the latest keys have shrunk all earlier weights
  Reducer<float, rows> total{"total"};

  void start() const {
    fill(peak, -1e30f);  // finite, since a row may see nothing in a block
    clear(total);
  }

  /// Turns `score` into weights that are not yet divided by `total`. `visible(i, j)` says which count.
  template <std::invocable<Index, Index> Visible>
  void weigh(const Visible& visible) const {
    find_decay(visible);
    exponentiate();
    add_up();
  }

  // The steps of `weigh`, for a schedule that hands on each result as soon as it is known.
  template <std::invocable<Index, Index> Visible>
  void find_decay(const Visible& visible) const {
    for (auto [i, j] : Parallel(rows, keys)) score(i, j) = select(visible(i, j), score(i, j), -infinity<float>);
    copy(peak, decay);
    reduce_max<1>(score, peak, accumulate);
    for (auto i : Parallel(rows)) decay(i) = fast_exp2((decay(i) - peak(i)) * scale);
  }
  void exponentiate() const {
    for (auto [i, j] : Parallel(rows, keys)) score(i, j) = fast_exp2(score(i, j) * scale - peak(i) * scale);
  }
  void add_up() const {
    for (auto i : Parallel(rows)) total(i) *= decay(i);
    reduce_sum<1>(score, total, accumulate);
  }

  /// A row that saw no key has a sum so small that it counts for nothing, and its output stays zero.
  Value<float> sum(Index row) const { return max(total(row), 1e-30f); }
};

}  // namespace online
