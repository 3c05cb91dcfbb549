// The host's names.
#include "documented.hpp"
#include "samples.hpp"

namespace {

using namespace tile;
using release::expect;
using release::expect_elements;

constexpr Dyn<"n"> n;
constexpr Const<"BM"> BM{32};
constexpr Const<"factor", float> factor{2};

TILE_KERNEL(scaled, Tensor<float, n> X, Output<float, n> Y) {
  for (auto block : Kernel(ceildiv(n, BM), threads(32))) {
    const Fragment<float, BM> held{"held"};
    copy(X(block * BM), held);
    for (auto i : Parallel(BM)) Y(block * BM + i) = held(i) * factor;
  }
}

const std::vector<float> x{1, 2, 3};

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

template <std::invocable Work>
bool refuses(const Work& work) {
  try {
    work();
  } catch (const InternalError&) {
    return false;
  } catch (const Error&) {
    return true;
  }
  return false;
}

/// DLPack's layout, which tile takes without its header.
struct DLTensor {
  void* data;
  struct {
    int device_type;
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
  } dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

void use_calls() {
  const JitKernel run = jit(find_kernel("scaled"), "c");
  expect_elements<float>(run(x), {2, 4, 6});
  expect_elements(run(View{x.data(), {3}}, BM = 32, stream(nullptr)).get<float>(0), {2, 4, 6});
  expect_elements<float>(run(View{static_cast<const void*>(x.data()), DType::Float, {2}, {1}}), {2, 4});
  Array<float> y({3}, Device::host());
  int64_t extent = 3;
  const DLTensor foreign{y.data(), {1, 0}, 1, {2, 32, 1}, &extent, nullptr, 0};
  run(x, foreign, set<"BM">(32));
  expect_elements(y.to(Device::host()).to_host(), {2, 4, 6});
  Arguments built;
  built.add(x);
  built.add(Keyword("factor", 3.0F));
  expect_elements<float>(run(built), {3, 6, 9});
  expect(refuses([&] { run(x, x, x); }));
  expect(View{static_cast<void*>(y.data()), DType::Half, {6}}.size() == 6);

  const Executable exe = compile(scaled, "c -march=native", BM = 32);
  exe.load(Device::host());
  expect(has(exe.inspect_source("c"), "int32_t scaled_kernel(") && !exe.report().empty());
  expect(exe.inspect_source("c", exe.device_functions().at(0)) == exe.module().inspect_source("c"));
  expect(!has(exe.build_log(), "error"));
  set_cpu_threads(1);
  const Timing timing = measure(y.device(), [&] { exe(x, y); },
                                {.stream = stream(nullptr), .samples = 3, .sample_seconds = 1e-5, .cold_cache = false});
  expect(timing.minimum <= timing.median && timing.median <= timing.maximum);

  const TuningSpace space{.choices = {{BM = 32, BM = 0}},
                          .configurations = {{factor = 3.0F}},
                          .target = "c",
                          .records = "",
                          .cold_cache = false};
  const Tuned best = autotune(scaled, space, x);
  const TuningTrial& first = best.trials.at(0);
  expect(first.dropped.empty() && first.seconds > 0 && !best.trials.at(1).dropped.empty());
  expect(describe(best.constants) == "factor=3 BM=32" && describe(first.constants) == describe(best.constants));
  expect_elements<float>(best.outputs, {3, 6, 9});
  expect_elements<float>(best(x), {3, 6, 9});
}

void use_a_gpu_if_there_is_one() {
  if (!nvrtc_available()) return;
  const Executable exe = compile(scaled, "cuda -arch=sm_75");
  expect(has(exe.inspect_source("ptx"), ".entry scaled_kernel"));
  if (!cuda_device_available()) return;
  exe.load(Device::cuda(0));
  Array<float> host({3});
  std::copy(x.begin(), x.end(), host.begin());
  const Array<float> y = exe(host.to(Device::cuda()));
  expect_elements(y.to_host(), {2, 4, 6});
}

void use_targets() {
  expect(cuda_codegen_available() && Target("cuda").is_cuda());
  for (const std::string march : {"generic", "x86-64-v3", "x86-64-v4", "armv8-a", "native"})
    expect(has(compile_kernel_source(scaled, "c -march=" + march, BM = 8), "scaled_kernel"));
  for (const int version : {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
    // Tuning records depend on this text.
    const std::string words = fmt::format("cuda -arch=sm_{}", version);
    expect(Target(fmt::format(R"({{"kind": "cuda", "arch": "sm_{}"}})", version)).str() == words);
    expect(has(compile_kernel_source(scaled, words), "__global__"));
  }
  expect(Target(R"({"kind": "c", "march": "x86-64-v3"})").str() == "c -march=x86-64-v3");
  expect(resolve_target("cuda").str() == "cuda -arch=sm_80" && refuses([] { Target("auto").str(); }));
  const Target host(R"({"kind": "c", "backend_config": {"c": {"cc": ["-O3", "-g"]}}})");
  const Target gpu(R"({"kind": "cuda", "backend_config": {"cuda": {"nvrtc": ["--use_fast_math"]}}})");
  expect(has(lower(specialize(scaled), host).inspect_source("backend_config"), "-O3"));
  expect(has(lower(specialize(scaled), gpu).inspect_source("backend_config"), "--use_fast_math"));
}

void use_phases_and_views() {
  const Target target = "cuda -arch=sm_90";
  const Module module = specialize(scaled, BM = 64);
  const Module lowered = OptimizeForTarget(LowerAndLegalize(module, target), target);
  expect(print_source(lowered) == lower(module, target).inspect_source("cuda"));
  expect(has(print_source(lowered, {.line_directives = true}), "#line "));
  expect(has(lowered.inspect_source("launcher"), "scaled_image") && has(lowered.report(), "held"));
  expect(has(lowered.layout_svg(lowered.tiles().at(0)), "<svg"));
  expect(has(print_source(lowered.device_function(lowered.device_functions().at(0))), "scaled_kernel"));
  scaled.show();
  module.show();
  expect(parse_script(lowered.script(), "lowered.tile").script() == lowered.script());
  expect_elements<float>(interpret(parse_kernel(scaled.script(), "scaled.tile"), x, step_limit(1000)), {2, 4, 6});
  verify(scaled, target, set<"n">(5), BM = 16);
  verify(scaled, target, x, Array<float>({3}));
  expect(TILE_VERSION >= 100 && !std::string(library_version).empty());
}

void use_passes() {
  for (const auto& [name, member] : std::initializer_list<std::pair<const char*, bool PassContext::*>>{
           {"allow_warp_specialized", &PassContext::allow_warp_specialized},
           {"allow_tma_and_warp_specialized", &PassContext::allow_tma_and_warp_specialized},
           {"allow_fence_proxy", &PassContext::allow_fence_proxy},
           {"allow_vectorize", &PassContext::allow_vectorize},
           {"allow_global_thread_synchronization", &PassContext::allow_global_thread_synchronization},
           {"should_enable_aggressive_merge", &PassContext::should_enable_aggressive_merge}}) {
    PassContext context;
    expect(context.*member && !(context.set(name, false).*member));
    expect_elements<float>(simulate(scaled, {"cuda -arch=sm_90", context}, x), {2, 4, 6});
  }

  const auto replacing = [](const std::string& from, const std::string& to) {
    return [=](const Module& module) {
      std::string script = module.script();
      return parse_script(script.replace(script.rfind(from), from.size(), to));
    };
  };
  PassContext context;
  context.passes.push_back({Phase::LowerAndLegalize, "first", replacing("* float(2)", "* float(5)")});
  context.passes.push_back({Phase::OptimizeForTarget, "second", replacing("* float(5)", "* float(7)"), "simplify"});
  std::string seen;
  context.after_each_pass = [&](const PassRecord& pass) {
    if (pass.seconds >= 0 && has(pass.script, "float(7)")) seen += pass.name + " ";
  };
  expect_elements<float>(simulate(scaled, Target("cuda").with(context), x), {7, 14, 21});
  expect(seen.starts_with("second ") && context.passes[1].after == "simplify");
}

}  // namespace

int main() try {
  for (const release::Sample& sample : release::samples())
    sample.check([&](const Arguments& arguments) { interpret(sample.kernel, arguments); });
  release::use_the_language();
  use_calls();
  use_a_gpu_if_there_is_one();
  use_targets();
  use_phases_and_views();
  use_passes();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
