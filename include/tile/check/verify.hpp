// verify(): checks a kernel's GPU lowering on the host, by comparing the simulator's results with the interpreter's.
#pragma once

#include "tile/engine/module.hpp"

namespace tile {

namespace detail {
TILE_API void verify_kernel(const PrimFunc& kernel, const Target& target, const Arguments& arguments);
}

/// Throws Error unless simulate() and interpret() both run clean and agree. With only keywords, the inputs are seeded
/// random ones, and a keyword may also give a Dyn or a Scalar its value. The caller's own tensors are left unchanged.
template <class... Args>
void verify(const PrimFunc& kernel, const Target& target, Args&&... args) {
  detail::verify_kernel(kernel, target, Arguments::of(args...));
}

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/check/verify_impl.hpp"
#endif
