// Quantised weights: every way to multiply by them agrees with their decoding, and that with outside implementations.
#include <cstdlib>
#include <filesystem>
#include <tile/kernels.hpp>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"row_bytes"> row_bytes;
constexpr Const<"size"> size;  // of a group
constexpr Const<"bits"> bits;
constexpr Const<"parts"> parts;

using Bytes = Tensor<uint8_t, N, row_bytes>;
using Decoded = Tensor<float, N, K>;
using Zeros = Tensor<int32_t, ceildiv(K, size), N / 8>;
using Scales = Tensor<half, ceildiv(K, size), N>;

template <int type>
auto gguf(const Bytes& file) {
  if constexpr (type == 0) return kernels::gguf_q8_0(file);
  if constexpr (type == 1) return kernels::gguf_q4_0(file);
  if constexpr (type == 2) return kernels::gguf_q4_k(file);
  if constexpr (type == 3) return kernels::gguf_q6_k(file);
}

/// The weights as they are stored, and after each repacking. Scales are kept in float.
void decode_all_orders(const auto& w, const Tensor<float, 3, N, K>& Y, const auto& A, const auto& AS, const auto& B,
                       const auto& BS) {
  using namespace kernels;
  evaluate(w, Y(0, All, All));
  repack(w, mma_packed(A, AS, K));
  repack(w, lane_packed(B, BS, N, K));
  evaluate(mma_packed(A, AS, K), Y(1, All, All));
  evaluate(lane_packed(B, BS, N, K), Y(2, All, All));
}

using MmaWords = Workspace<uint32_t, ceildiv(K, 128), N, 4 * bits>;
using MmaScales = Workspace<float, ceildiv(K, 128), 128 / min(size, 32), parts, N>;
using LaneWords = Workspace<uint32_t, ceildiv(N, 32), K * bits / 32, 32>;
using LaneScales = Workspace<float, ceildiv(N, 32), K / min(size, 32), parts, 32>;

template <int type>
void decode_gguf(Bytes File, Tensor<float, 3, N, K> Y, MmaWords A, MmaScales AS, LaneWords B, LaneScales BS) {
  decode_all_orders(gguf<type>(File), Y, A, AS, B, BS);
}

TILE_KERNEL(decode_awq, Tensor<int32_t, K, N / 8> Q, Zeros Z, Scales S, Tensor<float, 3, N, K> Y, MmaWords A,
            MmaScales AS, LaneWords B, LaneScales BS) {
  decode_all_orders(kernels::awq(Q, Z, S, size), Y, A, AS, B, BS);
}

TILE_KERNEL(decode_gptq, Tensor<int32_t, K / 8, N> Q, Zeros Z, Scales S, Tensor<int32_t, K> Groups,
            Tensor<float, 3, N, K> Y) {
  using namespace kernels;
  evaluate(gptq(Q, Z, S, size), Y(0, All, All));
  evaluate(gptq(Q, Z, S, size, GptqFormat::V2), Y(1, All, All));
  evaluate(with_groups(gptq(Q, Z, S, size), Groups), Y(2, All, All));
}

TILE_KERNEL(decode_mxfp4, Tensor<uint8_t, N, K / 2> Q, Tensor<uint8_t, N, K / 32> S, Decoded Y) {
  kernels::evaluate(kernels::mxfp4(view<float4_e2m1>(Q), view<float8_e8m0>(S)), Y);
}

template <int type>
void multiply_gguf(Bytes File, Tensor<bfloat16, M, K> X, Decoded W, Tensor<float, 4, M, N> Y, Tensor<int8_t, M, K> Q,
                   Tensor<float, 2, M, K / 32> S, MmaWords A, MmaScales AS, LaneWords B, LaneScales BS) {
  using namespace kernels;
  const GemmTiles tiles{.rows = 8, .columns = 64, .step = 128, .warps = 4};
  evaluate(gguf<type>(File), W);
  repack(gguf<type>(File), mma_packed(A, AS, K));
  repack(gguf<type>(File), lane_packed(B, BS, N, K));
  linear(X, gguf<type>(File), Y(0, All, All), tiles);
  linear(X, mma_packed(A, AS, K), Y(1, All, All), tiles);
  quantize(X, Q, S(0, All, All), S(1, All, All));
  integer_linear(Q, S(0, All, All), S(1, All, All), lane_packed(B, BS, N, K), Y(2, All, All));
  const auto mean = [](Index, Index, Value<float> a, Value<float> b) { return (a + b) / 2; };
  gemv(X, std::tuple(mma_packed(A, AS, K), mma_packed(A, AS, K)), with_epilogue(Y(3, All, All), mean));
}

