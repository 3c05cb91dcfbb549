// Attention's gradients, as in FlashAttention-2: a block keeps a tile of keys, and the queries that see them pass by.
#pragma once

#include "tile/kernels/attention/candidates.hpp"
#include "tile/kernels/attention/sequences.hpp"
#include "tile/kernels/attention/softmax.hpp"

namespace tile::kernels {

/// Each query's log sum, and the product of its output and that output's gradient. For a ragged batch, `batch` is 1,
/// `length` is all its queries, and `sequences` is at least their number.
template <auto batch, auto length, auto heads, auto sequences = 0>
using GradientRows = Workspace<float, batch, heads, (length + 127) / 128 + sequences, 2, 128>;
/// Likewise where the gradient of Q is summed.
template <auto batch, auto length, auto heads, auto dim, auto sequences = 0>
using GradientSums = Workspace<float, batch, heads, length + sequences * 128, dim>;

/// A tensor of the forward pass, and its gradient.
template <detail::flash::Sequences X, TensorOfRank<X::rank> Gradient>
struct WithGradient {
  WithGradient(X tensor, Gradient its_gradient) : value(std::move(tensor)), gradient(std::move(its_gradient)) {}

  X value;
  Gradient gradient;
};

namespace detail::flash {

template <class Q, class K, class V, class O, class Rows, class Sums>
class Backward {
  using Queries = decltype(Q::value);
  using T = typename Products<Queries, decltype(K::value), decltype(V::value)>::Type;
  static constexpr bool ragged = Queries::rank == 3;
  using Asking = Sequence<ragged>;

 public:
  Backward(const Q& q, const K& k, const V& v, const O& o, const Rows& rows, const Sums& sums,
           const AttentionOptions& options, SourceLocation where)
      : q_(q), k_(k), v_(v), o_(o), rows_(rows), sums_(sums), options_(options), where_(where) {
    require_same_extents<Queries::rank>(q.value, q.gradient, where);
    require_same_extents<Queries::rank>(k.value, k.gradient, where);
    require_same_extents<Queries::rank>(v.value, v.gradient, where);
    require_same_extents<Queries::rank>(o.value, o.gradient, where);
    require_blocks_fit(options, tiles_, queries_.count, queries_.heads,
                       ragged ? Index(0) : Index(max(queries_.rows, keys_.rows)), where);

    const Index spare = ragged ? queries_.count : Index(0);
    require_same_extents<2>(rows, sums, where);
    require({extent_of<0>(rows) == (ragged ? Index(1) : queries_.count) && extent_of<1>(rows) == queries_.heads, where},
            "the rows' workspace must have Q's batch and heads. Declare it as GradientRows");
    require({extent_of<3>(rows) == 2 && dim_of(sums) == queries_.dim, where},
            "the workspaces must be declared as GradientRows and GradientSums, with Q's dim");
    require({run_ % tiles_.queries == 0, where}, "the tiles' queries must divide the workspace's runs of 128");
    require({extent_of<2>(rows) >= ceildiv(queries_.rows, run_) + spare, where},
            "the rows' workspace is too short for Q's length and sequences");
    require({extent_of<2>(sums) >= queries_.rows + spare * run_, where},
            "the sums' workspace is too short for Q's length and sequences");
  }

  template <class LogSums>
  void prepare(const LogSums& log_sums) const {
    require_same_extents<Queries::rank - 1>(q_.value, log_sums, where_);
    for_query_tiles([&](const Asking& asking, const Index& h, const Index& tile) {
      const Index first = tile * tiles_.queries;
      const Index row = base_of(asking) + first;
      const auto product = fragment_of<float>("product", tiles_.queries, value_dim_);
      const auto delta = fragment_of<float>("delta", tiles_.queries);
      for (auto [i, j] : Parallel(tiles_.queries, value_dim_))
        product(i, j) = asking.of(o_.value, h)(first + i, j) * asking.of(o_.gradient, h)(first + i, j);
      reduce_sum<1>(product, delta);
      for (auto i : Parallel(tiles_.queries)) rows_(outer(asking), h, row / run_, 1, row % run_ + i) = delta(i);
      for (auto i : Parallel(tiles_.queries))
        rows_(outer(asking), h, row / run_, 0, row % run_ + i) = asking.of(log_sums, h)(first + i);
      clear(sums_(outer(asking), h, Slice(row, tiles_.queries), All));
    });
  }

