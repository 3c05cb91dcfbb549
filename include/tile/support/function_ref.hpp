// A reference to a callable, for callbacks that do not outlive the call they are passed to.
#pragma once

#include <type_traits>

namespace tile::detail {

/// Cheaper to check than std::invocable.
template <class Callable, class... Args>
concept CallableObject = std::is_class_v<Callable> &&
                         requires(const Callable& callable, Args&&... args) { callable(static_cast<Args&&>(args)...); };

/// A borrowed callable. Unlike std::function it never allocates, and costs little to compile.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <CallableObject<Args...> Callable>
    requires(!std::is_same_v<Callable, FunctionRef>)
  [[gnu::always_inline]] FunctionRef(const Callable& callable)
      : target_{.object = &callable}, call_(call_object<Callable>) {}

  FunctionRef(Result (&function)(Args...)) : target_{.function = &function}, call_(call_function) {}

  Result operator()(Args... args) const { return call_(target_, static_cast<Args&&>(args)...); }

 private:
  union Target {
    const void* object;
    Result (*function)(Args...);
  };

  template <class Callable>
  static Result call_object(Target target, Args... args) {
    return (*static_cast<const Callable*>(target.object))(static_cast<Args&&>(args)...);
  }
  static Result call_function(Target target, Args... args) { return target.function(static_cast<Args&&>(args)...); }

  Target target_;
  Result (*call_)(Target, Args...);
};

}  // namespace tile::detail
