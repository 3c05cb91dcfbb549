#pragma once

#include <atomic>
#include <concepts>
#include <mutex>

#include "tile/support/optional.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

/// A value that its first user builds, and that later ones reach without a lock. After a failure the next tries again.
template <class T>
class BuiltOnce {
 public:
  template <std::invocable Build>
  const T& get(const Build& build) {
    if (ready_.load(std::memory_order_acquire)) return *value_;
    const std::lock_guard lock(mutex_);
    if (!value_) value_.emplace(stack_is_short() ? on_own_stack(build) : build());
    ready_.store(true, std::memory_order_release);
    return *value_;
  }

  /// Null until it has been built.
  const T* if_built() const { return ready_.load(std::memory_order_acquire) ? &*value_ : nullptr; }

 private:
  std::atomic<bool> ready_ = false;
  std::mutex mutex_;
  Optional<T> value_;
};

}  // namespace tile::detail
