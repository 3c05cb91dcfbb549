// From coordinates to offsets. This is where strides and shared layouts become arithmetic.
#pragma once

#include "tile/analysis/fragment_use.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/passes/pack_memory.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Turns the indices of every access into one offset, and every tile into an array. Only a mutable scalar and a
/// TMA copy's corner keep their rank.
///
///   shared S[4, 8];  S[i, j] = A[i, j]     becomes     shared S[32];  S[i * 8 + j] = A[i * n + j]
struct FlattenBuffers {
  static constexpr Contract contract{
      .name = "flatten_buffers", .needs = Form::Guarded | Form::Packed | Form::NoRoles, .gives = Form::Flat};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      const SharedLayouts layouts = shared_layouts(launch.body);
      const auto flatten = [&](const Access& access) {
        if (access.indices.empty() && access.buffer->scope == Scope::Local) return access;
        const auto* layout = layouts.find(access.buffer);
        return Access{access.buffer, {offset_of(access, layout != nullptr ? layout : nullptr)}};
      };
      BufferMap arrays;
      const Block body = rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        if (const auto* tile = stmt.as<Allocate>()) {
          if (tile->buffer->shape.empty()) return {stmt};
          BufferNode array = *tile->buffer;
          array.shape = {element_count(*tile)};
          arrays.insert(tile->buffer, make_buffer(std::move(array)));
          return {Allocate{tile->buffer, std::nullopt, std::nullopt, tile->offset, tile->pinned, tile->self_ordered}};
        }
        const auto flatten_loads = [&](const Expr& value) { return map_accesses(value, flatten); };
        if (has_blocks(stmt) || stmt.is<TensorPrefetch>()) return {map_own_exprs(stmt, flatten_loads)};
        if (const auto* found = stmt.as<TensorLoad>()) {
          TensorLoad flat = *map_accesses({stmt}, flatten)[0].as<TensorLoad>();
          flat.corner = map_own_exprs(*found, flatten_loads).as<TensorLoad>()->corner;
          return {flat};
        }
        if (const auto* found = stmt.as<TensorStore>()) {
          TensorStore flat = *map_own_exprs(*found, flatten_loads).as<TensorStore>();
          flat.source = flatten(flat.source);
          return {flat};
        }
        return map_accesses({stmt}, flatten);
      });
      return replace_buffers(body, arrays);
    });
  }
};

}  // namespace tile::detail
