// The last step for a CPU: from fully lowered IR to C source.
#pragma once

#include "tile/backend/c/print/status.hpp"
#include "tile/ir/function.hpp"

namespace tile::detail {

/// Self-contained C11 with GNU vectors, which is also C++, for a fully lowered function.
TILE_API std::string print_c(const Function& function);

/// That `source` as the runtime builds it, with three more functions:
///   void tile_bind(void* (*allocate)(int64_t bytes), void (*release)(void*)), which supplies the scratch,
///   void tile_bind_pool(int (*pool)(work, launch, blocks)), for a TILE_POOL that gives 0 to leave it to OpenMP, and
///   int32_t tile_call(const uint64_t* values, int threads), which takes a Call's values, and 0 for OpenMP's default.
TILE_API std::string with_c_adapter(const Function& function, const std::string& source);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/backend/c/print/print_impl.hpp"
#endif
