#pragma once

#include "tile/check/random_call.hpp"
#include "tile/runtime/build_program.hpp"
#include "tile/runtime/timed_kernel.hpp"
#include "tile/runtime/timeline.hpp"
#include "tile/runtime/timeline_picture.hpp"
#include "tile/support/stack.hpp"

namespace tile {
namespace detail {

inline Timeline record_call(const Function& specialized, const Target& target, const TimelineOptions& options,
                            const Arguments& given) {
  const auto provide = [&](Provision provision, size_t bytes) {
    return provide_for(target, given.stream(), provision, bytes);
  };
  const CompletedCall completed = complete_call(specialized, given, provide);
  const ContextGuard guard(CudaDriver::instance().context_of(given.stream().handle));
  const TimedKernel kernel(specialized, target, options, completed.arguments,
                           KnownContext::current().multiprocessors());
  const std::shared_ptr<Program> program = build_program(module_of(kernel.lowered()));

  std::vector<uint64_t> words(static_cast<size_t>(kernel.log_words()));
  const size_t bytes = words.size() * sizeof words[0];
  Provided log;
  for (int64_t run = 0; run < options.runs; ++run) {
    log = provide(Provision::Output, bytes);
    Arguments arguments = completed.arguments;
    arguments.add(View(log.memory.get(), DType::UInt64, {kernel.log_words()}));
    Call call = bind_call(kernel.specialized(), written_parameters(kernel.specialized()), arguments);
    program->run(call, arguments);
  }
  copy_between(words.data(), Device::host(), log.memory.get(), Device::cuda(log.device), bytes);
  Timeline timeline = kernel.read(words);
  timeline.build_log = program->build_log();
  return timeline;
}

TILE_API Timeline record_kernel(const PrimFunc& kernel, const Target& target, const TimelineOptions& options,
                                const Arguments& arguments) {
  if (stack_is_short()) return on_own_stack([&] { return record_kernel(kernel, target, options, arguments); });
  if (!target.is_cuda()) fail({}, "a timeline is of a run on a GPU, but the target is `{}`. Use cuda", target.str());
  if (options.runs < 1) fail({}, "a timeline needs at least one run, and not {}", options.runs);
  if (!cuda_device_available())
    fail({}, "a timeline is of a run on a GPU, and there is none here. The report gives the schedule without one");
  const Target gpu = with_detected_architecture(target);
  if (!arguments.positional().empty()) return record_call(ir_of(Module(kernel, arguments)), gpu, options, arguments);

  const RandomCall call(function_of(kernel), arguments);
  List<std::shared_ptr<void>> copies;
  Arguments on_gpu = relocated(call.arguments(), [&](std::span<std::byte> host) {
    const Provided copy = provide_for(gpu, arguments.stream(), Provision::Workspace, host.size());
    copy_between(copy.memory.get(), Device::cuda(copy.device), host.data(), Device::host(), host.size());
    return static_cast<std::byte*>(copies.emplace_back(copy.memory).get());
  });
  return record_call(call.function(), gpu, options, on_gpu.add(arguments.stream()));
}

}  // namespace detail

TILE_API std::string Timeline::json() const { return detail::timeline_json(*this); }
TILE_API std::string Timeline::summary() const { return detail::timeline_summary(*this); }
TILE_API std::string Timeline::svg(int64_t from, int64_t to) const {
  return detail::TimelinePicture(*this).draw(from, to);
}

}  // namespace tile
