// The attention kernels of examples/inference against float64 references.
#include "testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

// Weights are rounded to 8 bits before they multiply values of about 1, and so is the result.
constexpr double relative = 1.0 / 256;
constexpr double absolute = 1.0 / 128;

double dot(const bfloat16* a, const bfloat16* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

/// Turns scores into weights, and gives log2 of the sum of their exponentials.
double softmax_in_place(std::vector<double>& scores) {
  double total = 0;
  for (double& score : scores) total += score = std::exp(score);
  for (double& score : scores) score /= total;
  return std::log2(total);
}

struct Problem {
  std::vector<int32_t> starts;
  int64_t heads;
  int64_t kv_heads;
  int64_t dim;
  bool causal = false;
  int64_t reach = 0;
  std::function<bool(int64_t head, int64_t query, int64_t key)> hides{};

  int64_t tokens = starts.back();
  Array<bfloat16> q = normal<bfloat16>({tokens, heads, dim}, 1);
  Array<bfloat16> k = normal<bfloat16>({tokens, kv_heads, dim}, 2);
  Array<bfloat16> v = normal<bfloat16>({tokens, kv_heads, dim}, 3);

  /// Visits each row of Q with the rows of K that it sees, their weights, and its log sum.
  void for_rows(
      detail::FunctionRef<void(int64_t, const std::vector<int64_t>&, const std::vector<double>&, double)> visit) const {
    for (int64_t row = 0; row < tokens * heads; ++row) {
      const int64_t query = row / heads;
      const auto next = std::upper_bound(starts.begin(), starts.end(), query);
      std::vector<int64_t> keys;
      std::vector<double> weights;
      for (int64_t key = next[-1]; key < (causal ? query + 1 : *next); ++key) {
        if (reach != 0 && query - key >= reach) continue;
        if (hides && hides(row % heads, query, key)) continue;
        keys.push_back(key * kv_heads + row % heads / (heads / kv_heads));
        weights.push_back(dot(q.data() + row * dim, k.data() + keys.back() * dim, dim) / std::sqrt(dim));
      }
      const double log_sum = softmax_in_place(weights);
      visit(row, keys, weights, log_sum);
    }
  }

  std::pair<Array<double>, Array<double>> forward() const {
    std::pair results{Array<double>(q.shape()), Array<double>({tokens, heads})};
    for_rows([&](int64_t row, const auto& keys, const auto& weights, double log_sum) {
      results.second[row] = log_sum;
      for (size_t j = 0; j < keys.size(); ++j) {
        for (int64_t d = 0; d < dim; ++d) results.first[row * dim + d] += weights[j] * v[keys[j] * dim + d];
      }
    });
    return results;
  }

  /// The same tensor with an axis for the batch.
  View batched(const View& view) const {
    Dims shape{starts.size() - 1, starts[1]};
    for (size_t axis = 1; axis < view.shape().size(); ++axis) shape.push_back(view.shape()[axis]);
    return view.writable() ? View(view.data(), view.dtype(), shape)
                           : View(static_cast<const void*>(view.data()), view.dtype(), shape);
  }
};

void check_forward(const Problem& p, const Arguments& tuning, bool ragged = false) {
  INFO("dim " << p.dim << ", causal " << p.causal << ", reach " << p.reach);
  const auto expected = p.forward();
  const Arguments constants = Arguments::of(tuning, set<"causal">(p.causal), set<"reach">(p.reach));
  on_every_way([&](const Way& way) {
    if (p.dim > 128 && way.target.architecture() == "sm_75") return;  // it has too little shared memory
    auto o = filled<bfloat16>(p.q.shape(), NAN);
    auto log_sums = filled<float>({p.tokens, p.heads}, NAN);
    if (ragged) {
      run(way, find_kernel("attention_ragged"), p.q, p.k, p.v, p.starts, p.tokens, o, log_sums, constants);
    } else {
      run(way, find_kernel("attention_forward"), p.batched(p.q.view()), p.batched(p.k.view()), p.batched(p.v.view()),
          p.batched(o.view()), p.batched(log_sums.view()), constants);
    }
    check_elements(
        o, [&](int64_t i) { return expected.first[i]; }, relative, absolute);
    check_elements(
        log_sums, [&](int64_t i) { return expected.second[i]; }, 0, 1e-4);
  });
}

/// Sequences of these lengths in shuffled pages, whose other rows hold `unused`.
struct Paged {
  std::vector<int32_t> lengths;
  int64_t page;
  int64_t pages_each;
  float unused = NAN;
  int64_t batch = std::ssize(lengths);
  Array<int32_t> table =
      array_of<int32_t>({batch, pages_each}, [&](int64_t i) { return (i * 7 + 3) % (batch * pages_each); });

  int64_t row_of(int64_t b, int64_t key) const { return table[b * pages_each + key / page] * page + key % page; }
  Array<bfloat16> cache(const Dims& shape, uint64_t seed) const {
    auto values = normal<bfloat16>(shape, seed);
    const int64_t width = values.size() / (batch * pages_each * page);
    for (int64_t b = 0; b < batch; ++b) {
      for (int64_t key = lengths[b]; key < pages_each * page; ++key)
        std::fill_n(values.data() + row_of(b, key) * width, width, bfloat16(unused));
    }
    return values;
  }
  double attend(int64_t b, detail::FunctionRef<double(int64_t)> score, detail::FunctionRef<double(int64_t)> value,
                int64_t later_keys = 0) const {
    std::vector<double> weights(lengths[b] - later_keys);
    for (int64_t key = 0; key < std::ssize(weights); ++key) weights[key] = score(row_of(b, key));
    softmax_in_place(weights);
    double sum = 0;
    for (int64_t key = 0; key < std::ssize(weights); ++key) sum += weights[key] * value(row_of(b, key));
    return sum;
  }
};

}  // namespace

