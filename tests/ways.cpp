#include "ways.hpp"
#include "tile/ir/binding.hpp"

#include "tile/check/host_data.hpp"

namespace tile::testing {
namespace {

void run_on_gpu(const Executable& executable, const Arguments& arguments) {
  struct Mirror {
    std::span<std::byte> host;
    std::shared_ptr<void> memory;
    std::byte* device;
  };
  std::vector<Mirror> mirrors;
  executable(detail::relocated(arguments, [&](std::span<std::byte> host) {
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

}  // namespace

std::vector<Way> host_ways() {
  return {{Way::Interpreter},
          {Way::Compiled, "c"},
          {Way::Simulator, "cuda -arch=sm_80"},
          {Way::Simulator, "cuda -arch=sm_90"}};
}

std::vector<Way> nvrtc_ways() {
  return {{Way::Simulator, "cuda -arch=sm_75", true}, {Way::Simulator, "cuda -arch=sm_90", true}};
}

std::vector<Way> gpu_ways() {
  std::vector<Way> ways{{Way::Compiled, detail::with_detected_architecture("cuda")}};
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
  run_on_gpu(executable, completed.arguments);
  return completed.outputs;
}

}  // namespace tile::testing
