#include "ways.hpp"
#include "tile/engine/lower_for_call.hpp"
#include "tile/ir/call_grid.hpp"

#include "tile/check/host_data.hpp"
#include "tile/runtime/build_program.hpp"

namespace tile::testing {
namespace {

/// Has `run` work on copies in the GPU's memory.
void run_on_gpu(const Arguments& arguments, detail::FunctionRef<void(const Arguments&)> run) {
  struct Mirror {
    std::span<std::byte> host;
    std::shared_ptr<void> memory;
    std::byte* device;
  };
  std::vector<Mirror> mirrors;
  run(detail::relocated(arguments, [&](std::span<std::byte> host) {
    const size_t misalignment = reinterpret_cast<uintptr_t>(host.data()) % 16;
    const std::shared_ptr<void> memory = detail::allocate_on(Device::cuda(), host.size() + misalignment);
    std::byte* device = static_cast<std::byte*>(memory.get()) + misalignment;
    detail::copy_between(device, Device::cuda(), host.data(), Device::host(), host.size());
    mirrors.push_back({host, memory, device});
    return device;
  }));
  for (const Mirror& mirror : mirrors)
    detail::copy_between(mirror.host.data(), Device::host(), mirror.device, Device::cuda(), mirror.host.size());
}

/// With only the launches that the simulator would run, since no generated grid is large enough to merge on a GPU.
detail::Function with_simulated_forms(const detail::Function& lowered, const detail::Call& call) {
  detail::Function chosen = lowered;
  chosen.body.clear();
  for (const size_t place : launches_to_run(lowered, call, detail::checked_sm_count)) {
    detail::Launch launch = *lowered.body[place].as<detail::Launch>();
    launch.merged = false;
    chosen.body.emplace_back(std::move(launch), lowered.body[place].location());
  }
  return chosen;
}

}  // namespace

std::vector<Way> host_ways() {
  return {{Way::Interpreter},
          {Way::Compiled, "c"},
          {Way::Simulator, "cuda -arch=sm_80"},
          {Way::Simulator, "cuda -arch=sm_90"},
          {Way::Simulator, "cuda -arch=sm_120"}};
}

std::vector<Way> nvrtc_ways() {
  return {{Way::Simulator, "cuda -arch=sm_75", true}, {Way::Simulator, "cuda -arch=sm_90", true}};
}

std::vector<Way> gpu_ways() {
  std::vector<Way> ways{{Way::Compiled, detail::with_detected_architecture("cuda")}};
  if (detail::gpu_of(ways[0].target).wgmma)
    ways.push_back({Way::Compiled, ways[0].target.with(PassContext().set("allow_wgmma", false))});
  for (const Target older : {"cuda -arch=sm_80", "cuda -arch=sm_75"}) {
    if (detail::gpu_of(older).version < detail::gpu_of(ways[0].target).version) ways.push_back({Way::Compiled, older});
  }
  return ways;
}

Outputs run_function(const Way& way, const detail::Function& specialized, const Arguments& arguments) {
  if (way.kind == Way::Interpreter) return detail::interpret_function(specialized, arguments);
  if (way.also_built) Executable(detail::module_of(specialized), way.target).build_log();
  if (way.kind == Way::Simulator) return detail::simulate_function(specialized, way.target, arguments);
  const Executable executable(detail::module_of(specialized), way.target);
  if (!way.target.is_cuda()) return executable(arguments);
  const detail::CompletedCall completed = complete_call(specialized, arguments, detail::provide_on_host);
  run_on_gpu(completed.arguments, [&](const Arguments& mirrored) { executable(mirrored); });
  return completed.outputs;
}

void run_in_phases(const Way& way, const detail::Function& specialized, const Arguments& arguments,
                   PhaseWatcher enter) {
  using namespace detail;
  if (way.kind == Way::Interpreter) {
    enter(way, RunPhase::Running);
    interpret_function(specialized, arguments);
    return;
  }
  const auto bound = [&](const Arguments& given) {
    return bind_call(specialized, written_parameters(specialized), given);
  };
  enter(way, RunPhase::Lowering);
  const Target target = with_detected_architecture(way.target);
  Module lowered = lower_for_call(specialized, target, bound(arguments));
  if (way.is_gpu()) lowered = module_of(with_simulated_forms(ir_of(lowered), bound(arguments)));

  std::shared_ptr<Program> program;
  if (way.kind == Way::Compiled || way.also_built) {
    enter(way, RunPhase::Building);
    program = build_program(lowered);
    if (way.is_gpu()) program->load(Device::cuda());
  }

  enter(way, RunPhase::Running);
  if (way.kind == Way::Simulator) {
    Arguments patient = arguments;  // a generated While always ends, but may hold whole gemms
    patient.add(step_limit(1'000'000'000));
    return simulate_lowered(specialized, ir_of(lowered), patient);
  }
  const auto run = [&](const Arguments& given) {
    Call call = bound(given);
    program->run(call, given);
  };
  way.is_gpu() ? run_on_gpu(arguments, run) : run(arguments);
}

}  // namespace tile::testing
