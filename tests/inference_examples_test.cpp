// The row kernels and quantised and grouped products of examples/inference against float64 references.
#include "../examples/inference/int4_packing.hpp"
#include "testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr double rounding = 1.0 / 250;

double row_sum(int64_t row, int64_t width, detail::FunctionRef<double(int64_t)> term) {
  double sum = 0;
  for (int64_t i = row * width; i < (row + 1) * width; ++i) sum += term(i);
  return sum;
}

void check_row_kernels(const Way& way, int64_t rows, int64_t width, const Arguments& tuning) {
  INFO(rows << " x " << width);
  const auto x = normal<bfloat16>({rows, width}, 1);
  const auto weights = normal<bfloat16>({width}, 2);
  const auto before = normal<bfloat16>({rows, width}, 3);
  const auto sums = array_of<bfloat16>({rows, width}, [&](int64_t i) { return double{x[i]} + before[i]; });
  const auto totals = array_of<double>(
      {rows}, [&](int64_t row) { return row_sum(row, width, [&](int64_t i) { return std::exp(double{x[i]}); }); });
  const auto rms_of = [&](const Array<bfloat16>& values) {
    return array_of<double>({rows}, [&](int64_t row) {
      return std::sqrt(row_sum(row, width, [&](int64_t i) { return double{values[i]} * values[i]; }) /
                           static_cast<double>(width) +
                       1e-6);
    });
  };

  auto y = filled<bfloat16>({rows, width}, NAN);
  run(way, find_kernel("softmax_rows"), x, y, tuning);
  check_elements(
      y, [&](int64_t i) { return std::exp(double{x[i]}) / totals[i / width]; }, rounding);

  const Array<double> rms = rms_of(x);
  run(way, find_kernel("rms_norm"), x, weights, y, tuning);
  check_elements(
      y, [&](int64_t i) { return x[i] / rms[i / width] * weights[i % width]; }, rounding);

  const auto labels = array_of<int32_t>({rows}, [&](int64_t row) { return (width - 1 + row * 37) % width; });
  auto losses = filled<float>({rows}, NAN);
  run(way, find_kernel("cross_entropy"), x, labels, losses, tuning);
  check_elements(
      losses, [&](int64_t row) { return std::log(totals[row]) - x[row * width + labels[row]]; }, 1e-4);

  auto residual = before.to_host();
  auto quantized = filled<float8_e4m3>({rows, width}, NAN);
  auto scales = filled<float>({rows}, NAN);
  run(way, find_kernel("add_norm_quantize"), x, residual, weights, quantized, scales, tuning);
  const Array<double> sum_rms = rms_of(sums);
  const auto normed = [&](int64_t i) { return sums[i] / sum_rms[i / width] * weights[i % width]; };
  check_elements(residual, [&](int64_t i) { return sums[i]; });
  check_elements(
      quantized, [&](int64_t i) { return normed(i) / scales[i / width]; }, 1.0 / 16, 1.0 / 1000);
  check_elements(
      scales,
      [&](int64_t row) {
        double largest = 0;
        for (int64_t i = row * width; i < (row + 1) * width; ++i) largest = std::max(largest, std::abs(normed(i)));
        return largest / 448;
      },
      1e-4);
}

}  // namespace

TEST_CASE("the row kernels are right for rows that share a block, and rows that spread over several", "[ways]") {
  on_every_way([](const Way& way) {
    const Arguments small_blocks = Arguments::of(set<"held">(8), set<"warps">(2));
    check_row_kernels(way, 9, 64, small_blocks);
    check_row_kernels(way, 2, 1501, small_blocks);
    check_row_kernels(way, 2, 4096, small_blocks);
  });
}

TEST_CASE("the row kernels are right at the widest rows", "[gpu][.]") {
  for (const int64_t width : {50257, 131072, 262144}) check_row_kernels(ways()[0], 5, width, {});
}

TEST_CASE("4-bit weights are packed within half a step, and multiply as what they round to", "[ways]") {
  constexpr int64_t n = 72;
  constexpr int64_t k = 384;
  const auto weights = normal<float>({n, k}, 1);
  const int4::Packed packed = int4::pack({weights.data(), n * k}, n);
  const auto scale_of = [&](int64_t i) { return double{packed.scales[i % k / 128 * n + i / k]}; };
  const auto rounded = array_of<double>(
      {n, k}, [&](int64_t i) { return std::round(weights[i] / static_cast<float>(scale_of(i))) * scale_of(i); });
  const auto steps_off = array_of<double>({n, k}, [&](int64_t i) { return (rounded[i] - weights[i]) / scale_of(i); });
  check_elements(
      steps_off, [](int64_t) { return 0; }, 0, 0.50001);
  CHECK_THROWS_AS(int4::pack({weights.data(), 100}, 1), std::invalid_argument);

  const auto x = normal<bfloat16>({3, k}, 2);
  const auto wide_x = array_of<double>({3, k}, [&](int64_t i) { return x[i]; });
  on_every_way([&](const Way& way) {
    auto y = filled<bfloat16>({3, n}, NAN);
    run(way, find_kernel("gemm_int4"), x, View(packed.words.data(), {3, n, 16}), View(packed.scales.data(), {3, n}), y,
        set<"rows">(64), set<"tokens">(8), set<"splits">(2));
    check_elements(
        y, [&](int64_t i) { return product_element(wide_x, rounded, i); }, rounding, 1e-4);
    // With more tokens each weight is scaled, and so rounded to bfloat16.
    const auto scaled = array_of<double>({n, k}, [&](int64_t i) { return bfloat16(static_cast<float>(rounded[i])); });
    y = filled<bfloat16>({3, n}, NAN);
    run(way, find_kernel("gemm_int4"), x, View(packed.words.data(), {3, n, 16}), View(packed.scales.data(), {3, n}), y,
        set<"rows">(64), set<"tokens">(32));
    check_elements(
        y, [&](int64_t i) { return product_element(wide_x, scaled, i); }, rounding, 1e-4);
  });
}

