#pragma once

#include "tile/ir/region.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/layout/standard.hpp"

namespace tile::detail {

inline int64_t element_count(const Allocate& tile) {
  return tile.shared ? span(tile.shared->digits) : product(integers_of(tile.buffer->shape));
}
inline int64_t byte_count(const Allocate& tile) { return element_count(tile) * bytes_of(tile.buffer->type); }

/// Places a launch's tiles in one piece of memory: shared memory on a GPU, and a thread's scratch on the CPU.
class MemoryPlan {
 public:
  MemoryPlan(const Launch& launch, const Function& function)
      : on_gpu_(function.target.value().is_cuda()), merges_(function.switches.should_enable_aggressive_merge) {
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
    constexpr int64_t stack_limit = 256;
    const Scope scope = tile.buffer->scope;
    if (on_gpu_ ? scope != Scope::Shared : scope == Scope::Local && byte_count(tile) <= stack_limit) return;
    // In C, reusing bytes for another type would break the aliasing rules.
    const int64_t alignment = !on_gpu_ ? 64 : tile.shared ? alignment_of(*tile.shared) : 16;
    if (index_.insert(tile.buffer, tiles_.size()))
      tiles_.push_back(
          {tile.buffer, where, byte_count(tile), alignment, tile.pinned || !on_gpu_ || !merges_, now_, role_});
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

  bool on_gpu_;
  bool merges_;
  int role_ = 0;
  List<Tile> tiles_;
  Map<Buffer, size_t> index_;
  Map<Buffer, int64_t> offsets_;
  int64_t now_ = 0;
  int64_t total_bytes_ = 0;
};

inline bool fits_in_memory(const Function& function) {
  const Target& target = function.target.value();
  return !target.is_cuda() || all_of(function.body, [&](const Stmt& stmt) {
    return MemoryPlan(*stmt.as<Launch>(), function).total_bytes() <= gpu_of(target).shared_bytes;
  });
}

/// Gives each tile its offset. On a GPU, tiles that are never live together share bytes.
inline Function pack_memory(Function function) {
  const Target& target = function.target.value();
  for (Stmt& stmt : function.body) {
    Launch launch = *stmt.as<Launch>();
    const MemoryPlan plan(launch, function);
    launch.memory_bytes = plan.total_bytes();
    if (target.is_cuda() && launch.memory_bytes > gpu_of(target).shared_bytes) {
      fail(stmt.location(),
           "this launch needs {} bytes of shared memory, but {} has {}. Make its tiles smaller; the largest are {}",
           launch.memory_bytes, target.architecture(), gpu_of(target).shared_bytes, plan.largest_tiles());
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

}  // namespace tile::detail
