#pragma once

#include "tile/backend/export/exported_kernel.hpp"

namespace tile::detail {

/// C, which is also C++, that defines `add_launch` for `add`. It loads the CUDA driver itself, and includes nothing of
/// CUDA's.
TILE_API std::string print_cuda_launcher(const List<ExportedKernel>& kernels);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/backend/cuda/launcher/launcher_impl.hpp"
#endif
