// The verifier's rules for every stage. Those that start to hold at some point of lowering are in analysis/forms.hpp.
#pragma once

#include "tile/ir/function.hpp"

namespace tile::detail {

/// Throws InternalError, naming `stage`, unless every name is in scope, every expression is well typed, every access
/// has its buffer's rank, and every jump has somewhere to go.
TILE_API void verify_ir(const Function& function, const char* stage);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/ir/verify_impl.hpp"
#endif
