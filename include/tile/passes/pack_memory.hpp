// Static allocation of a block's tiles, by their live ranges.
#pragma once

#include "tile/ir/instructions.hpp"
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

/// What each of `blocks` may have. The driver keeps some for each, which the limit for one has taken away already.
inline int64_t shared_bytes_for_each(const TileMemory& memory, int64_t blocks) {
  constexpr int64_t kept_by_driver = 1024;
  return (memory.limit.value() + kept_by_driver) / blocks - kept_by_driver;
}

/// Places a launch's tiles in one piece of memory: shared memory on a GPU, and a thread's scratch on the CPU.
class MemoryPlan {
 public:
  MemoryPlan(const Launch& launch, const TileMemory& memory) : memory_(memory) {
    measure(launch.body, false);
    sort_stably(tiles_, [](const Tile& a, const Tile& b) { return a.bytes > b.bytes; });
    place_all();
    // An epilogue that takes the loop's bytes must first wait for all warps, so it does that only where room is short.
    const int64_t blocks = launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1;
    epilogue_reuses_ = memory.limit && memory.reuses_bytes && total_bytes_ > shared_bytes_for_each(memory, blocks);
    if (epilogue_reuses_) place_all();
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
    bool in_loop = false;
    bool is_remote = false;  // other blocks write it, at any time
    int user = 0;  // of a tile that roles share: the one that does more than load it asynchronously, or -1 for several
    int64_t last_use = -1;  // by that one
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
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        if (!index_.contains(access.buffer)) return;
        Tile& tile = tiles_[index_.at(access.buffer)];
        tile.is_remote = tile.is_remote || KindList<ClusterMove, ClusterStore>::holds(stmt);
        if (use == Use::ProxyWrite) tile.alignment = std::max(tile.alignment, box_alignment);
        tile.first = std::min(tile.first, now_);
        tile.last = now_;
        if (use == Use::ProxyWrite || use == Use::StartWrite || use == Use::Name) return;
        tile.user = tile.last_use < 0 || tile.user == role_ ? role_ : -1;
        tile.last_use = now_;
      });
      if (stmt.is<MbarrierWait>()) last_waits_[role_] = now_;
      for_blocks(stmt, [&](const Block& inner) { measure(inner, per_thread || stmt.is<PerThread>()); });
      if (!per_thread && KindList<For, Loop>::holds(stmt)) span_loop(start);
    }
  }

  /// A tile from outside the loop that has just ended holds data throughout it, if the loop uses it.
  void span_loop(int64_t start) {
    for (Tile& tile : tiles_) {
      tile.in_loop = tile.in_loop || tile.last >= start;
      if (tile.declared > start || tile.last < start) continue;
      tile.first = std::min(tile.first, start);
      tile.last = now_;
    }
  }

  /// Whether `tile` is only used once its role is done with `other` for good. Loads into a ring have landed by the
  /// consumer's last wait.
  bool comes_after(const Tile& tile, const Tile& other) const {
    if (!epilogue_reuses_ || tile.in_loop || tile.is_remote) return false;
    if (other.role == tile.role) return !other.pinned && other.last < tile.first;
    const int64_t* last_wait = last_waits_.find(tile.role);
    return other.role == 0 && other.user == tile.role && other.last_use < tile.first && last_wait != nullptr &&
           *last_wait < tile.first;
  }

  bool follow_each_other(const Tile& a, const Tile& b) const { return comes_after(a, b) || comes_after(b, a); }

  void place_all() {
    total_bytes_ = 0;
    for (size_t placed = 0; placed < tiles_.size(); ++placed) place(placed);
  }

  /// At the lowest offset that no larger tile needs at the same time.
  void place(size_t index) {
    Tile& tile = tiles_[index];
    if (tile.last < 0) return;
    tile.offset = 0;
    for (bool moved = true; moved;) {
      moved = false;
      for (size_t i = 0; i < index; ++i) {
        const Tile& other = tiles_[i];
        const bool together = other.last >= 0 && !follow_each_other(tile, other) &&
                              (tile.pinned || other.pinned || tile.role != other.role ||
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
  bool epilogue_reuses_ = false;
  int role_ = 0;
  Map<int64_t, int64_t> last_waits_;  // by role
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
