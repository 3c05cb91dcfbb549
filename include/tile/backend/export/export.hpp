// Kernels for programs that have neither tile nor a compiler: a C header, and the launchers that it declares.
#pragma once

#include "tile/backend/export/exported_kernel.hpp"

namespace tile::detail {

/// Declares `add_run` for the CPU and `add_launch` for CUDA, as C and C++. It reads no variants.
TILE_API std::string print_export_header(const List<ExportedKernel>& kernels, const List<Platform>& platforms);

/// C++ that describes the launchers as operators of PyTorch's, in that namespace. It reads no variants.
TILE_API std::string print_torch_operators(const List<ExportedKernel>& kernels, const List<Platform>& platforms,
                                           const std::string& space);

/// C that defines `add_run`. It calls each unit's entry point, so their names must differ.
TILE_API std::string print_cpu_launcher(const List<ExportedKernel>& kernels);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/backend/export/export_impl.hpp"
#endif
