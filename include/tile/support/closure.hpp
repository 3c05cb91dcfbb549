// A stored callable, like std::function.
#pragma once

#include <memory>

#include "tile/support/function_ref.hpp"

namespace tile::detail {

/// A callable that is kept, and that copies share. It is far cheaper to compile than std::function.
template <class Signature>
class Closure;

template <class Result, class... Args>
class Closure<Result(Args...)> {
 public:
  Closure() = default;
  template <CallableObject<Args...> Callable>
    requires(!std::is_same_v<Callable, Closure>)
  Closure(Callable callable) : Closure(new Holder<Callable>(static_cast<Callable&&>(callable))) {}

  explicit operator bool() const { return body_.get() != nullptr; }
  Result operator()(Args... args) const { return body_->call(static_cast<Args&&>(args)...); }

 private:
  struct Body {
    virtual ~Body() = default;
    virtual Result call(Args... args) const = 0;
  };
  template <class Callable>
  struct Holder final : Body {
    explicit Holder(Callable&& given) : callable(static_cast<Callable&&>(given)) {}
    Result call(Args... args) const override { return callable(static_cast<Args&&>(args)...); }

    Callable callable;
  };

  explicit Closure(const Body* body) : body_(body) {}

  std::shared_ptr<const Body> body_;
};

}  // namespace tile::detail
