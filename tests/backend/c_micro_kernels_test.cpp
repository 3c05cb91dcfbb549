// Gemms of narrow types on each micro-kernel, held to the interpreter's result. Those that this processor lacks run
// under qemu, or on a model of AMX.
#include "../fuzz/fuzz.hpp"
#include "c_standalone.hpp"
#include "tile/backend/c/micro_kernels.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/support/random.hpp"

using namespace tile;
using namespace tile::testing;
using detail::cpu::MicroKernel;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;
constexpr Const<"BM"> BM;
constexpr Const<"BN"> BN;
constexpr Const<"BK"> BK;
constexpr Const<"count"> count;  // of iterations, to which the argument `more` is added unless this is 2 or more

template <class T, class Sum, bool ta, bool tb, class Left = T>
void long_product(Tensor<Left, Dyn<"A0">{}, Dyn<"A1">{}> A, Tensor<T, Dyn<"B0">{}, Dyn<"B1">{}> B, Tensor<Sum, M, N> C,
                  Scalar<int> more) {
  for (auto [bx, by] : Kernel(ceildiv(N, BN), ceildiv(M, BM))) {
    std::conditional_t<ta, Shared<Left, BK, BM>, Shared<Left, BM, BK>> a{"a"};
    std::conditional_t<tb, Shared<T, BN, BK>, Shared<T, BK, BN>> b{"b"};
    Fragment<Sum, BM, BN> acc{"acc"};
    clear(acc);
    for (auto k : Pipelined(select(count >= 2, count + 0, count + more))) {
      ta ? copy(A(k * BK, by * BM), a) : copy(A(by * BM, k * BK), a);
      tb ? copy(B(bx * BN, k * BK), b) : copy(B(k * BK, bx * BN), b);
      if constexpr (ta && tb) gemm(a, b, acc, transpose_a, transpose_b);
      if constexpr (ta && !tb) gemm(a, b, acc, transpose_a);
      if constexpr (!ta && tb) gemm(a, b, acc, transpose_b);
      if constexpr (!ta && !tb) gemm(a, b, acc);
    }
    copy(acc, C(by * BM, bx * BN));
  }
}

template <class T, class Sum>
void packed_product(Tensor<T, M, 200> A, PackedTensor<T, 70, 200> W, Tensor<Sum, M, 70> C) {
  for (auto [bx, by] : Kernel(2, ceildiv(M, BM))) {
    Shared<T, BM, 64> a;
    Shared<T, 64, 64> w;
    Fragment<Sum, BM, 64> acc;
    clear(acc);
    // A dynamic count leaves shallow iterations, of which the last ends outside the tensor.
    for (auto k : Pipelined(min(M, 4))) {
      copy(A(by * BM, k * 64), a);
      copy(W(bx * 64, k * 64), w);
      gemm(a, w, acc, transpose_b);
    }
    copy(acc, C(by * BM, bx * 64));
  }
}

/// Two products of one A, and the sums of A's rows beside them.
void products_and_norms(Tensor<int8_t, 40, 300> A, Tensor<int8_t, 64, 300> B, Tensor<int32_t, 40, 32> C,
                        Scalar<int> iterations) {
  for (auto block : Kernel(2)) {
    Shared<int8_t, 32, 8> a;
    Shared<int8_t, 32, 8> b;
    Shared<int8_t, 32, 8> c;
    Fragment<int32_t, 32, 32> first;
    Fragment<int32_t, 32, 32> second;
    Fragment<int32_t, 32> norms;
    clear(first);
    fill(second, 3);
    clear(norms);
    for (auto k : Serial(iterations)) {
      copy(A(block * 32, k * 8), a);
      copy(B(0, k * 8), b);
      copy(B(32, k * 8), c);
      gemm(a, b, first, transpose_b);
      reduce_sum<1>(a, norms, accumulate);
      gemm(a, c, second, transpose_b);
    }
    for (auto [i, j] : Parallel(32, 32)) C(block * 32 + i, j) = first(i, j) - 2 * second(i, j) + norms(i);
  }
}

