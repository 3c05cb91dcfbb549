// The last step for CUDA: from fully lowered IR to source for NVRTC or nvcc.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Self-contained CUDA for a fully lowered function: one __global__ function per launch.
TILE_API std::string print_cuda(const Function& function);

/// The driver's CUtensorMapDataType. Elements go as unsigned integers of their size, or as the floats that TMA may add.
inline int tensor_map_element(DType type) {
  constexpr int float16 = 6;
  constexpr int float32 = 7;
  constexpr int brain_float16 = 9;
  if (is_float16(type)) return type == DType::Half ? float16 : brain_float16;
  return bytes_of(type) == 4 ? float32 : static_cast<int>(bytes_of(type) / 2);
}

/// The tensor maps that a launch takes after its dynamic extents, in order.
inline List<TensorMap> tensor_maps(const Launch& launch) {
  List<TensorMap> maps;
  walk(launch.body, [&](const Stmt& stmt) {
    KindList<TensorLoad, TensorPrefetch, TensorStore>::dispatch(stmt, [&](const auto& copy) {
      if (find_item(maps, copy.map()) == maps.end()) maps.push_back(copy.map());
    });
  });
  return maps;
}

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/backend/cuda/print/print_impl.hpp"
#endif
