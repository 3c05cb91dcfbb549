// Lowering and building several things at once.
#pragma once

#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "tile/support/error.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// Calls `work` with each number below `count`, on this thread and on as many more as there are cores to spare. Once
/// all have ended it throws what any threw.
inline void in_parallel(size_t count, FunctionRef<void(size_t)> work) {
  static std::atomic<unsigned> helping = 0;  // in the whole process, since calls may nest or overlap
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = 0; (i = next++) < count;) work(i);
  };
  struct Helper {
    Helper() { ++helping; }
    Helper(const Helper&) = delete;
    Helper& operator=(const Helper&) = delete;
    ~Helper() { --helping; }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < count && helping + 1 < std::thread::hardware_concurrency()) {
    others.push_back(std::async(std::launch::async, [&, helper = std::make_unique<Helper>()]() mutable {
      const std::unique_ptr<Helper> until_done = std::move(helper);
      take_turns();
    }));
  }
  take_turns();
  for (std::future<void>& other : others) other.get();
}

/// Whether each call ends without an Error. A bug in tile is still thrown.
inline List<bool> which_succeed(size_t count, FunctionRef<void(size_t)> work) {
  List<bool> succeeded(count, true);
  in_parallel(count, [&](size_t i) {
    try {
      work(i);
    } catch (const Error&) {
      succeeded[i] = false;
    }
  });
  return succeeded;
}

}  // namespace tile::detail
