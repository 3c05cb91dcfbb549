// What the generated CUDA is made of. Other tests show that it is right.
#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;

Module large_matmul() { return specialize(find_kernel("matmul"), set<"N">(4096), set<"K">(4096)); }
std::string source_for(const Module& module, const Target& target) { return print_source(lower(module, target)); }

constexpr Const<"few"> few;

TILE_KERNEL(doubled_by_few, Tensor<float, 32, 32> X) {
  for (auto block : Kernel(1, threads(few))) {
    Fragment<float, 32, 32> x;
    copy(X(block, 0), x);
    for (auto [i, j] : Parallel(32, 32)) X(i, j) = 2 * x(i, j);
  }
}

TILE_KERNEL(doubled_by_one, Tensor<float, 16, 40, 3> X) {
  for (auto block : Kernel(1, threads(1))) {
    Fragment<float, 16, 40, 3> x;
    copy(X(block, 0, 0), x);
    for (auto [i, j, k] : Parallel(16, 40, 3)) X(i, j, k) = 2 * x(i, j, k);
  }
}

TILE_KERNEL(first_rows_doubled, Scalar<int32_t> count, Tensor<float, 64, 64> X, Tensor<float, 64, 64> Y) {
  for (auto block : Kernel(1)) {
    for (auto [i, j] : Parallel(64, 64))
      If(
          block + i < count, [&] { Y(i, j) = 2 * X(i, j); }, [&] { Y(i, j) = -1; });
  }
}

TILE_KERNEL(windowed_product, Scalar<int32_t> count, Tensor<half, 128, 256> A, Tensor<half, 256, 64> B,
            Tensor<float, 128, 64> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 128, 64> a{"a"};
    Shared<half, 64, 64> b{"b"};
    Fragment<float, 128, 64> c;
    clear(c);
    for (auto k : Pipelined(4, stages(3))) {
      copy(window<0>(A, 0, count)(block, k * 64), a);
      copy(B(k * 64, 0), b);
      gemm(a, b, c);
    }
    copy(c, C(0, 0));
  }
}

}  // namespace

TEST_CASE("the entry point has the promised name and parameters, and no includes") {
  const std::string source = compile_kernel_source(find_kernel("add"), "cuda");
  check_contains(source, {"extern \"C\" __global__ void __launch_bounds__(64) add_kernel(const half_t* __restrict__ "
                          "A, const half_t* __restrict__ B, half_t* __restrict__ C)",
                          "cuda -arch=sm_80"});
  CHECK(occurrences(source, "#include") == 0);
  CHECK(occurrences(source, "if (") == 0);
}

TEST_CASE("each architecture gets its own instructions") {
  check_contains(source_for(large_matmul(), "cuda -arch=sm_90"),
                 {"cp.async.bulk.tensor.2d", "mbarrier.try_wait", "wgmma.mma_async.sync.aligned.m64n256k16",
                  "wgmma.wait_group.sync.aligned 1", "stmatrix"});
  for (const Target target : {"cuda -arch=sm_80", "cuda -arch=sm_89"}) {
    const std::string source = source_for(large_matmul(), target);
    check_contains(source, {"cp.async.cg.shared.global", "ldmatrix", "mma.sync.aligned.m16n8k16", "*(uint4*)&C["});
    CHECK(occurrences(source, "wgmma") == 0);
  }
  const Module turing = lower(large_matmul(), "cuda -arch=sm_75");
  CHECK(occurrences(print_source(turing), "cp.async") == 0);
  check_contains(turing.report(),
                 {"falls back to scalar multiply-adds, because of bfloat16 on sm_75", "no asynchronous copies"});
}

TEST_CASE("stages that do not fit are given up and reported, and tiles that do not fit are an error") {
  check_contains(lower(large_matmul(), "cuda -arch=sm_86").report(),
                 {"matmul.cpp:20: the loop has 2 stages instead of 3"});
  const Module huge = specialize(find_kernel("matmul"), set<"N">(64), set<"K">(4096), set<"BK">(512));
  check_contains(error_of([&] { lower(huge, "cuda"); }),
                 {"needs 393216 bytes of shared memory, but sm_80 has 166912", "matmul.cpp:15 (262144 bytes)"});
}

TEST_CASE("softmax reads 16 bytes at a time, once, and reduces by shuffles") {
  const std::string source = compile_kernel_source(find_kernel("softmax"), "cuda", set<"N">(4096));
  check_contains(source, {"= *(const uint4*)&X[", "*(uint4*)&Y[", "__shfl_xor_sync"});
  CHECK(occurrences(source, "X[") == 1);
  CHECK(occurrences(source, "if (bx") == 0);
}

