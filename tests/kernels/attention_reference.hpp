// Attention and its gradients in float64, one score at a time.
#pragma once

#include "../testing.hpp"

namespace tile::testing {

struct ScorePlace {
  int64_t batch, head, query, key, distance;
};

/// Sequences that lie end to end. An even batch has the same elements in the same order.
template <class T = bfloat16>
struct AttentionProblem {
  std::vector<int32_t> queries;  // in each sequence
  std::vector<int32_t> keys;
  int64_t heads = 2;
  int64_t kv_heads = 1;
  int64_t dim = 16;
  int64_t value_dim = dim;
  bool causal = false;
  int64_t window = 0;
  double scale = 1 / std::sqrt(dim);
  std::function<double(double, const ScorePlace&)> score = [](double x, const ScorePlace&) { return x; };
  std::function<bool(const ScorePlace&)> mask = [](const ScorePlace&) { return true; };

  int64_t batch = std::ssize(queries);
  std::vector<int32_t> query_starts = starts_of(queries);
  std::vector<int32_t> key_starts = starts_of(keys);
  Array<T> q = normal<T>({query_starts.back(), heads, dim}, 1);
  Array<T> k = normal<T>({key_starts.back(), kv_heads, dim}, 2);
  Array<T> v = normal<T>({key_starts.back(), kv_heads, value_dim}, 3);

  static std::vector<int32_t> starts_of(const std::vector<int32_t>& lengths) {
    std::vector<int32_t> starts(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
    return starts;
  }
  static double dot(const T* a, const T* b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * static_cast<double>(b[i]);
    return sum;
  }

  struct Term {
    int64_t key;  // the vector of K
    double weight;
    double slope;  // of the score function, by central differences
  };

  /// The keys that a query sees, and log2 of their sum of exponentials.
  std::pair<std::vector<Term>, double> terms(int64_t row) const {
    constexpr double nudge = 1e-6;
    const int64_t token = row / heads;
    const int64_t b = std::upper_bound(query_starts.begin(), query_starts.end(), token) - query_starts.begin() - 1;
    const int64_t query = token - query_starts[b];
    std::vector<Term> seen;
    double peak = -std::numeric_limits<double>::infinity();
    for (int64_t key = 0; key < keys[b]; ++key) {
      const ScorePlace at{b, row % heads, query, key, query + keys[b] - queries[b] - key};
      if ((causal && at.distance < 0) || (window != 0 && at.distance >= window) || !mask(at)) continue;
      const int64_t vector = (key_starts[b] + key) * kv_heads + at.head / (heads / kv_heads);
      const double x = scale * dot(q.data() + row * dim, k.data() + vector * dim, dim);
      seen.push_back({vector, score(x, at), (score(x + nudge, at) - score(x - nudge, at)) / (2 * nudge)});
      peak = std::max(peak, seen.back().weight);
    }
    double total = 0;
    for (Term& term : seen) total += term.weight = std::exp(term.weight - peak);
    for (Term& term : seen) term.weight /= total;
    return {seen, peak / std::log(2.0) + std::log2(total)};
  }

  struct Forward {
    Array<double> o;
    Array<double> log_sums;
  };
  Forward forward() const {
    Forward result{Array<double>({q.shape()[0], heads, value_dim}), Array<double>({q.shape()[0], heads})};
    for (int64_t row = 0; row < result.log_sums.size(); ++row) {
      const auto [seen, log_sum] = terms(row);
      result.log_sums[row] = log_sum;
      for (const Term& term : seen) {
        for (int64_t d = 0; d < value_dim; ++d)
          result.o[row * value_dim + d] += term.weight * static_cast<double>(v[term.key * value_dim + d]);
      }
    }
    return result;
  }

  /// Those of Q, K and V.
  std::array<Array<double>, 3> gradients(const Array<T>& o, const Array<T>& d_out) const {
    std::array result{Array<double>(q.shape()), Array<double>(k.shape()), Array<double>(v.shape())};
    for (int64_t row = 0; row < q.shape()[0] * heads; ++row) {
      const T* incoming = d_out.data() + row * value_dim;
      const double delta = dot(o.data() + row * value_dim, incoming, value_dim);
      for (const Term& term : terms(row).first) {
        const double d_weight = dot(incoming, v.data() + term.key * value_dim, value_dim);
        const double d_product = term.weight * (d_weight - delta) * term.slope * scale;
        for (int64_t d = 0; d < dim; ++d) {
          result[0][row * dim + d] += d_product * static_cast<double>(k[term.key * dim + d]);
          result[1][term.key * dim + d] += d_product * static_cast<double>(q[row * dim + d]);
        }
        for (int64_t d = 0; d < value_dim; ++d)
          result[2][term.key * value_dim + d] += term.weight * static_cast<double>(incoming[d]);
      }
    }
    return result;
  }

  /// The same tensor with an axis for the batch.
  View batched(const View& view) const {
    Dims shape{batch, view.shape()[0] / batch};
    for (size_t axis = 1; axis < view.shape().size(); ++axis) shape.push_back(view.shape()[axis]);
    return view.writable() ? View(view.data(), view.dtype(), shape)
                           : View(static_cast<const void*>(view.data()), view.dtype(), shape);
  }
};

/// Weights are rounded to 8 bits before they multiply values of about 1, and so is the result.
template <class T>
void check_attended(const Array<T>& actual, const Array<double>& expected) {
  const double step = std::same_as<T, float> ? 1e-5 : 1.0 / 256;
  check_elements(
      actual, [&](int64_t i) { return expected[i]; }, step, 2 * step);
}

}  // namespace tile::testing
