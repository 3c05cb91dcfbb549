// The shape of printed C.
#include "c_kernels.hpp"
#include "tile/support/process.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::c_kernels;

namespace {

const char* const avx2 = "c -march=x86-64-v3";

/// The first block's function.
std::string body_of(const std::string& source) {
  const size_t first = source.find("static void tile_block_0");
  return source.substr(first, source.find("\n}\n", first) - first);
}

template <class T, ProductForm form>
Module lowered_product(const Target& target) {
  return lower(Module(prim_func("product", product<T, float, form>, {"A", "B", "C"})), target);
}

void staged_sum(Tensor<float, 8, 64> A, Tensor<half, 8, 64> B, Tensor<float, 8, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<float, 8, 64> a;
    Shared<float, 8, 64> b;
    Fragment<float, 8, 64> c;
    copy(A, a);
    copy(B, b);
    for (auto [i, j] : Parallel(8, 64)) c(i, j) = a(i, j) + b(i, j);
    copy(c, C);
  }
}

template <bool overwrites>
void renamed(Tensor<float, 64> A, Tensor<float, 64> B) {
  for (auto block : Kernel(1)) {
    Fragment<float, 64> first{"first"};
    Shared<float, 64> second{"second"};
    copy(A, first);
    copy(first, second);
    if (overwrites) first(3) = 100;
    for (auto i : Parallel(64)) B(i) = second(63 - i) + first(i / 2);
  }
}

void shifted_exp(Tensor<float, N> X, Tensor<float, N> Y) {
  for (auto block : Kernel(ceildiv(N, 1000)))
    for (auto i : Parallel(1000)) Y(block * 1000 + i) = exp(X(block * 1000 + i - 3));
}

void histogram(Tensor<int32_t, 64> ids, Tensor<int32_t, 8> counts) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(64)) atomic_add(counts(ids(i)), 1);
}

}  // namespace

TEST_CASE("C is the default target, and has the promised entry point") {
  check_contains(compile_kernel_source(find_kernel("add")),
                 {"int32_t add_kernel(const half* A, const half* B, half* C)", "vector_size(16)", "omp parallel"});
  check_contains(compile_kernel_source(find_kernel("matmul"), set<"N">(8), set<"K">(8)),
                 {"matmul_kernel(const bfloat16* A, const bfloat16* B, bfloat16* C, int64_t M)"});
}

TEST_CASE("plain c names no instruction set", "[c]") {
  const std::string source = compile_kernel_source(find_kernel("cpu_attention"), set<"dim">(64));
  for (const char* word : {"__asm__", "#error", "-march", "vector_size(32)"}) CHECK(occurrences(source, word) == 0);
}

TEST_CASE("a gemm's register tile follows the processor", "[c]") {
  const auto report = [](const Target& target) {
    return lowered_product<float, ProductForm{96, 256, 64}>(target).report();
  };
  check_contains(report("c"), {"register tiles of 6 x 8, 128 deep, with B packed"});
  check_contains(report(avx2), {"register tiles of 6 x 16, 128 deep, with B packed"});
  check_contains(report("c -march=x86-64-v4"), {"register tiles of 6 x 64, 128 deep, with B packed"});
  check_contains(report("c -march=armv8-a"), {"register tiles of 6 x 16, 128 deep, with B packed"});
}

TEST_CASE("narrow operands widen as they are packed, and get no tiles of their own", "[c]") {
  const std::string body = body_of(
      print_source(lowered_product<half, ProductForm{.rows = 96, .columns = 256, .depth = 64, .trips = 8}>(avx2)));
  check_contains(body, {"float* const __restrict__ b_packed", "float* const __restrict__ a_strip",
                        "from_half(*(const tile_halfx8*)&B[", "tile_prefetch_254(B"});
  CHECK(occurrences(body, "half* const") == 0);
}

TEST_CASE("4-bit operands widen in vectors as they are packed", "[c]") {
  const PrimFunc kernel = prim_func("quantized", quantized_product<int4_t>, {"A", "W", "scales", "C"});
  const Module lowered = lower(Module(kernel), avx2);
  CHECK(occurrences(lowered.report(), "stays scalar") == 0);
  check_contains(print_source(lowered), {"b_packed"});
  CHECK(occurrences(print_source(lowered), "widened") == 0);
}

TEST_CASE("shallow trips of one product become deeper ones", "[c]") {
  const auto report = [](const PrimFunc& kernel) { return lower(Module(kernel), avx2).report(); };
  check_contains(report(prim_func("plain", shallow_products<Trips::Plain>, {"A", "B", "C"})), {"40 deep"});
  check_contains(report(prim_func("scaled", shallow_products<Trips::Scaled>, {"A", "B", "C"})), {"40 deep"});
}

TEST_CASE("thin products skip the packing", "[c]") {
  check_contains(lowered_product<float, ProductForm{16, 256, 64}>(avx2).report(), {"with B read in place"});
  check_contains(lowered_product<half, ProductForm{1, 256, 64, false, true}>(avx2).report(), {"dot products"});
}

