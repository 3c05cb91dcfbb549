// The IR as text. docs/inspection.md has the grammar.
#pragma once

#include "tile/ir/function.hpp"

namespace tile::detail {

/// `mid_phase` marks IR from between two passes.
TILE_API std::string to_script(const Function& function, bool mid_phase = false);
TILE_API std::string to_script(const Expr& value);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/ir/script/script_impl.hpp"
#endif
