// Constants that the compiler chooses: in calls, exports, records and the disk cache. The kernels tell their choice.
#include "exported.hpp"
#include "kernels.hpp"
#include "tile/runtime/lowering_cache.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

namespace {

constexpr Const<"width"> width;

/// Each block has much to do before its first element, and much for each. So few suit narrow blocks, and many wide
/// ones.
void add_sums(const Tensor<float, M>& X, const Tensor<float, 256>& Table, const Tensor<int32_t, 1>& Used) {
  annotate_candidates(width, {256, 8, 8192, 5});
  require(width % 8 == 0);
  for (auto block : Kernel(ceildiv(M, width))) {
    Var<float> total = 0;
    for (auto round : Serial(256))
      for (auto k : Serial(256)) total += Table(k) * Table(round);
    for (auto i : Parallel(width))
      for (auto k : Serial(256)) X(block * width + i) += total * Table(k);
    If(block == 0, [&] { Used(0) = width; });
  }
}

TILE_KERNEL(summed, Tensor<float, M> X, Tensor<float, 256> Table, Tensor<int32_t, 1> Used) { add_sums(X, Table, Used); }

TILE_KERNEL(with_scratch, Tensor<float, M> X, [[maybe_unused]] Workspace<float, width> W, Tensor<float, 256> Table,
            Tensor<int32_t, 1> Used) {
  add_sums(X, Table, Used);
}

TILE_KERNEL(tied, Tensor<float, M> X, Tensor<float, 256> Table, Tensor<int32_t, 1> Used) {
  require(M % (width / 256) == 0);
  add_sums(X, Table, Used);
}

constexpr int64_t few = 3;
constexpr int64_t many = 300'000;

/// Checks the result, and gives the width that made it.
template <class Run>
int width_for(int64_t count, const Run& run) {
  Array<float> x({count});
  auto table = filled<float>({256}, 0);
  table[7] = 2;
  Array<int32_t> used({1});
  run(x, table, used);
  check_elements(x, [](int64_t) { return 8; });
  return used[0];
}

struct OwnCache : detail::TemporaryFolder {
  Setting setting{"TILE_CACHE_DIR", file("cache")};

  int64_t entries() const {
    return std::distance(std::filesystem::directory_iterator(file("cache")), std::filesystem::directory_iterator());
  }
};

const Target portable("c -march=generic");

}  // namespace

TEST_CASE("each call gets the variant for its size, and a keyword fixes it") {
  const JitKernel run = jit(summed, portable);
  for (int round = 0; round < 2; ++round) {
    CHECK(width_for(few, run) == 8);
    CHECK(width_for(many, run) == 8192);
  }
  CHECK(run.specialization_count() == 1);
  for (const int fixed : {8, 24})
    CHECK(width_for(2000, [&](auto&... tensors) { run(tensors..., width = fixed); }) == fixed);
  CHECK(width_for(few, [](auto&... tensors) { interpret(summed, tensors...); }) == 256);
  CHECK(describe(estimate(summed, portable, set<"M">(many)).constants) == "width=8192");
}

TEST_CASE("after load no call builds anything") {
  const Executable exe = compile(summed, portable);
  const JitKernel first = jit(summed, portable);
  const JitKernel second = jit(with_scratch, portable);
  exe.load(Device::host());
  load_all({{first}, {second}, {first, width = 16}}, Device::host());
  CHECK(exe.variant_count() > 1);
  CHECK(first.specialization_count() == 2);
  check_contains(exe.report(), {"Variants\n  0: width=8192", "M to ", "us, bound by "});

  const Setting no_cache("TILE_CACHE_MIB", "0");
  const Setting no_compiler("CC", "false");
  for (const int64_t count : {few, int64_t{2000}, many}) {
    CHECK(width_for(count, first) == width_for(count, exe));
    CHECK(width_for(count, second) == width_for(count, exe));
  }
  check_contains(error_of([&] { load_all({{jit(summed, portable)}}, Device::host()); }), {"`false` failed"});
  check_contains(error_of([&] { load_all({{first}}, Device::cuda()); }), {"cannot be loaded on a GPU"});
}

