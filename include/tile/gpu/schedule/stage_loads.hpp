// Rewrites what a Pipelined loop reads from tensors into the loads that this GPU runs ahead best.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/occupancy.hpp"
#include "tile/layout/standard.hpp"
#include "tile/passes/canonical/loads.hpp"

namespace tile::detail {

class LoadStager final : public ContextRewriter {
 public:
  LoadStager(const Function& function, const GpuCapabilities& gpu, List<Note>& report)
      : ContextRewriter(function), function_(function), gpu_(gpu), report_(report) {}

 private:
  Block visit(const Stmt& stmt) override {
    if (const auto* found = stmt.as<Launch>()) {
      if (contains<Schedule>(found->body) || !gpu_.has(CopyKind::Async)) return {stmt};
      written_ = effects_of(found->body).written;
      bytes_ = estimated_shared_bytes(found->body);
      annotated_ = shared_layouts(found->body);
    }
    if (Block copies = stages_ > 1 && stmt.is<ParallelFor>() ? as_asynchronous_loads(*stmt.as<ParallelFor>()) : Block();
        !copies.empty())
      return copies;
    if (KindList<ParallelFor, Copy>::holds(stmt)) return stages_ > 1 ? staged(stmt) : Block{stmt};
    if (stmt.is<PerThread>() || !has_blocks(stmt)) return {stmt};
    if (!is_pipelined(stmt)) return {descend(stmt)};
    const int64_t outer = std::exchange(stages_, integer_of(stmt.as<For>()->stages));
    const bool outer_multiplies = std::exchange(multiplies_, contains<Gemm>({stmt}));
    const Stmt loop = map_blocks(descend(stmt), [&](const Block& body) { return with_a_tile_for_each_load(body); });
    stages_ = outer;
    multiplies_ = outer_multiplies;
    return {loop};
  }

  /// The user's own tiles and stages come first.
  bool makes_room(const Buffer& tile) {
    const int64_t blocks = launch().min_blocks.defined() ? integer_of(launch().min_blocks) : 1;
    const bool fits = stages_ > 1 && tiles_fit(bytes_ + stages_ * bytes_in(tile), gpu_.memory, blocks);
    if (fits) bytes_ += stages_ * bytes_in(tile);
    return fits;
  }

  /// A tile that an iteration loads anew after using it is two tiles.
  Block with_a_tile_for_each_load(Block body) {
    for (size_t first = 0; first < body.size(); ++first) {
      const Optional<TileLoad> load = TileLoad::of(body[first]);
      if (!load || annotated_.contains(load->tile) || !overwrites(body[first], load->tile)) continue;
      size_t next = first + 1;
      while (next < body.size() && !effects_of({body[next]}).written.contains(load->tile)) ++next;
      const Block life = part_of(body, first, next);
      if (next == body.size() || !overwrites(body[next], load->tile) || may_jump_out(life) || !makes_room(load->tile))
        continue;
      const Buffer own = make_buffer(*load->tile);
      const Block renamed = redirect(life, load->tile, own);
      std::copy(renamed.begin(), renamed.end(), body.begin() + first);
      body.insert(body.begin() + first, {Allocate{own}, life[0].location()});
      ++first;
    }
    return body;
  }

  /// Whether the load is as good as its kind can be. A producer that moves data itself takes the consumers' registers.
  bool runs_ahead(const TileLoad& load, bool at_best) {
    if (overlaps(written_, load.source.buffer)) return false;
    const List<int64_t> shape = integers_of(load.tile->shape);
    const SharedLayout layout = annotated_.contains(load.tile) ? annotated_.at(load.tile)
                                : shape.size() < 2             ? row_major_layout(shape)
                                                               : swizzled_matrices(shape, bytes_of(load.tile->type));
    const AsyncPlan plan = plan_async(analyzer(), load, layout, function_, written_, gpu_);
    return !at_best                  ? plan.possible()
           : gpu_.has(CopyKind::Box) ? plan.by_tma
                                     : plan.move_count * bytes_of(load.tile->type) == widest_access_bytes;
  }

  /// For a loop that only moves elements: boxes if its rows come in runs, and otherwise a gather. Or nothing.
  Block as_asynchronous_loads(const ParallelFor& loop) {
    const auto* store = loop.body.size() == 1 ? loop.body[0].as<Store>() : nullptr;
    if (store == nullptr || store->target.buffer->scope != Scope::Shared) return {};
    const ElementLoad elements(analyzer(), loop);
    const auto all_run_ahead = [&](const Block& loads, bool at_best) {
      return !loads.empty() && all_of(loads, [&](const Stmt& one) {
        return TileLoad::of(one) && runs_ahead(*TileLoad::of(one), at_best);
      });
    };
    if (all_run_ahead({loop}, true)) return {loop};
    if (Block boxes = gpu_.has(CopyKind::Box) ? elements.as_copies(swizzle_rows) : Block(); all_run_ahead(boxes, true))
      return boxes;
    const Block gather{elements.as_gather()};
    return all_run_ahead(gather, false) ? gather : Block();
  }