/// Sums of products of bytes: by dp4a on views, as a widening loop, and of 16-bit views.
template <class Byte, class Word, class Short>
void byte_dots(Tensor<Byte, M, N * 4> W, Tensor<Byte, N * 4> X, Tensor<int32_t, M, 3> Y, Tensor<int8_t, N> /*width*/) {
  const auto w = view<Word>(W);
  const auto x = view<Word>(X);
  const auto shorts = view<Short>(W);
  for (auto row : Kernel(M)) {
    Fragment<int32_t, 64> by_words;
    Fragment<int32_t, 256> by_bytes;
    Fragment<int32_t, 128> by_shorts;
    Fragment<int32_t, 1> sum;
    for (auto k : Parallel(64)) by_words(k) = cast<int32_t>(dp4a(w(row, k), x(k), Word{1}));
    reduce_sum<0>(by_words, sum);
    Y(row, 0) = sum(0);
    for (auto k : Parallel(256)) by_bytes(k) = cast<int32_t>(W(row, k - 3)) * cast<int32_t>(X(k));
    reduce_sum<0>(by_bytes, sum);
    Y(row, 1) = sum(0);
    for (auto k : Parallel(128)) by_shorts(k) = shorts(row, k);
    reduce_sum<0>(by_shorts, sum);
    Y(row, 2) = sum(0);
  }
}

/// For each block of 32, the dot products of X with weights of 8, 4 and 5 bits, which follow a scale as in GGUF.
void block_dots(Tensor<int8_t, 3, 16, 34> Q8, Tensor<uint8_t, 3, 16, 34> Q4, Tensor<int8_t, 16, 64> X,
                Tensor<int32_t, 3, 4, 16> Y) {
  const auto scales = view<int16_t>(Q8);
  for (auto row : Kernel(3)) {
    Fragment<int32_t, 16, 32> bytes;
    Fragment<int32_t, 16, 32> nibbles;
    Fragment<int32_t, 16, 32> fives;
    Fragment<int32_t, 16> sums;
    for (auto [b, k] : Parallel(16, 32)) bytes(b, k) = cast<int32_t>(Q8(row, b, 2 + k)) * X(b, k) - X(b, k);
    reduce_sum<1>(bytes, sums);
    copy(sums, Y(row, 0, All));
    for (auto [b, k] : Parallel(16, 32)) {
      const auto q = cast<int32_t>(Q4(row, b, 2 + k));
      nibbles(b, k) = ((q & 15) - 8) * X(b, k) + ((q >> 4) - 8) * X(b, 32 + k);
    }
    reduce_sum<1>(nibbles, sums);
    copy(sums, Y(row, 1, All));
    for (auto [b, k] : Parallel(16, 32))
      fives(b, k) = (((Q4(row, b, k) & 15) | (Q4(row, b, 2 + k) >> 3 & 1) << 4) + 100) * Q4(row, b, 1 + k);
    reduce_sum<1>(fives, sums);
    copy(sums, Y(row, 2, All));
    for (auto b : Parallel(16)) Y(row, 3, b) = scales(row, b, 0);
  }
}

/// Signed bytes times unsigned ones, and times 4-bit elements as they are stored.
void mixed_dots(Tensor<uint8_t, 3, 200> W, Tensor<int8_t, 200> X, Tensor<int32_t, 3, 2> Y) {
  const auto nibbles = view<int4_t>(W);
  for (auto row : Kernel(3)) {
    Fragment<int32_t, 256> terms;
    Fragment<int32_t, 256> small_terms;
    for (auto k : Parallel(256)) terms(k) = cast<int32_t>(W(row, k)) * X(k);
    Y(row, 0) = reduce_sum(terms);
    for (auto k : Parallel(256)) small_terms(k) = X(k) * cast<int32_t>(nibbles(row, k));
    Y(row, 1) = reduce_sum(small_terms);
  }
}

