// Work that the C target shares or joins: blocks among threads, a packed B among blocks, and iterations along K.
#include <set>

#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"
#include "tile/check/host_data.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Dyn<"N"> N;

/// The kernel gives the interpreter's result on each count of threads. They are a pool that runs its tasks backwards,
/// one by one, and so the first of them steals all that it can; and then OpenMP's.
void check_on_threads(const Module& module, const Arguments& arguments) {
  const Executable executable(module, "c");
  const detail::HostData expected(arguments);
  detail::interpret_function(detail::ir_of(module), expected.arguments());
  for (const int threads : {1, 3, 16, 40, 0}) {
    const detail::HostData actual(arguments);
    const auto backwards = [](int count, const std::function<void(int)>& task) {
      for (int i = count; i-- > 0;) task(i);
    };
    set_cpu_pool(threads > 0 ? CpuPool{threads, backwards} : CpuPool());
    set_cpu_threads(threads > 0 ? 0 : 5);
    executable(actual.arguments());
    set_cpu_threads(0);
    const std::string difference = detail::first_difference(detail::ir_of(module), expected.arguments(),
                                                            actual.arguments(), [](DType) { return 0.0; });
    INFO(threads << " threads: " << difference);
    CHECK(difference.empty());
  }
}

std::string lowered_script(const Module& module) { return LowerAndLegalize(module, "c -march=x86-64-v3").script(); }
std::string report_of(const Module& module) { return lower(module, "c -march=x86-64-v3").report(); }

void count_visits(Tensor<int32_t, N> Visits) {
  for (auto block : Kernel(N)) Visits(block) += 1;
}

void one_long_loop(Tensor<int32_t, N> X, Tensor<int32_t, M, 301> Y) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(N)) X(i) += cast<int32_t>(i);
  for (auto block : Kernel(1))
    for (auto [i, j] : Parallel(M, 301)) Y(i, j) += X(i + j);
}

/// C += A * B, or with `gated` the product of two such. Each element must be written exactly once.
template <bool gated>
void added_product(Tensor<float, M, 512> A, Tensor<float, 512, N> B, Tensor<float, M, N> C) {
  for (auto block : Kernel(sm_count())) {
    for (auto [row, column] : Persistent(ceildiv(M, 32), ceildiv(N, 160))) {
      Shared<float, 32, 32> a;
      Shared<float, 32, 160> b;
      Shared<float, 32, 160> other;
      Fragment<float, 32, 160> acc;
      Fragment<float, 32, 160> gate;
      clear(acc);
      fill(gate, 1);
      for (auto k : Pipelined(16)) {
        copy(A(row * 32, k * 32), a);
        copy(B(k * 32, column * 160), b);
        gemm(a, b, acc);
        if constexpr (gated) {
          copy(B(k * 32, column * 160 + 1), other);
          gemm(a, other, gate);
        }
      }
      for (auto [i, j] : Parallel(32, 160))
        C(row * 32 + i, column * 160 + j) += gated ? acc(i, j) - gate(i, j) : +acc(i, j);
    }
  }
}

/// Blocks along x have the same B, whose rows a table picks.
void paged_product(Tensor<int8_t, M, 64> A, Tensor<int8_t, 8, 64, 64> Pages, Tensor<int32_t, 2, 5> Table,
                   Tensor<int32_t, 2, M, 64> C) {
  for (auto [bx, by] : Kernel(ceildiv(M, 32), 2)) {
    Shared<int8_t, 32, 64> a;
    Shared<int8_t, 64, 64> b;
    Fragment<int32_t, 32, 64> acc;
    copy(A(bx * 32, 0), a);
    clear(acc);
    for (auto k : Serial(bx + 3)) {
      copy(Pages(Table(by, k), All, All), b);
      gemm(a, b, acc, transpose_b);
      for (auto [i, j] : Parallel(32, 64)) acc(i, j) -= cast<int32_t>(k);
    }
    copy(acc, C(by, Slice(bx * 32, 32), All));
  }
}

enum class Loop : uint8_t { Conditional, Invariant, Sliced, Dequantised, Paged, StoredTwice, Broken, Stateful };

