// A gemm takes boxes of tiles, so the tracer copies a reshaped operand to a tile of its own. Most such copies move a
// box, or do once the tile is declared as the matrix that the gemm sees.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/swept_box.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Redeclares a shared tile of [G, R, C] as [G * R, C].
class MatrixStacker final : private Fields {
 public:
  explicit MatrixStacker(const Buffer& tile) : tile_(tile) {
    BufferNode node = *tile;
    node.shape = {integer_of(tile->shape[0]) * integer_of(tile->shape[1]), tile->shape[2]};
    stacked_ = make_buffer(std::move(node));
  }

  /// Nothing if an operation other than a copy or a fill takes several of its matrices.
  Optional<Block> in(const Block& body) {
    const Block parts = rewrite(body, [&](const Stmt& stmt) { return by_matrix(stmt); });
    const Block result = rewrite(parts, [&](const Stmt& stmt) { return Block{stmt.edited(*this)}; });
    return possible_ ? Optional(result) : std::nullopt;
  }

  Access stacked(const Access& access) const {
    const Exprs& at = access.indices;
    return access.buffer == tile_ ? Access{stacked_, {at[0] * tile_->shape[1] + at[1], at[2]}} : access;
  }

 private:
  static constexpr int64_t most_matrices = 32;

  bool spans_matrices(const Region& region) const { return region.buffer == tile_ && region.extents[0].defined(); }

  static Region matrix_of(Region region, int64_t number) {
    const auto axis =
        find_if(region.extents, [](const Expr& extent) { return extent.defined(); }) - region.extents.begin();
    region.indices[axis] = region.indices[axis] + number;
    region.extents[axis] = {};
    return region;
  }

  Block by_matrix(const Stmt& stmt) const {
    const auto* copy = stmt.as<Copy>();
    const auto* fill = stmt.as<Fill>();
    const bool splits = copy != nullptr ? spans_matrices(copy->source) != spans_matrices(copy->target) &&
                                              copy->source.buffer != copy->target.buffer
                                        : fill != nullptr && spans_matrices(fill->target) && !fill->value->reads_memory;
    const Exprs shape = splits ? shape_of(copy != nullptr ? copy->target : fill->target) : Exprs();
    if (shape.size() < 2 || !is_literal(shape[0]) || integer_of(shape[0]) > most_matrices) return {stmt};
    Block parts;
    for (int64_t number = 0; number < integer_of(shape[0]); ++number) {
      if (fill != nullptr) parts.emplace_back(Fill{matrix_of(fill->target, number), fill->value});
      if (copy != nullptr)
        parts.emplace_back(
            Copy{matrix_of(copy->source, number), matrix_of(copy->target, number), copy->pad, copy->eviction});
    }
    // An index that is read from what the first part writes would move the later ones.
    const Effects effects = effects_of({stmt});
    return overlaps(effects.written, effects.read) ? Block{stmt} : parts;
  }

  void declares(Buffer& buffer) override { buffer = buffer == tile_ ? stacked_ : buffer; }
  void value(const char* /*name*/, Expr& value) override {
    if (value.defined()) value = map_accesses(value, [&](const Access& one) { return stacked(one); });
  }
  void access(const char* name, Access& access, Use use) override {
    values(name, access.indices);
    possible_ = possible_ && (access.buffer != tile_ || use != Use::Name);
    if (possible_) access = stacked(access);
  }
  void region(const char* name, Region& region, Use use) override {
    possible_ = possible_ && !spans_matrices(region);
    if (possible_ && region.buffer == tile_) region.extents.erase(region.extents.begin());
    Fields::region(name, region, use);
  }

  Buffer tile_;
  Buffer stacked_;
  bool possible_ = true;
};

/// A loop that fills a shared matrix from another shared tile, for the gemm that follows and nothing else.
struct OperandCopy {
  const ParallelFor& loop;
  Buffer operand;
  Access source;
  size_t gemm;  // its place in the block

