// Which loads of a Pipelined loop its own threads may start ahead, without changing the serial result.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/swept_box.hpp"
#include "tile/analysis/tile_load.hpp"

namespace tile::detail {

/// Whether anything in `block` outside `loop` may see what that loop leaves in `tile`.
inline bool is_used_elsewhere(const Block& block, const For& loop, const Buffer& tile) {
  return any_of(block, [&](const Stmt& stmt) {
    if (const auto* other = stmt.as<For>()) {
      if (other->variable == loop.variable) return false;
      bool encloses = false;
      walk(other->body,
           [&](const Stmt& inner) { encloses |= inner.is<For>() && inner.as<For>()->variable == loop.variable; });
      if (!encloses && starts_by_overwriting(other->body, tile)) return false;
    }
    bool used = false;
    for_own_accesses(stmt, [&](const Access& access, Use) { used |= access.buffer == tile; });
    for_blocks(stmt, [&](const Block& inner) { used = used || is_used_elsewhere(inner, loop, tile); });
    return used;
  });
}

/// Whether every path through `block` fills `tile` at most once, by loads, and reads it only after that. `filled` is
/// whether it is before, and nothing if that depends on the path.
inline bool is_loaded_then_read(const Block& block, const Buffer& tile, std::optional<bool>& filled) {
  Block loads;
  for (const Stmt& stmt : block) {
    const Effects effects = effects_of({stmt});
    if (!effects.written.contains(tile)) {
      if (effects.read.contains(tile) && filled != true) return false;
    } else if (const auto* branch = stmt.as<Branch>(); branch != nullptr && loads.empty()) {
      std::optional<bool> otherwise = filled;
      if (!is_loaded_then_read(branch->then, tile, filled) || !is_loaded_then_read(branch->otherwise, tile, otherwise))
        return false;
      if (filled != otherwise) filled.reset();
    } else {
      if (filled != false || !TileLoad::of(stmt)) return false;
      loads.push_back(stmt);
      filled = fills_once(loads, tile);
    }
  }
  return loads.empty() || filled == true;
}

/// The loads of one tile in an iteration.
struct Prefetch {
  struct Load {
    Stmt written;
    // With the body's Lets written out, so that they depend on the iteration alone.
    TileLoad load;
    Expr condition;
  };
  Buffer tile;
  List<Load> loads{};
  std::string obstacle{};  // why they must stay in place, or ""

  bool is_conditional() const {
    return any_of(loads, [](const Load& one) { return !is_literal(one.condition, 1); });
  }
};

class PrefetchFinder {
 public:
  PrefetchFinder(const Block& launch_body, const For& loop) : loop_(loop), written_(effects_of(loop.body).written) {
    find_in(loop.body, truth(true));
    for (Prefetch& prefetch : found_) prefetch.obstacle = obstacle_for(prefetch, launch_body);
  }
  const List<Prefetch>& found() const { return found_; }

 private:
  void find_in(const Block& block, const Expr& condition) {
    for (const Stmt& stmt : block) {
      if (const auto* let = stmt.as<Let>()) {
        if (const Expr value = substitute(let->value, names_); value->size <= largest_inlined_expr)
          names_[let->variable] = value;
      } else if (const auto* branch = stmt.as<Branch>()) {
        const Expr taken = substitute(branch->condition, names_);
        find_in(branch->then, both(condition, taken));
        find_in(branch->otherwise, both(condition, negation(taken)));
      } else if (const Optional<TileLoad> load =
                     TileLoad::of(stmt) ? TileLoad::of(substitute({stmt}, names_)[0]) : std::nullopt) {
        Prefetch* own = find_if(found_, [&](const Prefetch& one) { return one.tile == load->tile; });
        (own != found_.end() ? *own : found_.emplace_back(Prefetch{load->tile}))
            .loads.push_back({stmt, *load, condition});
      }
    }
  }

  /// Whether a later iteration's value can be computed now. Before a Break, that iteration may never come.
  bool is_known(const Expr& value, const List<Variable>& place) const {
    Set<Variable> unknown = variables_bound_in(loop_.body);
    for (const Variable& variable : place) unknown.erase(variable);
    return !value.defined() ||
           (!uses_any(value, unknown) && !overlaps(written_, buffers_read_by(value)) &&
            !reads_scope({value}, Scope::Fragment) && !(may_jump_out(loop_.body) && has_partial_operation(value)));
  }

  std::string obstacle_for(const Prefetch& prefetch, const Block& launch_body) const {
    if (contains<ExitBlock>(loop_.body)) return "the loop may end the block";
    if (contains<GridBarrier>(loop_.body) || contains<MemoryFence>(loop_.body))
      return "the loop waits for other blocks";
    for (const auto& [stmt, load, condition] : prefetch.loads) {
      if (overlaps(may_jump_out(loop_.body) ? effects_of(launch_body).written : written_, load.source.buffer))
        return may_jump_out(loop_.body) ? "the loop may end early, and the launch writes the tensor"
                                        : "the loop writes the tensor";
      const auto known = [&, &place = load.place](const Expr& value) { return is_known(value, place); };
      if (!all_of(load.source.indices, known) || (load.copy && !known(load.copy->pad)))
        return "its place depends on what the loop computes";
      if (!known(condition)) return "whether it happens depends on what the loop computes";
    }
    std::optional<bool> filled = false;
    if (!is_loaded_then_read(loop_.body, prefetch.tile, filled))
      return "it is not the first and only write to the whole tile in an iteration";
    return is_used_elsewhere(launch_body, loop_, prefetch.tile) ? "the tile is used outside the loop" : "";
  }

  const For& loop_;
  BufferSet written_;
  Bindings names_;
  List<Prefetch> found_;
};

}  // namespace tile::detail
