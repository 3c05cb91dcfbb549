// DLPack's tensors as Views. The numbers are those of dlpack.h.
#pragma once

#include "tile/data/view.hpp"

namespace tile::detail {

/// DLPack's struct, recognised by its members so that its header is not needed.
template <class T>
concept DLPackTensor = requires(const T& tensor) {
  tensor.byte_offset;
  tensor.dtype.lanes;
  tensor.ndim;
};

inline DType dlpack_type(int code, int bits, int lanes) {
  for (const DTypeInfo& row : dtype_table) {
    if (lanes == 1 && row.dlpack_code == code && row.bits == bits) return row.type;
  }
  fail({}, "a DLTensor with type code {}, {} bits and {} lanes has no element type in tile", code, bits, lanes);
}

/// Pinned and managed memory may serve the host or a GPU, and so may what calls itself the CPU's.
inline int dlpack_device(int type, int id) {
  constexpr int cpu = 1;
  constexpr int cuda = 2;
  constexpr int cuda_host = 3;
  constexpr int rocm_host = 11;
  constexpr int cuda_managed = 13;
  if (type == cuda && id >= 0) return id;
  return type <= cpu || type == cuda_host || type == rocm_host || type == cuda_managed ? unknown_device
                                                                                       : foreign_device;
}

template <DLPackTensor Tensor>
View dlpack_view(const Tensor& tensor, bool read_only = false) {
  const auto rank = static_cast<size_t>(tensor.ndim);
  char* const data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  const Dims shape = std::span(tensor.shape, rank);
  const Dims strides = std::span(tensor.strides, tensor.strides != nullptr ? rank : 0);
  // A producer may count 4-bit elements in pairs along the last axis.
  const bool pairs = tensor.dtype.bits == 4 && tensor.dtype.lanes == 2 && rank > 0 &&
                     (tensor.strides == nullptr || strides[rank - 1] == 1);
  const DType type = dlpack_type(tensor.dtype.code, tensor.dtype.bits, pairs ? 1 : tensor.dtype.lanes);
  const View given =
      read_only ? View(static_cast<const void*>(data), type, shape, strides) : View(data, type, shape, strides);
  const View view = pairs ? with_pairs_apart(given) : given;
  if constexpr (requires { tensor.device.device_type; }) {
    return on_device(view, dlpack_device(static_cast<int>(tensor.device.device_type), tensor.device.device_id));
  } else {
    return view;
  }
}

/// Of a DLManagedTensor or a DLManagedTensorVersioned, which follows `earlier` arguments. The caller still owns it.
template <class Managed>
  requires DLPackTensor<decltype(Managed::dl_tensor)>
View managed_dlpack_view(const Managed& managed, size_t earlier) {
  if constexpr (requires { managed.flags; }) {
    constexpr uint64_t read_only = 1;
    constexpr uint64_t padded = 4;
    // Nothing after the version may be read unless that is known.
    if (managed.version.major != 1) {
      fail({}, "argument {} is a tensor of DLPack {}, and tile reads DLPack 1. Ask its producer for that", earlier + 1,
           managed.version.major);
    }
    const View view = dlpack_view(managed.dl_tensor, (managed.flags & read_only) != 0);
    if ((managed.flags & padded) != 0 && is_nibble(view.dtype()))
      fail({}, "argument {} has a byte for each 4-bit element. Pack two in a byte", earlier + 1);
    return view;
  } else {
    return dlpack_view(managed.dl_tensor);
  }
}

}  // namespace tile::detail
