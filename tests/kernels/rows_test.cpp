// The library's norms, activations, quantisers, embedding, RoPE and sampling, against float64 references.
#include <tile/kernels.hpp>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"groups"> groups;

using Floats = Tensor<float, M, N>;

TILE_KERNEL(library_norms, Floats X, Tensor<float, N> W, Tensor<float, N> B, Floats Residual, Floats Y, Floats Z) {
  kernels::layer_norm(X, W, B, 0.5F, Y);
  kernels::add_rms_norm(X, Residual, W, 0.5F, Z);
}

TILE_KERNEL(library_loss, Floats X, Tensor<int32_t, M> Labels, Tensor<float, M> Losses) {
  kernels::cross_entropy(kernels::with_prologue(X, [](Index, Index, auto x) { return x * 2; }), Labels, Losses);
}

TILE_KERNEL(library_gated, Tensor<float, M, 2 * N> X, Tensor<float, 4, M, N> Y) {
  for (int which = 0; const auto activation : {kernels::silu, kernels::gelu, kernels::gelu_tanh, kernels::relu})
    kernels::gated_activation(X, activation, Y(which++, All, All));
}

TILE_KERNEL(library_embedding, Tensor<half, 5, N> Table, Tensor<int64_t, M> Ids, Floats Y) {
  kernels::embedding(Table, Ids, Y);
}

template <class Code, class Scale>
void quantized(Floats X, Tensor<Code, M, N> Q, Tensor<Scale, M, groups> S) {
  kernels::quantize(X, Q, S);
}

/// `scale_of` takes a group's largest magnitude. Each element must be a nearest code to its quotient.
template <class Code, class Scale>
void check_quantizer(int64_t count, double top, detail::FunctionRef<double(double)> scale_of) {
  auto x = normal<float>({3, 96}, 1);
  std::fill_n(x.begin(), 96, 0.0F);
  const int64_t size = 96 / count;
  const auto scale = [&](int64_t g) {
    double peak = 0;
    for (int64_t i = g * size; i < (g + 1) * size; ++i) peak = std::max<double>(peak, std::abs(x[i]));
    return scale_of(peak);
  };
  on_every_way([&](const Way& way) {
    Array<Code> q({3, 96});
    Array<Scale> s({3, count});
    run(way, prim_func("quantized", quantized<Code, Scale>, {"X", "Q", "S"}), x, q, s);
    check_elements(s, scale, 1e-6);
    check_elements(
        array_of<double>(x.shape(), [&](int64_t i) { return static_cast<double>(q.get(i)); }), [&](int64_t i) {
          const double quotient = x[i] == 0 ? 0 : std::clamp(x[i] / scale(i / size), -top, top);
          return static_cast<double>(Code(static_cast<float>(std::integral<Code> ? std::rint(quotient) : quotient)));
        });
  });
}

constexpr int dim = 8;
constexpr int pairs = 3;
using Heads = Tensor<float, M, 2, dim>;
using Cache = Tensor<float, 3, 4, 2, dim>;

TILE_KERNEL(library_rope, Heads Q, Heads K, Heads V, Heads X, Tensor<int32_t, M> Positions, Tensor<int64_t, M> Slots,
            Cache Keys, Cache Values, Workspace<float, 40, 2, pairs> Table) {
  using namespace kernels;
  rope_table([](Index pair) { return 1 / cast<float>(1 << pair); }, Table);
  rope_append(Q, K, V, Positions, Table, Slots, Keys, Values);
  rope(X, Positions, Table, RopeStyle::Neighbours);
}

TILE_KERNEL(library_sample, Floats Logits, Tensor<float, M, 3> Options, Scalar<uint64_t> step,
            Tensor<int32_t, M> Tokens) {
  kernels::sample(Logits, Tokens, [&](Index row) {
    return kernels::Sampling{Options(row, 0), cast<int64_t>(Options(row, 1)), Options(row, 2), 5, step};
  });
}

struct Options {
  float temperature;
  float top_k;
  float top_p;
};

