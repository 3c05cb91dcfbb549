// The tiles of a lowered kernel, under the names that its report and pictures use.
#pragma once

#include "tile/engine/backends.hpp"
#include "tile/engine/module_type.hpp"
#include "tile/ir/names.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"
#include "tile/layout/standard.hpp"

namespace tile::detail {

struct NamedTile {
  std::string name;
  SourceLocation location;
  Allocate tile;
};

/// The tiles of `body` that `wanted` picks, each once, named apart from those that `names` has already.
inline List<NamedTile> named_tiles(const Block& body, Names& names, FunctionRef<bool(const Allocate&)> wanted) {
  List<NamedTile> tiles;
  BufferSet seen;
  walk(body, [&](const Stmt& stmt) {
    const auto* tile = stmt.as<Allocate>();
    if (tile == nullptr || !wanted(*tile) || !seen.insert(tile->buffer)) return;
    tiles.push_back({names.declare(tile->buffer.get(), tile->buffer->name), stmt.location(), *tile});
  });
  return tiles;
}

/// Every shared tile and fragment of a module lowered for a GPU, each with a layout.
inline List<NamedTile> laid_out_tiles(const Module& module) {
  if (!ir_of(module).target || !capabilities_for(ir_of(module)).has_layouts) return {};
  const LayoutSources& sources = layout_sources(module);
  Names names;
  List<NamedTile> tiles =
      named_tiles(sources.shared, names, [](const Allocate& tile) { return tile.buffer->scope == Scope::Shared; });
  for (NamedTile& named : tiles) {
    if (!named.tile.shared) named.tile.shared = row_major_layout(integers_of(named.tile.buffer->shape));
  }
  for (NamedTile& named :
       named_tiles(sources.fragments, names, [](const Allocate& t) { return t.fragment.has_value(); }))
    tiles.push_back(std::move(named));
  return tiles;
}

inline std::string type_and_shape(const Buffer& tile) {
  return formatted("{}[{}]", name_of(tile->type), join(integers_of(tile->shape), ", "));
}

}  // namespace tile::detail