template <int type>
void multiply_rows(Bytes File, Tensor<float, M, K> X, Decoded W, Tensor<float, M, N> Y, MmaWords A, MmaScales AS) {
  using namespace kernels;
  evaluate(gguf<type>(File), W);
  repack(gguf<type>(File), mma_packed(A, AS, K));
  gemv(X, mma_packed(A, AS, K), Y);
}

TILE_KERNEL(multiply_halves, Bytes File, Tensor<bfloat16, 1, K> X, Decoded W, Tensor<float, 3, 1, N / 2> Y, MmaWords A,
            MmaScales AS) {
  using namespace kernels;
  const auto into = [&](int which) {
    return with_epilogue(Y(which, All, All), [](Index, Index, Value<float> a, Value<float> b) { return a - b / 2; });
  };
  evaluate(gguf_q4_0(File), W);
  repack(gguf_q4_0(File), mma_packed(A, AS, K));
  gemv(X, row_halves(mma_packed(A, AS, K), 64), into(0));
  gemv(X, row_halves(W, 64), into(1));
  linear(X, row_halves(W, 64), into(2), {{.rows = 16, .columns = 32, .step = 32, .warps = 4}});
}

TILE_KERNEL(multiply_any_lines, Tensor<bfloat16, 1, 128> X, Tensor<uint32_t, 1, M, 16> A, Tensor<half, 1, 4, 1, M> AS,
            Tensor<float, 1, M> Y) {
  using namespace kernels;
  gemv(X, std::tuple(mma_packed(A, AS, 128), mma_packed(A, AS, 128)),
       with_epilogue(Y, [](Index, Index, Value<float> a, Value<float> b) { return a + b; }));
}

TILE_KERNEL(multiply_long_row, Bytes File, Tensor<bfloat16, 1, K> X, Decoded W, Tensor<float, 1, N> Y,
            Tensor<int8_t, 1, K> Q, Tensor<float, 2, 1, K / 32> S, LaneWords B, LaneScales BS) {
  using namespace kernels;
  evaluate(gguf_q8_0(File), W);
  repack(gguf_q8_0(File), lane_packed(B, BS, N, K));
  quantize(X, Q, S(0, All, All), S(1, All, All));
  integer_linear(Q, S(0, All, All), S(1, All, All), lane_packed(B, BS, N, K), Y);
}

TILE_KERNEL(multiply_packed, Bytes File, Tensor<bfloat16, M, K> X, Decoded W, Tensor<float, M, N> Y, MmaWords A,
            Workspace<bfloat16, ceildiv(K, 128), 128 / size, parts, N> AS) {
  using namespace kernels;
  repack(gguf_q4_0(File), mma_packed(A, AS, K));
  evaluate(mma_packed(A, AS, K), W);
  linear(X, mma_packed(A, AS, K), Y);
}

TILE_KERNEL(multiply_mxfp4, Tensor<float4_e2m1, N, K> Q, Tensor<float8_e8m0, N, K / 32> S, Tensor<bfloat16, M, K> X,
            Tensor<float, M, N> Y) {
  kernels::linear(X, kernels::mxfp4(Q, S), Y, {{.rows = 8, .columns = 64, .step = 64, .warps = 4}});
}

struct GgufType {
  const char* name;
  int64_t weights;  // of a block, as is the next
  int64_t bytes;
  std::vector<int64_t> halves;  // where they start
  Arguments packing;
};

GgufType gguf_type(int type) {
  const auto packing = [](int width, int group, int count) {
    return Arguments::of(bits = width, size = group, parts = count);
  };
  return std::array<GgufType, 4>{{{"Q8_0", 32, 34, {0}, packing(8, 32, 1)},
                                  {"Q4_0", 32, 18, {0}, packing(4, 32, 1)},
                                  {"Q4_K", 256, 144, {0, 2}, packing(4, 32, 2)},
                                  {"Q6_K", 256, 210, {208}, packing(8, 16, 1)}}}[type];
}

/// Any bytes, but for halves from 1/128 to 1/64, of either sign.
Array<uint8_t> random_blocks(const GgufType& type, int64_t rows, int64_t depth) {
  detail::Random random(7);
  return array_of<uint8_t>({rows, depth / type.weights * type.bytes}, [&](int64_t i) {
    const int64_t byte = random.between(0, 255);
    return std::ranges::count(type.halves, i % type.bytes - 1) > 0 ? (byte & 0x83) | 0x20 : byte;
  });
}

