// The seam between the passes and a back end: a made-up GPU, with other warps and no atoms, goes through both phases.
#include <filesystem>
#include <set>

#include "../testing.hpp"
#include "tile/engine/gpu_phases.hpp"
#include "tile/support/files.hpp"

using namespace tile;
using namespace tile::detail;
using namespace tile::testing;

namespace {

template <int64_t lanes>
struct PlainGpu {
  static GpuCapabilities capabilities(const Target& /*target*/, const PassSwitches& /*switches*/) {
    GpuCapabilities gpu;
    gpu.architecture = "the plain GPU";
    gpu.memory = {.title = "Shared memory", .alignment = 16, .largest_local = INT64_MAX, .limit = 32768};
    gpu.has_layouts = true;
    gpu.warp_width = lanes;
    gpu.warpgroup_warps = 1;
    gpu.most_threads = 256;
    gpu.registers = {.per_block = 16384, .per_thread = 128, .step = 4, .least = 16, .spill_bytes = 4096};
    return gpu;
  }
  static Optional<Block> lower(const Stmt& /*stmt*/, const RegisterFile& /*registers*/,
                               const SharedLayouts& /*layouts*/) {
    return std::nullopt;
  }
};

/// The target names the GPU that has every instruction, so a pass that asked it and not the back end would use some.
template <GpuBackend Gpu>
Function lowered_for(const Module& module) {
  const PassContext context;
  PassRunner run(module, forms_of(Stage::Specialized), Phase::LowerAndLegalize, context);
  legalize_for_gpu<Gpu>(run, "cuda -arch=sm_90");
  optimize_for_gpu<Gpu>(run);
  return ir_of(run.finish(Stage::Optimized, forms_of(Stage::Optimized)));
}

void sum_of_64(Tensor<float, 64> X, Tensor<float, 1> Y) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(64))) reduce_sum<0>(X, Y);
}

void small_matmul(Tensor<half, 64, 64> A, Tensor<half, 16, 64> B, Tensor<float, 64, 16> C) {
  for ([[maybe_unused]] auto block : Kernel(1, threads(128))) {
    Shared<half, 64, 16> a;
    Shared<half, 16, 16> b;
    Fragment<float, 64, 16> acc;
    clear(acc);
    for (auto k : Pipelined(4, stages(3))) {
      copy(A(0, k * 16), a);
      copy(B(0, k * 16), b);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, C);
  }
}

template <int64_t lanes>
void check_reduction(const std::vector<int64_t>& butterfly, int64_t warps) {
  INFO("warps of " << lanes);
  const Function lowered = lowered_for<PlainGpu<lanes>>(specialize(prim_func("sum", sum_of_64, {"X", "Y"})));
  std::vector<int64_t> masks;
  int64_t shared_results = 0;
  walk(lowered.body, [&](const Stmt& stmt) {
    if (const auto* shuffle = stmt.as<Shuffle>()) {
      CHECK(shuffle->lanes == lanes);
      masks.push_back(integer_of(shuffle->lane));
    }
    if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && tile->buffer->scope == Scope::Shared)
      shared_results += element_count(*tile);
  });
  CHECK(masks == butterfly);
  CHECK(shared_results == (warps > 1 ? warps : 0));
}

template <int64_t lanes>
void check_gemm() {
  INFO("warps of " << lanes);
  const Module module = specialize(prim_func("matmul", small_matmul, {"A", "B", "C"}));
  const Function lowered = lowered_for<PlainGpu<lanes>>(module);
  check_contains(join(lowered.report, "\n", [](const Note& note) { return note.text; }),
                 {"gemm falls back to scalar multiply-adds", "the plain GPU has no asynchronous copies"});
  std::set<std::string> instructions;
  walk(lowered.body, [&](const Stmt& stmt) {
    if (GpuInstructions::holds(stmt)) instructions.insert(stmt.keyword());
  });
  INFO(join(instructions, ", "));
  CHECK(instructions.empty());

  // The simulator's warps have 32 lanes, but this code has nothing that depends on them.
  Array<half> a = small_integers<half>({64, 64}, 1);
  Array<half> b = small_integers<half>({16, 64}, 2);
  Array<float> c({64, 16});
  simulate_lowered(ir_of(module), lowered, Arguments::of(a, b, c));
  check_elements(c, [&](int64_t index) { return product_element(a, b, index); });
}

}  // namespace

TEST_CASE("a reduction shuffles within the back end's warps") {
  check_reduction<16>({1, 2, 4, 8}, 4);
  check_reduction<64>({1, 2, 4, 8, 16, 32}, 1);
}

TEST_CASE("a gemm falls back, and is right, on a back end without atoms") {
  check_gemm<16>();
  check_gemm<64>();
}

TEST_CASE("no shared pass or printer asks which kind of target it has") {
  int64_t files = 0;
  for (const std::string folder : {"analysis", "passes", "gpu", "engine", "backend/print"}) {
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(TILE_SOURCE_FOLDER "/include/tile/" + folder)) {
      if (!entry.is_regular_file()) continue;
      INFO(entry.path());
      const std::string text = read_file(entry.path());
      for (const char* question : {"is_cuda(", "gpu_of(", "cpu_of("}) CHECK(occurrences(text, question) == 0);
      ++files;
    }
  }
  CHECK(files > 50);
}
