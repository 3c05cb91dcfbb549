// The kernels of examples/numbers, on small and ragged shapes.
#include "testing.hpp"

using namespace tile;
using namespace tile::testing;

TEST_CASE("gemm_mxfp4 multiplies by weights as checkpoints store them", "[ways][number_examples]") {
  const auto x = small_integers<bfloat16>({3, 512}, 1);
  Array<float4_e2m1> w({72, 512});
  for (int64_t i = 0; i < w.size(); ++i) w.set(i, float4_e2m1::from_bits(static_cast<uint8_t>(i * i / 7 % 16)));
  const auto scales =
      array_of<float8_e8m0>({72, 16}, [](int64_t i) { return std::ldexp(1.0, static_cast<int>(i % 5) - 2); });
  const auto meant = [&](int64_t at) {
    float sum = 0;
    for (int64_t k = 0; k < 512; ++k)
      sum += x[at / 72 * 512 + k] * w.get(at % 72 * 512 + k) * scales[at % 72 * 16 + k / 32];
    return bfloat16(sum);
  };
  on_every_way([&](const Way& way) {
    Array<bfloat16> y({3, 72});
    const int step = way.target.architecture() == "sm_75" ? 128 : 256;  // which has little shared memory
    run(way, find_kernel("gemm_mxfp4"), x, w, scales, y, set<"BK">(step));
    check_elements(y, meant);
  });
}

TEST_CASE("attention_float8 keeps its weights in registers, and pairs each with its value", "[ways][number_examples]") {
  constexpr int64_t length = 150;
  constexpr int64_t dim = 32;
  const PrimFunc kernel = find_kernel("attention_float8");
  // Every weight is then a power of two, which 8 bits hold.
  const auto q = array_of<float8_e4m3>({1, length, dim}, [](int64_t i) { return i % dim == i / dim % dim; });
  const auto k = small_integers<float8_e4m3>({1, length, dim}, 1);
  const auto v = small_integers<float8_e4m3>({1, length, dim}, 2);
  const auto meant = [&](int64_t at) {
    double sum = 0;
    double total = 0;
    for (int64_t key = 0; key < length; ++key) {
      const double weight = std::exp2(k[key * dim + at / dim % dim]);
      sum += weight * v[key * dim + at % dim];
      total += weight;
    }
    return 2 * sum / total;
  };
  on_every_way([&](const Way& way) {
    Array<bfloat16> out({1, length, dim});
    run(way, kernel, q, k, v, std::log(2.0F), 2.0F, out, set<"BM">(64), set<"BN">(64));
    check_elements(out, meant, 0x1p-8, 1e-3);
  });
  const std::string report = lower(specialize(kernel, set<"dim">(128)), "cuda -arch=sm_90").report();
  CHECK(occurrences(report, "first copies") + occurrences(report, "layout conversion") == 0);
}

TEST_CASE("dropout keeps its share, and scales what it keeps", "[ways][number_examples]") {
  const auto x = filled<bfloat16>({3001}, 3);
  const Array<bfloat16> meant = run({Way::Interpreter}, find_kernel("dropout"), 7, 0.25F, x);
  const auto dropped = std::count_if(meant.begin(), meant.end(), [](float y) { return y == 0; });
  CHECK(std::abs(dropped - 750) < 75);
  CHECK(std::count_if(meant.begin(), meant.end(), [](float y) { return y == 4; }) == 3001 - dropped);
  on_every_way([&](const Way& way) {
    check_elements<bfloat16>(run(way, find_kernel("dropout"), 7, 0.25F, x), [&](int64_t i) { return meant[i]; });
  });
}