/// Each token's probability, by sorting.
std::vector<double> probabilities(std::span<const float> logits, const Options& options) {
  std::vector<double> sorted(logits.begin(), logits.end());
  std::ranges::sort(sorted, std::greater());
  const auto weight = [&](double logit) { return std::exp((logit - sorted[0]) / options.temperature); };
  const auto total_from = [&](double least) {
    return std::accumulate(sorted.begin(), sorted.end(), 0.0,
                           [&](double sum, double x) { return x >= least ? sum + weight(x) : sum; });
  };
  const double kth =
      options.top_k > 0 ? sorted[std::min(static_cast<size_t>(options.top_k), sorted.size()) - 1] : sorted.back();
  const double wanted = options.top_p * total_from(kth);
  size_t last = 0;
  for (double sum = 1; sum < wanted && last + 1 < sorted.size();) sum += weight(sorted[++last]);
  const double least = std::max(kth, sorted[last]);
  const double total = total_from(least);
  std::vector<double> all;
  for (const float logit : logits) all.push_back(logit >= least ? weight(logit) / total : 0);
  return all;
}

Array<float> option_rows(const std::vector<Options>& options, int64_t each = 1) {
  return array_of<float>({std::ssize(options) * each, 3}, [&](int64_t i) {
    const auto [temperature, top_k, top_p] = options[i / 3 / each];
    return std::array{temperature, top_k, top_p}[i % 3];
  });
}

/// The winner of the race that the documented random numbers make.
TILE_KERNEL(library_uniforms, Scalar<uint64_t> step, Floats U) {
  for (auto row : Kernel(M))
    for (auto j : Parallel(N)) U(row, j) = random_uniform(5, row * N + j, step);
}

void check_draws(const Way& way, const Array<float>& logits, const std::vector<Options>& options) {
  const int64_t count = logits.shape()[1];
  auto tokens = filled<int32_t>({std::ssize(options)}, -1);
  Array<float> uniforms(logits.shape());
  run(way, library_sample, logits, option_rows(options), 3, tokens);
  jit(library_uniforms)(3, uniforms);
  check_elements(tokens, [&](int64_t row) {
    const std::span<const float> own(&logits[row * count], static_cast<size_t>(count));
    if (options[row].temperature == 0) return std::ranges::max_element(own) - own.begin();
    std::vector<double> speeds = probabilities(own, options[row]);
    for (int64_t j = 0; j < count; ++j) speeds[j] /= -std::log(uniforms[row * count + j]);
    return std::ranges::max_element(speeds) - speeds.begin();
  });
}

}  // namespace

TEST_CASE("layer_norm keeps its precision far from zero, and add_rms_norm updates the residual", "[ways]") {
  const auto noise = normal<float>({3, 100}, 1);
  const auto x = array_of<float>({3, 100}, [&](int64_t i) { return 1000 + noise[i]; });
  const auto w = normal<float>({100}, 2);
  const auto b = normal<float>({100}, 3);
  const auto mean = [](int64_t i, const auto& term) {
    double sum = 0;
    for (int64_t j = i / 100 * 100; j < (i / 100 + 1) * 100; ++j) sum += term(j);
    return sum / 100;
  };
  const auto centred =
      array_of<double>({3, 100}, [&](int64_t i) { return x[i] - mean(i, [&](int64_t j) { return x[j]; }); });
  const auto over_rms = [&](const auto& terms, int64_t i) {
    return terms[i] / std::sqrt(mean(i, [&](int64_t j) { return double{terms[j]} * terms[j]; }) + 0.5) * w[i % 100];
  };
  on_every_way([&](const Way& way) {
    auto residual = filled<float>({3, 100}, -1001);
    auto y = filled<float>({3, 100}, NAN);
    auto z = filled<float>({3, 100}, NAN);
    run(way, library_norms, x, w, b, residual, y, z);
    check_elements(
        y, [&](int64_t i) { return over_rms(centred, i) + b[i % 100]; }, 0, 2e-3);
    check_elements(residual, [&](int64_t i) { return x[i] - 1001; });
    check_elements(
        z, [&](int64_t i) { return over_rms(residual, i); }, 1e-5);
  });
}

