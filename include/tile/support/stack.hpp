// The compiler recurses over the IR, and its caller may be a fibre or a thread with a small stack. An entry point
// that recurses therefore starts with
//
//   if (stack_is_short()) return on_own_stack([&] { return itself(its, arguments); });
//
// The work stays on the caller's thread, and so keeps its CUDA context, its locks and its thread-local variables.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <concepts>
#include <cstdint>
#include <exception>
#include <optional>
#include <utility>

#include "tile/support/error.hpp"
#include "tile/support/function_ref.hpp"

// AddressSanitizer must be told of a change of stacks. These are null in a program without it.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, readability-redundant-declaration)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* bottom, size_t size);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** old_bottom, size_t* old_size);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, readability-redundant-declaration)

namespace tile::detail {

/// Half of what Linux gives a thread, so that most callers keep their own stack.
inline constexpr size_t ample_stack_bytes = size_t{4} << 20U;

struct StackBounds {
  const void* bottom = nullptr;
  size_t bytes = 0;
};

/// The thread's own, or the one that on_own_stack has put it on.
inline StackBounds& known_stack() {
  static thread_local StackBounds known = [] {
    void* bottom = nullptr;
    size_t bytes = 0;
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &bottom, &bytes);
      pthread_attr_destroy(&attributes);
    }
    return StackBounds{bottom, bytes};
  }();
  return known;
}

/// True on a fibre too, of whose stack nothing is known.
inline bool stack_is_short() {
  const StackBounds& stack = known_stack();
  const size_t left =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(stack.bottom);
  return left < ample_stack_bytes || left > stack.bytes;
}

class OwnStack {
 public:
  explicit OwnStack(FunctionRef<void()> work) : work_(work) {
    if (memory_ == MAP_FAILED) throw std::bad_alloc();
    mprotect(memory_, guard_bytes, PROT_NONE);
  }
  OwnStack(const OwnStack&) = delete;
  OwnStack& operator=(const OwnStack&) = delete;
  ~OwnStack() { munmap(memory_, bytes); }

  /// Throws what the work threw.
  void run() {
    getcontext(&inner_);
    inner_.uc_stack = {.ss_sp = memory_, .ss_flags = 0, .ss_size = bytes};
    inner_.uc_link = &outer_;
    makecontext(&inner_, start, 0);
    starting = this;
    const StackBounds before = std::exchange(known_stack(), {memory_, bytes});
    void* sanitizer_state = nullptr;
    if (is_sanitized()) __sanitizer_start_switch_fiber(&sanitizer_state, memory_, bytes);
    swapcontext(&outer_, &inner_);
    if (is_sanitized()) __sanitizer_finish_switch_fiber(sanitizer_state, nullptr, nullptr);
    known_stack() = before;
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr size_t bytes = 4 * ample_stack_bytes;  // only the pages that are touched cost memory
  static constexpr size_t guard_bytes = size_t{64} << 10U;

  static bool is_sanitized() { return __sanitizer_start_switch_fiber != nullptr; }

  static void start() {
    OwnStack& own = *starting;
    StackBounds callers;
    if (is_sanitized()) __sanitizer_finish_switch_fiber(nullptr, &callers.bottom, &callers.bytes);
    try {
      own.work_();
    } catch (...) {
      own.failure_ = std::current_exception();
    }
    if (is_sanitized()) __sanitizer_start_switch_fiber(nullptr, callers.bottom, callers.bytes);
  }

  static inline thread_local OwnStack* starting = nullptr;  // makecontext cannot pass a pointer
  FunctionRef<void()> work_;
  void* memory_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  ucontext_t outer_{};
  ucontext_t inner_{};
  std::exception_ptr failure_;
};

template <std::invocable Work>
[[gnu::noinline]] std::invoke_result_t<Work> on_own_stack(const Work& work) {
  using Result = std::invoke_result_t<Work>;
  if constexpr (std::is_void_v<Result>) {
    OwnStack(work).run();
  } else {
    std::optional<Result> result;
    OwnStack([&] { result.emplace(work()); }).run();
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): or run() has thrown
  }
}

}  // namespace tile::detail
