// tile's kernel library. tools/single-header generates it from include/tile.
#pragma once

#include "tile.hpp"

// ---- tile/kernels/operands.hpp
// What the library's functions take: tensors of any kind, and views of them.

namespace tile::kernels {

/// A parameter with that many axes, or a window, view or part of one.
template <class T, size_t axes>
concept TensorOfRank = tile::detail::TileLike<T> && T::scope == tile::detail::Scope::Global && T::rank == axes;

}  // namespace tile::kernels

// ---- tile/kernels.hpp
// Ready-made kernels, written in the language alone. Each is a function to call in a TILE_KERNEL's body.
