// What the passes that all targets share need to know of one. Each back end fills it in.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tile::detail {

/// Where a block's tiles lie.
struct TileMemory {
  const char* title;          // in the report
  int64_t alignment;          // of each tile, at least
  int64_t largest_local;      // the bytes of a Local that still stays in registers or on the stack
  bool reuses_bytes = false;  // tiles that are never live together may share them
  std::optional<int64_t> limit{};
};

struct Capabilities {
  std::string_view architecture;
  TileMemory memory;
  bool has_layouts = false;       // tiles are spread over threads and banks
  bool has_fast_variant = false;  // code gains from assuming aligned tensors and small extents
  bool narrows_indices = false;   // 32-bit arithmetic is cheaper than 64-bit
  bool l2_persistence = false;
  /// Null if blocks can wait for each other. Otherwise it ends the sentence that says why a launch was split.
  const char* no_grid_barrier = nullptr;
  /// The elements of the largest Local that may stay in registers, if the next compiler is slow to unroll larger ones.
  std::optional<int64_t> largest_register_array{};
  /// The elements of a reduction's source that each thread may hold. A longer one is read in chunks.
  int64_t most_held_per_thread = INT64_MAX;
  int64_t vector_bytes = 0;  // of a core's registers
};

}  // namespace tile::detail