TEST_CASE("loops over one tile fuse, and the tiles between them vanish", "[c]") {
  const std::string body = body_of(compile_kernel_source(prim_func("staged", staged_sum, {"A", "B", "C"}), avx2));
  CHECK(occurrences(body, "for (") == 2);
  CHECK(occurrences(body, "tile_scratch") == 0);
  const std::string softmax = body_of(compile_kernel_source(find_kernel("cpu_softmax"), avx2, set<"N">(4096)));
  CHECK(occurrences(softmax, "< 128; ++") == 2);  // the two that reduce, four vectors at a time
  CHECK(occurrences(softmax, "< 512; ++") == 2);  // the last, with streaming and without
}

TEST_CASE("a copy that only renames a tile vanishes, unless its source changes", "[c]") {
  const auto check = [](const PrimFunc& kernel, bool overwrites) {
    CHECK((occurrences(compile_kernel_source(kernel), "second") > 0) == overwrites);
    Array<float> b({64});
    jit(kernel, "c")(counting<float>({64}), b);
    check_elements(b, [&](int64_t i) { return 63 - i + (overwrites && i / 2 == 3 ? 100 : i / 2); });
  };
  check(prim_func("renamed", renamed<false>, {"A", "B"}), false);
  check(prim_func("renamed", renamed<true>, {"A", "B"}), true);
}

TEST_CASE("a loop's interior has no guards, and its edges are masked", "[c]") {
  const std::string body = body_of(compile_kernel_source(prim_func("shifted", shifted_exp, {"X", "Y"}), avx2));
  const size_t interior = body.find("for (");
  const size_t edges = body.find("for (", interior + 1);
  REQUIRE(edges != std::string::npos);
  const std::string inside = body.substr(interior, edges - interior);
  check_contains(inside, {"tile_floatx8_exp(*(const tile_floatx8*)&X["});
  for (const char* word : {"if (", "?", "_where", "N"}) CHECK(occurrences(inside, word) == 0);
  check_contains(body.substr(edges), {"tile_floatx8_exp(", "load_where(", "store_where("});
}

TEST_CASE("the report says why a loop stays scalar", "[c]") {
  check_contains(lower(Module(prim_func("histogram", histogram, {"ids", "counts"})), "c").report(),
                 {"stays scalar", "atomic"});
}

TEST_CASE("the examples build without warnings as C11 and as C++, with and without OpenMP", "[tools]") {
  const detail::TemporaryFolder folder;
  for (const Module& module :
       {Module(find_kernel("add")), specialize(find_kernel("matmul"), set<"N">(100), set<"K">(100)),
        specialize(find_kernel("attention"), set<"heads">(2), set<"dim">(64))}) {
    detail::write_file(folder.file("kernel.c"), print_source(lower(module, "c")));
    for (const char* openmp : {"-fopenmp", "-fno-openmp"}) {
      for (std::vector<std::string> command : {std::vector<std::string>{"cc", "-std=c11"}, {TILE_CXX, "-x", "c++"}}) {
        command.insert(command.end(),
                       {openmp, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", folder.file("kernel.c")});
        const detail::ProcessResult result = detail::run_process(command);
        INFO(result.errors);
        CHECK(result.succeeded());
      }
    }
  }
}

TEST_CASE("the examples for a CPU are right on ragged sizes", "[c]") {
  const auto check = [](const char* name, Array<float>& result, const auto&... arguments) {
    INFO(name);
    Array<float> expected(result.shape());
    interpret(find_kernel(name), arguments..., expected, set<"BM">(24), set<"BN">(32));
    jit(find_kernel(name), "c")(arguments..., result, set<"BM">(24), set<"BN">(32));
    check_elements(
        result, [&](int64_t i) { return expected[i]; }, 1e-5, 1e-5);
  };
  Array<float> out({2, 50, 16});
  check("cpu_attention", out, normal<float>(out.shape(), 1), normal<float>(out.shape(), 2),
        normal<float>(out.shape(), 3));
  Array<float> c({30, 45});
  check("cpu_matmul_relu", c, normal<float>({30, 70}, 1), normal<float>({45, 70}, 2));

  const auto x = normal<float>({3, 333}, 1);
  const auto weight = normal<float>({333}, 2);
  const auto row_sum = [&](int64_t i, double (*term)(double)) {
    return std::accumulate(&x[i / 333 * 333], &x[i / 333 * 333] + 333, 0.0,
                           [&](double sum, float value) { return sum + term(value); });
  };
  Array<float> y(x.shape());
  jit(find_kernel("cpu_softmax"), "c")(x, y);
  check_elements(
      y, [&](int64_t i) { return std::exp(x[i]) / row_sum(i, std::exp); }, 2e-6);
  jit(find_kernel("cpu_rms_norm"), "c")(x, weight, y);
  check_elements(
      y,
      [&](int64_t i) {
        return x[i] * weight[i % 333] / std::sqrt(row_sum(i, [](double v) { return v * v; }) / 333 + 1e-6);
      },
      2e-6);
}