TEST_CASE("cross_entropy takes a prologue, and ignores labels that are no column", "[ways]") {
  const auto x = array_of<float>({3, 2}, [](int64_t i) { return 500 + i % 2; });
  on_every_way([&](const Way& way) {
    auto losses = filled<float>({3}, NAN);
    run(way, library_loss, x, std::vector<int32_t>{-100, 0, 2}, losses);
    check_elements(
        losses, [](int64_t row) { return row == 1 ? std::log(1 + std::exp(2.0)) : 0; }, 1e-5);
  });
}

TEST_CASE("the activations are right, also far from zero", "[ways]") {
  const auto x = array_of<float>({2, 20}, [](int64_t i) { return std::pow(static_cast<double>(i % 11) - 5, 3) * 0.9; });
  on_every_way([&](const Way& way) {
    auto y = filled<float>({4, 2, 10}, NAN);
    run(way, library_gated, x, y);
    const auto expected = [&](int64_t i) {
      const double gate = x[i / 10 % 2 * 20 + i % 10];
      const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate);
      const std::array shares{1 / (1 + std::exp(-gate)), std::erfc(-gate / std::sqrt(2)) / 2,
                              (1 + std::tanh(inner)) / 2, gate > 0 ? 1.0 : 0.0};
      return shares[i / 20] * gate * x[i / 10 % 2 * 20 + i % 10 + 10];
    };
    check_elements(y, expected, 2e-3, 1e-5);
  });
}

TEST_CASE("embedding gives zeros for an id outside the table", "[ways]") {
  const std::vector<int64_t> ids{4, -1, 0, 5};
  const auto table = counting<half>({5, 12}, 1);
  on_every_way([&](const Way& way) {
    auto y = filled<float>({4, 12}, NAN);
    run(way, library_embedding, table, ids, y);
    check_elements(y, [&](int64_t i) { return i / 12 % 2 == 1 ? 0 : ids[i / 12] * 12 + i % 12 + 1; });
  });
}

TEST_CASE("quantize rounds by row, by group and to microscaling formats", "[ways]") {
  check_quantizer<int8_t, float>(3, 127, [](double peak) { return peak / 127; });
  check_quantizer<float8_e4m3, float>(1, 448, [](double peak) { return peak / 448; });
  check_quantizer<float4_e2m1, float8_e8m0>(
      3, 6, [](double peak) { return std::exp2(std::max(std::floor(std::log2(peak)) - 2, -127.0)); });
}

TEST_CASE("RoPE turns a part of each head in both styles, and appends to the cache", "[ways]") {
  const std::vector<int32_t> positions{39, 0, 7, 2};
  const std::vector<int64_t> slots{11, -1, 4, -4};
  const auto x = normal<float>({4, 2, dim}, 1);
  const auto v = normal<float>({4, 2, dim}, 2);
  const auto turned = [&](int64_t i, bool neighbours) -> double {
    const int64_t j = i % dim;
    if (j >= 2 * pairs) return x[i];
    const bool is_first = neighbours ? j % 2 == 0 : j < pairs;
    const double angle = std::ldexp(positions[i / (2 * dim)], -static_cast<int>(neighbours ? j / 2 : j % pairs));
    const int distance = neighbours ? 1 : pairs;
    return x[i] * std::cos(angle) + std::sin(angle) * (is_first ? -x[i + distance] : x[i - distance]);
  };
  const auto cached = [&](int64_t i, const auto& element) {
    const auto token = std::ranges::find(slots, i / (2 * dim)) - slots.begin();
    return token < 4 ? double{element(token * 2 * dim + i % (2 * dim))} : 9;
  };
  on_every_way([&](const Way& way) {
    auto q = x.to_host();
    auto other = x.to_host();
    auto keys = filled<float>({3, 4, 2, dim}, 9);
    auto values = filled<float>({3, 4, 2, dim}, 9);
    run(way, library_rope, q, x, v, other, positions, slots, keys, values);
    check_elements(
        q, [&](int64_t i) { return turned(i, false); }, 0, 1e-5);
    check_elements(
        other, [&](int64_t i) { return turned(i, true); }, 0, 1e-5);
    check_elements(
        keys, [&](int64_t i) { return cached(i, [&](int64_t at) { return turned(at, false); }); }, 0, 1e-5);
    check_elements(values, [&](int64_t i) { return cached(i, [&](int64_t at) { return v[at]; }); });
  });
}

