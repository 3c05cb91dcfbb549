#pragma once

#include <utility>

#include "tile/data/convert.hpp"
#include "tile/data/outputs.hpp"
#include "tile/data/view.hpp"
#include "tile/runtime/device.hpp"
#include "tile/runtime/streams.hpp"

namespace tile {

/// A contiguous tensor that owns its memory, on the host or a GPU. It starts as zeros.
template <ElementType T>
class Array {
 public:
  explicit Array(const Dims& shape, Device device = Device::host())
      : view_(static_cast<T*>(nullptr), shape), device_(device) {
    if (size() > INT64_MAX / static_cast<int64_t>(sizeof(T)))
      detail::fail({}, "an Array of {} elements is too large", size());
    memory_ = detail::allocate_on(device, bytes());
    view_.data_ = memory_.get();
    if (device.is_cuda()) view_.device_ = device.ordinal;
  }
  Array(Array&&) noexcept = default;
  Array& operator=(Array&&) noexcept = default;

  const Dims& shape() const { return view_.shape(); }
  int64_t size() const { return view_.size(); }
  Device device() const { return device_; }
  T* data() { return static_cast<T*>(memory_.get()); }
  const T* data() const { return static_cast<const T*>(memory_.get()); }

  View view() { return view_; }
  View view() const {
    View read_only = view_;
    read_only.writable_ = false;
    return read_only;
  }

  // Elements in row-major order, for an array on the host.
  T get(int64_t index) const { return detail::from_bits<T>(detail::read_element(dtype_of<T>, on_host(data()), index)); }
  void set(int64_t index, T value) {
    detail::write_element(dtype_of<T>, on_host(data()), index, detail::to_bits(value));
  }
  T* begin() { return const_cast<T*>(std::as_const(*this).begin()); }
  T* end() { return begin() + size(); }
  const T* begin() const {
    static_assert(!detail::NibbleType<T>, "tile: a 4-bit element has no address. Use get(index) and set(index, value)");
    return on_host(data());
  }
  const T* end() const { return begin() + size(); }
  T& operator[](int64_t index) { return begin()[index]; }
  const T& operator[](int64_t index) const { return begin()[index]; }

  /// A copy, made after all earlier work on the GPU has finished.
  Array to(Device device) const {
    Array copy(shape(), device);
    detail::copy_between(copy.data(), device, data(), device_, bytes());
    return copy;
  }
  Array to_host() const { return to(Device::host()); }

  // These are queued on the stream, and the other tensor is any that a call takes. One of rank 1 may stand for any
  // shape of its size.
  template <detail::HeldTensor Source>
  void copy_from(const Source& source, Stream on = {}) {
    detail::copy_on_stream(view_, detail::view_of_held(source), on);
  }
  template <class Target>
    requires detail::HeldTensor<std::remove_reference_t<Target>>
  void copy_to(Target&& target, Stream on = {}) const {
    detail::copy_on_stream(detail::view_of_held(target), view_, on);
  }
  void zero(Stream on = {}) { detail::zero_on_stream(view_, on); }

 private:
  friend class Outputs;
  Array(const View& view, int ordinal, std::shared_ptr<void> memory)
      : view_(view), device_{ordinal}, memory_(std::move(memory)) {}

  size_t bytes() const { return static_cast<size_t>(view_.span_bytes()); }

  template <class Pointer>
  Pointer on_host(Pointer elements) const {
    if (device_.is_cuda()) detail::fail({}, "this Array is on a GPU. Read its to_host() instead");
    return elements;
  }

  View view_;
  Device device_;
  std::shared_ptr<void> memory_;
};

}  // namespace tile
