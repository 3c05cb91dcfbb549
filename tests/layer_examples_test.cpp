// The gated delta rule and the mixture-of-experts layer of examples/inference against float64 references.
#include "testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

/// The recurrence's inputs, and its results token by token.
struct DeltaRule {
  int64_t batch;
  int64_t seq;
  int64_t heads;
  int64_t key_dim;
  int64_t value_dim;
  double forgetting;  // the mean of -g
  double likeness;    // the part that all keys have in common, which makes a chunk's updates depend on each other

  Array<bfloat16> q = normal<bfloat16>({batch, seq, heads, key_dim}, 1);
  Array<bfloat16> k = unit_keys();
  Array<bfloat16> v = normal<bfloat16>({batch, seq, heads, value_dim}, 3);
  Array<float> g = uniform(-2 * forgetting, 4);
  Array<float> beta = uniform(1, 5);
  Array<float> first_state = normal<float>({batch, heads, key_dim, value_dim}, 6);

  Array<float> uniform(double end, uint64_t seed) const {
    detail::Random random(seed);
    return array_of<float>({batch, seq, heads},
                           [&](int64_t) { return end * static_cast<double>(random.between(0, 1000)) / 1000; });
  }

  Array<bfloat16> unit_keys() const {
    const auto noise = normal<double>(q.shape(), 2);
    return array_of<bfloat16>(q.shape(), [&](int64_t i) {
      double squares = 0;
      for (int64_t d = 0; d < key_dim; ++d) squares += std::pow(noise[i / key_dim * key_dim + d] + likeness, 2);
      return (noise[i] + likeness) / std::sqrt(squares);
    });
  }

  /// The outputs, and the last state.
  std::pair<Array<double>, Array<double>> expected() const {
    Array<double> o(v.shape());
    auto states = array_of<double>(first_state.shape(), [&](int64_t i) { return first_state[i]; });
    for (int64_t i = 0; i < o.size(); ++i) {
      const int64_t row = i / value_dim;
      const int64_t head = row / (seq * heads) * heads + row % heads;
      const auto state = [&](int64_t d) -> double& { return states[(head * key_dim + d) * value_dim + i % value_dim]; };
      double error = v[i];
      for (int64_t d = 0; d < key_dim; ++d) error -= (state(d) *= std::exp(double{g[row]})) * k[row * key_dim + d];
      for (int64_t d = 0; d < key_dim; ++d) {
        state(d) += error * beta[row] * k[row * key_dim + d];
        o[i] += state(d) * q[row * key_dim + d] / std::sqrt(key_dim);
      }
    }
    return {std::move(o), std::move(states)};
  }
};

void check_delta_rule(const DeltaRule& p) {
  INFO(p.seq << " tokens, forgetting " << p.forgetting << ", likeness " << p.likeness);
  const auto expected = p.expected();
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(p.v.shape(), NAN);
    auto state = array_of<float>(p.first_state.shape(), [&](int64_t i) { return p.first_state[i]; });
    run(way, find_kernel("gated_delta_rule"), p.q, p.k, p.v, p.g, p.beta, state, o);
    // Results of about 1 are sums of terms that were rounded to 8 bits up to four times.
    check_elements(
        o, [&](int64_t i) { return expected.first[i]; }, 1.0 / 128, 1.0 / 64);
    check_elements(
        state, [&](int64_t i) { return expected.second[i]; }, 1.0 / 128, 1.0 / 64);
  });
}

struct Mixture {
  int64_t tokens;
  int64_t experts;
  int64_t top;
  int64_t width = 32;
  int64_t inner = 16;

  Array<bfloat16> x = small_integers<bfloat16>({tokens, width}, 1);
  Array<bfloat16> router = scaled({experts, width}, 2);
  Array<bfloat16> gate = scaled({experts * inner, width}, 3);
  Array<bfloat16> up = scaled({experts * inner, width}, 4);
  Array<bfloat16> down = scaled({experts, width, inner}, 5);

  /// Logits are exact, and so are their ties.
  static Array<bfloat16> scaled(const Dims& shape, uint64_t seed) {
    const auto integers = small_integers<double>(shape, seed);
    return array_of<bfloat16>(shape, [&](int64_t i) { return integers[i] / 16; });
  }

  void add_expert(int64_t token, int64_t expert, double weight, Array<double>& y) const {
    for (int64_t unit = 0; unit < inner; ++unit) {
      const int64_t index = (token * experts + expert) * inner + unit;
      const double gated = product_element(x, gate, index);
      const double hidden = gated / (1 + std::exp(-gated)) * product_element(x, up, index);
      for (int64_t j = 0; j < width; ++j)
        y[token * width + j] += weight * hidden * down[(expert * width + j) * inner + unit];
    }
  }

  Array<double> expected() const {
    Array<double> y(x.shape());
    for (int64_t token = 0; token < tokens; ++token) {
      const auto logit = [&](int64_t expert) { return product_element(x, router, token * experts + expert); };
      std::vector<int64_t> chosen(experts);
      std::iota(chosen.begin(), chosen.end(), 0);
      std::ranges::stable_sort(chosen, std::greater{}, logit);
      chosen.resize(top);
      double total = 0;
      for (const int64_t expert : chosen) total += std::exp(logit(expert));
      for (const int64_t expert : chosen) add_expert(token, expert, std::exp(logit(expert)) / total, y);
    }
    return y;
  }
};

void check_mixture(const Mixture& p) {
  INFO(p.tokens << " tokens, " << p.experts << " experts");
  const auto expected = p.expected();
  const Dims stacked{p.experts, p.inner, p.width};
  on_every_way([&](const Way& way) {
    auto y = filled<bfloat16>(p.x.shape(), NAN);
    run(way, find_kernel("moe_layer"), p.x, p.router, View(p.gate.data(), stacked), View(p.up.data(), stacked), p.down,
        y, set<"top">(p.top), set<"BM">(64), set<"BN">(32), set<"BK">(16));
    // An expert's hidden values and results, of up to 4, are rounded to 8 bits before they are summed.
    check_elements(
        y, [&](int64_t i) { return expected[i]; }, 1.0 / 128, 1.0 / 64);
  });
}

}  // namespace

TEST_CASE("the chunked gated delta rule follows its recurrence", "[ways]") {
  check_delta_rule({1, 150, 1, 32, 16, 0.01, 1});
  check_delta_rule({2, 40, 2, 16, 72, 3, 0});
}

TEST_CASE("a mixture-of-experts layer routes tokens to idle, small and crowded experts", "[ways]") {
  check_mixture({5, 64, 3});
  check_mixture({75, 3, 3});
}