TEST_CASE("attention forward is right for each mask, with grouped queries", "[ways]") {
  const Arguments narrow = Arguments::of(set<"BN">(48));
  check_forward({{0, 140}, 2, 1, 16}, Arguments::of(narrow, set<"persistent">(true), set<"sharing">(2)));
  check_forward({{0, 70, 140}, 1, 1, 16, true}, narrow);
  check_forward({{0, 200}, 1, 1, 16, true, 30}, Arguments::of(narrow, set<"BM">(192)));
}

TEST_CASE("attention forward is right for each head size", "[ways]") {
  for (const int64_t dim : {64, 96, 128, 256})
    check_forward({{0, 21}, 1, 1, dim, true}, Arguments::of(set<"BM">(64), set<"BN">(16)));
}

TEST_CASE("ragged attention keeps each sequence to itself", "[ways]") {
  for (const bool causal : {false, true})
    check_forward({{0, 5, 5, 75, 76}, 2, 1, 16, causal}, Arguments::of(set<"BM">(64), set<"BN">(32)), true);
}

TEST_CASE("block-sparse attention sees only the blocks of its mask", "[ways]") {
  // The first head's second block of queries sees nothing, and the other's sees one block that is not its first.
  constexpr std::array rows{"10011", "00000", "11101", "00100"};
  const auto mask = array_of<bool>({1, 2, 2, 5}, [&](int64_t i) { return rows[i / 5][i % 5] == '1'; });
  const auto hides = [&](int64_t head, int64_t query, int64_t key) {
    return !mask[(head * 2 + query / 64) * 5 + key / 16];
  };
  for (const bool causal : {false, true}) {
    const Problem p{{0, 75}, 2, 1, 16, causal, 0, hides};
    const auto expected = p.forward().first;
    on_every_way([&](const Way& way) {
      auto o = filled<bfloat16>(p.q.shape(), NAN);
      run(way, find_kernel("sparse_attention"), p.batched(p.q.view()), p.batched(p.k.view()), p.batched(p.v.view()),
          mask, p.batched(o.view()), set<"causal">(causal), set<"BM">(64), set<"BN">(16));
      check_elements(
          o, [&](int64_t i) { return expected[i]; }, relative, absolute);
    });
  }
}

TEST_CASE("attention backward gives the gradients", "[ways]") {
  for (const Problem& p : {Problem{{0, 136}, 1, 1, 32}, {{0, 136}, 2, 1, 32, true}, {{0, 30}, 4, 2, 16}}) {
    const auto expected = p.forward();
    const auto o = array_of<bfloat16>(p.q.shape(), [&](int64_t i) { return expected.first[i]; });
    const auto log_sums = array_of<float>({p.tokens, p.heads}, [&](int64_t i) { return expected.second[i]; });
    const auto d_out = normal<bfloat16>(p.q.shape(), 4);
    std::array wanted{Array<double>(p.q.shape()), Array<double>(p.k.shape()), Array<double>(p.v.shape())};
    p.for_rows([&](int64_t row, const auto& keys, const auto& weights, double) {
      const double delta = dot(o.data() + row * p.dim, d_out.data() + row * p.dim, p.dim);
      for (size_t j = 0; j < keys.size(); ++j) {
        const int64_t key = keys[j] * p.dim;
        const double d_score =
            weights[j] * (dot(d_out.data() + row * p.dim, p.v.data() + key, p.dim) - delta) / std::sqrt(p.dim);
        for (int64_t d = 0; d < p.dim; ++d) {
          wanted[0][row * p.dim + d] += d_score * p.k[key + d];
          wanted[1][key + d] += d_score * p.q[row * p.dim + d];
          wanted[2][key + d] += weights[j] * d_out[row * p.dim + d];
        }
      }
    });
    on_every_way([&](const Way& way) {
      std::array got{filled<bfloat16>(p.q.shape(), NAN), filled<bfloat16>(p.k.shape(), NAN),
                     filled<bfloat16>(p.v.shape(), NAN)};
      Arguments arguments;
      for (const View& view : {p.q.view(), p.k.view(), p.v.view(), o.view(), d_out.view(), log_sums.view(),
                               got[0].view(), got[1].view(), got[2].view()})
        arguments.add(p.batched(view));
      run(way, find_kernel("attention_backward"), arguments, set<"causal">(p.causal));
      for (size_t which = 0; which < got.size(); ++which)
        check_elements(
            got[which], [&](int64_t i) { return wanted[which][i]; }, relative, absolute);
    });
  }
}