/// Blocks of 32 weights: halves of bytes that a select takes, a fifth bit from a word, and fields of two bits. Their 19
/// scales do not fill whole vectors.
void field_dots(Tensor<uint8_t, 2, 19, 24> W, Tensor<int8_t, 19, 32> X, Tensor<int32_t, 2, 3> Y) {
  const auto words = view<uint32_t>(W);
  const auto scales = view<int16_t>(W);
  for (auto row : Kernel(2)) {
    const auto total = [&](const auto& weight) {
      Fragment<int32_t, 19, 32> terms;
      Fragment<int32_t, 19> sums;
      for (auto [b, k] : Parallel(19, 32)) terms(b, k) = weight(b, k) * X(b, k);
      reduce_sum<1>(terms, sums);
      for (auto b : Parallel(19)) sums(b) *= scales(row, b, 0) >> 8;
      return reduce_sum(sums);
    };
    const auto nibble = [&](const Index& b, const Index& k) { return W(row, b, 8 + k % 16) >> (k / 16 * 4) & 15; };
    Y(row, 0) = total([&](const Index& b, const Index& k) {
      return select(k < 16, W(row, b, 8 + k % 16) & 15, W(row, b, 8 + k % 16) >> 4) - 8;
    });
    Y(row, 1) = total([&](const Index& b, const Index& k) {
      return (nibble(b, k) | cast<int32_t>(words(row, b, 1) >> k & 1U) << 4) - 16;
    });
    Y(row, 2) = total([&](const Index& b, const Index& k) { return W(row, b, 8 + k / 4) >> (k % 4 * 2) & 3; });
  }
}

/// Where a micro-kernel's code runs.
struct Place {
  const MicroKernel& kernel;
  Command compiler{};  // none in this process
  Command launcher{};

  detail::CpuArchitecture cpu() const {
    detail::CpuArchitecture all =
        *std::find_if(std::begin(detail::cpu_architectures), std::end(detail::cpu_architectures),
                      [&](const auto& base) { return base.unit == kernel.unit; });
    all.features = kernel.needs;
    return all;
  }
  Target target() const { return "c -march=" + cpu().full_name(); }
  bool is_used_by(const Module& lowered) const {
    return occurrences(lowered.report(), fmt::format("by {}", kernel.name)) > 0;
  }

  void check(const Module& module, const Arguments& arguments) const {
    const detail::HostData expected(arguments);
    const detail::HostData actual(arguments);
    if (compiler.empty()) {
      Executable(module, target())(actual.arguments());
    } else {
      Command command = compiler;
      command.push_back("-march=" + cpu().compiler_march());
      run_standalone(lower(module, target()), actual.arguments(), command, launcher);
    }
    detail::interpret_function(detail::ir_of(module), expected.arguments());
    const std::string difference = detail::first_difference(detail::ir_of(module), expected.arguments(),
                                                            actual.arguments(), [](DType) { return 0.0; });
    INFO(difference);
    CHECK(difference.empty());
  }
};

/// Bytes take every value. Floats are small integers, whose sums are exact in any order.
template <class T>
Array<T> operand(const Dims& shape, uint64_t seed) {
  if constexpr (std::integral<T>) {
    detail::Random random(seed);
    return array_of<T>(shape, [&](int64_t) { return static_cast<T>(random.next()); });
  } else {
    return small_integers<T>(shape, seed);
  }
}

