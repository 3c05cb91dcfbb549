// examples/gemm against float64 references. Small integers make every sum exact, so a product has one right value.
#include "testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr double rounding = 1.0 / 256;

Arguments small_tiles() { return Arguments::of(set<"BN">(32), set<"BK">(16)); }

template <ElementType T>
Array<T> transposed(const Array<T>& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  return array_of<T>({columns, rows}, [&](int64_t i) { return matrix[i % rows * columns + i / rows]; });
}

/// Runs `kernel` on `inputs` and a new result of m x n, and checks that.
void check_result(const char* kernel, const Dims& shape, const Arguments& inputs, const Arguments& constants,
                  detail::FunctionRef<double(int64_t)> expected, double absolute = 0) {
  INFO(kernel);
  on_every_way([&](const Way& way) {
    auto c = filled<bfloat16>(shape, NAN);
    run(way, find_kernel(kernel), inputs, c, constants);
    check_elements(c, expected, rounding, absolute);
  });
}

}  // namespace

TEST_CASE("each transposed product is right on ragged edges and an odd number of tiles", "[ways]") {
  const auto a = small_integers<bfloat16>({264, 24}, 1);
  const auto b = small_integers<bfloat16>({40, 24}, 2);
  const auto a_t = transposed(a);
  const auto b_t = transposed(b);
  const auto product = [&](int64_t i) { return product_element(a, b, i); };
  check_result("gemm_nt", {264, 40}, Arguments::of(a, b), small_tiles(), product);
  check_result("gemm_nn", {264, 40}, Arguments::of(a, b_t), small_tiles().add(set<"cluster_n">(2)), product);
  check_result("gemm_tn", {264, 40}, Arguments::of(a_t, b_t), small_tiles().add(set<"alternate">(true)), product);
  check_result("gemm_tt", {264, 40}, Arguments::of(a_t, b), small_tiles().add(set<"cluster_m">(1)), product);
}

TEST_CASE("each schedule is right at 0, 1, stages and stages + 1 trips", "[ways]") {
  const std::vector<std::pair<const char*, Arguments>> schedules{
      {"gemm_nt", {}}, {"gemm_nt", Arguments::of(set<"alternate">(true), set<"cluster_m">(1))}, {"gemm_scheduled", {}}};
  for (const int trips : {0, 1, 3, 4}) {
    const auto a = small_integers<bfloat16>({9, 32 * trips}, 1);
    const auto b = small_integers<bfloat16>({72, 32 * trips}, 2);
    for (const auto& [kernel, constants] : schedules) {
      INFO(trips << " trips");
      check_result(kernel, {9, 72}, Arguments::of(a, b),
                   Arguments::of(constants, set<"BN">(16), set<"BK">(32), set<"depth">(3)),
                   [&](int64_t i) { return product_element(a, b, i); });
    }
  }
}

TEST_CASE("8-bit products take their scales by tensor and by block", "[ways]") {
  const auto a = small_integers<float8_e4m3>({9, 144}, 1);
  const auto b = small_integers<float8_e4m3>({136, 144}, 2);
  const auto half_scale = filled<float>({1}, 0.5);
  const auto scale = filled<float>({1}, 3);
  const Arguments one_group = Arguments::of(set<"BM">(64), set<"warps">(4), set<"cluster_m">(1));
  for (const bool fast : {false, true}) {
    check_result("gemm_fp8", {9, 136}, Arguments::of(a, b, half_scale, scale),
                 Arguments::of(one_group, set<"BN">(72), set<"fast">(fast)),
                 [&](int64_t i) { return 1.5 * product_element(a, b, i); });
  }
  const auto a_scales = counting<float>({9, 2}, 1);
  const auto b_scales = counting<float>({2, 2}, 1);
  check_result("gemm_fp8_blocks", {9, 136}, Arguments::of(a, b, a_scales, b_scales), one_group, [&](int64_t i) {
    double sum = 0;
    for (int64_t k = 0; k < 144; ++k)
      sum += double{a[i / 136 * 144 + k]} * b[i % 136 * 144 + k] * a_scales[i / 136 * 2 + k / 128] *
             b_scales[i % 136 / 128 * 2 + k / 128];
    return sum;
  });
}

TEST_CASE("split-K adds its parts, also where one is empty", "[ways]") {
  const auto a = small_integers<bfloat16>({5, 72}, 1);
  const auto b = small_integers<bfloat16>({40, 72}, 2);
  check_result("gemm_nt", {5, 40}, Arguments::of(a, b),
               Arguments::of(small_tiles(), set<"BM">(64), set<"warps">(4), set<"splits">(6)),
               [&](int64_t i) { return product_element(a, b, i); });
}

TEST_CASE("the variants that the compiler chooses are right", "[ways]") {
  const auto b = small_integers<bfloat16>({72, 520}, 2);
  for (const Way& way : ways()) {
    if (way.kind == Way::Interpreter || (way.kind == Way::Simulator && way.target.architecture() != "sm_90")) continue;
    INFO(way.name());
    for (const int rows : {1, 20, 70}) {
      const auto a = small_integers<bfloat16>({rows, 520}, 1);
      auto c = filled<bfloat16>({rows, 72}, NAN);
      const Arguments all = Arguments::of(a, b, c);
      run_function(way, detail::specialized_for_call(detail::function_of(find_kernel("gemm_nt")), way.target, all),
                   all);
      check_elements(
          c, [&](int64_t i) { return product_element(a, b, i); }, rounding);
    }
  }
}

TEST_CASE("the fused products are right", "[ways]") {
  const auto a = normal<bfloat16>({130, 24}, 1);
  const auto b = normal<bfloat16>({40, 24}, 2);
  const auto up = normal<bfloat16>({40, 24}, 3);
  const auto bias = normal<bfloat16>({40}, 4);
  const auto residual = normal<bfloat16>({130, 40}, 5);
  // fast_tanh is within 2^-10 of a value up to 1, and the sums reach 20.
  check_result(
      "gemm_bias_gelu", {130, 40}, Arguments::of(a, b, bias), small_tiles(),
      [&](int64_t i) {
        const double x = product_element(a, b, i) + bias[i % 40];
        return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
      },
      4e-3);
  check_result(
      "gemm_residual", {130, 40}, Arguments::of(a, b, residual), small_tiles(),
      [&](int64_t i) { return product_element(a, b, i) + residual[i]; }, 1e-5);
  check_result(
      "swiglu", {130, 40}, Arguments::of(a, b, up), small_tiles(),
      [&](int64_t i) {
        const double gate = product_element(a, b, i);
        return gate / (1 + std::exp(-gate)) * product_element(a, up, i);
      },
      1e-4);

  const auto lefts = small_integers<bfloat16>({3 * 7, 24}, 1);
  const auto rights = small_integers<bfloat16>({3 * 40, 24}, 2);
  check_result("gemm_batched", {3, 7, 40},
               Arguments::of(View(lefts.data(), {3, 7, 24}), View(rights.data(), {3, 40, 24})), small_tiles(),
               [&](int64_t i) { return product_element(lefts, rights, i / 40 * 120 + i / 280 * 40 + i % 40); });
}