  /// Appends the copy of `source` to a new tile, if that can run ahead.
  Buffer stage(const Region& source, Block& before, SourceLocation where) {
    const Exprs shape = shape_of(source);
    const auto is_known = [&](const Expr& index) {
      return all_of(buffers_read_by(index),
                    [&](const Buffer& read) { return read->scope == Scope::Global && !overlaps(written_, read); });
    };
    const auto is_constant = [](const Expr& extent) { return is_literal(extent); };
    if (shape.empty() || shape.size() > 2 || !all_of(shape, is_constant) || !all_of(source.indices, is_known))
      return nullptr;
    Buffer raw = make_tile(source.buffer->name + "_tile", source.buffer->type, Scope::Shared, shape);
    const Copy copy{source, whole(raw)};
    if (!runs_ahead(TileLoad::of(copy).value(), true) || !makes_room(raw)) return nullptr;
    report_.push_back(
        {where, formatted("`{}` goes through a shared tile, so that it can be loaded ahead", source.buffer->name)});
    append(before, {Allocate{raw}, copy});
    return raw;
  }

  Block staged(const Stmt& stmt) {
    const BufferSet written = effects_of({stmt}).written;
    const auto is_fed = [&](const Buffer& tile) {
      return tile->scope == Scope::Shared || (tile->scope == Scope::Fragment && multiplies_);
    };
    const Optional<TileLoad> load = TileLoad::of(stmt);
    if (!all_of(written, is_fed) || (load && load->copy && load->tile->type == load->source.buffer->type))
      return {stmt};
    if (const auto* loop = stmt.as<ParallelFor>()) return staged_loop(*loop, stmt.location());
    const Copy& copy = *stmt.as<Copy>();
    // The stages go to the new tile, and the copy's own then needs only one.
    const int64_t freed = load && overwrites(stmt, load->tile) ? (stages_ - 1) * bytes_in(load->tile) : 0;
    bytes_ -= freed;
    Block block;
    const Buffer raw = copy.source.buffer->scope == Scope::Global && !copy.pad.defined()
                           ? stage(copy.source, block, stmt.location())
                           : nullptr;
    if (!raw) bytes_ += freed;
    block.push_back(raw ? Stmt(Copy{whole(raw), copy.target}) : stmt);
    return block;
  }

  /// Each access whose box is no larger than the loop reads a copy of that box.
  Block staged_loop(ParallelFor loop, SourceLocation where) {
    if (!all_of(loop.extents, [](const Expr& extent) { return is_literal(extent); })) return {loop};
    const Analyzer::Scope scope(analyzer());
    enter(analyzer(), loop, 0);
    const Set<Variable> inner = variables_bound_in({loop});
    Block block;
    Bindings names;
    const auto through_tile = [&](const Access& access) -> Access {
      if (access.buffer->scope != Scope::Global) return access;
      const Optional<SweptBox> box =
          SweptBox::of(analyzer(), {access.buffer, substitute(access.indices, names)}, inner);
      if (!box || product(integers_of(shape_of(box->region))) > product(integers_of(loop.extents))) return access;
      const auto* known = find_if(block, [&](const Stmt& made) {
        const auto* copy = made.as<Copy>();
        return copy != nullptr && same(load(copy->source), load(box->region)) &&
               same_extents(copy->source, box->region);
      });
      const Buffer raw = known != block.end() ? known->as<Copy>()->target.buffer : stage(box->region, block, where);
      return raw ? Access{raw, box->position} : access;
    };
    for (Stmt& stmt : loop.body) {
      if (!KindList<Let, Store>::holds(stmt)) continue;
      const auto* let = stmt.as<Let>();
      if (const Expr value = let != nullptr ? substitute(let->value, names) : Expr();
          let != nullptr && value->size <= largest_inlined_expr && !value->reads_memory)
        names[let->variable] = value;
      stmt = map_own_exprs(stmt, [&](const Expr& value) { return map_accesses(value, through_tile); });
    }
    block.emplace_back(loop);
    return block;
  }

  static bool same_extents(const Region& a, const Region& b) {
    return std::equal(a.extents.begin(), a.extents.end(), b.extents.begin(), [](const Expr& x, const Expr& y) {
      return x.defined() == y.defined() && (!x.defined() || same(x, y));
    });
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  List<Note>& report_;
  BufferSet written_;
  SharedLayouts annotated_;
  int64_t bytes_ = 0;  // of the launch's shared tiles so far
  int64_t stages_ = 1;
  bool multiplies_ = false;
};

/// Splits each load that converts, computes or goes to registers into a plain copy, which can run ahead, and the rest.
/// That takes only shared memory that is to spare. A gather whose rows come in runs becomes a copy for each.
///
///   pipelined for k:                                becomes     pipelined for k:
///     parallel i, j: W[i, j] = f(Q[i, k * 64 + j])                copy(Q[0 +: 64, k * 64 +: 64], Q_tile)
///                                                                 parallel i, j: W[i, j] = f(Q_tile[i, j])
template <GpuBackend Gpu>
struct StageLoads {
  static constexpr Contract contract{.name = "stage_loads", .needs = Form::PlainLoops | Form::Simplifiable};

  static Function run(const Function& function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    List<Note> report = function.report;
    Function result = LoadStager(function, gpu, report).run(function);
    result.report = std::move(report);
    return result;
  }
};

}  // namespace tile::detail
