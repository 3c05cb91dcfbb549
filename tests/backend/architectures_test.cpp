// NVRTC takes what is printed for each generation of GPUs. It needs no GPU for that.
#include <map>

#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

using Constants = std::map<std::string, int64_t>;  // by name, or by KERNEL.name

/// A constant that is neither `chosen` nor has a default is 128.
Module specialized_example(const PrimFunc& kernel, const Constants& chosen) {
  const Constants usual{{"N", 1024},
                        {"K", 1024},
                        {"heads", 16},
                        {"kv_heads", 4},
                        {"experts", 8},
                        {"groups", 8},
                        {"page", 64},
                        {"rope", 64},
                        {"H", 32},
                        {"W", 32},
                        {"R", 3},
                        {"top_k.K", 8},
                        {"mla_decode.heads", 64},
                        {"mla_decode.dim", 512}};
  Arguments keywords;
  for (const detail::Constant& constant : detail::function_of(kernel).constants) {
    const std::string& name = constant.variable->name;
    const std::string own = kernel.name() + "." + name;
    const std::string& key = usual.contains(own) ? own : name;
    if (chosen.contains(name)) {
      keywords.add(Keyword(name.c_str(), chosen.at(name)));
    } else if (!constant.value.defined()) {
      keywords.add(Keyword(name.c_str(), usual.contains(key) ? usual.at(key) : 128));
    }
  }
  return {kernel, keywords};
}

/// False if the kernel does not fit in the target's shared memory. Any other error fails the test.
bool builds(const Module& module, const Target& target) {
  const std::string error = error_of([&] { Executable(module, target).build_log(); });
  if (lacks_shared_memory(error)) return false;
  CHECK(error == "no error");
  return true;
}

/// Most of NVRTC's time goes to optimising, which its later versions can leave out.
Target unoptimised(std::string_view architecture) {
  Target quick(fmt::format(
      R"({{"kind": "cuda", "arch": "{}", "backend_config": {{"cuda": {{"nvrtc": ["--Ofast-compile=max"]}}}}}})",
      architecture));
  const bool is_known =
      error_of([&] { Executable(specialized_example(find_kernel("add"), {}), quick).build_log(); }) == "no error";
  return is_known ? quick : Target(fmt::format("cuda -arch={}", architecture));
}

void build_all(const Target& target) {
  const Constants small_tiles{{"BM", 64}, {"BN", 64}, {"BK", 32}, {"dim", 64}, {"key_dim", 64}};
  int64_t examples = 0;
  for (const PrimFunc& kernel : registered_kernels()) {
    const std::string file = kernel.location().file;
    if (occurrences(file, "examples/") == 0 || file.ends_with("_test.cpp")) continue;
    INFO(kernel.name());
    // Tiles that are sized for a CPU's caches, or for a larger GPU, are made smaller.
    if (kernel.name().starts_with("cpu_") || !builds(specialized_example(kernel, {}), target))
      CHECK(builds(specialized_example(kernel, small_tiles), target));
    ++examples;
  }
  CHECK(examples >= 40);

  uint64_t misfits = 0;
  for (uint64_t seed = 0; seed < quick_seeds; ++seed) {
    INFO("seed " << seed);
    if (!builds(detail::module_of(detail::specialized(generate(seed).function, {})), target)) ++misfits;
  }
  CHECK(misfits <= misfits_allowed(quick_seeds));
}

}  // namespace

TEST_CASE("the examples and the generated kernels compile for sm_75", "[sm_75][.]") { build_all(unoptimised("sm_75")); }
TEST_CASE("the examples and the generated kernels compile for sm_80", "[sm_80][.]") { build_all(unoptimised("sm_80")); }
TEST_CASE("the examples and the generated kernels compile for sm_89", "[sm_89][.]") { build_all(unoptimised("sm_89")); }
TEST_CASE("the examples and the generated kernels compile for sm_90", "[sm_90][.]") { build_all("cuda -arch=sm_90"); }
TEST_CASE("the examples and the generated kernels compile for sm_100", "[sm_100][.]") {
  build_all(unoptimised("sm_100"));
}
TEST_CASE("the examples and the generated kernels compile for sm_120", "[sm_120][.]") {
  build_all(unoptimised("sm_120"));
}