  void pass_keys() const {
    const Index blocks = keys_.blocks(tiles_.keys);
    // A warp has registers for the gradients of 16 keys and values, unless heads are wider than 128.
    const Index workers = 2 * tiles_.keys * select(queries_.dim + value_dim_ > 256, 2, 1);
    for (auto [place, head] : Kernel(blocks, keys_.count * keys_.heads, threads(workers))) {
      use_swizzle(tiles_.heads_in_l2);
      const Index kv = head % keys_.heads;
      const Asking asking = queries_[head / keys_.heads];
      const Asking asked = ragged && !options_.keys ? asking : keys_[asking.batch];
      asked.for_tiles(place, blocks, tiles_.keys,
                      [&](const Index& tile) { pass_tile(asking, asked, kv, tile * tiles_.keys); });
    }
  }

  void finish() const {
    for_query_tiles([&](const Asking& asking, const Index& h, const Index& tile) {
      for (auto [i, j] : Parallel(tiles_.queries, queries_.dim)) {
        asking.of(q_.gradient, h)(tile * tiles_.queries + i, j) =
            sums_(outer(asking), h, base_of(asking) + tile * tiles_.queries + i, j) * scale_;
      }
    });
  }

 private:
  static Index outer(const Asking& asking) { return ragged ? Index(0) : asking.batch; }
  /// Where a sequence's queries are in the workspaces. Each ragged one starts a run, so no tile reaches the next.
  Index base_of(const Asking& asking) const {
    return ragged ? Index((asking.start / run_ + asking.batch) * run_) : Index(0);
  }

  /// Neighbouring blocks take neighbouring heads, which lie together.
  template <class Work>
  void for_query_tiles(const Work& work) const {
    const Index blocks = queries_.blocks(tiles_.queries);
    for (auto [head, place, b] : Kernel(queries_.heads, blocks, queries_.count, threads(256), dependent_launch)) {
      const Index h = head;
      const Asking asking = queries_[b];
      asking.for_tiles(place, blocks, tiles_.queries, [&](const Index& tile) { work(asking, h, tile); });
    }
  }

  /// Calls `work(head, step)` for each tile of queries that may see the keys from `key` on.
  template <class Work>
  void for_steps(const Asking& asking, const Index& offset, const Index& kv, const Index& key, const Work& work) const {
    const Index sharing = queries_.heads / keys_.heads;
    if (options_.blocks) {
      for (auto member : Serial(sharing)) {
        const Index h = kv * sharing + member;
        const Steps steps =
            listed_steps(*options_.blocks, ListOfQueries, asking.batch, h, key, tiles_.queries, asking.length);
        for (auto number : Pipelined(steps.count, stages(tiles_.stages))) work(h, steps.at(number));
      }
      return;
    }
    const Index start = select(options_.causal, max(key - offset, 0) / tiles_.queries * tiles_.queries, 0);
    const Index end = select(options_.window > 0, min(asking.length, key + tiles_.keys - 1 + options_.window - offset),
                             asking.length);
    const Steps steps = steps_between(start, end, tiles_.queries);
    for (auto number : Pipelined(steps.count * sharing, stages(tiles_.stages)))
      work(kv * sharing + number % sharing, steps.at(number / sharing));
  }

