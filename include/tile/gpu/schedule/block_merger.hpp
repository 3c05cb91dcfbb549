// One block that does the work of two neighbours, and does once what is the same for both.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/gpu/schedule/producer_work.hpp"
#include "tile/ir/rename.hpp"

namespace tile::detail {

/// Unroll-and-jam of a launch along one axis of its grid. The `front` of its body ends with the last pipelined gemm,
/// and does the two blocks' work side by side. The epilogue then runs for each in turn.
class BlockMerger {
 public:
  BlockMerger(const Launch& launch, size_t axis) : launch_(launch), axis_(axis) {
    size_t end = launch.body.size();
    while (!has_pipelined_gemm({launch.body[end - 1]})) --end;
    front_ = part_of(launch.body, 0, end);
    epilogue_ = part_of(launch.body, end, launch.body.size());
    varying_.insert(launch.blocks[axis]);
    // The first epilogue must leave alone whatever the second takes from the front.
    const Effects early = effects_of(front_);
    for (const Buffer& buffer : effects_of(epilogue_).written) {
      if (buffer->scope != Scope::Global && early.touches(buffer)) own_.insert(buffer);
    }
    for (size_t known = 0; known != varying_.size() + own_.size();) {
      known = varying_.size() + own_.size();
      spread_through(front_);
    }
    possible_ = !contains<Atomic>(front_) &&
                !any_of(early.written, [](const Buffer& buffer) { return buffer->scope == Scope::Global; });
    for (const Buffer& buffer : own_) {
      if (!effects_of(epilogue_).read.contains(buffer) || !may_read_earlier(epilogue_, buffer)) continue;
      possible_ = possible_ && buffer->scope == Scope::Fragment;
      carried_.push_back(buffer);
    }
    weigh(front_, false);
  }

  /// Of the tiles that an iteration fills, the bytes that both blocks can use. 0 if they cannot merge.
  int64_t common_bytes() const { return possible_ && 3 * common_bytes_ >= own_bytes_ ? common_bytes_ : 0; }

  Launch result() const {
    const Variable& block = launch_.blocks[axis_];
    const Expr& extent = launch_.grid[axis_];
    const Variable pair = make_variable("pair");
    Launch merged = launch_;
    merged.merged = true;
    merged.blocks[axis_] = pair;
    merged.grid[axis_] = ceil_div(extent, 2);
    if (merged.panel.defined() && axis_ == (merged.column_panels ? 0 : 1))
      merged.panel = ceil_div(integer_of(merged.panel), 2);

    Bindings second;
    for (const Variable& variable : varying_) second[variable] = make_variable(variable->name, variable->type);
    BufferMap twins;
    for (const Buffer& buffer : own_) twins[buffer] = make_buffer(*buffer);
    // A last block with no neighbour repeats its own front, which writes no tensor.
    merged.body = {Let{block, pair * 2}, Let{second.at(block)->variable, minimum(pair * 2 + 1, extent - 1)}};
    append(merged.body, jammed(front_, second, twins));
    merged.body.push_back(make_loop("turn", 2, LoopKind::Persistent, [&](const Expr& turn) {
      Block body;
      Bindings own{{block, add_let(body, block->name, minimum(pair * 2 + turn, extent - 1))}};
      for (const Stmt& stmt : front_) {
        for (const Variable& name : has_blocks(stmt) ? List<Variable>() : bound_by(stmt)) {
          if (!varying_.contains(name)) continue;
          const Expr& value = stmt.as<Let>()->value;
          own[name] =
              add_let(body, name->name,
                      value->reads_memory ? choose(equal(turn, 0), name, second.at(name)) : substitute(value, own));
        }
      }
      append(body, only_if(less(pair * 2 + turn, extent), substitute(epilogue_, own)));
      for (const Buffer& sums : carried_) body.emplace_back(Copy{whole(twins.at(sums)), whole(sums)});
      return body;
    }));
    return merged;
  }

 private:
  bool differs(const Expr& value) const { return uses_any(value, varying_) || overlaps(own_, buffers_read_by(value)); }

  /// Whether it is a loop or a branch that both blocks go through alike.
  bool is_common_scope(const Stmt& stmt) const {
    bool alike = KindList<For, Branch>::holds(stmt);
    if (alike) for_own_exprs(stmt, [&](const Expr& value) { alike = alike && !differs(value); });
    return alike;
  }

  bool differs(const Stmt& stmt) const {
    bool found = false;
    walk({stmt}, [&](const Stmt& part) {
      for_own_exprs(part, [&](const Expr& value) { found = found || differs(value); });
      for_own_accesses(part, [&](const Access& access, Use) { found = found || own_.contains(access.buffer); });
      found = found || (part.is<Allocate>() && own_.contains(part.as<Allocate>()->buffer));
    });
    return found;
  }

  void spread_through(const Block& block) {
    for (const Stmt& stmt : block) {
      if (is_common_scope(stmt)) {
        for_blocks(stmt, [&](const Block& inner) { spread_through(inner); });
      } else if (differs(stmt)) {
        if (const auto* let = stmt.as<Let>()) varying_.insert(let->variable);
        for (const BufferSet& buffers : {effects_of({stmt}).written, declared_in({stmt})}) {
          for (const Buffer& buffer : buffers) {
            if (buffer->scope != Scope::Global) own_.insert(buffer);
          }
        }
      }
    }
  }

  void weigh(const Block& block, bool is_pipelined) {
    for (const Stmt& stmt : block) {
      if (is_common_scope(stmt)) {
        const bool pipelines = is_pipelined || (stmt.is<For>() && stmt.as<For>()->kind == LoopKind::Pipelined);
        for_blocks(stmt, [&](const Block& inner) { weigh(inner, pipelines); });
      } else if (contains<Gemm>({stmt})) {
        possible_ = possible_ && stmt.is<Gemm>();
      } else if (is_pipelined && possible_) {
        for (const Buffer& tile : effects_of({stmt}).written)
          (differs(stmt) ? own_bytes_ : common_bytes_) += bytes_in(tile);
      }
    }
  }

  Block jammed(const Block& block, const Bindings& second, const BufferMap& twins) const {
    Block out;
    for (const Stmt& stmt : block) {
      if (is_common_scope(stmt)) {
        out.push_back(map_blocks(stmt, [&](const Block& inner) { return jammed(inner, second, twins); }));
        continue;
      }
      out.push_back(stmt);
      if (!differs(stmt)) continue;
      Stmt twin = replace_buffers(substitute({stmt}, second), twins)[0];
      if (const auto* let = twin.as<Let>())
        twin = Stmt(Let{second.at(stmt.as<Let>()->variable)->variable, let->value}, stmt.location());
      out.push_back(twin);
    }
    return out;
  }

  const Launch& launch_;
  size_t axis_;
  Block front_;
  Block epilogue_;
  Set<Variable> varying_;  // between the two blocks
  BufferSet own_;          // the tiles of which each has one
  List<Buffer> carried_;   // those of them that the epilogue takes over
  bool possible_ = true;
  int64_t common_bytes_ = 0;
  int64_t own_bytes_ = 0;
};

}  // namespace tile::detail
