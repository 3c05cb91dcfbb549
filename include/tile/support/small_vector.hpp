// A vector with inline storage, for the short lists that each call of a kernel builds.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>

#include "tile/support/list.hpp"

namespace tile::detail {

/// A list that allocates only beyond `Capacity` items, and spends no time on the places that it does not use.
template <class T, size_t Capacity>
  requires std::is_trivially_copyable_v<T>
class SmallVector {
 public:
  SmallVector() {}  // NOLINT(modernize-use-equals-default): that would zero the storage
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    if (other.size_ > Capacity) {
      spilled_ = other.spilled_;
    } else {
      std::memcpy(static_cast<void*>(storage_.items), other.storage_.items,
                  other.size_ * sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    }
    size_ = other.size_;
    return *this;
  }
  ~SmallVector() = default;

  void push_back(const T& item) {
    size_ < Capacity ? static_cast<void>(std::construct_at(storage_.items + size_, item)) : spill(item);
    ++size_;
  }
  void clear() { size_ = 0; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return size_ <= Capacity ? storage_.items : spilled_.data(); }
  const T* data() const { return size_ <= Capacity ? storage_.items : spilled_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](size_t index) { return data()[index]; }
  const T& operator[](size_t index) const { return data()[index]; }
  T& back() { return data()[size_ - 1]; }

  friend bool operator<(const SmallVector& a, const SmallVector& b) {
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[gnu::noinline]] void spill(const T& item) {
    if (size_ == Capacity) spilled_ = List<T>(begin(), end());
    spilled_.push_back(item);
  }

  union Storage {
    Storage() {}  // NOLINT(modernize-use-equals-default)
    T items[Capacity];
  };

  size_t size_ = 0;
  List<T> spilled_;  // means something only beyond the capacity
  Storage storage_;
};

}  // namespace tile::detail
