// float4_e2m1 and float8_e8m0, and gemms with block scales, mixed operands or three tf32 products.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"n"> n;
constexpr float infinite = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

template <class From, class To>
void converted(Tensor<From, n> X, Output<To, n> Y) {
  for (auto block : Kernel(1, threads(32))) copy(X, Y);
}

/// Each pair is a float's bits and the pattern that it rounds to.
template <class T>
void check_roundings(std::vector<std::pair<float, int>> cases) {
  while (cases.size() % 64 != 0) cases.push_back(cases[0]);
  const auto x = array_of<float>({std::ssize(cases)}, [&](int64_t i) { return cases[i].first; });
  for (const auto& [value, pattern] : cases) CHECK(T(value).bits == pattern);
  on_every_way([&](const Way& way) {
    const Array<T> y = run(way, prim_func("narrowed", converted<float, T>, {"X", "Y"}), x);
    check_elements(array_of<int32_t>(x.shape(), [&](int64_t i) { return y.get(i).bits; }),
                   [&](int64_t i) { return cases[i].second; });
  });
}

template <class T, class Wide>
void check_patterns(int count, double (*meant)(int)) {
  Array<T> x({256});
  for (int i = 0; i < 256; ++i) x.set(i, T::from_bits(static_cast<uint8_t>((i + i / count) % count)));
  on_every_way([&](const Way& way) {
    const Array<Wide> y = run(way, prim_func("widened", converted<T, Wide>, {"X", "Y"}), x);
    check_elements(y, [&](int64_t i) { return meant(x.get(i).bits); });
    check_elements(array_of<bool>({256}, [&](int64_t i) { return std::signbit(static_cast<float>(y[i])); }),
                   [&](int64_t i) { return std::signbit(meant(x.get(i).bits)); });
  });
}

constexpr float float4_sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

template <class T>
Array<T> drawn(const Dims& shape, uint64_t seed, std::vector<double> choices) {
  detail::Random random(seed);
  Array<T> array(shape);
  for (int64_t i = 0; i < array.size(); ++i)
    array.set(i, static_cast<T>(choices[random.between(0, std::ssize(choices) - 1)]));
  return array;
}
const std::vector<double> small{-6, -3, -2, -1, 0, 1, 2, 4};
const std::vector<double> halves{-6, -4, -1.5, -0.5, 0, 0.5, 1, 3};

/// Which operands have scales.
enum class Scaled : uint8_t { Neither, Left, Right, Both, RightWithZeros };

template <class A, class B, class S, class Sum, Scaled which, int block>
void product(Tensor<A, 64, 128> X, Tensor<B, 64, 128> W, Tensor<S, 64, 128 / block> Scales,
             Tensor<uint4_t, 64, 128 / block> Zeros, Output<Sum, 64, 64> Y) {
  for (auto tile : Kernel(1)) {
    Shared<A, 64, 64> x;
    Shared<B, 64, 64> w;
    Shared<S, 64, 64 / block> s;
    Fragment<Sum, 64, 64> acc;
    clear(acc);
    for (auto k : Pipelined(2)) {
      copy(X(0, k * 64), x);
      copy(W(0, k * 64), w);
      copy(Scales(0, k * (64 / block)), s);
      const auto zeros = Zeros(All, Slice(k * (64 / block), 64 / block));
      if constexpr (which == Scaled::Neither) gemm(x, w, acc, transpose_b);
      if constexpr (which == Scaled::Left) gemm(block_scaled(x, s), w, acc, transpose_b);
      if constexpr (which == Scaled::Right) gemm(x, block_scaled(w, s), acc, transpose_b);
      if constexpr (which == Scaled::Both) gemm(block_scaled(x, s), block_scaled(w, s), acc, transpose_b);
      if constexpr (which == Scaled::RightWithZeros) gemm(x, block_scaled(w, s, zeros), acc, transpose_b);
    }
    copy(acc, Y);
  }
}