/// One whole block, and ones that end early along each axis.
template <class T, class Sum, bool ta, bool tb, class Left = T>
void check_product(const Place& place, int rows, int columns, int depth, int iterations, int more = 0,
                   int last_rows = 0) {
  INFO(rows << " x " << columns << " x " << depth << ", transposed " << ta << tb);
  const int64_t m = rows + (last_rows > 0 ? last_rows : tb && !ta ? 2 : 3);  // two rows take the streaming form
  const int64_t n = columns + 5;
  const int64_t k = (iterations + more) * depth - (more > 0 ? 3 : 0);
  const Array<Left> a = operand<Left>(ta ? Dims{k, m} : Dims{m, k}, 1);
  const Array<T> b = operand<T>(tb ? Dims{n, k} : Dims{k, n}, 2);
  Array<Sum> c({m, n});
  const Module module = specialize(prim_func("product", long_product<T, Sum, ta, tb, Left>, {"A", "B", "C", "more"}),
                                   set<"BM">(rows), set<"BN">(columns), set<"BK">(depth), set<"count">(iterations));
  const Module lowered = lower(module, place.target());
  CHECK(place.is_used_by(lowered));
  if (last_rows > 0) check_contains(lowered.script(), {"turned: "});
  place.check(module, Arguments::of(a, b, c, more));
}

template <class T, class Sum>
void check_packed_product(const Place& place, int rows) {
  const Module module = specialize(prim_func("packed", packed_product<T, Sum>, {"A", "W", "C"}), set<"BM">(rows));
  const Module lowered = lower(module, place.target());
  CHECK(place.is_used_by(lowered));
  if (place.kernel.group * sizeof(T) == 4) check_contains(lowered.report(), {"packed ahead"});
  Array<Sum> c({rows + 1, 70});
  place.check(module, Arguments::of(operand<T>({rows + 1, 200}, 1), pack_weights(operand<T>({70, 200}, 2)), c));
}

template <class T, class Sum>
void check_products(const Place& place) {
  const bool amx = place.kernel.is_amx();
  // An odd count of rows keeps a gemm from Arm's instructions on squares.
  const int odd = amx || place.kernel.side == 2 ? 0 : 1;
  check_product<T, Sum, false, true>(place, amx ? 48 : 14 - odd, amx ? 48 : 83, 128, 2);
  check_product<T, Sum, true, false>(place, amx ? 48 : 22 + odd, amx ? 32 : 21, amx ? 32 : 19, 2);
  // Few rows swap their operands, which takes one or two registers of B's lines at a time.
  if (amx)
    check_product<T, Sum, false, true>(place, 32, std::same_as<T, uint8_t> ? 48 : 64, 64, 22, 0,
                                       std::same_as<T, int8_t> ? 16 : 11);
  if constexpr (!std::same_as<T, uint8_t>) {
    check_product<T, Sum, false, false>(place, 32 + odd, 32, 8, 1, 18);
    check_product<T, Sum, true, true>(place, 16 + odd, 16, 7, 3);
  }
  check_packed_product<T, Sum>(place, 32 + odd);
}

template <class Left, class T>
void check_mixed_signs(const Place& place) {
  const bool amx = place.kernel.is_amx();
  if (!place.kernel.for_a_of(dtype_of<Left>) || !place.kernel.takes(dtype_of<T>)) return;
  check_product<T, int32_t, false, true, Left>(place, amx ? 32 : 14, amx ? 48 : 37, 64, 3);
  if (amx) check_product<T, int32_t, false, true, Left>(place, 32, 32, 64, 4, 0, 11);
}

template <class Byte, class Word, class Short>
void check_byte_dots(const Place& place) {
  const Module module(prim_func("dots", byte_dots<Byte, Word, Short>, {"W", "X", "Y", "width"}));
  const Module lowered = lower(module, place.target());
  CHECK(occurrences(lowered.report(), "stays scalar") == 0);
  check_contains(print_source(lowered), {"dot4("});
  Array<int32_t> y({3, 3});
  place.check(module, Arguments::of(operand<Byte>({3, 220}, 1), operand<Byte>({220}, 2), y, operand<int8_t>({55}, 3)));
}

