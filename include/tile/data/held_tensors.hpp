// Tensors as their users hold them, as Views. Other libraries' types are known by their members, so that none of their
// headers is needed.
#pragma once

#include <iterator>

#include "tile/data/dlpack.hpp"
#include "tile/data/torch_types.hpp"
#include "tile/data/view.hpp"

namespace tile::detail {

template <class Pointer>
concept ElementPointer = std::is_pointer_v<Pointer> && ViewElement<std::remove_pointer_t<Pointer>>;

template <class T>
concept OwnTensor = requires(T& tensor) { View(tensor.view()); };

template <class T>
concept ManagedDLPackTensor = DLPackTensor<decltype(T::dl_tensor)>;

/// at::Tensor.
template <class T>
concept TorchTensor = requires(T& tensor) {
  tensor.data_ptr();
  tensor.scalar_type();
  tensor.has_storage();
  tensor.is_neg();
};

/// An mdspan whose accessor reads plain memory, and whose layout is strides.
template <class T>
concept Mdspan = ElementPointer<typename T::data_handle_type> &&
                 std::same_as<typename T::reference, typename T::element_type&> && T::is_always_strided();

/// What Eigen keeps in memory: matrices, arrays, maps, and blocks and transposes of them.
template <class T>
concept EigenDense = requires(T& matrix) {
  T::IsVectorAtCompileTime;
  matrix.rowStride();
  { matrix.data() } -> ElementPointer;
};

/// One whose pointer has a type of its own, as Thrust's vectors on a device do.
template <class T>
concept DeviceVector = requires(T& vector) {
  { vector.data().get() } -> ElementPointer;
  vector.capacity();
};

template <class T>
concept ContiguousRange = requires(T& range) {
  requires ViewElement<std::remove_reference_t<decltype(*std::data(range))>>;
  std::size(range);
};

template <class T>
concept HeldTensor =
    std::same_as<std::remove_const_t<T>, View> || OwnTensor<T> || DLPackTensor<T> || ManagedDLPackTensor<T> ||
    TorchTensor<T> || Mdspan<T> || EigenDense<T> || DeviceVector<T> || ContiguousRange<T>;

template <TorchTensor Tensor>
View torch_view(const Tensor& tensor, size_t earlier) {
  const auto refuse = [&](const char* cause) { fail({}, "argument {} is an at::Tensor that {}", earlier + 1, cause); };
  if (!tensor.defined()) refuse("is undefined");
  if (!tensor.is_cpu() && !tensor.is_cuda()) refuse("is neither on the host nor on a CUDA device");
  if (!tensor.has_storage() || tensor.is_nested() || tensor._is_zerotensor()) refuse("is not dense. Pass a dense copy");
  if (tensor.is_neg()) refuse("is negated lazily. Pass its resolve_neg()");
  const auto code = static_cast<int>(tensor.scalar_type());
  for (const TorchType& row : torch_types) {
    if (row.code != code) continue;
    const View view(tensor.data_ptr(), row.type, tensor.sizes(), tensor.strides());
    if (is_nibble(row.type) && !has_pairs_in_rows(view)) refuse("has pairs of 4-bit elements across its rows");
    return on_device(is_nibble(row.type) ? with_pairs_apart(view) : view,
                     tensor.is_cuda() ? static_cast<int>(tensor.get_device()) : unknown_device);
  }
  fail({}, "argument {} is an at::Tensor of {}, which is not an element type of tile", earlier + 1,
       std::string(tensor.dtype().name()));
}

template <Mdspan Span>
View mdspan_view(const Span& span) {
  Dims shape;
  Dims strides;
  if constexpr (Span::rank() > 0) {
    for (size_t axis = 0; axis < Span::rank(); ++axis) {
      shape.push_back(static_cast<int64_t>(span.extent(axis)));
      strides.push_back(static_cast<int64_t>(span.stride(axis)));
    }
  }
  return {span.data_handle(), shape, strides};
}

/// The tensor follows `earlier` arguments of a call.
template <HeldTensor T>
View view_of_held(T& tensor, [[maybe_unused]] size_t earlier = 0) {
  if constexpr (std::same_as<std::remove_const_t<T>, View>) {
    return tensor;
  } else if constexpr (OwnTensor<T>) {
    return View(tensor.view());
  } else if constexpr (DLPackTensor<T>) {
    return dlpack_view(tensor);
  } else if constexpr (ManagedDLPackTensor<T>) {
    return managed_dlpack_view(tensor, earlier);
  } else if constexpr (TorchTensor<T>) {
    return torch_view(tensor, earlier);
  } else if constexpr (Mdspan<T>) {
    return mdspan_view(tensor);
  } else if constexpr (EigenDense<T>) {
    if constexpr (T::IsVectorAtCompileTime != 0) return {tensor.data(), {tensor.size()}, {tensor.innerStride()}};
    return {tensor.data(), {tensor.rows(), tensor.cols()}, {tensor.rowStride(), tensor.colStride()}};
  } else if constexpr (DeviceVector<T>) {
    return {tensor.data().get(), {tensor.size()}};
  } else {
    return {std::data(tensor), {std::size(tensor)}};
  }
}

}  // namespace tile::detail