/// Every product and sum is exact.
template <class A, class B, class S, Scaled which, int block = 32, class Sum = float>
void check_product(const std::vector<double>& left, const std::vector<double>& right, bool packed) {
  INFO(detail::name_of(dtype_of<A>) << " by " << detail::name_of(dtype_of<B>) << " with "
                                    << detail::name_of(dtype_of<S>));
  const PrimFunc kernel = prim_func("product", product<A, B, S, Sum, which, block>, {"X", "W", "Scales", "Zeros", "Y"});
  const auto x = drawn<A>({64, 128}, 1, left);
  const auto w = drawn<B>({64, 128}, 2, right);
  const auto scales = drawn<S>({64, 128 / block}, 3, {0.5, 1, 2, std::same_as<S, float8_e8m0> ? 4 : 1.5});
  const auto zeros = drawn<uint4_t>({64, 128 / block}, 4, {0, 7, 8, 15});
  const auto meant = array_of<double>({64, 64}, [&](int64_t at) {
    double sum = 0;
    for (int64_t k = 0; k < 128; ++k) {
      const int64_t i = at / 64 * 128 + k;
      const int64_t j = at % 64 * 128 + k;
      double b = static_cast<double>(w.get(j)) - (which == Scaled::RightWithZeros ? zeros.get(j / block) + 0 : 0);
      if (which >= Scaled::Right) b *= scales[j / block];
      sum += static_cast<double>(x.get(i)) *
             (which == Scaled::Left || which == Scaled::Both ? scales[i / block] + 0.0 : 1) * b;
    }
    return sum;
  });
  on_every_way([&](const Way& way) {
    check_elements<Sum>(run(way, kernel, x, w, scales, zeros), [&](int64_t i) { return meant[i]; });
  });
  const std::string report = lower(specialize(kernel), "cuda -arch=sm_90").report();
  check_contains(report, {"uses wgmma"});
  if (packed) check_contains(report, {"widen_pair", "stays in registers"});
}

/// By the identity, so that the result is the operand.
template <class T, class S>
void shown(Tensor<float4_e2m1, 64, 64> W, Tensor<S, 64, 4> Scales, Output<float, 64, 64> Y) {
  for (auto tile : Kernel(1)) {
    Shared<float4_e2m1, 64, 64> w;
    Shared<S, 64, 4> s;
    Fragment<T, 64, 64> wide;
    copy(W, w);
    copy(Scales, s);
    annotate_layout(wide,
                    fragment_layout([](Index i, Index j) { return std::pair(i * 2 + j / 2 % 2, j / 4 * 2 + j % 2); }));
    copy(block_scaled(w, s), wide);
    copy(wide, Y);
  }
}

template <class T, class S>
void check_every_scale() {
  const PrimFunc kernel = prim_func("shown", shown<T, S>, {"W", "Scales", "Y"});
  Array<float4_e2m1> w({64, 64});
  for (int64_t i = 0; i < w.size(); ++i) w.set(i, float4_e2m1::from_bits(static_cast<uint8_t>((i + i / 16) % 16)));
  const auto scales = array_of<S>({64, 4}, [](int64_t i) { return S::from_bits(static_cast<uint8_t>(i)); });
  check_contains(lower(specialize(kernel), "cuda -arch=sm_90").report(), {"widen_pair"});
  on_every_way([&](const Way& way) {
    check_elements<float>(run(way, kernel, w, scales), [&](int64_t i) { return T(w.get(i) * scales[i / 16]); });
  });
}

TILE_KERNEL(uneven_blocks, Tensor<int8_t, 8, 64> W, Tensor<float, 8, n> Scales, Output<float, 8, 64> Y) {
  for (auto tile : Kernel(1)) copy(block_scaled(W, Scales), Y);
}

template <bool transposes>
void three_products(Tensor<float, 64, 256> A, Tensor<float, transposes ? 64 : 256, transposes ? 256 : 64> B,
                    Output<float, 64, 64> C) {
  for (auto tile : Kernel(1)) {
    Shared<float, 64, 32> a;
    Shared<float, transposes ? 64 : 32, transposes ? 32 : 64> b;
    Fragment<float, 64, 64> acc;
    clear(acc);
    for (auto k : Pipelined(8, stages(3))) {
      copy(A(0, k * 32), a);
      if constexpr (transposes) copy(B(0, k * 32), b), gemm(a, b, acc, transpose_b, tf32x3);
      if constexpr (!transposes) copy(B(k * 32, 0), b), gemm(a, b, acc, tf32x3);
    }
    copy(acc, C);
  }
}

}  // namespace

// The values are those of the OCP microscaling specification, and what ml_dtypes 0.7 gives for a number in range.
TEST_CASE("every pattern of float4_e2m1 and float8_e8m0 has its value", "[ways][nvrtc][scales]") {
  const auto float4 = [](int bits) -> double { return bits < 8 ? float4_sizes[bits] : -float4_sizes[bits - 8]; };
  const auto scale = [](int bits) -> double { return bits == 255 ? not_a_number : std::ldexp(1.0, bits - 127); };
  check_patterns<float4_e2m1, float>(16, float4);
  check_patterns<float4_e2m1, half>(16, float4);
  check_patterns<float8_e8m0, float>(256, scale);
  check_patterns<float8_e8m0, bfloat16>(256, scale);
}

