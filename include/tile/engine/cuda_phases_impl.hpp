// The passes for any GPU, on the CUDA back end.
#pragma once

#include "tile/backend/cuda/backend.hpp"
#include "tile/backend/cuda/launcher/launcher.hpp"
#include "tile/engine/backends.hpp"
#include "tile/engine/gpu_phases.hpp"

namespace tile::detail {

TILE_API BackendEntry cuda_backend() {
  BackendEntry entry = BackendEntry::of<CudaBackend>(legalize_for_gpu<CudaBackend>, optimize_for_gpu<CudaBackend>,
                                                     Form::NoParallelLoops);
  entry.print_launcher = print_cuda_launcher;
  entry.gpu_capabilities = CudaBackend::capabilities;
  return entry;
}

}  // namespace tile::detail