void check_block_dots(const Place& place) {
  const Module module(prim_func("blocks", block_dots, {"Q8", "Q4", "X", "Y"}));
  const std::string script = lower(module, place.target()).script();
  CHECK(occurrences(script, "dot4(") == 7);
  check_contains(script, {place.cpu().is_x86() ? "add_pairs(" : "rows: local int32["});
  Array<int32_t> y({3, 4, 16});
  place.check(module, Arguments::of(operand<int8_t>({3, 16, 34}, 1), operand<uint8_t>({3, 16, 34}, 2),
                                    operand<int8_t>({16, 64}, 3), y));
  // The sums that come nearest to leaving 16 bits.
  for (const int end : {INT8_MIN, INT8_MAX}) {
    place.check(module, Arguments::of(filled<int8_t>({3, 16, 34}, INT8_MIN), filled<uint8_t>({3, 16, 34}, UINT8_MAX),
                                      filled<int8_t>({16, 64}, end), y));
  }
}

void check_mixed_dots(const Place& place) {
  const Module module(prim_func("mixed", mixed_dots, {"W", "X", "Y"}));
  CHECK(occurrences(lower(module, place.target()).script(), "dot4(") >= 4);
  Array<int32_t> y({3, 2});
  place.check(module, Arguments::of(operand<uint8_t>({3, 200}, 1), operand<int8_t>({200}, 2), y));
}

void check_field_dots(const Place& place) {
  const Module module(prim_func("fields", field_dots, {"W", "X", "Y"}));
  const std::string script = lower(module, place.target()).script();
  CHECK(occurrences(script, "cast<int32>(X[") == 0);  // as it would be outside a dot product
  CHECK(occurrences(script, "lanes: local") == 0);
  Array<int32_t> y({2, 3});
  place.check(module, Arguments::of(operand<uint8_t>({2, 19, 24}, 1), operand<int8_t>({19, 32}, 2), y));
}

/// The first few of the generator's kernels that use the micro-kernel.
void check_generated(const Place& place) {
  constexpr int wanted = 4;
  int found = 0;
  for (uint64_t seed = 0; seed < 6000 && found < wanted; ++seed) {
    const Case generated =
        std::array{generate_with_tiles, generate_with_pipelines, generate_with_views}[seed % 3](seed / 3);
    bool suits = false;
    detail::walk(generated.function.body, [&](const detail::Stmt& stmt) {
      suits = suits || (stmt.is<detail::Gemm>() && place.kernel.takes(stmt.as<detail::Gemm>()->a.buffer->type));
    });
    if (!suits || detail::contains<detail::Shuffle>(generated.function.body) ||
        detail::contains<detail::Ballot>(generated.function.body))
      continue;
    // A standalone program takes 4-bit tensors as the bytes that they are lowered to.
    const auto has_nibbles = [](const detail::Parameter& one) { return one.tensor && one.tensor->nibbles; };
    if (!place.compiler.empty() && detail::any_of(generated.function.parameters, has_nibbles)) continue;
    const Module module = detail::module_of(detail::specialized(generated.function, {}));
    if (!place.is_used_by(lower(module, place.target()))) continue;
    INFO("generated kernel " << seed);
    place.check(module, generated.data.arguments());
    ++found;
  }
  CHECK(found == wanted);
}

/// Each micro-kernel has seeds of its own.
void check_gemm_loops(const Place& place) {
  const uint64_t count = place.kernel.is_amx() ? 8 : 3;
  const uint64_t first = 100 * static_cast<uint64_t>(&place.kernel - std::begin(detail::cpu::micro_kernels));
  for (uint64_t seed = first; seed < first + count; ++seed) {
    INFO("loop of gemms " << seed);
    const Case generated = generate_with_gemm_loops(seed, place.kernel.operand);
    place.check(detail::module_of(detail::specialized(generated.function, {})), generated.data.arguments());
  }
}

