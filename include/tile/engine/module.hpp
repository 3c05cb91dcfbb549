// A specialised kernel, and the two phases that lower it.
#pragma once

#include "tile/engine/module_type.hpp"
#include "tile/target/pass_context.hpp"

namespace tile {

template <class... Args>
Module specialize(const PrimFunc& kernel, Args&&... args) {
  return {kernel, Arguments::of(args...)};
}

// NOLINTBEGIN(readability-identifier-naming): the phases' fixed names
/// The first phase: from tiles to guarded per-thread or vector code, with layouts and instructions chosen.
TILE_API Module LowerAndLegalize(const Module& module, const Target& target);
/// The second phase: memory packing, barriers, flat and narrow indices, and unrolling.
TILE_API Module OptimizeForTarget(const Module& module, const Target& target);
// NOLINTEND(readability-identifier-naming)

/// Both phases.
inline Module lower(const Module& module, const Target& target) {
  return OptimizeForTarget(LowerAndLegalize(module, target), target);
}

struct PrintOptions {
  bool line_directives = false;  // a #line with the user's file and line for each statement
};

/// The C or CUDA of a module that has been through both phases.
TILE_API std::string print_source(const Module& lowered, PrintOptions options = {});

/// A kernel's source. Nothing is built or run.
template <class... Args>
std::string compile_kernel_source(const PrimFunc& kernel, const Target& target, Args&&... args) {
  return print_source(lower(specialize(kernel, args...), target));
}
template <std::same_as<Keyword>... Keywords>
std::string compile_kernel_source(const PrimFunc& kernel, const Keywords&... keywords) {
  return compile_kernel_source(kernel, Target(), keywords...);
}

namespace detail {

TILE_API Function specialized(const Function& traced, const List<Bits>& constants);

/// Both phases, for one variant.
inline Module lower_variant(Function function, const Target& target, Variant variant) {
  function.variant = variant;
  return lower(module_of(std::move(function)), target);
}

}  // namespace detail
}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/engine/unoptimized_passes.hpp"

// After the passes, some of which these include.
#include "tile/engine/inspect_impl.hpp"
#include "tile/engine/module_impl.hpp"
#include "tile/engine/phases_impl.hpp"
#endif