TILE_KERNEL(assured, Tensor<float, M> X) {
  require(M % 512 == 0);
  for (auto block : Kernel(M / 512)) {
    annotate_l2_hit_ratio(X, 0.5);
    for (auto i : Parallel(512)) X(block * 512 + i) *= 2;
  }
}

TEST_CASE("a requirement removes guards, and indices that fit are 32-bit") {
  const std::string source = compile_kernel_source(assured, "cuda");
  CHECK(occurrences(source, "if (") == 0);
  CHECK(occurrences(source, "(long long)") == 0);
  check_contains(source, {"// Assumes M % 512 == 0"});
}

TEST_CASE("a request for L2 becomes the launch's, on GPUs that have such a window", "[ways]") {
  check_contains(LowerAndLegalize(assured, "cuda").script(),
                 {"threads: 128, l2_tensor: X[0], l2_hit_ratio: float(0.5))"});
  CHECK(occurrences(LowerAndLegalize(assured, "cuda -arch=sm_75").script(), "l2_tensor") == 0);
  on_every_way([](const Way& way) {
    auto x = counting<float>({1024});
    run(way, assured, x);
    check_elements(x, [](int64_t i) { return 2 * i; });
  });
}

TEST_CASE("the phases run in order, and the same kernel always prints the same source") {
  const Target target = "cuda -arch=sm_90";
  const Module legal = LowerAndLegalize(large_matmul(), target);
  CHECK(occurrences(legal.script(), "gemm(") + occurrences(legal.script(), "offset:") == 0);
  const Module optimized = OptimizeForTarget(legal, target);
  check_contains(optimized.script(), {" barrier()", "memory_bytes: "});
  CHECK(print_source(optimized) == source_for(large_matmul(), target));
  check_contains(error_of([&] { print_source(legal); }), {"both phases"});
  check_contains(error_of([&] { OptimizeForTarget(legal, "c"); }), {"same target"});
  check_contains(error_of([&] { LowerAndLegalize(legal, target); }), {"not lowered yet"});
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const auto printed = [&] {
      return source_for(detail::module_of(detail::specialized(generate(seed).function, {})), target);
    };
    CHECK(printed() == printed());
  }
}

TEST_CASE("the examples compile with no spills and no serialised wgmma", "[nvrtc][.]") {
  for (const Target target : {"cuda -arch=sm_80", "cuda -arch=sm_90"}) {
    for (const Module& module :
         {large_matmul(), specialize(find_kernel("attention"), set<"heads">(16), set<"dim">(128)),
          specialize(find_kernel("softmax"), set<"N">(8192))}) {
      const Executable executable(module, target);
      check_contains(executable.build_log(), {" 0 bytes stack frame, 0 bytes spill stores"});
      CHECK(occurrences(executable.build_log(), "serialized") == 0);
      check_contains(executable.inspect_source("ptx"), {fmt::format(".target {}", target.architecture())});
    }
  }
}

TEST_CASE("loops over a fragment that no thread's registers could hold are not unrolled") {
  const auto rolled_loops = [](int threads) {
    const std::string source = compile_kernel_source(doubled_by_few, "cuda -arch=sm_90", set<"few">(threads));
    return occurrences(source, "for (") - occurrences(source, "#pragma unroll\n");
  };
  CHECK(rolled_loops(32) == 0);
  CHECK(rolled_loops(1) > 0);
}

TEST_CASE("a loop around a rolled loop over such a fragment is not unrolled either") {
  const std::string source = compile_kernel_source(doubled_by_one, "cuda -arch=sm_90");
  CHECK(occurrences(source, " < 16; ") == 2);
  CHECK(occurrences(source, "#pragma unroll\n") == occurrences(source, " < 3; "));
}

TEST_CASE("a branch on the row keeps vector accesses", "[ways]") {
  const std::string source = compile_kernel_source(first_rows_doubled, "cuda");
  CHECK(occurrences(source, "*(const uint4*)&X[") == 1);
  CHECK(occurrences(source, "*(uint4*)&Y[") == 1);
  CHECK(occurrences(source, "Y[") == 1);
  on_every_way([](const Way& way) {
    Array<float> x = counting<float>({64, 64});
    Array<float> y({64, 64});
    run(way, first_rows_doubled, 17, x, y);
    check_elements(y, [](int64_t i) { return i / 64 < 17 ? 2 * i : -1; });
  });
}

TEST_CASE("the rows that TMA loads from outside a window are mended with vectors") {
  const std::string source = compile_kernel_source(windowed_product, "cuda -arch=sm_90");
  check_contains(source, {"tile_tma_load_2d(tile_address(a, ", "*(uint4*)&a["});
  CHECK(occurrences(source, "  a[") == 0);
}
