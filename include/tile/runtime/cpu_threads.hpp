// Which threads run a kernel's blocks through C.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "tile/support/error.hpp"

namespace tile {

/// Threads of the caller's own.
struct CpuPool {
  int threads = 0;
  /// Calls `task(i)` once for each i below `count`, which is at most `threads`, and returns when all have ended. They
  /// may run in any order or at once, and on any thread, the caller's too.
  std::function<void(int count, const std::function<void(int)>& task)> run{};
};

namespace detail {

inline std::atomic<int> cpu_thread_setting = 0;

class CpuPoolSetting {
 public:
  /// It is never destroyed, so a kernel can still be called from the destructor of another static object.
  static CpuPoolSetting& instance() {
    static auto* const setting = new CpuPoolSetting;
    return *setting;
  }

  std::shared_ptr<const CpuPool> get() {
    if (!is_set_) return nullptr;
    const std::lock_guard lock(mutex_);
    return pool_;
  }
  void set(std::shared_ptr<const CpuPool> pool) {
    const std::lock_guard lock(mutex_);
    is_set_ = pool != nullptr;
    pool_.swap(pool);
  }

 private:
  std::atomic<bool> is_set_ = false;
  std::mutex mutex_;
  std::shared_ptr<const CpuPool> pool_;
};

}  // namespace detail

/// Later calls from any thread use `count` threads each. 0, the default, leaves it to OpenMP: OMP_NUM_THREADS, or else
/// every core.
inline void set_cpu_threads(int count) {
  constexpr int most = 4096;
  if (count < 0 || count > most)
    detail::fail({}, "set_cpu_threads({}): the count must be from 1 to {}, or 0 for the default", count, most);
  detail::cpu_thread_setting = count;
}

/// Later calls from any thread run their blocks on `pool`, and not on OpenMP's threads. `{}` goes back to those.
inline void set_cpu_pool(CpuPool pool) {
  if (pool.threads < 0 || (pool.threads > 0) != static_cast<bool>(pool.run))
    detail::fail(
        {}, "set_cpu_pool: a pool needs both a positive count of threads and a function `run`, or neither for OpenMP");
  detail::CpuPoolSetting::instance().set(pool.run ? std::make_shared<const CpuPool>(std::move(pool)) : nullptr);
}

/// What set_cpu_threads last set.
inline int cpu_threads() { return detail::cpu_thread_setting; }

}  // namespace tile
