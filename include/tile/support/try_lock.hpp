// For work that a thread goes without if another is at it.
#pragma once

#include <atomic>

namespace tile::detail {

/// Holds the flag if it was free. Since no one waits, letting go is a plain store, where a mutex would take a second
/// locked instruction.
class TryLock {
 public:
  explicit TryLock(std::atomic_flag& flag) : held_(flag.test_and_set(std::memory_order_acquire) ? nullptr : &flag) {}
  TryLock(const TryLock&) = delete;
  TryLock& operator=(const TryLock&) = delete;
  ~TryLock() {
    if (held_ != nullptr) held_->clear(std::memory_order_release);
  }

  explicit operator bool() const { return held_ != nullptr; }

 private:
  std::atomic_flag* held_;
};

}  // namespace tile::detail
