// Running a kernel's body. In header-only mode <tile/lang.hpp> leaves this out, and so stays quick to compile.
#pragma once

#include "tile/lang/prim_func.hpp"
#include "tile/support/config.hpp"

namespace tile::detail {

/// The kernel's IR. The first call runs its body.
TILE_API const Function& function_of(const PrimFunc& handle);
TILE_API std::string script_of(const PrimFunc& kernel);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/lang/trace/traced_impl.hpp"
#endif
