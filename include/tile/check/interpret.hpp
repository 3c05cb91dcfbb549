// interpret(): runs a kernel on the host as it was written, which gives the reference for every back end.
#pragma once

#include "tile/data/outputs.hpp"
#include "tile/engine/module.hpp"

namespace tile {

namespace detail {
TILE_API Outputs interpret_function(const Function& specialized, const Arguments& given);
}

/// Runs a kernel by the language's reference meaning, on host memory. Throws Error at a read of an unwritten tile, an
/// access outside one, and a conflict between iterations, threads or blocks.
template <class... Args>
Outputs interpret(const PrimFunc& kernel, Args&&... args) {
  const Arguments arguments = Arguments::of(args...);
  return detail::interpret_function(detail::ir_of(Module(kernel, arguments)), arguments);
}

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/check/interpret_impl.hpp"
#endif