template <Loop loop>
void shallow_product(Tensor<float, 32, 208> A, Tensor<float, 32, 208> B, Tensor<int32_t, 13> Flags,
                     Tensor<float, 32, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<float, 32, 16> a;
    Shared<float, 32, 16> b;
    Shared<float, 32, 16> scaled;
    Fragment<float, 32, 32> acc;
    Fragment<float, 32, 64> wide;
    clear(acc);
    fill(wide, 1);
    for (auto k : Serial(13)) {
      copy(A(0, k * 16), a);
      const auto multiply = [&] {
        copy(B(0, k * 16), b);
        gemm(a, b, acc, transpose_b);
      };
      if constexpr (loop == Loop::Conditional) If(Flags(k) != 0, multiply);
      if constexpr (loop == Loop::Invariant)
        If(
            Flags(0) == 0, [&] { fill(wide, 2); }, multiply);
      if constexpr (loop == Loop::Sliced) {
        copy(B(0, k * 16), b);
        for (auto part : Unroll(2))
          gemm(a(All, Slice(part * 8, 8)), b(All, Slice(part * 8, 8)), wide(All, Slice(16, 32)), transpose_b);
      }
      if constexpr (loop == Loop::Dequantised) {
        copy(B(0, k * 16), b);
        for (auto [i, j] : Parallel(32, 16)) scaled(i, j) = b(31 - i, j) * cast<float>(Flags(k));
        gemm(a, scaled, acc, transpose_b);
      }
    }
    for (auto [i, j] : Parallel(32, 64)) C(i, j) = wide(i, j) + acc(i, j % 32);
  }
}

/// Loops whose gemms are not all of one product's consecutive parts.
template <Loop loop>
void irregular_product(Tensor<float, 32, 208> A, Tensor<float, 32, 208> B, Tensor<int32_t, 13> Flags,
                       Tensor<float, 32, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<float, 32, 16> a;
    Shared<float, 16, 32> b;
    Fragment<float, 32, 32> acc;
    Var<int32_t> flagged = 0;
    clear(acc);
    for (auto k : Serial(13)) {
      copy(A(0, k * 16), a);
      if constexpr (loop == Loop::StoredTwice) {
        for (auto i : Parallel(32)) a(i, k) = 2;
      }
      copy(B(Flags(k) % 3 * 16, k * 16), b);
      flagged += Flags(k);
      If(loop != Loop::Stateful || flagged % 4 != 3, [&] { gemm(a, b, acc); });
      if constexpr (loop == Loop::Broken) If(Flags(k) == 0, [] { Break(); });
    }
    copy(acc, C(0, 0));
  }
}

/// No counter tells where an iteration's weights are.
void packed_while(Tensor<int8_t, 32, 256> A, PackedTensor<int8_t, 32, 256> W, Tensor<int32_t, 32, 32> C) {
  for (auto block : Kernel(1)) {
    Shared<int8_t, 32, 32> a;
    Shared<int8_t, 32, 32> w;
    Fragment<int32_t, 32, 32> acc;
    Var<int32_t> k = 0;
    clear(acc);
    While([&] { return k < 256; },
          [&] {
            copy(A(0, k / 32 * 32), a);
            copy(W(0, k / 32 * 32), w);
            gemm(a, w, acc, transpose_b);
            k += 32;
          });
    copy(acc, C);
  }
}

/// Each round writes more columns of sums that all rounds add to.
void growing_output(Tensor<float, 8, 8> A, Tensor<float, 8, 192> B, Tensor<float, 3, 8, 192> C) {
  for (auto block : Kernel(1)) {
    Shared<float, 8, 8> a;
    Shared<float, 8, 192> b;
    Fragment<float, 8, 192> acc;
    copy(A, a);
    copy(B, b);
    clear(acc);
    for (auto round : Serial(3)) {
      for (auto twice : Serial(2)) gemm(a, b, acc);
      for (auto [i, j] : Parallel(8, 192)) C(round, i, j + 128 - round * 64) = acc(i, j);
    }
  }
}

}  // namespace

TEST_CASE("every block runs once, on any count of threads", "[c]") {
  const Module module(prim_func("visits", count_visits, {"Visits"}));
  for (const int blocks : {1, 2, 16, 17, 41, 5003}) {
    Array<int32_t> visits({blocks});
    check_on_threads(module, Arguments::of(visits));
  }
}