void check_micro_kernel(const Place& place) {
  INFO(place.kernel.name);
  check_mixed_signs<uint8_t, int8_t>(place);
  check_mixed_signs<int8_t, uint8_t>(place);
  if (place.kernel.a != place.kernel.operand) return;
  if (place.kernel.operand == DType::Int8 && place.kernel.side == 1) check_field_dots(place);
  if (place.kernel.operand == DType::Int8) check_products<int8_t, int32_t>(place);
  if (place.kernel.operand == DType::UInt8) check_products<uint8_t, int32_t>(place);
  if (place.kernel.operand == DType::BFloat16) {
    check_products<bfloat16, float>(place);
    check_product<float8_e4m3, float, false, true>(place, place.kernel.name == "neon_bfloat16" ? 15 : 16, 32, 32, 2);
  }
  if (place.kernel.name != "neon_bfloat16") check_generated(place);  // whose tiles have even rows
  if (place.kernel.operand != DType::UInt8) check_gemm_loops(place);
  if (place.kernel.side == 2) return;
  if (place.kernel.operand == DType::Int8) check_byte_dots<int8_t, int32_t, int16_t>(place);
  if (place.kernel.operand == DType::UInt8) check_byte_dots<uint8_t, uint32_t, uint16_t>(place);
  if (place.kernel.operand == DType::Int8) check_block_dots(place);
  if (place.kernel.operand == DType::Int8) check_mixed_dots(place);
  for (uint64_t seed = 0; seed < 3 && detail::is_integer(place.kernel.operand) && !place.kernel.is_amx(); ++seed) {
    const Case generated = generate_with_bytes(seed + (place.kernel.operand == DType::Int8 ? 0 : 3));
    place.check(detail::module_of(detail::specialized(generated.function, {})), generated.data.arguments());
  }
}

/// Every micro-kernel that needs exactly this, in this process.
void check_here(detail::VectorUnit unit, detail::CpuFeature feature) {
  for (const MicroKernel& kernel : detail::cpu::micro_kernels) {
    const Place place{kernel};
    if (kernel.unit != unit || kernel.needs != feature) continue;
    if (!detail::runs_on_host(place.cpu()))
      return fmt::print("skipped: this machine has no {}\n", place.cpu().full_name());
    check_micro_kernel(place);
  }
}

}  // namespace

TEST_CASE("micro-kernels of AVX2", "[.avx2]") { check_here(detail::VectorUnit::Avx2, detail::NoFeature); }
TEST_CASE("micro-kernels of AVX-VNNI", "[.avxvnni]") { check_here(detail::VectorUnit::Avx2, detail::AvxVnni); }
TEST_CASE("micro-kernels of AVX-512", "[.avx512]") { check_here(detail::VectorUnit::Avx512, detail::NoFeature); }
TEST_CASE("micro-kernels of AVX-512 VNNI", "[.avx512vnni]") {
  check_here(detail::VectorUnit::Avx512, detail::Avx512Vnni);
}
TEST_CASE("micro-kernels of AVX-512 BF16", "[.avx512bf16]") {
  check_here(detail::VectorUnit::Avx512, detail::Avx512Bf16);
}
TEST_CASE("micro-kernels of AMX", "[.amx]") { check_here(detail::VectorUnit::Avx512, detail::Amx); }

TEST_CASE("micro-kernels of AMX, on a model", "[.amx_model]") {
  if (detail::host_cpu().unit != detail::VectorUnit::Avx512)
    return fmt::print("skipped: this machine has no AVX-512\n");
  const std::string model = std::filesystem::path(__FILE__).replace_filename("amx_model.h");
  for (const MicroKernel& kernel : detail::cpu::micro_kernels) {
    if (kernel.is_amx())
      check_micro_kernel({kernel,
                          {"cc", "-std=c11", "-fopenmp", "-fsanitize=address", "-include", model},
                          {"env", "ASAN_OPTIONS=detect_leaks=0"}});
  }
}

TEST_CASE("micro-kernels of Arm, under emulation", "[.neon_dot]") {
  if (!has_programs({"aarch64-linux-gnu-gcc", "qemu-aarch64"})) return;
  for (const MicroKernel& kernel : detail::cpu::micro_kernels) {
    if (kernel.unit == detail::VectorUnit::Neon)
      check_micro_kernel(
          {kernel, {"aarch64-linux-gnu-gcc", "-std=c11", "-O1", "-static"}, {"qemu-aarch64", "-cpu", "max"}});
  }
}

