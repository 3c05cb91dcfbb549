// TMA, mbarriers, stmatrix and a producer around mma.sync: what sm_100 and later run, and sm_90 without wgmma.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr std::array later_gpus{"cuda -arch=sm_100", "cuda -arch=sm_103", "cuda -arch=sm_110", "cuda -arch=sm_120",
                                "cuda -arch=sm_121"};

Module example(const char* name, const Target& target) {
  return lower(specialize(find_kernel(name), set<"N">(4096), set<"K">(4096)), target);
}

}  // namespace

TEST_CASE("later GPUs get a producer, TMA and stmatrix around mma.sync") {
  std::vector<Target> targets(later_gpus.begin(), later_gpus.end());
  targets.emplace_back("cuda -arch=sm_90", PassContext().set("allow_wgmma", false));
  for (const Target& target : targets) {
    INFO(target.str());
    const Module lowered = example("gemm_nt", target);
    const std::string source = print_source(lowered);
    check_contains(source, {"cp.async.bulk.tensor", "mbarrier.try_wait", "setmaxnreg", "mma.sync", "ldmatrix"});
    check_contains(lowered.report(), {"role producer"});
    CHECK(occurrences(source, "wgmma") == 0);
    const bool small = target.architecture().starts_with("sm_12");
    CHECK((occurrences(source, "multicast") == 0) == small);
    check_contains(lowered.report(), {small ? "2 stages instead of 4, to fit the shared memory" : "has 4 versions"});
    check_contains(compile_kernel_source(find_kernel("gemm_nt"), target, set<"N">(4096), set<"K">(4096), set<"BN">(128),
                                         set<"depth">(2)),
                   {"stmatrix"});
  }
}

TEST_CASE("a schedule whose pipelines cannot fit gives way") {
  const Module lowered = example("gemm_scheduled", "cuda -arch=sm_120");
  check_contains(lowered.report(), {"2 stages instead of"});
  const Module large = lower(specialize(find_kernel("gemm_scheduled"), set<"N">(4096), set<"K">(4096), set<"BK">(128)),
                             "cuda -arch=sm_120");
  check_contains(large.report(), {"runs without its schedule"});
  // The planner then tries its own, and here nothing fits.
  const Module wide = specialize(find_kernel("mla_decode"), set<"heads">(64), set<"dim">(512), set<"rope">(64),
                                 set<"page">(64), set<"pages_each">(8));
  check_contains(error_of([&] { lower(wide, "cuda -arch=sm_120"); }), {"bytes of shared memory"});
}

TEST_CASE("ptxas keeps the register budgets of later GPUs, whose PTX still runs on their successors", "[nvrtc][.]") {
  for (const Target target : {"cuda -arch=sm_100", "cuda -arch=sm_120"}) {
    const Executable built = compile(find_kernel("gemm_nt"), target, set<"N">(4096), set<"K">(4096));
    check_contains(built.build_log(), {" 0 bytes spill stores"});
    CHECK(occurrences(built.build_log(), "Performance Loss") == 0);
    const std::string ptx = built.inspect_source("ptx");
    check_contains(ptx, {fmt::format(".target {}\n", target.architecture()), "cp.async.bulk.tensor"});
    CHECK(occurrences(ptx, "setmaxnreg") == 0);
  }
}