template <class T>
Array<double> rounded_to(const Array<float>& numbers) {
  return array_of<double>(numbers.shape(), [&](int64_t i) { return static_cast<double>(T(numbers[i])); });
}

/// Sums in float may be this far from exact ones.
double slack_of(const Array<double>& w) { return 1e-4 * *std::ranges::max_element(w) * 3; }

template <int type>
void check_products(int64_t depth) {
  const GgufType format = gguf_type(type);
  INFO(format.name);
  const Array<uint8_t> file = random_blocks(format, 40, depth);
  for (const int64_t rows : {1, 6}) {
    const auto x = small_integers<bfloat16>({rows, depth}, 1);
    on_every_way([&](const Way& way) {
      if (way.kind == Way::Simulator && (rows == 1 || way.target.architecture() == "sm_120")) return;
      auto w = filled<float>({40, depth}, NAN);
      auto y = filled<float>({4, rows, 40}, NAN);
      Array<int8_t> q({rows, depth});
      Array<float> s({2, rows, depth / 32});
      run(way, prim_func("multiply", multiply_gguf<type>, {"File", "X", "W", "Y", "Q", "S", "A", "AS", "B", "BS"}),
          file, x, w, y, q, s, format.packing);
      const auto given = array_of<double>(x.shape(), [&](int64_t i) { return double{x[i]}; });
      const auto bytes = array_of<double>(x.shape(), [&](int64_t i) { return q[i] * double{s[i / 32]}; });
      const Array<double> narrow = rounded_to<bfloat16>(w);
      const Array<double> wide = rounded_to<float>(w);
      check_elements(
          bytes, [&](int64_t i) { return given[i]; }, 0, 3.0 / 250);
      const auto expected = [&](int64_t i) {
        const int64_t kind = i / (rows * 40);
        return product_element(kind == 2 ? bytes : given, kind < 2 ? narrow : wide, i % (rows * 40));
      };
      check_elements(y, expected, 0, slack_of(wide));
    });
  }
}

/// The rows have outliers, huge numbers, and one NaN. Each run's largest is just below a power of two.
template <int type>
void check_rounding_of_rows(int64_t depth) {
  constexpr int64_t lines = 3;
  const GgufType format = gguf_type(type);
  INFO(format.name);
  const Array<uint8_t> file = random_blocks(format, lines, depth);
  const auto largest = [&](int64_t i) {
    return std::ldexp(0.99999, i / depth == 1 ? 100 : static_cast<int>(i / 32 % 9));
  };
  const auto x = array_of<float>({3, depth}, [&](int64_t i) {
    return i == 3 * depth - 1 ? NAN : largest(i) * (i % 16 == 5 ? 1 : std::sin(static_cast<double>(i)) / 50);
  });
  on_every_way([&](const Way& way) {
    if (way.kind == Way::Simulator && way.target.architecture() != "sm_90") return;
    auto w = filled<float>({lines, depth}, NAN);
    auto y = filled<float>({3, lines}, 0);
    run(way, prim_func("multiply", multiply_rows<type>, {"File", "X", "W", "Y", "A", "AS"}), file, x, w, y,
        format.packing);
    for (int64_t at = 0; at < 2 * lines; ++at) {
      double bound = 0;
      for (int64_t k = 0; k < depth; ++k)
        bound += std::abs(w[at % lines * depth + k]) * largest(at / lines * depth + k) * 0x1.02p-15;
      CHECK(std::abs(y[at] - product_element(x, w, at)) <= bound);
    }
    CHECK(std::isnan(y[2 * lines]));
  });
}

/// A tensor that tests/llama/weight_samples.py wrote.
template <class T>
Array<T> sample(const std::string& name, const Dims& shape) {
  const char* folder = std::getenv("TILE_WEIGHT_SAMPLES");
  REQUIRE(folder != nullptr);
  const std::filesystem::path path = std::filesystem::path(folder) / name;
  Array<T> array(shape);
  REQUIRE(std::filesystem::file_size(path) == static_cast<size_t>(array.view().span_bytes()));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(array.data()), array.view().span_bytes());
  return array;
}

constexpr int64_t sample_rows = 32;
constexpr int64_t sample_depth = 512;