TEST_CASE("a grouped product gathers tokens for ragged and empty groups", "[ways]") {
  constexpr int64_t n = 40;
  constexpr int64_t k = 80;
  const std::vector<int32_t> starts{0, 0, 131, 131, 134};
  const auto x = small_integers<bfloat16>({50, k}, 1);
  const auto w = small_integers<bfloat16>({4 * n, k}, 2);
  const auto token_of = array_of<int32_t>({134}, [](int64_t slot) { return slot * 17 % 50; });
  on_every_way([&](const Way& way) {
    auto y = filled<bfloat16>({134, n}, NAN);
    run(way, find_kernel("grouped_gemm"), x, token_of, starts, View(w.data(), {4, n, k}), y, set<"BN">(16),
        set<"BK">(16));
    check_elements(
        y,
        [&](int64_t i) {
          const int64_t expert = i / n < 131 ? 1 : 3;
          return product_element(x, w, (token_of[i / n] * 4 + expert) * n + i % n);
        },
        rounding);
  });
}

TEST_CASE("no example spills or has its wgmma serialised", "[nvrtc][.]") {
  const Arguments square = Arguments::of(set<"N">(4096), set<"K">(4096));
  const Arguments heads = Arguments::of(set<"heads">(16), set<"kv_heads">(4));
  const Arguments wide = Arguments::of(set<"N">(131072));
  std::vector<std::pair<const char*, Arguments>> examples{
      {"gemm_nt", Arguments::of(square, set<"BN">(128), set<"alternate">(true))},
      {"attention_forward", Arguments::of(heads, set<"dim">(64), set<"BM">(192), set<"causal">(true))},
      {"attention_forward", Arguments::of(heads, set<"dim">(96), set<"causal">(true), set<"reach">(1024))},
      {"attention_forward", Arguments::of(heads, set<"dim">(128), set<"BN">(176), set<"persistent">(true))},
      {"attention_forward", Arguments::of(heads, set<"dim">(256), set<"BN">(64))},
      {"attention_ragged", Arguments::of(heads, set<"dim">(128), set<"causal">(true))},
      {"attention_backward", Arguments::of(heads, set<"dim">(128))},
      {"paged_decode", Arguments::of(heads, set<"dim">(128), set<"page">(16), set<"pages_each">(512))},
      {"mla_decode",
       Arguments::of(set<"heads">(128), set<"dim">(512), set<"rope">(64), set<"page">(64), set<"pages_each">(64))},
      {"sparse_attention", Arguments::of(heads, set<"dim">(128), set<"causal">(true))},
      {"paged_prefill", Arguments::of(heads, set<"dim">(128), set<"page">(16))},
      {"gated_delta_rule", Arguments::of(set<"heads">(32), set<"key_dim">(128), set<"value_dim">(128))},
      {"moe_layer", Arguments::of(set<"experts">(128), set<"width">(2048), set<"inner">(768))},
      {"gemm_int4", Arguments::of(set<"N">(8192), set<"groups">(64))},
      {"grouped_gemm", Arguments::of(square, set<"experts">(8))}};
  for (const char* name : {"gemm_nt", "gemm_nn", "gemm_tn", "gemm_tt", "gemm_scheduled", "gemm_fp8", "gemm_fp8_blocks",
                           "gemm_batched", "gemm_bias_gelu", "gemm_residual", "swiglu"})
    examples.emplace_back(name, square);
  for (const char* name : {"softmax_rows", "cross_entropy", "rms_norm", "add_norm_quantize"})
    examples.emplace_back(name, wide);
  for (const auto& [name, constants] : examples) {
    const std::string log = compile(find_kernel(name), "cuda -arch=sm_90", constants).build_log();
    INFO(name << "\n" << log);
    CHECK(occurrences(log, " 0 bytes spill stores") == occurrences(log, "Compiling entry function"));
    CHECK(occurrences(log, "Compiling entry function") > 0);
    CHECK(occurrences(log, "(C75") == 0);
  }
}
