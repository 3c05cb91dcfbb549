// Tensor maps for a call. Encoding one takes a good part of a launch's time, so each thread keeps its latest.
#pragma once

#include <array>

#include "tile/ir/binding.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/runtime/cuda_driver.hpp"

namespace tile::detail {

/// All that a map depends on. The lists start at the fastest axis.
struct TensorMapFields {
  static constexpr size_t max_rank = 5;

  void* address = nullptr;
  std::array<uint64_t, max_rank> extents{};
  std::array<uint64_t, max_rank> pitches{};  // in bytes
  std::array<uint32_t, max_rank> box{};
  uint32_t rank = 0;
  int type = 0;
  int swizzle = 0;

  bool operator==(const TensorMapFields&) const = default;
};

/// Valid until the thread's next call of this.
inline const cu::EncodedTensorMap& encoded(const TensorMapFields& fields) {
  struct Recent {
    std::array<TensorMapFields, 32> fields{};
    std::array<cu::EncodedTensorMap, 32> maps{};
    size_t oldest = 0;
  };
  static thread_local Recent recent;
  for (size_t i = 0; i < recent.fields.size(); ++i) {
    if (recent.fields[i] == fields) return recent.maps[i];
  }
  const uint32_t steps[TensorMapFields::max_rank]{1, 1, 1, 1, 1};
  cu::EncodedTensorMap map{};
  CudaDriver::instance().encode_tensor_map(&map, fields.type, fields.rank, fields.address, fields.extents.data(),
                                           fields.pitches.data() + 1, fields.box.data(), steps, 0, fields.swizzle,
                                           cu::tensor_map_l2_promotion_128, 0);
  const size_t place = std::exchange(recent.oldest, (recent.oldest + 1) % recent.fields.size());
  recent.fields[place] = fields;
  return recent.maps[place] = map;
}

/// A map of a function, with the work done that no call changes.
class PreparedTensorMap {
 public:
  PreparedTensorMap(const TensorMap& map, const Function& function)
      : parameter_(parameter_index(function, map.tensor)),
        element_bytes_(bytes_of(map.tensor->type)),
        shape_(map.tensor->shape),
        strides_(strides_of(map.tensor)) {  // the kernel's, since a view's mean nothing on an axis of extent 1
    fixed_.rank = static_cast<uint32_t>(map.box.size());
    for (size_t i = 0; i < fixed_.rank; ++i) fixed_.box[i] = static_cast<uint32_t>(map.box[fixed_.rank - 1 - i]);
    // Elements go as unsigned integers of their size, and the swizzles are numbered 32, 64, 128.
    // Unsigned integers of the size, but floats for 4 bytes, since TMA may add those.
    fixed_.type = element_bytes_ == 4 ? 7 : static_cast<int>(element_bytes_ / 2);
    fixed_.swizzle = map.swizzle_bytes < 32 ? 0 : std::countr_zero(to_bits(map.swizzle_bytes / 16));
  }

  /// Appends the extents and pitches that the call gives it.
  void derive(const Function& function, Call& call) const {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      call.derived.push_back(to_bits(evaluate_in(function, call, shape_[axis])));
      call.derived.push_back(to_bits(evaluate_in(function, call, strides_[axis]) * element_bytes_));
    }
  }

  /// From those, which `derived` then moves past.
  const cu::EncodedTensorMap& encode(const Call& call, const Bits*& derived) const {
    TensorMapFields fields = fixed_;
    fields.address = call.address(parameter_);
    for (size_t i = 0; i < fields.rank; ++i) {
      fields.extents[i] = *derived++;
      fields.pitches[i] = *derived++;
    }
    return encoded(fields);
  }

 private:
  size_t parameter_;
  int64_t element_bytes_;
  Exprs shape_;
  Exprs strides_;
  TensorMapFields fixed_;
};

}  // namespace tile::detail