TEST_CASE("K is re-tiled with a dynamic count, for two products, and with other work beside them", "[c]") {
  const Module module(prim_func("beside", products_and_norms, {"A", "B", "C", "iterations"}));
  CHECK(occurrences(lower(module, "c -march=x86-64-v3").report(), "128 deep") == 2);
  const Executable executable(module, "c");
  const auto a = operand<int8_t>({40, 300}, 1);
  const auto b = operand<int8_t>({64, 300}, 2);
  for (const int iterations : {-1, 0, 5, 16, 38}) {
    INFO(iterations);
    Array<int32_t> c({40, 32});
    executable(a, b, c, iterations);
    check_elements(c, [&](int64_t i) {
      int32_t sum = -6;
      for (int64_t k = 0; k < std::min(8 * iterations, 300); ++k)
        sum += a[i / 32 * 300 + k] * (b[i % 32 * 300 + k] - 2 * b[(i % 32 + 32) * 300 + k] + 1);
      return sum;
    });
  }
}

TEST_CASE("sums that fall outside the result are skipped, also where one loop reads two products", "[c]") {
  const Module module =
      specialize(find_kernel("swiglu"), set<"N">(40), set<"K">(96), set<"BM">(32), set<"BN">(64), set<"BK">(32));
  const std::string script = LowerAndLegalize(module, "c").script();
  CHECK(occurrences(script, "let live_rows") == 2);
  const auto x = small_integers<bfloat16>({35, 96}, 1);
  const auto gate = array_of<bfloat16>({40, 96}, [](int64_t i) { return i % 96 == i / 96 ? 64 : 0; });
  const auto up = small_integers<bfloat16>({40, 96}, 3);
  Array<bfloat16> y({35, 40});
  const Executable executable(module, "c");
  executable(x, gate, up, y);
  // The gate is 64 times an element of x, whose sigmoid is 1 if that is positive, and otherwise makes the result tiny.
  for (int64_t i = 0; i < y.size(); ++i) {
    float sum = 0;
    for (int64_t k = 0; k < 96; ++k)
      sum += static_cast<float>(x[i / 40 * 96 + k]) * static_cast<float>(up[i % 40 * 96 + k]);
    const float expected = static_cast<bfloat16>(64 * std::max<float>(x[i / 40 * 96 + i % 40], 0) * sum);
    REQUIRE(std::abs(static_cast<float>(y[i]) - expected) < 1e-20F);
  }
}

TEST_CASE("dot products of bytes are right in portable code", "[c]") {
  const MicroKernel portable{"none", DType::Int8, 1, detail::VectorUnit::Portable, detail::NoFeature, ""};
  check_block_dots({portable});
  check_byte_dots<int8_t, int32_t, int16_t>({portable});
  check_byte_dots<uint8_t, uint32_t, uint16_t>({portable});
}

TEST_CASE("a CPU target is a base set and its features") {
  const Target target("c -march=x86-64-v4+amx+avx512vnni");
  CHECK(target.architecture() == "x86-64-v4");
  CHECK(target.str() == "c -march=x86-64-v4+avx512vnni+amx");
  CHECK(Target(R"({"kind": "c", "march": "armv8-a+dotprod"})").str() == "c -march=armv8-a+dotprod");
  CHECK(Target(Target("c -march=native").str()).str() == Target("c -march=native").str());
  check_contains(error_of([] { Target("c -march=x86-64-v3+amx").str(); }), {"unknown feature `amx`", "avxvnni"});
  check_contains(error_of([] { Target("c -march=generic+").str(); }), {"It has none"});
  check_contains(error_of([] { Target("c -march=native+amx").str(); }), {"Name a base set"});
}