  static Optional<OperandCopy> at(const Block& block, size_t place, const AccessCounts& counts) {
    const auto* loop = block[place].as<ParallelFor>();
    const Optional<Stmt> only = loop != nullptr ? sole_statement(loop->body) : std::nullopt;
    const auto* store = only ? only->as<Store>() : nullptr;
    if (store == nullptr || store->value->op != Op::Load) return std::nullopt;
    const Buffer& operand = store->target.buffer;
    const Access source{store->value->buffer, store->value->args};
    if (operand->scope != Scope::Shared || source.buffer->scope != Scope::Shared || counts.at(operand) != 2 ||
        !same_shape(store->target.indices, to_exprs(loop->variables)) || !same_shape(loop->extents, operand->shape) ||
        any_of(source.indices, may_fault))
      return std::nullopt;
    for (size_t next = place + 1; next < block.size(); ++next) {
      if (effects_of({block[next]}).written.contains(source.buffer)) break;
      const auto* gemm = block[next].as<Gemm>();
      const auto takes = [&](const Region& side) { return side.buffer == operand && is_whole(side); };
      if (gemm != nullptr && (takes(gemm->a) || takes(gemm->b))) return OperandCopy{*loop, operand, source, next};
    }
    return std::nullopt;
  }

  /// The box that the loop reads through `element`, if it reads one, and in order.
  Optional<Region> box(const Access& element) const {
    Analyzer analyzer;
    Set<Variable> counters;
    for (size_t axis = 0; axis < loop.variables.size(); ++axis) {
      analyzer.bind_range(loop.variables[axis], loop.extents[axis]);
      counters.insert(loop.variables[axis]);
    }
    const Optional<SweptBox> swept = SweptBox::of(analyzer, element, counters);
    return swept && same_shape(swept->position, to_exprs(loop.variables)) ? Optional(swept->region) : std::nullopt;
  }
};

/// Lets a gemm read the tile that its operand was copied from.
///
///   S: shared[4, 32, 64];  copy(Q[0 +: 4], S)                      S: shared[128, 64];  copy(Q[0], S[0 +: 32]);  ...
///   parallel i, j: T[i, j] = S[i / 32, i % 32, j]      becomes     gemm(S, B, C)
///   gemm(T, B, C)
struct ReadOperandsInPlace {
  static constexpr Contract contract{.name = "read_operands_in_place", .needs = Form::PlainLoops};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      if (!contains<Gemm>(launch.body) || contains<Schedule>(launch.body)) return launch.body;
      Block body = launch.body;
      for (const Buffer& tile : stacks_in(body)) body = MatrixStacker(tile).in(body).value_or(body);
      const AccessCounts counts = count_accesses(body);
      return map_every_block(body, [&](const Block& block) { return without_copies(block, counts); });
    });
  }

 private:
  /// The tiles of rank 3 that a gemm takes as one matrix, unless they have a layout of the user's.
  static BufferSet stacks_in(const Block& body) {
    const AccessCounts counts = count_accesses(body);
    BufferSet stacks;
    map_every_block(body, [&](const Block& block) {
      for (size_t place = 0; place < block.size(); ++place) {
        const Optional<OperandCopy> copy = OperandCopy::at(block, place, counts);
        if (copy && copy->source.indices.size() == 3 && !copy->box(copy->source) &&
            copy->box(MatrixStacker(copy->source.buffer).stacked(copy->source)))
          stacks.insert(copy->source.buffer);
      }
      return block;
    });
    walk(body, [&](const Stmt& stmt) {
      if (const auto* tile = stmt.as<Allocate>(); tile != nullptr && tile->shared) stacks.erase(tile->buffer);
    });
    return stacks;
  }

  static Block without_copies(Block block, const AccessCounts& counts) {
    for (size_t place = block.size(); place-- > 0;) {
      const Optional<OperandCopy> copy = OperandCopy::at(block, place, counts);
      const Optional<Region> box = copy ? copy->box(copy->source) : std::nullopt;
      if (!box) continue;
      Gemm gemm = *block[copy->gemm].as<Gemm>();
      (gemm.a.buffer == copy->operand ? gemm.a : gemm.b) = *box;
      block[copy->gemm] = Stmt(gemm, block[copy->gemm].location());
      block.erase(block.begin() + place);
    }
    return block;
  }
};

}  // namespace tile::detail
