#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

#include <memory>
#include "tile/runtime/build_program.hpp"
#include "tile/runtime/executable.hpp"
#include "tile/runtime/remembered_call.hpp"
#include "tile/support/list.hpp"
#include "tile/support/optional.hpp"

namespace tile {
namespace detail {

/// A value that its first user builds, and that later ones reach without a lock. After a failure the next tries again.
template <class T>
class BuiltOnce {
 public:
  template <std::invocable Build>
  const T& get(const Build& build) {
    if (ready_.load(std::memory_order_acquire)) return *value_;
    const std::lock_guard lock(mutex_);
    if (!value_) value_.emplace(build());
    ready_.store(true, std::memory_order_release);
    return *value_;
  }

 private:
  std::atomic<bool> ready_ = false;
  std::mutex mutex_;
  Optional<T> value_;
};

/// The fast variant of a specialisation, and the general one once a call needs it.
class Variants {
 public:
  Variants(const Module& module, const Target& target)
      : module_(module),
        target_(with_detected_architecture(target)),
        written_(written_parameters(ir_of(module))),
        fast_(build(Variant::Fast)),
        remembered_(ir_of(module_), fast_->function()) {}

  const Target& target() const { return target_; }
  Program& fast() { return *fast_; }
  Program& general() {
    return *general_.get([&] { return build(Variant::General); });
  }

  Outputs run(const Arguments& given) {
    if (given.positional().size() == ir_of(module_).parameters.size()) return run_complete(given), Outputs();
    const CompletedCall completed = complete_call(ir_of(module_), given, [&](Provision provision, size_t bytes) {
      return provide_for(target_, given.stream(), provision, bytes);
    });
    run_complete(completed.arguments);
    return completed.outputs;
  }

  /// False, having done nothing, unless the call is like the remembered one. No thread waits for that.
  bool run_again(const Arguments& arguments) {
    const std::unique_lock lock(remembering_, std::try_to_lock);
    Call* call = lock ? remembered_.updated(arguments) : nullptr;
    if (call != nullptr) remembered_program_->run(*call, arguments);
    return call != nullptr;
  }

 private:
  void run_complete(const Arguments& arguments) {
    if (run_again(arguments)) return;
    Call call = bind_call(ir_of(module_), written_, arguments);
    Program& program = can_run(fast_->function(), call) ? fast() : general();
    program.run(call, arguments);
    if (const std::unique_lock lock(remembering_, std::try_to_lock); lock) {
      remembered_.remember(arguments, call, program.function().variant);
      remembered_program_ = &program;
    }
  }

  std::shared_ptr<Program> build(Variant variant) const {
    return build_program(lower_variant(ir_of(module_), target_, variant));
  }

  Module module_;
  Target target_;
  List<bool> written_;
  std::shared_ptr<Program> fast_;
  BuiltOnce<std::shared_ptr<Program>> general_;
  std::mutex remembering_;
  RememberedCall remembered_;
  Program* remembered_program_ = nullptr;
};

class Specializations {
 public:
  Specializations(PrimFunc kernel, Target target)
      : kernel_(std::move(kernel)), function_(function_of(kernel_)), target_(std::move(target)) {}

  Outputs run(const Arguments& arguments) {
    // The same shapes and keywords give the same constants.
    if (Variants* latest = latest_.load(std::memory_order_acquire); latest != nullptr && latest->run_again(arguments))
      return {};
    const CallValues constants = constant_values(function_, arguments);
    // Building one specialisation does not hold up calls of the others.
    Variants& variants = *entry_for(constants).get([&] {
      auto built =
          std::make_shared<Variants>(module_of(specialized(function_, {constants.begin(), constants.end()})), target_);
      ++built_;
      return built;
    });
    latest_.store(&variants, std::memory_order_release);
    return variants.run(arguments);
  }

  size_t count() const { return built_; }

 private:
  BuiltOnce<std::shared_ptr<Variants>>& entry_for(const CallValues& constants) {
    {
      const std::shared_lock reading(mutex_);
      if (const auto found = entries_.find(constants); found != entries_.end()) return found->second;
    }
    const std::lock_guard writing(mutex_);
    return entries_[constants];
  }

  PrimFunc kernel_;
  const Function& function_;
  Target target_;
  std::shared_mutex mutex_;
  std::map<CallValues, BuiltOnce<std::shared_ptr<Variants>>> entries_;
  std::atomic<size_t> built_ = 0;
  std::atomic<Variants*> latest_ = nullptr;
};

}  // namespace detail

TILE_API Executable::Executable(const Module& module, const Target& target)
    : variants_(std::make_shared<detail::Variants>(module, target)) {}

TILE_API Outputs Executable::run(const Arguments& arguments) const { return variants_->run(arguments); }

TILE_API void Executable::load(Device device) const {
  if (device.is_cuda() != target().is_cuda()) {
    detail::fail({}, "an executable for `{}` cannot be loaded on {}", target().str(),
                 device.is_cuda() ? "a GPU" : "the host");
  }
  variants_->fast().load(device);
  if (assumes_anything(variants_->fast().function())) variants_->general().load(device);
}

TILE_API Module Executable::module() const { return variants_->fast().module(); }

TILE_API std::string Executable::inspect_source(std::string_view kind, std::string_view device_function) const {
  const Module shown = device_function.empty() ? module() : module().device_function(device_function);
  if (kind != "ptx" || !target().is_cuda()) return shown.inspect_source(kind);
  return device_function.empty() ? variants_->fast().ptx() : detail::compile_to_ptx(shown);
}

TILE_API std::string Executable::build_log() const { return variants_->fast().build_log(); }
TILE_API Target Executable::target() const { return variants_->target(); }

TILE_API JitKernel::JitKernel(const PrimFunc& kernel, const Target& target)
    : cache_(std::make_shared<detail::Specializations>(kernel, target)) {}
TILE_API size_t JitKernel::specialization_count() const { return cache_->count(); }
TILE_API Outputs JitKernel::run(const Arguments& arguments) const { return cache_->run(arguments); }

}  // namespace tile