TEST_CASE("threads share a block that is one long loop", "[c]") {
  const Module module(prim_func("long", one_long_loop, {"X", "Y"}));
  CHECK(occurrences(lowered_script(module), "block_part") == 2);
  Array<int32_t> x({140001});
  Array<int32_t> y({250, 301});
  check_on_threads(module, Arguments::of(x, y));
}

TEST_CASE("threads share the columns of a block's products", "[c]") {
  for (const auto kernel : {added_product<false>, added_product<true>}) {
    const Module module(prim_func("added", kernel, {"A", "B", "C"}));
    CHECK(occurrences(lowered_script(module), "block_part") == 1);
    check_contains(report_of(module), {"packed and kept"});
    auto c = small_integers<float>({33, 230}, 3);
    check_on_threads(module,
                     Arguments::of(small_integers<float>({33, 512}, 1), small_integers<float>({512, 230}, 2), c));
  }
}

TEST_CASE("a thread keeps a packed B for its next blocks, but not for the next call", "[c]") {
  const Module module(prim_func("paged", paged_product, {"A", "Pages", "Table", "C"}));
  check_contains(report_of(module), {"packed and kept"});
  for (const uint64_t seed : {1, 2}) {
    Array<int32_t> c({2, 70, 64});
    check_on_threads(module,
                     Arguments::of(small_integers<int8_t>({70, 64}, 3), small_integers<int8_t>({8, 64, 64}, seed),
                                   array_of<int32_t>({2, 5}, [](int64_t i) { return i * 3 % 9; }), c));
  }
}

TEST_CASE("K is re-tiled under conditions, on slices, in pages, through other tiles and before a Break", "[c]") {
  for (const auto& [kernel, depth] :
       {std::pair(&shallow_product<Loop::Conditional>, "128 deep"),
        std::pair(&shallow_product<Loop::Invariant>, "208 deep"), std::pair(&shallow_product<Loop::Sliced>, "208 deep"),
        std::pair(&shallow_product<Loop::Dequantised>, "208 deep"),
        std::pair(&irregular_product<Loop::Paged>, "208 deep"),
        std::pair(&irregular_product<Loop::StoredTwice>, "208 deep"),
        std::pair(&irregular_product<Loop::Broken>, "256 deep"),
        std::pair(&irregular_product<Loop::Stateful>, "208 deep")}) {
    const Module module(prim_func("shallow", kernel, {"A", "B", "Flags", "C"}));
    check_contains(report_of(module), {depth, "K is re-tiled"});
    for (const int skipped : {0, 9}) {
      Array<float> c({32, 64});
      const auto flags = array_of<int32_t>({13}, [&](int64_t i) { return i == skipped ? 0 : 1 + i % 3; });
      check_on_threads(
          module, Arguments::of(small_integers<float>({32, 208}, 1), small_integers<float>({32, 208}, 2), flags, c));
    }
  }
}

TEST_CASE("generated loops of gemms are right in each form of K re-tiling", "[c]") {
  std::set<std::string> unseen{"waiting: ", "ran: ", "slot = for", "let page"};
  for (uint64_t seed = 0; seed < 24; ++seed) {
    INFO("seed " << seed);
    const Case generated = generate_with_gemm_loops(seed, seed % 2 == 0 ? DType::Float : DType::Int8);
    const Module module = detail::module_of(detail::specialized(generated.function, {}));
    const std::string script = lowered_script(module);
    std::erase_if(unseen, [&](const std::string& mark) { return occurrences(script, mark) > 0; });
    check_on_threads(module, generated.data.arguments());
  }
  CHECK(unseen.empty());
}

TEST_CASE("K re-tiling never copies weights that were packed ahead", "[c]") {
  const Module module(prim_func("packed_while", packed_while, {"A", "W", "C"}));
  const std::string report = lower(module, "c -march=x86-64-v4+avx512vnni").report();
  check_contains(report, {"32 deep, with B packed ahead"});
  CHECK(occurrences(report, "K is re-tiled") == 0);
}

TEST_CASE("sums that only a later round writes are not skipped", "[c]") {
  Array<float> c({3, 8, 192});
  check_on_threads(Module(prim_func("growing", growing_output, {"A", "B", "C"})),
                   Arguments::of(small_integers<float>({8, 8}, 1), small_integers<float>({8, 192}, 2), c));
}
