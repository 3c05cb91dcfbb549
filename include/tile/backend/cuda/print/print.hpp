// The last step for CUDA: from fully lowered IR to source for NVRTC or nvcc.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Self-contained CUDA for a fully lowered function: one __global__ function per launch.
TILE_API std::string print_cuda(const Function& function);

/// The tensor maps that a launch takes after its dynamic extents, in order.
inline List<TensorMap> tensor_maps(const Launch& launch) {
  List<TensorMap> maps;
  walk(launch.body, [&](const Stmt& stmt) {
    KindList<TensorLoad, TensorStore>::dispatch(stmt, [&](const auto& copy) {
      if (find_item(maps, copy.map()) == maps.end()) maps.push_back(copy.map());
    });
  });
  return maps;
}

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/backend/cuda/print/print_impl.hpp"
#endif
