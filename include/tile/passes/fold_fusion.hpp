// Producer-consumer fusion for a reduction or scan, so that a tile which only carries its terms or results need not
// exist. That is how a view, a tensor with a safe value, or any computed term of a long row gets streamed.
//
//   parallel j: E[j] = exp(X[j]);  reduce(add, E, total)     is a fold of     exp(X[j])
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

/// How often a launch reads or writes each buffer.
using UseCounts = Map<Buffer, int64_t>;

class FusedFold {
 public:
  /// The fold at `position` with its neighbours; nothing if it has none that can join it.
  static Optional<FusedFold> at(const Block& block, size_t position, const UseCounts& uses) {
    const auto* scan = block[position].as<Scan>();
    if (scan == nullptr && !block[position].is<Reduce>()) return std::nullopt;
    FusedFold fused(scan != nullptr ? scan->as_reduction() : *block[position].as<Reduce>(), position);
    const Buffer& source = fused.fold_.source.buffer;
    const Buffer& target = fused.fold_.target.buffer;
    const int64_t carrying = source == target ? 4 : 2;
    const bool produced = uses.at(source) == carrying && fused.take_producer(block);
    const bool consumed = scan != nullptr && uses.at(target) == carrying && fused.take_consumer(block);
    const bool is_whole_chain = source == target ? produced && consumed : produced || consumed;
    const auto is_held = [](const Buffer& tile) {
      return tile->scope == Scope::Fragment || tile->scope == Scope::Local;
    };
    if (!is_whole_chain || (!produced && is_held(source)) || target->scope == Scope::Local) return std::nullopt;
    if (scan != nullptr && ((!consumed && is_held(target)) || !fused.writes_only_what_it_has_read()))
      return std::nullopt;
    return fused;
  }

  const Reduce& fold() const { return fold_; }
  /// The positions of the statements, and the tiles, that the fused fold replaces.
  const List<size_t>& positions() const { return positions_; }
  const BufferSet& tiles() const { return tiles_; }

  /// `stream` gets the fold with tensors in place of those tiles, and must give loops that use only their elements.
  Block streamed(FunctionRef<Block(const Region& source, const Region& target)> stream) const {
    const auto stand_in = [](const Region& tile) {
      return whole(make_tile(tile.buffer->name, tile.buffer->type, Scope::Global, tile.buffer->shape));
    };
    const Region source = term_.defined() ? stand_in(fold_.source) : fold_.source;
    const Region target = consumer_ ? stand_in(fold_.target) : fold_.target;
    Block block = stream(source, target);
    if (term_.defined()) {
      block = with_loads_of(block, source.buffer,
                            [&](const Exprs& at) { return substitute(term_, bindings_of(place_, at)); });
    }
    return rewrite(block, [&](const Stmt& stmt) -> Block {
      const auto* store = stmt.as<Store>();
      if (!consumer_ || store == nullptr || store->target.buffer != target.buffer) return {stmt};
      Block inlined;
      const Expr result = add_let(inlined, "scanned", store->value);
      append(inlined, with_loads_of(with_new_names(*consumer_, bindings_of(place_, store->target.indices)),
                                    fold_.target.buffer, [&](const Exprs&) { return Expr(result); }));
      return inlined;
    });
  }

 private:
  FusedFold(Reduce fold, size_t position) : fold_(std::move(fold)), positions_{position} {
    for (size_t axis = 0; axis < shape_of(fold_.source).size(); ++axis) place_.push_back(make_variable("i"));
  }

  static Block with_loads_of(const Block& block, const Buffer& buffer, FunctionRef<Expr(const Exprs&)> value_at) {
    const auto replace = [&](const auto& self, const Expr& value) -> Expr {
      if (!value->reads_memory) return value;
      if (value->buffer == buffer) return value_at(value->args);
      return map_args(value, [&](const Expr& arg) { return self(self, arg); });
    };
    return map_exprs(block, [&](const Expr& value) { return replace(replace, value); });
  }

  /// The body, in terms of `place_`, of a loop or copy that runs over all of a whole tile and uses only that element.
  Optional<Block> body_over(const Stmt& stmt, const Region& tile) const {
    const Block meaning = stmt.is<Copy>() ? stmt.as<Copy>()->meaning() : Block{stmt};
    const auto* loop = meaning[0].as<ParallelFor>();
    if (loop == nullptr || tile.buffer->scope == Scope::Global || !is_whole(tile) ||
        loop->extents.size() != place_.size())
      return std::nullopt;
    for (size_t axis = 0; axis < place_.size(); ++axis) {
      if (!same(Analyzer().simplify(loop->extents[axis]), tile.extents[axis])) return std::nullopt;
    }
    const Block body = substitute(loop->body, bindings_of(loop->variables, to_exprs(place_)));
    bool fits = all_of(body, KindList<Let, Store>::holds);
    for_accesses(body, [&](const Access& access, Use use) {
      // A register cannot be picked by the number of a chunk.
      const bool is_along = any_of(access.indices, [&](const Expr& index) { return uses(index, place_[fold_.axis]); });
      fits = fits &&
             (access.buffer == tile.buffer ? same_shape(access.indices, to_exprs(place_))
                                           : access.buffer->scope != Scope::Fragment || (!is_along && !is_write(use)));
    });
    return fits ? Optional(body) : std::nullopt;
  }

  bool take_producer(const Block& block) {
    size_t position = positions_[0];
    while (position > 0 && block[position - 1].is<Allocate>()) --position;
    const Optional<Block> body = position > 0 ? body_over(block[position - 1], fold_.source) : std::nullopt;
    const Optional<Stmt> only = body ? sole_statement(*body) : std::nullopt;
    const auto* store = only ? only->as<Store>() : nullptr;
    if (store == nullptr || store->target.buffer != fold_.source.buffer) return false;
    term_ = store->value;
    positions_.push_back(position - 1);
    tiles_.insert(fold_.source.buffer);
    return true;
  }

  bool take_consumer(const Block& block) {
    const size_t position = positions_[0] + 1;
    const Optional<Block> body = position < block.size() ? body_over(block[position], fold_.target) : std::nullopt;
    if (!body || !effects_of(*body).read.contains(fold_.target.buffer)) return false;
    consumer_ = body;
    positions_.push_back(position);
    tiles_.insert(fold_.target.buffer);
    return true;
  }

  /// A chunk's results are written before the next chunk's terms are read.
  bool writes_only_what_it_has_read() const {
    const Exprs at = to_exprs(place_);
    const Expr term = term_.defined() ? term_ : load(element_of(fold_.source, at));
    const Block stores =
        consumer_.value_or(Block{Store{element_of(fold_.target, at), number(fold_.target.buffer->type, 0)}});
    bool safe = true;
    for_accesses(stores, [&](const Access& written, Use use) {
      walk(term, [&](const Expr& read) {
        safe = safe && (!is_write(use) || !read->buffer || !may_share_memory(read->buffer, written.buffer) ||
                        same(read, load(written)));
      });
    });
    return safe;
  }

  Reduce fold_;
  List<size_t> positions_;
  List<Variable> place_;
  Expr term_;
  Optional<Block> consumer_;
  BufferSet tiles_;
};

}  // namespace tile::detail