/// The kernel gives several decodings, and the sample has each of them or one for all.
void check_decodings(const PrimFunc& kernel, const Arguments& inputs, const Dims& shape, const Array<float>& expected,
                     double relative, double absolute = 0) {
  INFO(kernel.name());
  on_every_way([&](const Way& way) {
    if (way.kind == Way::Simulator && way.target.architecture() != "sm_90") return;
    auto y = filled<float>(shape, NAN);
    run(way, kernel, inputs, y);
    check_elements(
        y, [&](int64_t i) { return expected[i % expected.size()]; }, relative, absolute);
  });
}

template <int type>
void check_gguf_sample() {
  const GgufType format = gguf_type(type);
  const auto file = sample<uint8_t>(format.name, {sample_rows, sample_depth / format.weights * format.bytes});
  const auto expected = sample<float>(fmt::format("{}.decoded", format.name), {sample_rows, sample_depth});
  // Q4_K's difference is taken in another order, so it may differ in the last bit of its larger term.
  check_decodings(prim_func(format.name, decode_gguf<type>, {"File", "Y", "A", "AS", "B", "BS"}),
                  Arguments::of(file, format.packing), {3, sample_rows, sample_depth}, expected, 0,
                  type == 2 ? 0x1p-23 * 2 * *std::ranges::max_element(expected) : 0);
}

}  // namespace

TEST_CASE("GGUF's weights multiply as stored and in both packed orders", "[ways]") {
  check_products<0>(96);
  check_products<1>(160);
  check_products<2>(256);
  check_products<3>(256);
}

TEST_CASE("gemv rounds a row to 15 bits of each run's largest, for packed weights of any depth", "[ways]") {
  check_rounding_of_rows<0>(32);
  check_rounding_of_rows<1>(16384 + 32);
  check_rounding_of_rows<2>(256);
  check_rounding_of_rows<3>(1280);
}

TEST_CASE("row_halves gives an epilogue the sums of rows that are half a group apart", "[ways]") {
  const Array<uint8_t> file = random_blocks(gguf_type(1), 128, 64);
  const auto x = small_integers<bfloat16>({1, 64}, 1);
  const auto given = array_of<double>(x.shape(), [&](int64_t i) { return double{x[i]}; });
  on_every_way([&](const Way& way) {
    auto w = filled<float>({128, 64}, NAN);
    auto y = filled<float>({3, 1, 64}, NAN);
    run(way, multiply_halves, file, x, w, y, gguf_type(1).packing);
    const Array<double> wide = rounded_to<float>(w);
    const auto expected = [&](int64_t i) {
      const int64_t row = i % 64 / 32 * 64 + i % 32;
      return product_element(given, wide, row) - product_element(given, wide, row + 32) / 2;
    };
    check_elements(y, expected, 0, slack_of(wide));
  });
}

TEST_CASE("gemv takes several packed matrices with a dynamic number of lines", "[ways]") {
  on_every_way([&](const Way& way) {
    auto y = filled<float>({1, 19}, NAN);
    // Every field is 9, which stands for 1.
    run(way, multiply_any_lines, filled<bfloat16>({1, 128}, 1), filled<uint32_t>({1, 19, 16}, 0x99999999),
        array_of<half>({1, 4, 1, 19}, [](int64_t i) { return i % 19; }), y);
    check_elements(y, [](int64_t i) { return 256 * i; });
  });
}

TEST_CASE("one long row takes its weights in several runs, and prefetches them", "[c]") {
  constexpr int64_t depth = 2176;
  const Array<uint8_t> file = random_blocks(gguf_type(0), 40, depth);
  const auto x = small_integers<bfloat16>({1, depth}, 1);
  Array<float> w({40, depth});
  Array<float> y({1, 40});
  Array<int8_t> q({1, depth});
  Array<float> s({2, 1, depth / 32});
  const Arguments all = Arguments::of(file, x, w, y, q, s, gguf_type(0).packing);
  check_contains(lower(Module(multiply_long_row, all), "c").script(), {"prefetch_line(element: B["});
  compile(multiply_long_row, "c", all)(all);
  const auto bytes = array_of<double>(x.shape(), [&](int64_t i) { return q[i] * double{s[i / 32]}; });
  const Array<double> wide = rounded_to<float>(w);
  check_elements(
      y, [&](int64_t i) { return product_element(bytes, wide, i); }, 0, slack_of(wide));
}

