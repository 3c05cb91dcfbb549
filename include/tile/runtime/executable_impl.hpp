#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "tile/runtime/executable.hpp"
#include "tile/runtime/variants.hpp"

namespace tile {
namespace detail {

class Specializations {
 public:
  Specializations(PrimFunc kernel, Target target)
      : kernel_(std::move(kernel)), function_(function_of(kernel_)), target_(std::move(target)) {}

  Outputs run(const Arguments& arguments) {
    // The same shapes and keywords give the same constants.
    if (Variants* latest = latest_.load(std::memory_order_acquire); latest != nullptr && latest->run_again(arguments))
      return {};
    Variants& variants = *variants_for(constants_of(arguments));
    latest_.store(&variants, std::memory_order_release);
    return variants.run(arguments);
  }

  OpenConstants constants_of(const Arguments& arguments) const { return open_constants(function_, arguments); }

  /// Building one specialisation does not hold up calls of the others.
  const std::shared_ptr<Variants>& variants_for(const OpenConstants& given) {
    return entry_for(given).get([&] {
      auto made = std::make_shared<Variants>(kernel_, given, target_);
      if (!given.any()) made->variant(0);
      ++built_;
      return made;
    });
  }

  const Target& target() const { return target_; }
  size_t count() const { return built_; }

 private:
  BuiltOnce<std::shared_ptr<Variants>>& entry_for(const OpenConstants& given) {
    {
      const std::shared_lock reading(mutex_);
      if (const auto found = entries_.find(given); found != entries_.end()) return found->second;
    }
    const std::lock_guard writing(mutex_);
    return entries_[given];
  }

  PrimFunc kernel_;
  const Function& function_;
  Target target_;
  std::shared_mutex mutex_;
  std::map<OpenConstants, BuiltOnce<std::shared_ptr<Variants>>> entries_;
  std::atomic<size_t> built_ = 0;
  std::atomic<Variants*> latest_ = nullptr;
};

template <class... Sources>
std::shared_ptr<Variants> with_first_built(const Sources&... sources) {
  if (stack_is_short()) return on_own_stack([&] { return with_first_built(sources...); });
  auto variants = std::make_shared<Variants>(sources...);
  variants->variant(0);
  return variants;
}

inline void expect_same_kind(const Target& target, Device device) {
  if (device.is_cuda() == target.is_cuda()) return;
  fail({}, "an executable for `{}` cannot be loaded on {}", target.str(), device.is_cuda() ? "a GPU" : "the host");
}

inline void load_variant(BuiltVariant& variant, Device device) {
  variant.fast().load(device);
  for (size_t number = 0; number < variant.fallback_count(); ++number) variant.fallback(number).load(device);
}

}  // namespace detail

TILE_API Executable::Executable(const Module& module, const Target& target)
    : variants_(detail::with_first_built(module, target)) {}

TILE_API Executable::Executable(const PrimFunc& kernel, const Target& target, const Arguments& arguments)
    : variants_(
          detail::with_first_built(kernel, detail::open_constants(detail::function_of(kernel), arguments), target)) {}

TILE_API Outputs Executable::run(const Arguments& arguments) const { return variants_->run(arguments); }

TILE_API void Executable::load(Device device) const {
  detail::expect_same_kind(target(), device);
  variants_->build_all();
  for (size_t i = 0; i < variants_->size(); ++i) detail::load_variant(variants_->variant(i), device);
}

TILE_API Module Executable::module() const { return variants_->variant(0).shown(); }

TILE_API std::string Executable::inspect_source(std::string_view kind, std::string_view device_function) const {
  const Module shown = device_function.empty() ? module() : module().device_function(device_function);
  if (kind != "ptx" || !target().is_cuda()) return shown.inspect_source(kind);
  return device_function.empty() ? variants_->variant(0).fast().ptx() : detail::compile_to_ptx(shown);
}

TILE_API std::string Executable::report() const { return module().report() + variants_->estimates(); }
TILE_API std::string Executable::build_log() const { return variants_->variant(0).fast().build_log(); }
TILE_API Target Executable::target() const { return variants_->target(); }
TILE_API size_t Executable::variant_count() const { return variants_->size(); }

TILE_API JitKernel::JitKernel(const PrimFunc& kernel, const Target& target)
    : cache_(std::make_shared<detail::Specializations>(kernel, target)) {}
TILE_API size_t JitKernel::specialization_count() const { return cache_->count(); }
TILE_API Outputs JitKernel::run(const Arguments& arguments) const { return cache_->run(arguments); }

TILE_API void load_all(const std::vector<JitCall>& calls, Device device) {
  using namespace detail;
  for (const JitCall& call : calls) expect_same_kind(call.kernel.cache_->target(), device);
  List<std::shared_ptr<Variants>> planned(calls.size(), nullptr);
  in_parallel(calls.size(), [&](size_t i) {
    // The thread's context says which GPU a plain "cuda" means.
    std::optional<ContextGuard> guard;
    if (device.is_cuda()) guard.emplace(CudaDriver::instance().primary_context(device.ordinal));
    Specializations& cache = *calls[i].kernel.cache_;
    planned[i] = cache.variants_for(cache.constants_of(calls[i].arguments));
  });
  List<std::pair<Variants*, size_t>> all;
  for (const std::shared_ptr<Variants>& variants : planned) {
    for (size_t number = 0; number < variants->size(); ++number) all.emplace_back(variants.get(), number);
  }
  in_parallel(all.size(), [&](size_t i) { load_variant(all[i].first->variant(all[i].second), device); });
}

}  // namespace tile