  /// Scores are computed transposed, so that they feed the products for the gradients of K and V from registers.
  void pass_tile(const Asking& asking, const Asking& asked, const Index& kv, const Index& key) const {
    const Index& height = tiles_.keys;
    const Index& width = tiles_.queries;
    const Index& dim = queries_.dim;
    const auto k = shared_of<T>("k", height, dim);
    const auto v = shared_of<T>("v", height, value_dim_);
    const auto q = shared_of<T>("q", width, dim);
    const auto d_out = shared_of<T>("d_out", width, value_dim_);
    const auto rows = shared_of<float>("rows", 2, width);
    const auto d_score_shared = shared_of<T>("d_score_shared", height, width);
    const auto score = fragment_of<float>("score", height, width);
    const auto d_weight = fragment_of<float>("d_weight", height, width);
    const auto weight = fragment_of<T>("weight", height, width);
    const auto d_score = fragment_of<T>("d_score", height, width);
    const auto dk = fragment_of<float>("dk", height, dim);
    const auto dv = fragment_of<float>("dv", height, value_dim_);
    const auto dq = fragment_of<float>("dq", width, dim);
    const Index offset = asked.length - asking.length;

    copy(asked.of(k_.value, kv)(key, 0), k);
    copy(asked.of(v_.value, kv)(key, 0), v);
    clear(dk);
    clear(dv);
    for_steps(asking, offset, kv, key, [&](const Index& h, const Step& step) {
      const ScoreTile corner{asking.batch, h, step.first, key, offset};
      const auto index = [&](const Index& i, const Index& j) { return corner(j, i); };
      const Index row = base_of(asking) + step.first;
      if_wanted(options_, corner, [&] {
        copy(asking.of(q_.value, h)(step.first, 0), q);
        copy(rows_(outer(asking), h, row / run_, All, Slice(row % run_, width)), rows);
        copy(asking.of(o_.gradient, h)(step.first, 0), d_out);
        gemm(k, q, score, transpose_b, clear_accum);
        gemm(v, d_out, d_weight, transpose_b, clear_accum);
        apply_mask(options_, step, score, index);
        for (auto [i, j] : Parallel(height, width)) {
          // A query past the end is zeros and adds nothing, unless a score function makes something of those.
          const ScoreIndex at = index(i, j);
          const auto exists = at.key < asked.length && (!options_.score || at.query < asking.length);
          score(i, j) = select(exists && in_band(options_, at), score(i, j), -infinity<float>);
        }
        if (options_.score) {
          weigh_changed(score, rows, index, weight);
        } else {
          for (auto [i, j] : Parallel(height, width))
            score(i, j) = fast_exp2(score(i, j) * (scale_ * log2_e) - rows(0, j));
        }
        for (auto [i, j] : Parallel(height, width)) d_score(i, j) = score(i, j) * (d_weight(i, j) - rows(1, j));
        if (!options_.score) copy(score, weight);
        copy(d_score, d_score_shared);
        gemm(weight, d_out, dv);
        gemm(d_score_shared, k, dq, transpose_a, clear_accum);
        gemm(d_score, q, dk);
        atomic_add(sums_(outer(asking), h, Slice(row, width), All), dq);
      });
    });

    // These leave through a tile that can share the loop's bytes, so that dq has all the room for staging outputs.
    const auto leave = [&](const auto& gradient, const Value<float>& factor, const auto& target) {
      using Element = typename std::remove_cvref_t<decltype(target)>::ElementT;
      const auto leaving = shared_of<Element>("leaving", height, dim_of(target));
      for (auto [i, j] : Parallel(height, dim_of(target))) leaving(i, j) = gradient(i, j) * factor;
      copy(leaving, asked.of(target, kv)(key, 0));
    };
    leave(dk, scale_, k_.gradient);
    leave(dv, 1, v_.gradient);
  }

  /// Turns products into weights, and leaves in their place each weight times the score function's slope. What that
  /// function makes of a hidden score may be NaN.
  template <class Place>
  void weigh_changed(const FragmentMatrix<float>& score, const SharedMatrix<float>& rows, const Place& index,
                     const FragmentMatrix<T>& weight) const {
    for (auto [i, j] : Parallel(tiles_.keys, tiles_.queries)) {
      const Value<float> product = score(i, j);
      const ChangedScore changed = ChangedScore::by(options_.score, product * scale_, index(i, j));
      const Value<float> share = select(product == -infinity<float>, 0, fast_exp2(changed.value * log2_e - rows(0, j)));
      weight(i, j) = share;
      score(i, j) = select(share == 0, 0, share * changed.slope);
    }
  }

  const Q& q_;
  const K& k_;
  const V& v_;
  const O& o_;
  const Rows& rows_;
  const Sums& sums_;
  const AttentionOptions& options_;
  SourceLocation where_;
  std::pair<Batch<ragged>, Batch<ragged>> batches_ =
      checked_batches(q_.value, k_.value, v_.value, o_.value, options_, where_);
  const Batch<ragged>& queries_ = batches_.first;
  const Batch<ragged>& keys_ = batches_.second;
  Index run_ = extent_of<4>(rows_);  // the queries whose log sums lie together
  Index value_dim_ = dim_of(v_.value);
  Value<float> scale_ = checked_scale(options_, queries_.dim, where_);
  AttentionTiles tiles_ = backward_tiles(options_);
};

}  // namespace detail::flash

/// The gradients of Q, K and V from that of O. O, the log sums and the options are those of the forward pass.
template <class Q, class DQ, class K, class DK, class V, class DV, class O, class DO, TensorOfRank<Q::rank - 1> LogSums,
          TensorOfRank<5> Rows, TensorOfRank<4> Sums>
void attention_gradients(const WithGradient<Q, DQ>& q, const WithGradient<K, DK>& k, const WithGradient<V, DV>& v,
                         const WithGradient<O, DO>& o, const LogSums& log_sums, const Rows& rows, const Sums& sums,
                         const AttentionOptions& options = {}, SourceLocation where = SourceLocation::here()) {
  const detail::flash::Backward backward(q, k, v, o, rows, sums, options, where);
  backward.prepare(log_sums);
  backward.pass_keys();
  backward.finish();
}

}  // namespace tile::kernels