TEST_CASE("sampling draws what a sort and the same random numbers give", "[ways]") {
  const std::vector<Options> options{{0, 0, 1},    {1, 0, 1},     {3, 290, 1}, {1e9F, 2, 1},
                                     {2, 0, 0.3F}, {5, 20, 0.5F}, {9, 0, 0},   {1, 999, 1}};
  auto logits = normal<float>({std::ssize(options), 300}, 1);
  for (int64_t i = 0; i < logits.size(); i += 7) logits[i] = -INFINITY;
  logits[250] = logits[30] = 8;
  on_every_way([&](const Way& way) { check_draws(way, logits, options); });
}

TEST_CASE("sampling takes vocabularies that spread over a cluster, and of 262,144", "[ways]") {
  on_every_way([&](const Way& way) {
    if (way.kind == Way::Compiled) check_draws(way, normal<float>({2, 262144}, 1), {{0, 0, 1}, {0.7F, 50, 0.9F}});
    if (way.kind == Way::Simulator && way.target.architecture() == "sm_90")
      check_draws(way, normal<float>({1, 8300}, 1), {{2, 50, 1}});
  });
}

TEST_CASE("sampling gives each token its share, and a token whatever the logits are") {
  constexpr int64_t draws = 20000;
  const std::vector<float> row{1, -1, 2, 0, 1.5F, -3, 0, 0.5F};
  const std::vector<Options> options{{1, 0, 1}, {2, 5, 1}, {0.8F, 0, 0.8F}};
  const JitKernel draw = jit(library_sample);
  Array<int32_t> tokens({3 * draws});
  draw(array_of<float>({3 * draws, 8}, [&](int64_t i) { return row[i % 8]; }), option_rows(options, draws), 0, tokens);
  for (int64_t kind = 0; kind < 3; ++kind) {
    const std::vector<double> shares = probabilities(row, options[kind]);
    for (int32_t token = 0; token < 8; ++token) {
      const auto seen = static_cast<double>(std::count(&tokens[kind * draws], &tokens[kind * draws] + draws, token));
      CHECK(std::abs(seen - shares[token] * draws) <= 4 * std::sqrt(shares[token] * draws));
    }
  }

  auto odd = array_of<float>({4, 8}, [](int64_t i) { return i < 16 ? NAN : -INFINITY; });
  odd[13] = -5;
  odd[26] = INFINITY;
  Array<int32_t> drawn({4});
  draw(odd, option_rows({{1, 3, 0.5F}}, 4), 0, drawn);
  CHECK(std::vector(drawn.begin(), drawn.end()) == std::vector{0, 5, 0, 2});
}

TEST_CASE("a row of a dynamic length is refused at the user's line") {
  static constexpr Dyn<"length"> length;
  using Row = Tensor<float, 1, length>;
  using Body = void (*)(Row, Row, Tensor<int8_t, 1, length>, Tensor<int32_t, 1>, Tensor<float, 1, 1>);
  const std::array<Body, 5> all{
      [](auto x, auto y, auto, auto, auto) { kernels::softmax(x, y); },
      [](auto x, auto y, auto, auto, auto one) { kernels::gemv(x, y, one); },
      [](auto x, auto, auto, auto token, auto) { kernels::sample(x, token); },
      [](auto x, auto, auto, auto token, auto one) { kernels::cross_entropy(x, token, one(0, All)); },
      [](auto x, auto, auto bytes, auto, auto one) { kernels::quantize(x, bytes, one); }};
  for (const Body body : all) {
    check_contains(error_of([&] {
                     specialize(prim_func("rows", body, {"X", "Y", "Bytes", "Token", "One"}));
                   }),
                   {"rows_test.cpp:", "Declare it as a Const"});
  }
}
