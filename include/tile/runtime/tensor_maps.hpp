// Tensor maps for a call. Encoding one takes a good part of a launch's time, so each thread keeps the latest of each
// map, which usually needs no more than another address.
#pragma once

#include <array>
#include <atomic>

#include "tile/backend/cuda/print/print.hpp"
#include "tile/ir/call_expr.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/runtime/cuda_driver.hpp"

namespace tile::detail {

/// A map of a function, with the work done that no call changes. The driver's lists start at the fastest axis.
class PreparedTensorMap {
 public:
  PreparedTensorMap(const TensorMap& map, const Function& function)
      : parameter_(parameter_index(function, map.tensor)),
        rank_(static_cast<uint32_t>(map.box.size())),
        type_(tensor_map_element(map.tensor->type)),
        swizzle_(map.swizzle_bytes < 32 ? 0 : std::countr_zero(to_bits(map.swizzle_bytes / 16))),
        walk_(map.walk) {
    const Exprs strides = strides_of(map.tensor);  // the kernel's, since a view's mean nothing on an axis of extent 1
    const Exprs sides = map.sides();
    for (size_t i = 0; i < rank_; ++i) {
      const size_t axis = rank_ - 1 - i;
      add_size(function, 2 * max_rank + i, sides[axis], 1);
      add_size(function, i, map.tensor->shape[axis], 1);
      add_size(function, max_rank + i, strides[axis], bytes_of(map.tensor->type));
    }
  }

  /// Appends the sizes that depend on the call.
  void derive(Call& call) const {
    for (const Varying& size : varying_) call.derived.push_back(to_bits(size.value(call) * size.unit));
  }

  /// From those, which `derived` then moves past. The map lasts until the thread has encoded those of another launch.
  cu::EncodedTensorMap& encode(const Call& call, const Bits*& derived) const {
    Latest& latest = latest_of_thread();
    bool alike = std::exchange(latest.serial, 0) == serial_;  // no one's, in case the driver fails
    if (!alike) latest.sizes = sizes_;
    for (const size_t place : varying_places_) {
      const Bits now = *derived++;
      alike &= std::exchange(latest.sizes[place], now) == now;
    }
    void* const address = call.address(parameter_);
    if (!alike && !walk_.empty()) {
      encode_im2col(latest.map, address, latest.sizes);
    } else if (!alike) {
      encode_tiled(latest.map, address, latest.sizes);
    } else if (latest.address != address) {
      CudaDriver::instance().readdress_tensor_map(&latest.map, address);
    }
    latest.address = address;
    latest.serial = serial_;
    return latest.map;
  }

 private:
  static constexpr size_t max_rank = 5;
  using Sizes = std::array<uint64_t, 3 * max_rank>;  // the extents, the pitches in bytes, and the box's sides
  struct Varying {
    CallExpr value;
    int64_t unit;
  };

  struct Latest {
    cu::EncodedTensorMap map;
    Sizes sizes;
    size_t serial;
    void* address;
  };

  /// Inlined, GCC would look the thread's storage up again at each use.
  [[gnu::noinline]] Latest& latest_of_thread() const {
    static thread_local std::array<Latest, 128> all{};  // more than a launch's parameters have room for
    return all[serial_ % all.size()];
  }

  void add_size(const Function& function, size_t place, const Expr& value, int64_t unit) {
    if (is_literal(value)) {
      sizes_[place] = to_bits(integer_of(value) * unit);
    } else {
      varying_.push_back({{function, value}, unit});
      varying_places_.push_back(place);
    }
  }

  static std::array<uint32_t, max_rank> box_of(const Sizes& sizes) {
    std::array<uint32_t, max_rank> box{};
    for (size_t i = 0; i < max_rank; ++i) box[i] = static_cast<uint32_t>(sizes[2 * max_rank + i]);
    return box;
  }

  void encode_tiled(cu::EncodedTensorMap& map, void* address, const Sizes& sizes) const {
    const uint32_t steps[max_rank]{1, 1, 1, 1, 1};
    CudaDriver::instance().encode_tensor_map(&map, type_, rank_, address, sizes.data(), &sizes[max_rank + 1],
                                             box_of(sizes).data(), steps, 0, swizzle_, cu::tensor_map_l2_promotion_128,
                                             0);
  }

  /// The driver refuses a bounding box with no window in it. The kernel then reads only past the last image.
  [[gnu::noinline]] void encode_im2col(cu::EncodedTensorMap& map, void* address, const Sizes& sizes) const {
    std::array<int, max_rank> lower{};
    std::array<int, max_rank> upper{};
    std::array<uint32_t, max_rank> steps{1, 1, 1, 1, 1};
    for (size_t i = 0; i + 2 < rank_; ++i) {
      const size_t axis = rank_ - 3 - i;
      lower[i] = static_cast<int>(walk_.lower[axis]);
      upper[i] = static_cast<int>(std::max(walk_.upper[axis], walk_.lower[axis] + 1 - as_integer(sizes[i + 1])));
      steps[i + 1] = static_cast<uint32_t>(walk_.steps[axis]);
    }
    const auto box = box_of(sizes);
    CudaDriver::instance().encode_im2col_map(&map, type_, rank_, address, sizes.data(), &sizes[max_rank + 1],
                                             lower.data(), upper.data(), box[0], box[1], steps.data(), 0, swizzle_,
                                             cu::tensor_map_l2_promotion_128, 0);
  }

  static inline std::atomic<size_t> made = 0;

  size_t serial_ = ++made;
  size_t parameter_;
  uint32_t rank_;
  int type_;
  int swizzle_;
  PixelWalk walk_;
  Sizes sizes_{};
  List<Varying> varying_;
  List<size_t> varying_places_;  // in Sizes
};

}  // namespace tile::detail
