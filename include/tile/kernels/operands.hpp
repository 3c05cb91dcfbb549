// What the library's functions take: tensors of any kind, and views of them.
#pragma once

#include "tile/lang.hpp"

namespace tile::kernels {

/// A parameter with that many axes, or a window, view or part of one.
template <class T, size_t axes>
concept TensorOfRank = tile::detail::TileLike<T> && T::scope == tile::detail::Scope::Global && T::rank == axes;

}  // namespace tile::kernels
