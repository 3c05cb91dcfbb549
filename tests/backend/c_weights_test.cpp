// Weights as engines hold them: packed ahead, or quantised in GGUF's blocks.
#include "../testing.hpp"
#include "tile/support/random.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"N"> N;
constexpr Const<"K"> K;

template <class T>
void pack_by_copy(Tensor<T, N, K> Plain, PackedTensor<T, N, K> Packed) {
  for (auto block : Kernel(ceildiv(N, 8))) copy(Plain(Slice(block * 8, 8), All), Packed(Slice(block * 8, 8), All));
}

template <class T>
void check_packing() {
  const auto plain = small_integers<T>({37, 11}, 1);
  const Array<T> packed = pack_weights(plain);
  constexpr int64_t group = std::max<int64_t>(4 / sizeof(T), 1);
  const int64_t words = (11 + group - 1) / group;
  REQUIRE(packed.size() == 2 * words * 32 * group);
  check_elements(packed, [&](int64_t i) {
    const int64_t n = i / (words * 32 * group) * 32 + i / group % 32;
    const int64_t k = i / (32 * group) % words * group + i % group;
    return n < 37 && k < 11 ? static_cast<double>(plain[n * 11 + k]) : 0;
  });
  const auto columns = array_of<T>({11, 37}, [&](int64_t i) { return plain[i % 37 * 11 + i / 37]; });
  const auto as_packed = [&](int64_t i) { return static_cast<double>(packed[i]); };
  check_elements(pack_weights<T>(View(columns.data(), {37, 11}, {1, 37})), as_packed);
  Array<T> copied(packed.shape());
  compile(prim_func("pack", pack_by_copy<T>, {"Plain", "Packed"}), "c", plain, copied)(plain, copied);
  check_elements(copied, as_packed);
}

/// Its tiles reach past both edges of the matrix, though not past the padding.
TILE_KERNEL(packed_edges, Tensor<uint8_t, 5, 6> Unsigned, PackedTensor<int8_t, 5, 6> Packed, Tensor<int32_t, 2> Y) {
  for (auto block : Kernel(1))
    for (auto [n, k] : Parallel(8, 8)) Packed(n, k) = cast<int8_t>(Unsigned(n, k) - 128);
  for (auto block : Kernel(1)) {
    Fragment<int32_t, 8, 8> held;
    copy(Packed(0, 0), held);
    Y(0) = reduce_sum(held);
    copy(Packed(0, 0), held, pad(-100));
    Y(1) = reduce_max(held);
  }
}

constexpr Dyn<"M"> M;

template <class T, class Sum, int width>
void packed_linear(Tensor<T, M, 200> X, PackedTensor<T, 70, 200> W, Tensor<Sum, M, 70> Y) {
  for (auto [bx, by] : Kernel(ceildiv(70, width), ceildiv(M, 64))) {
    Shared<T, 64, 64> x;
    Shared<T, width, 64> w;
    Fragment<Sum, 64, width> sums;
    clear(sums);
    for (auto k : Pipelined(min(M + 3, 4))) {
      copy(X(by * 64, k * 64), x);
      copy(W(bx * width, k * 64), w);
      gemm(x, w, sums, transpose_b);
    }
    copy(sums, Y(by * 64, bx * width));
  }
}

template <class T, class Sum, int width>
void check_widened(const Target& target) {
  const Executable linear = compile(prim_func("linear", packed_linear<T, Sum, width>, {"X", "W", "Y"}), target);
  check_contains(linear.report(), {"up to 2 rows inside the result take a tile of their own"});
  CHECK(occurrences(linear.module().script(), "lanes: local") == 0);
  const auto weights = small_integers<T>({70, 200}, 2);
  for (const int64_t rows : {1, 66, 9}) {
    const auto x = small_integers<T>({rows, 200}, 1);
    Array<Sum> y({rows, 70});
    linear(x, pack_weights(weights), y);
    check_elements(y, [&](int64_t i) { return product_element(x, weights, i); });
  }
}

double half_at(const uint8_t* bytes) { return std::bit_cast<half>(static_cast<uint16_t>(bytes[0] | bytes[1] << 8U)); }

double q8_0_weight(const uint8_t* block, int i) { return half_at(block) * static_cast<int8_t>(block[2 + i]); }

double q4_0_weight(const uint8_t* block, int i) {
  return half_at(block) * ((i < 16 ? block[2 + i] % 16 : block[i - 14] / 16) - 8);
}

double q4_k_weight(const uint8_t* block, int i) {
  const int part = i / 32;
  const uint8_t* six = block + 4;
  const int scale = part < 4 ? six[part] % 64 : six[part + 4] % 16 + six[part - 4] / 64 * 16;
  const int offset = part < 4 ? six[part + 4] % 64 : six[part + 4] / 16 + six[part] / 64 * 16;
  const int byte = block[16 + i / 64 * 32 + i % 32];
  return half_at(block) * scale * (part % 2 == 0 ? byte % 16 : byte / 16) - half_at(block + 2) * offset;
}

struct Format {
  const char* kernel;
  int weights;
  int bytes;
  int halves;  // at the start of a block
  double (*weight)(const uint8_t*, int);
};

}  // namespace

