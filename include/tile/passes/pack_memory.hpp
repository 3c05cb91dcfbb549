// Static allocation of a block's tiles, by their live ranges.
#pragma once

#include "tile/ir/region.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/layout/standard.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

inline int64_t element_count(const Allocate& tile) {
  return tile.shared ? span(tile.shared->digits) : product(integers_of(tile.buffer->shape));
}
inline int64_t byte_count(const Allocate& tile) { return element_count(tile) * bytes_of(tile.buffer->type); }

/// Places a launch's tiles in one piece of memory: shared memory on a GPU, and a thread's scratch on the CPU.
class MemoryPlan {
 public:
  MemoryPlan(const Launch& launch, const TileMemory& memory) : memory_(memory) {
    measure(launch.body, false);
    sort_stably(tiles_, [](const Tile& a, const Tile& b) { return a.bytes > b.bytes; });
    for (size_t placed = 0; placed < tiles_.size(); ++placed) place(placed);
  }

  int64_t total_bytes() const { return total_bytes_; }
  int64_t offset_of(const Buffer& buffer) const { return offsets_.contains(buffer) ? offsets_.at(buffer) : -1; }

  std::string largest_tiles() const {
    const List<Tile> largest(tiles_.begin(), tiles_.begin() + std::min<int64_t>(3, std::ssize(tiles_)));
    return join(largest, ", ", [](const Tile& tile) {
      return formatted("`{}` from {} ({} bytes)", tile.buffer->name, to_string(tile.location), tile.bytes);
    });
  }

 private:
  struct Tile {
    Buffer buffer;
    SourceLocation location;
    int64_t bytes;
    int64_t alignment;
    bool pinned;
    int64_t declared;
    int role;  // roles run at the same time
    int64_t first = INT64_MAX;
    int64_t last = -1;
    int64_t offset = 0;
  };

  void declare(const Allocate& tile, SourceLocation where) {
    if (tile.buffer->scope == Scope::Local && byte_count(tile) <= memory_.largest_local) return;
    const int64_t alignment = std::max(memory_.alignment, tile.shared ? alignment_of(*tile.shared) : 1);
    if (index_.insert(tile.buffer, tiles_.size()))
      tiles_.push_back(
          {tile.buffer, where, byte_count(tile), alignment, tile.pinned || !memory_.reuses_bytes, now_, role_});
  }

  /// Numbers the statements, and finds between which numbers each tile holds data. Threads run a per-thread region
  /// at their own pace, so it is one moment.
  void measure(const Block& block, bool per_thread) {
    for (const Stmt& stmt : block) {
      const int64_t start = per_thread ? now_ : ++now_;
      role_ += stmt.is<Role>() ? 1 : 0;
      if (const auto* tile = stmt.as<Allocate>()) declare(*tile, stmt.location());
      for_own_accesses(stmt, [&](const Access& access, Use) {
        if (!index_.contains(access.buffer)) return;
        Tile& tile = tiles_[index_.at(access.buffer)];
        tile.first = std::min(tile.first, now_);
        tile.last = now_;
      });
      for_blocks(stmt, [&](const Block& inner) { measure(inner, per_thread || stmt.is<PerThread>()); });
      if (per_thread || (!stmt.is<For>() && !stmt.is<Loop>())) continue;
      for (Tile& tile : tiles_) {
        if (tile.declared > start || tile.last < start) continue;
        tile.first = std::min(tile.first, start);
        tile.last = now_;
      }
    }
  }

  /// At the lowest offset that no larger tile needs at the same time.
  void place(size_t index) {
    Tile& tile = tiles_[index];
    if (tile.last < 0) return;
    for (bool moved = true; moved;) {
      moved = false;
      for (size_t i = 0; i < index; ++i) {
        const Tile& other = tiles_[i];
        const bool together = other.last >= 0 && (tile.pinned || other.pinned || tile.role != other.role ||
                                                  (tile.first <= other.last && other.first <= tile.last));
        if (!together || tile.offset >= other.offset + other.bytes || other.offset >= tile.offset + tile.bytes)
          continue;
        tile.offset = round_up(other.offset + other.bytes, tile.alignment);
        moved = true;
      }
    }
    offsets_[tile.buffer] = tile.offset;
    total_bytes_ = std::max(total_bytes_, tile.offset + tile.bytes);
  }

  const TileMemory& memory_;
  int role_ = 0;
  List<Tile> tiles_;
  Map<Buffer, size_t> index_;
  Map<Buffer, int64_t> offsets_;
  int64_t now_ = 0;
  int64_t total_bytes_ = 0;
};

inline bool fits_in_memory(const Function& function, const TileMemory& memory) {
  return !memory.limit || all_of(function.body, [&](const Stmt& stmt) {
    return MemoryPlan(*stmt.as<Launch>(), memory).total_bytes() <= *memory.limit;
  });
}

/// Gives each tile its offset. Where the target allows, tiles that are never live together share bytes.
///
///   shared S, T;  use S;  use T     becomes     shared S at 0, T at 0;  use S;  use T
struct PackMemory {
  static constexpr Contract contract{.name = "pack_memory", .needs = Form::NoTileOperations, .gives = Form::Packed};

  static Function run(Function function, const Capabilities& target) {
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      const MemoryPlan plan(launch, target.memory);
      launch.memory_bytes = plan.total_bytes();
      if (target.memory.limit && launch.memory_bytes > *target.memory.limit) {
        fail(stmt.location(),
             "this launch needs {} bytes of shared memory, but {} has {}. Make its tiles smaller; the largest are {}",
             launch.memory_bytes, target.architecture, *target.memory.limit, plan.largest_tiles());
      }
      launch.body = rewrite(launch.body, [&](const Stmt& inner) -> Block {
        if (!inner.is<Allocate>()) return {inner};
        Allocate tile = *inner.as<Allocate>();
        tile.offset = plan.offset_of(tile.buffer);
        return {tile};
      });
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }
};

}  // namespace tile::detail