TEST_CASE("packed weights are widened in pairs, with the tiles that the compiler chooses", "[ways]") {
  const GgufType format = gguf_type(1);
  const Array<uint8_t> file = random_blocks(format, 72, 544);
  const auto x = small_integers<bfloat16>({3, 544}, 1);
  const auto given = array_of<double>(x.shape(), [&](int64_t i) { return double{x[i]}; });
  for (const Way& way : ways()) {
    if (way.kind == Way::Interpreter || way.target.architecture() != "sm_90") continue;
    auto w = filled<float>({72, 544}, NAN);
    auto y = filled<float>({3, 72}, NAN);
    const Arguments all = Arguments::of(file, x, w, y, format.packing);
    const detail::Function chosen = detail::specialized_for_call(detail::function_of(multiply_packed), way.target, all);
    if (way.target.pass_context().allow_wgmma)
      check_contains(lower(detail::module_of(chosen), way.target).report(), {"widen_pair", "`b` stays in registers"});
    run_function(way, chosen, all);
    const Array<double> narrow = rounded_to<bfloat16>(w);
    check_elements(
        y, [&](int64_t i) { return product_element(given, narrow, i); }, 0, slack_of(narrow));
  }
}

TEST_CASE("MXFP4 weights multiply exactly", "[ways]") {
  constexpr std::array<double, 8> codes{0, 0.5, -1, 1.5, -2, 3, 4, -6};
  const auto scales =
      array_of<float8_e8m0>({40, 3}, [](int64_t i) { return std::ldexp(1.0F, static_cast<int>(i % 5) - 2); });
  const auto w = array_of<bfloat16>(
      {40, 96}, [&](int64_t i) { return codes[i * i / 7 % 8] * static_cast<float>(scales[i / 32]); });
  const auto x = small_integers<bfloat16>({3, 96}, 1);
  Array<float4_e2m1> elements({40, 96});
  for (int64_t i = 0; i < w.size(); ++i) elements.set(i, float4_e2m1(static_cast<float>(codes[i * i / 7 % 8])));
  on_every_way([&](const Way& way) {
    auto y = filled<float>({3, 40}, NAN);
    run(way, multiply_mxfp4, elements, scales, x, y);
    check_elements(y, [&](int64_t i) { return product_element(x, w, i); });
  });
}

TEST_CASE("a repacking that would lose bits, offsets or groups is refused") {
  const auto refusal = [](auto body, int64_t bytes, const Arguments& packing) {
    return error_of([&] {
      specialize(prim_func("decode", body, {"File", "Y", "A", "AS", "B", "BS"}), N = 8, K = 256, row_bytes = bytes,
                 packing);
    });
  };
  CHECK(refusal(decode_gguf<2>, 144, gguf_type(2).packing) == "no error");
  check_contains(refusal(decode_gguf<2>, 144, gguf_type(1).packing), {"must have 2 parts"});
  check_contains(refusal(decode_gguf<0>, 272, gguf_type(1).packing), {"the source's bits"});
  check_contains(refusal(decode_gguf<3>, 210, gguf_type(0).packing), {"groups that divide"});
  check_contains(refusal(decode_gguf<1>, 145, gguf_type(1).packing), {"whole number"});
}

TEST_CASE("each format decodes as an outside implementation does", "[.][weight_samples]") {
  check_gguf_sample<0>();
  check_gguf_sample<1>();
  check_gguf_sample<2>();
  check_gguf_sample<3>();

  constexpr int64_t rows = sample_rows;
  constexpr int64_t depth = sample_depth;
  const auto zeros = sample<int32_t>("qzeros", {depth / 128, rows / 8});
  const auto scales = sample<half>("scales", {depth / 128, rows});
  const auto by_column = sample<int32_t>("qweight", {depth, rows / 8});
  const auto by_row = sample<int32_t>("qweight", {depth / 8, rows});
  const auto groups = sample<int32_t>("g_idx", {depth});
  const auto elements = sample<uint8_t>("MXFP4.elements", {rows, depth / 2});
  const auto powers = sample<uint8_t>("MXFP4.scales", {rows, depth / 32});
  check_decodings(decode_awq, Arguments::of(by_column, zeros, scales, bits = 4, size = 128, parts = 2),
                  {3, rows, depth}, sample<float>("AWQ.decoded", {rows, depth}), 0);
  check_decodings(decode_gptq, Arguments::of(by_row, zeros, scales, groups, size = 128), {3, rows, depth},
                  sample<float>("GPTQ.decoded", {3, rows, depth}), 0);
  check_decodings(decode_mxfp4, Arguments::of(elements, powers), {rows, depth},
                  sample<float>("MXFP4.decoded", {rows, depth}), 0);
}