TEST_CASE("pack_weights and a kernel both pack in the documented order", "[c]") {
  check_packing<int8_t>();
  check_packing<bfloat16>();
  check_packing<float>();
  const Array<float> cube({2, 2, 2});
  check_contains(error_of([&] { pack_weights(cube); }), {"[N, K]", "3 axes"});
  check_contains(error_of([&] { pack_weights<half>(View(cube.data(), {2, 4})); }), {"pack_weights<half>", "float"});
}

TEST_CASE("a PackedTensor has the edges of its matrix, and not of its padding", "[ways]") {
  const auto numbers = filled<uint8_t>({5, 6}, 127);
  on_every_way([&](const Way& way) {
    Array<int8_t> packed({1, 2, 32, 4});
    Array<int32_t> y({2});
    run(way, packed_edges, numbers, packed, y);
    CHECK(y[0] == -30);
    CHECK(y[1] == -1);
  });
}

TEST_CASE("weights that were not packed, or for another shape, are refused with the remedy", "[c]") {
  const auto numbers = filled<uint8_t>({5, 6}, 127);
  Array<int32_t> y({2});
  for (const Dims& shape : {Dims{5, 6}, Dims{1, 3, 32, 4}}) {
    Array<int8_t> wrong(shape);
    check_contains(error_of([&] { interpret(packed_edges, numbers, wrong, y); }), {"`Packed`", "pack_weights()"});
  }
}

TEST_CASE("packed weights that no micro-kernel takes are widened in vectors", "[c]") {
  const Target without_features = "c -march=" + std::string(detail::host_base_cpu().name);
  check_widened<bfloat16, float, 64>(without_features);
  check_widened<half, float, 8>(without_features);
  check_widened<float8_e4m3, float, 32>("c -march=generic");
  check_widened<int8_t, int32_t, 32>("c -march=generic");
}

TEST_CASE("rows of 4-bit elements that may start inside a byte are reported with the remedy") {
  static constexpr Dyn<"width"> width;
  void (*const kernel)(Tensor<int4_t, 2, width>, Tensor<int32_t, 1>) = [](auto w, auto y) {
    for (auto block : Kernel(1)) y(0) = w(1, 0);
  };
  check_contains(lower(specialize(prim_func("first", kernel, {"W", "Y"})), "c").report(), {"rows of `W`", "require"});
}

TEST_CASE("a product with packed weights is right on every target", "[ways]") {
  const auto a = small_integers<int8_t>({35, 150}, 1);
  const auto weights = small_integers<int8_t>({70, 150}, 2);
  const Array<int8_t> packed = pack_weights(weights);
  on_every_way([&](const Way& way) {
    Array<int32_t> c({35, 70});
    run(way, find_kernel("packed_int8"), a, packed, c, set<"BM">(64), set<"BN">(64));
    check_elements(c, [&](int64_t i) {
      int32_t sum = 0;
      for (int64_t k = 0; k < 150; ++k) sum += a[i / 70 * 150 + k] * weights[i % 70 * 150 + k];
      return sum;
    });
  });
}

TEST_CASE("one token through GGUF's blocks is right, and in vectors, on each instruction set", "[c]") {
  constexpr int64_t rows = 5;
  constexpr int64_t depth = 1280;  // two and a half squares of 16 blocks
  // Each 32 reach 127 times a power of two, so that rounding them to bytes loses nothing.
  detail::Random random(1);
  const auto x = array_of<float>({depth}, [&](int64_t k) {
    return static_cast<double>(k % 32 == 7 ? -127 : random.between(-127, 127)) / static_cast<double>(1 << k / 32 % 3);
  });
  for (const Format& format :
       {Format{"matvec_q8_0", 32, 34, 1, q8_0_weight}, Format{"matvec_q4_0", 32, 18, 1, q4_0_weight},
        Format{"matvec_q4_k", 256, 144, 2, q4_k_weight}}) {
    const auto w = array_of<uint8_t>({rows, depth / format.weights, format.bytes}, [&](int64_t i) {
      const uint64_t byte = random.next() % 256;
      const bool has_exponent = i % format.bytes < 2 * format.halves && i % 2 == 1;
      return has_exponent ? (byte & 0x87U) | 0x20U : byte;
    });
    const Module module = specialize(find_kernel(format.kernel), set<"K">(depth));
    for (const detail::CpuArchitecture& base : detail::cpu_architectures) {
      if (!detail::runs_on_host(base)) continue;
      const Target target = "c -march=" + detail::with_host_features(base).full_name();
      INFO(format.kernel << " for " << target.str());
      const Module lowered = lower(module, target);
      CHECK(occurrences(lowered.report(), "stays scalar") == 0);
      check_contains(lowered.script(), {"dot4("});
      Array<float> y({rows});
      Executable(module, target)(w, x, y);
      const auto expected = [&](int64_t n) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += x[k] * format.weight(&w[(n * depth + k) / format.weights * format.bytes],
                                      static_cast<int>(k % format.weights));
        return sum;
      };
      check_elements(y, expected, 1e-5, 0.02);
    }
  }
}