TEST_CASE("C lowers only the variants that are called, and replaces one that fails") {
  int lowered = 0;
  bool refuses = false;
  PassContext context;
  context.passes.push_back({Phase::LowerAndLegalize, "refuse_narrow", [&](const Module& module) {
                              if (!refuses) ++lowered;
                              if (refuses && module.script().find("parallel(extents: [8])") != std::string::npos)
                                detail::fail({}, "too narrow");
                              return module;
                            }});
  CHECK(width_for(few, jit(summed, portable.with(context))) == 8);
  CHECK(lowered == 1);
  refuses = true;
  CHECK(width_for(few, jit(summed, portable.with(context))) > 8);
}

TEST_CASE("whether a call is valid never depends on the choice") {
  const Executable exe = compile(with_scratch, portable);
  Array<float> scratch({8});
  const auto with_workspace = [&](const auto& callee) {
    return width_for(few, [&](auto& x, auto&... rest) { callee(x, scratch, rest...); });
  };
  check_contains(error_of([&] { with_workspace(exe); }), {"compiled to choose `width`, which shapes `W`"});
  CHECK(with_workspace(jit(with_scratch, portable)) == 8);
  check_contains(error_of([&] { width_for(few, [&](auto&... tensors) { exe(tensors..., width = 8); }); }),
                 {"compiled to choose `width` itself"});
  check_contains(error_of([&] { exe(1, 2, 3); }), {"must be a tensor"});
  check_contains(error_of([&] { exe(); }), {"takes 4 arguments"});
  CHECK(width_for(few, jit(tied, portable)) == 256);
}

TEST_CASE("an export carries the variants and the rule") {
  const ExportedLibrary library({summed, with_scratch}, {"--target=c -march=generic"});
  const Executable exe = compile(summed, portable);
  check_contains(library.header, {"// W: scratch, which must be NULL", "summed_run(void* X, const void* Table"});
  for (const int64_t count : {int64_t{1}, few, int64_t{640}, int64_t{641}, int64_t{5000}, many}) {
    const auto exported_call = [&](auto& x, auto& table, auto& used) {
      CHECK(library.call("with_scratch_run", x.data(), nullptr, table.data(), used.data(), count) == "success");
    };
    CHECK(width_for(count, exported_call) == width_for(count, exe));
  }
  std::vector<float> memory(1024);
  check_contains(library.call("with_scratch_run", memory.data(), &memory[8], &memory[512], &memory[1000], few),
                 {"chooses the shape of `W`"});
  check_contains(library.call("summed_run", memory.data(), &memory[512], &memory[1000], int64_t{-1}), {"negative"});
}

TEST_CASE("autotune tries the kernel's candidates, and its record overrides the model") {
  const OwnCache cache;
  std::vector<TuningTrial> trials;
  width_for(few, [&](auto&... tensors) { trials = autotune(summed, tensors...).trials; });
  CHECK(trials.size() == 3);
  width_for(few, [&](auto&... tensors) { CHECK(autotune(summed, {}, tensors...).trials.empty()); });

  const std::string path = cache.file("cache/tuning-1.txt");
  std::string records = detail::read_file(path);
  check_contains(records, {R"("shapes": "M=3")"});
  const size_t winner = records.find("width=");
  detail::write_file(path, records.replace(winner, records.find('"', winner) - winner, "width=8192"));
  CHECK(width_for(few, jit(summed, "c")) == 8192);
  CHECK(width_for(few + 1, jit(summed, "c")) != 8192);
  CHECK(width_for(few, jit(summed, portable)) == 8);
}

TEST_CASE("a warm process finds the plan and the lowered code, and still has the report") {
  const OwnCache cache;
  const Executable cold = compile(summed, portable);
  cold.load(Device::host());
  const int64_t entries = cache.entries();
  const Executable warm = compile(summed, portable);
  warm.load(Device::host());
  CHECK(cache.entries() == entries);
  CHECK(warm.report() == cold.report());
  CHECK(width_for(few, warm) == 8);

  const detail::Function specialized = detail::ir_of(specialize(summed, width = 8));
  CHECK(detail::lower_cached(specialized, portable, detail::Variant::Fast).is_restored);
  const Target unvectorized = portable.with(PassContext().set("allow_vectorize", false));
  CHECK_FALSE(detail::lower_cached(specialized, unvectorized, detail::Variant::Fast).is_restored);
  PassContext watching;
  watching.after_each_pass = [](const PassRecord&) {};
  const Target watched = portable.with(watching);
  CHECK_FALSE(detail::lower_cached(specialized, watched, detail::Variant::Fast).is_restored);
}