TEST_CASE("float4_e2m1 and float8_e8m0 round at every midpoint, and saturate", "[ways][nvrtc][scales]") {
  std::vector<std::pair<float, int>> float4{{7, 7}, {-1e30F, 15}, {infinite, 7}, {not_a_number, 7}, {-1e-40F, 8}};
  for (int bits = 0; bits < 7; ++bits) {
    const float middle = (float4_sizes[bits] + float4_sizes[bits + 1]) / 2;
    float4.insert(float4.end(), {{float4_sizes[bits], bits},
                                 {std::nextafter(middle, 0.0F), bits},
                                 {middle, bits + bits % 2},
                                 {-middle, 8 + bits + bits % 2},
                                 {std::nextafter(middle, 9.0F), bits + 1}});
  }
  check_roundings<float4_e2m1>(float4);

  std::vector<std::pair<float, int>> scales{{0, 0},       {1e-44F, 0},     {-2, 128},
                                            {3e38F, 254}, {infinite, 254}, {not_a_number, 255}};
  for (int bits = 0; bits < 254; ++bits) {
    const float middle = std::ldexp(1.5F, bits - 127);
    scales.insert(scales.end(),
                  {{std::ldexp(1.0F, bits - 127), bits}, {std::nextafter(middle, 0.0F), bits}, {middle, bits + 1}});
  }
  check_roundings<float8_e8m0>(scales);
}

TEST_CASE("packed conversions of float4_e2m1 are right under every scale", "[ways][nvrtc][scales]") {
  check_every_scale<bfloat16, float8_e8m0>();
  check_every_scale<bfloat16, float8_e4m3>();
  check_every_scale<half, float8_e4m3>();
}

TEST_CASE("gemms take block scales on either operand", "[ways][nvrtc][scales]") {
  check_product<bfloat16, float4_e2m1, float8_e8m0, Scaled::Right>(small, halves, true);
  check_product<float4_e2m1, half, float8_e4m3, Scaled::Left, 16>(halves, small, true);
  check_product<float8_e4m3, float4_e2m1, float8_e8m0, Scaled::Both>(halves, halves, false);
  check_product<half, uint4_t, half, Scaled::RightWithZeros>(small, {0, 3, 8, 15}, true);
}

TEST_CASE("gemms take mixed operands", "[ways][nvrtc][scales]") {
  check_product<uint8_t, int8_t, float, Scaled::Neither, 32, int32_t>({0, 1, 128, 255}, {-128, -1, 3, 127}, false);
  check_product<int4_t, uint8_t, float, Scaled::Neither, 32, int32_t>({-8, -1, 7}, {0, 1, 128, 255}, false);
  check_product<bfloat16, int8_t, float, Scaled::Neither>(small, {-128, -1, 3, 127}, true);
  check_product<float8_e5m2, half, float, Scaled::Neither>(halves, small, false);
}

TEST_CASE("scales must divide their elements into whole blocks", "[scales]") {
  check_contains(error_of([] { specialize(uneven_blocks, n = 3); }),
                 {line_of(uneven_blocks, "block_scaled"), "must divide"});
}

TEST_CASE("three tf32 products keep to their error bound", "[ways][nvrtc][scales]") {
  detail::Random random(1);
  // With every low bit set and one sign, all errors are as large as they get, and add up.
  const auto worst = [&](int64_t) {
    return std::bit_cast<float>(0x3f801fffU | static_cast<uint32_t>(random.between(0, 3)) << 13U);
  };
  for (const bool is_worst : {false, true}) {
    const Array<float> a = is_worst ? array_of<float>({64, 256}, worst) : normal<float>({64, 256}, 1);
    const Array<float> b = is_worst ? array_of<float>({64, 256}, worst) : normal<float>({64, 256}, 2);
    const auto turned = array_of<float>({256, 64}, [&](int64_t i) { return b[i % 64 * 256 + i / 64]; });
    // The sizes of the products add up to about 256. Of that, the bound is 2^-19, and the sums may round as much again.
    const double bound = 256 * 0x1p-18;
    const auto meant = [&](int64_t i) { return product_element(a, b, i); };
    on_every_way([&](const Way& way) {
      check_elements<float>(run(way, prim_func("three", three_products<true>, {"A", "B", "C"}), a, b), meant, 0, bound);
      check_elements<float>(run(way, prim_func("three", three_products<false>, {"A", "B", "C"}), a, turned), meant, 0,
                            bound);
    });
  }
  check_contains(
      lower(specialize(prim_func("three", three_products<true>, {"A", "B", "C"})), "cuda -arch=sm_90").report(),
      {"uses wgmma"});
}
