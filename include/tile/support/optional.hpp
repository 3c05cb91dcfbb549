// A value that may be absent, like std::optional.
#pragma once

#include <new>
#include <optional>
#include <type_traits>

namespace tile::detail {

/// The part of std::optional that the compiler uses. See list.hpp for why.
template <class T>
class Optional {
 public:
  Optional() {}  // NOLINT(modernize-use-equals-default): the union has no default
  Optional(std::nullopt_t /*none*/) {}
  Optional(const T& value) : held(value), present_(true) {}
  Optional(T&& value) : held(static_cast<T&&>(value)), present_(true) {}
  Optional(const Optional& other) {
    if (other.present_) emplace(other.held);
  }
  Optional(Optional&& other) noexcept {
    if (other.present_) emplace(static_cast<T&&>(other.held));
  }
  Optional& operator=(Optional other) noexcept {
    reset();
    if (other.present_) emplace(static_cast<T&&>(other.held));
    return *this;
  }
  ~Optional() { reset(); }

  template <class... Args>
  T& emplace(Args&&... args) {
    reset();
    ::new (static_cast<void*>(&held)) T(static_cast<Args&&>(args)...);
    present_ = true;
    return held;
  }

  void reset() {
    if (present_) held.~T();
    present_ = false;
  }

  explicit operator bool() const { return present_; }
  bool has_value() const { return present_; }
  T& operator*() { return held; }
  const T& operator*() const { return held; }
  T* operator->() { return &held; }
  const T* operator->() const { return &held; }
  const T& value() const { return present_ ? held : throw std::bad_optional_access(); }
  T value_or(const T& other) const { return present_ ? held : other; }
  bool operator==(const Optional& other) const {
    return present_ == other.present_ && (!present_ || held == other.held);
  }

 private:
  union {
    T held;
  };
  bool present_ = false;
};

}  // namespace tile::detail
