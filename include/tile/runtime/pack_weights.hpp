// Packing weights once, for kernels that take them as a PackedTensor.
#pragma once

#include "tile/data/packed_order.hpp"
#include "tile/runtime/array.hpp"
#include "tile/support/integer.hpp"

namespace tile {

/// A copy of `weights`, a matrix of [N, K] on the host with any strides, for a PackedTensor<T, N, K>.
template <detail::Packable T>
Array<T> pack_weights(const View& weights) {
  using namespace detail;
  if (weights.shape().size() != 2)
    fail({}, "pack_weights takes a matrix of [N, K], and this has {} axes", weights.shape().size());
  if (weights.dtype() != dtype_of<T>)
    fail({}, "pack_weights<{}> was given elements of {}. Convert them first", name_of(dtype_of<T>),
         name_of(weights.dtype()));
  if (device_of(weights) != unknown_device)
    fail({}, "pack_weights reads the host's memory, and these weights are on a device. Pack a copy on the host");
  constexpr int64_t group = packed_group<T>;
  const int64_t depth = weights.shape()[1];
  const int64_t words = ceil_div(depth, group);
  Array<T> packed({ceil_div(weights.shape()[0], packed_lines), words, packed_lines, group});
  for (int64_t n = 0; n < weights.shape()[0] && depth > 0; ++n) {
    const T* const from = static_cast<const T*>(weights.data()) + n * weights.strides()[0];
    T* const to = packed.data() + (n / packed_lines * words * packed_lines + n % packed_lines) * group;
    for (int64_t k = 0; k < depth; ++k)
      to[k / group * packed_lines * group + k % group] = from[k * weights.strides()[1]];
  }
  return packed;
}

template <detail::Packable T>
Array<T> pack_weights(const Array<T>& weights) {
  return pack_weights<T>(weights.view());
}

}  // namespace tile
