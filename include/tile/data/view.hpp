// View: how a caller hands a tensor to a kernel, as a pointer, an element type, a shape and strides.
#pragma once

#include <array>
#include <initializer_list>
#include <span>

#include "tile/data/dtype.hpp"
#include "tile/support/error.hpp"

// CUDA's types, so that pointers to them are accepted without its headers.
struct __half;         // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace tile {

/// Extents or strides: up to eight integers of any types, held without allocation.
class Dims {
 public:
  static constexpr size_t max_rank = 8;

  struct Item {
    int64_t value;
    template <std::integral T>
    Item(T integer) : value(static_cast<int64_t>(integer)) {}
  };

  Dims() = default;
  Dims(std::initializer_list<Item> items) {
    for (const Item item : items) push_back(item.value);
  }
  template <class Integers>
    requires std::integral<typename Integers::value_type>
  Dims(const Integers& items) {
    for (const auto item : items) push_back(static_cast<int64_t>(item));
  }

  void push_back(int64_t value) {
    if (size_ == max_rank) detail::fail({}, "a tensor has at most {} axes. Merge neighbouring axes", max_rank);
    items_[size_++] = value;
  }
  size_t size() const { return size_; }
  int64_t operator[](size_t axis) const { return items_[axis]; }
  int64_t& operator[](size_t axis) { return items_[axis]; }
  const int64_t* begin() const { return items_.data(); }
  const int64_t* end() const { return items_.data() + size_; }

 private:
  std::array<int64_t, max_rank> items_{};
  size_t size_ = 0;
};

class View;

namespace detail {

/// CUDA's 16-bit floats, and Eigen's, which are known by their base classes.
template <class T>
concept OthersHalf = std::same_as<T, __half> || requires { typename T::half_base; };
template <class T>
concept OthersBFloat16 = std::same_as<T, __nv_bfloat16> || requires { typename T::bfloat16_base; };

template <class T>
using HostElement = std::conditional_t<OthersHalf<T>, half, std::conditional_t<OthersBFloat16<T>, bfloat16, T>>;
template <class T>
concept ViewElement = ElementType<HostElement<std::remove_const_t<T>>>;

/// In place of a CUDA ordinal: memory that may be anywhere, and memory of a device that tile does not run on.
inline constexpr int unknown_device = -1;
inline constexpr int foreign_device = -2;

inline int device_of(const View& view);
inline View on_device(View view, int device);

}  // namespace detail

/// A tensor in memory that the caller owns. Strides count elements, and are row-major if left out.
class View {
 public:
  template <detail::ViewElement T>
  View(T* data, const Dims& shape, const Dims& strides = {})
      : View(data, dtype_of<detail::HostElement<std::remove_const_t<T>>>, shape, strides) {}

  View(const void* data, DType type, const Dims& shape, const Dims& strides = {})
      : View(const_cast<void*>(data), type, shape, strides) {
    writable_ = false;
  }

  View(void* data, DType type, const Dims& shape, const Dims& strides = {})
      : data_(data), type_(type), shape_(shape), strides_(strides.size() == 0 ? shape : strides) {
    if (strides_.size() != shape.size()) {
      detail::fail({}, "a View has {} extents but {} strides. Give one stride per axis", shape.size(), strides.size());
    }
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] < 0) detail::fail({}, "a View has the negative extent {} on axis {}", shape[axis], axis);
      if (strides.size() == 0) strides_[axis] = size_;
      if (__builtin_mul_overflow(size_, shape[axis], &size_)) detail::fail({}, "a View has more than 2^63 elements");
    }
  }

  void* data() const { return data_; }
  DType dtype() const { return type_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int64_t size() const { return size_; }
  /// The elements from the first to the last, with the gaps that strides leave.
  int64_t span() const {
    int64_t last = 0;
    for (size_t axis = 0; axis < shape_.size(); ++axis) last += (shape_[axis] - 1) * strides_[axis];
    return size_ == 0 ? 0 : last + 1;
  }
  /// The bytes that the span takes.
  int64_t span_bytes() const { return detail::bytes_for(type_, span()); }
  bool writable() const { return writable_; }
  /// True for the view of an Array or a DLTensor on a GPU. Any other view may point anywhere.
  bool known_on_device() const { return device_ >= 0; }

 private:
  template <ElementType T>
  friend class Array;
  friend int detail::device_of(const View&);
  friend View detail::on_device(View, int);

  void* data_;
  DType type_;
  Dims shape_;
  Dims strides_;
  int64_t size_ = 1;
  bool writable_ = true;
  int device_ = detail::unknown_device;
};

namespace detail {

inline int device_of(const View& view) { return view.device_; }
inline View on_device(View view, int device) {
  view.device_ = device;
  return view;
}

/// With no gaps, and row-major.
inline bool is_contiguous(const View& view) {
  int64_t expected = 1;
  for (size_t axis = view.shape().size(); axis-- > 0;) {
    if (view.size() > 0 && view.shape()[axis] > 1 && view.strides()[axis] != expected) return false;
    expected *= view.shape()[axis];
  }
  return true;
}

/// Other libraries count 4-bit elements in pairs along the last axis.
inline bool has_pairs_in_rows(const View& pairs) {
  const size_t rank = pairs.shape().size();
  return rank > 0 && pairs.strides()[rank - 1] == 1;
}
inline View with_pairs_apart(const View& pairs) {
  Dims shape = pairs.shape();
  Dims strides = pairs.strides();
  shape[shape.size() - 1] *= 2;
  for (size_t axis = 0; axis + 1 < strides.size(); ++axis) strides[axis] *= 2;
  return pairs.writable() ? View(pairs.data(), pairs.dtype(), shape, strides)
                          : View(static_cast<const void*>(pairs.data()), pairs.dtype(), shape, strides);
}

}  // namespace detail

}  // namespace tile