TEST_CASE("paged decoding reads only each sequence's own keys", "[ways]") {
  constexpr int64_t dim = 32;
  const Paged paged{{1, 77, 32}, 8, 10};
  const auto q = normal<bfloat16>({3, 4, dim}, 1);
  const auto k = paged.cache({30, 8, 2, dim}, 2);
  const auto v = paged.cache({30, 8, 2, dim}, 3);
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(q.shape(), NAN);
    run(way, find_kernel("paged_decode"), q, k, v, paged.table, paged.lengths, o, set<"BN">(16), set<"splits">(2));
    check_elements(
        o,
        [&](int64_t i) {
          const int64_t head = i / dim % 4 / 2;
          return paged.attend(
              i / dim / 4,
              [&](int64_t row) {
                return dot(q.data() + i / dim * dim, k.data() + (row * 2 + head) * dim, dim) / std::sqrt(dim);
              },
              [&](int64_t row) { return v[(row * 2 + head) * dim + i % dim]; });
        },
        relative, absolute);
  });
}

TEST_CASE("paged prefill sees the cached keys and the new ones up to its own", "[ways]") {
  constexpr int64_t seq = 70;
  constexpr int64_t dim = 32;
  const Paged paged{{70, 107}, 16, 8, 1000};
  const auto q = normal<bfloat16>({2, seq, 1, dim}, 1);
  const auto k = paged.cache({16, 16, 1, dim}, 2);
  const auto v = paged.cache({16, 16, 1, dim}, 3);
  const auto expected = array_of<double>(q.shape(), [&](int64_t i) {
    return paged.attend(
        i / dim / seq,
        [&](int64_t row) { return dot(q.data() + i / dim * dim, k.data() + row * dim, dim) / std::sqrt(dim); },
        [&](int64_t row) { return v[row * dim + i % dim]; }, seq - 1 - i / dim % seq);
  });
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(q.shape(), NAN);
    run(way, find_kernel("paged_prefill"), q, k, v, paged.table, paged.lengths, o, set<"BM">(64), set<"BN">(48));
    check_elements(
        o, [&](int64_t i) { return expected[i]; }, relative, absolute);
  });
}

TEST_CASE("latent decoding takes keys and values from one cache", "[ways]") {
  constexpr int64_t dim = 32;
  constexpr int64_t rope = 16;
  const Paged paged{{70, 3}, 16, 5};
  const auto q = normal<bfloat16>({2, 3, dim}, 1);
  const auto q_rope = normal<bfloat16>({2, 3, rope}, 2);
  const auto latents = paged.cache({10, 16, dim + rope}, 3);
  const auto check = [&](const Way& way, int64_t splits) {
    auto o = filled<bfloat16>(q.shape(), NAN);
    run(way, find_kernel("mla_decode"), q, q_rope, latents, paged.table, paged.lengths, 0.125F, o,
        set<"splits">(splits));
    check_elements(
        o,
        [&](int64_t i) {
          const auto score = [&](int64_t row) {
            const bfloat16* latent = latents.data() + row * (dim + rope);
            return (dot(q.data() + i / dim * dim, latent, dim) +
                    dot(q_rope.data() + i / dim * rope, latent + dim, rope)) /
                   8;
          };
          return paged.attend(i / dim / 3, score, [&](int64_t row) { return latents[row * (dim + rope) + i % dim]; });
        },
        relative, absolute);
  };
  for (const int64_t splits : {1, 2}) on_every_way([&](const Way& way) { check(way, splits); });
}
