// Spreads a launch over more blocks than it names: a cluster shares the iterations of a loop that sums (split-K), and
// the tiles of a Persistent loop get a block each.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/overwrites.hpp"
#include "tile/arith/context.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/occupancy.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ir/persistent.hpp"

namespace tile::detail {

/// The launch with a block for each tile, if it is only a Persistent loop over independent tiles that the host can
/// count. The GPU then starts each where there is room.
inline Optional<Launch> with_a_block_per_tile(Launch launch) {
  const auto* tiles = launch.body.empty() ? nullptr : launch.body.back().as<PersistentFor>();
  if (tiles == nullptr || knows_its_block(launch) || may_jump_out(tiles->body) ||
      contains<PersistentFor>(tiles->body) || contains<GridBarrier>(tiles->body) || contains<MemoryFence>(tiles->body))
    return std::nullopt;
  const PersistentFor loop = *tiles;
  launch.body.pop_back();
  Bindings named;
  for (const Stmt& stmt : launch.body) {
    if (const auto* let = stmt.as<Let>()) {
      named[let->variable] = substitute(let->value, named);
    } else if (!stmt.is<Allocate>() || may_read_earlier(loop.body, stmt.as<Allocate>()->buffer)) {
      return std::nullopt;
    }
  }
  launch.grid = substitute(Exprs{loop.columns, loop.rows}, named);
  if (any_of(launch.grid, [](const Expr& extent) { return extent->reads_memory; })) return std::nullopt;
  launch.blocks = {loop.column, loop.row};
  const Expr group = Analyzer().simplify(substitute(loop.group, named));
  launch.panel = is_literal(group) ? Expr(std::min<int64_t>(integer_of(group), INT32_MAX)) : Expr();
  launch.column_panels = launch.panel.defined();
  launch.ping_pong = {};
  if (launch.cluster.size() == 1) launch.cluster.emplace_back(1);
  if (!launch.cluster.empty()) std::swap(launch.cluster[0], launch.cluster[1]);
  append(launch.body, loop.body);
  return launch;
}

inline bool asks_for_parts(const Stmt& stmt) { return stmt.is<For>() && stmt.as<For>()->parts.defined(); }

class ReductionSplitter {
 public:
  /// `loop` is one of the launch's own statements.
  ReductionSplitter(const Launch& launch, const Stmt* loop)
      : launch_(launch),
        loop_(*loop->as<For>()),
        where_(loop->location()),
        before_(launch.body.begin(), loop),
        after_(loop + 1, launch.body.end()) {}

  /// Why the blocks cannot each run some iterations, or "".
  std::string obstacle() {
    if (contains<Schedule>(launch_.body) || contains<GridBarrier>(launch_.body) ||
        (launch_.spread.defined() && integer_of(launch_.spread) > 1))
      return "the launch has a schedule, a spread or sync_grid()";
    if (may_jump_out(loop_.body)) return "the loop may end early";
    Block repeated = before_;
    repeated.emplace_back(loop_);
    if (contains<Print>(repeated) || contains<MemoryFence>(repeated)) return "a print or a fence precedes its end";
    const Effects effects = effects_of(repeated);
    for (const Buffer& tensor : effects_of(launch_.body).written) {
      if (tensor->scope == Scope::Global && (overlaps(effects.read, tensor) || overlaps(effects.written, tensor)))
        return formatted("the launch writes `{}`, and uses it before the loop ends", tensor->name);
    }
    const BufferSet own = declared_in(loop_.body);
    for (const Buffer& tile : effects_of(loop_.body).written) {
      if (own.contains(tile) || (!may_read_earlier(loop_.body, tile) && !may_read_earlier(after_, tile))) continue;
      if (!is_summed(tile))
        return formatted("`{}` outlives an iteration, and is not a fragment of 32-bit sums", tile->name);
      sums_.push_back(tile);
    }
    return sums_.empty() ? "the loop sums nothing" : "";
  }

  /// Once obstacle() has found none: as many as were asked for, if the first block has room for the others' sums.
  int64_t parts(const TileMemory& memory) const {
    int64_t bytes = 0;
    for (const Buffer& sum : sums_) bytes += bytes_in(sum);
    const int64_t tiles = estimated_shared_bytes(launch_.body, 2);
    int64_t parts = integer_of(loop_.parts);
    while (parts > 1 && !tiles_fit(tiles + (parts - 1) * bytes, memory, 1)) --parts;
    return parts;
  }

  Launch result(int64_t parts) const {
    Launch launch = launch_;
    launch.cluster = {};
    launch.cluster_size = parts;
    launch.rank = make_variable("part");
    launch.body = before_;
    Block start;
    for (const Buffer& sum : sums_) {
      if (!starts_from_zero(sum))
        start.emplace_back(Branch{less(0, launch.rank), {Fill{whole(sum), number(sum->type, 0)}}});
    }
    const Expr count = add_let(start, "iterations", maximum(loop_.extent, 0));
    const auto bound = [&](const Expr& part) { return floor_div(count * part, launch.cluster_size); };
    const Expr first = add_let(start, "first", bound(launch.rank));
    For share = loop_;
    share.variable = make_variable(loop_.variable->name);
    share.extent = bound(launch.rank + Expr(1)) - first;
    share.body = substitute(loop_.body, {{loop_.variable, first + share.variable}});
    share.parts = {};
    start.emplace_back(share);
    for (const Buffer& sum : sums_) start.emplace_back(SumOverCluster{whole(sum)});
    if (!after_.empty()) start.emplace_back(Branch{equal(launch.rank, 0), after_});
    append(launch.body, located(start, where_));
    return launch;
  }

 private:
  /// How often `stmt` names the fragment, if that only adds a term to it.
  static int64_t uses_in_addition(const Stmt& stmt, const Buffer& sum) {
    if (const auto* gemm = stmt.as<Gemm>()) return gemm->accumulator.buffer == sum && !gemm->clears ? 1 : 0;
    if (const auto* reduce = stmt.as<Reduce>())
      return reduce->target.buffer == sum && reduce->op == Op::Add && reduce->accumulates ? 1 : 0;
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->target.buffer != sum) return 0;
    const Expr& value = store->value;
    const auto keeps = [&](size_t side) { return same(value->args[side], load(store->target)); };
    return (value->op == Op::Add && (keeps(0) || keeps(1))) || (value->op == Op::Sub && keeps(0)) ? 2 : 0;
  }

  bool is_summed(const Buffer& tile) const {
    bool only_adds = tile->scope == Scope::Fragment && bytes_of(tile->type) == register_bytes;
    walk(loop_.body, [&](const Stmt& stmt) {
      int64_t uses = 0;
      for_own_accesses(stmt, [&](const Access& access, Use) { uses += access.buffer == tile ? 1 : 0; });
      only_adds = only_adds && uses == uses_in_addition(stmt, tile);
    });
    return only_adds;
  }

  bool starts_from_zero(const Buffer& sum) const {
    bool zero = false;
    for (const Stmt& stmt : before_) {
      if (!effects_of({stmt}).written.contains(sum)) continue;
      const auto* fill = stmt.as<Fill>();
      zero = fill != nullptr && is_whole(fill->target) && is_literal(fill->value) && fill->value->bits == 0;
    }
    return zero;
  }

  const Launch& launch_;
  const For& loop_;
  SourceLocation where_;
  Block before_;
  Block after_;
  List<Buffer> sums_;
};

/// The launch with its first loop that asks for parts split, or with a block for each of its uneven tiles.
inline Launch spread_over_blocks(Launch launch, const GpuCapabilities& gpu, List<Note>& report) {
  const Stmt* asking = nullptr;
  const Stmt* uneven = nullptr;
  const Block written = launch.body;
  walk(written, [&](const Stmt& stmt) {
    if (asking == nullptr && asks_for_parts(stmt)) asking = &stmt;
    if (stmt.is<PersistentFor>() && stmt.as<PersistentFor>()->uneven) uneven = &stmt;
  });
  if (asking == nullptr && uneven == nullptr) return launch;
  const Optional<Launch> per_tile = with_a_block_per_tile(launch);
  if (uneven != nullptr) {
    report.push_back(
        {uneven->location(), per_tile ? "each tile has a block of its own, which starts where there is room"
                                      : "the blocks take the tiles in turn, because the launch is not only a loop over "
                                        "independent tiles that the host can count"});
    launch = per_tile.value_or(launch);
  }
  if (asking == nullptr) return launch;

  const Launch plain = per_tile.value_or(launch);
  const Stmt* loop = find_if(plain.body, asks_for_parts);
  std::string obstacle = !gpu.clusters              ? formatted("{} has no clusters", gpu.architecture)
                         : loop == plain.body.end() ? "it is inside another loop or a branch"
                                                    : "";
  if (obstacle.empty()) {
    ReductionSplitter splitter(plain, loop);
    obstacle = splitter.obstacle();
    const int64_t parts = obstacle.empty() ? splitter.parts(gpu.memory) : 0;
    if (parts == 1) obstacle = "shared memory has no room for another block's sums";
    if (obstacle.empty()) {
      const bool is_fewer = parts < integer_of(loop->as<For>()->parts);
      report.push_back(
          {loop->location(), formatted("a cluster of {} blocks shares the loop, and its first ends the tile{}", parts,
                                       is_fewer ? "; it has no room for more blocks' sums" : "")});
      return splitter.result(parts);
    }
  }
  report.push_back({asking->location(), "the loop is not split, because " + obstacle});
  return launch;
}

/// Each block of a cluster runs all that precedes the loop, and a share of its iterations. The first adds up the sums
/// in a fixed order, so every run gives the same bits, and runs the rest. Where there is an obstacle the report says
/// so.
///
///   for k < 8, parts: 2:      becomes     launch(cluster_size: 2):
///     gemm(A[k], B[k], C)                   for k < 4: gemm(A[part * 4 + k], B[part * 4 + k], C)
///   copy(C, Y)                              sum_over_cluster(C);  if part == 0: copy(C, Y)
template <GpuBackend Gpu>
struct SplitReductions {
  static constexpr Contract contract{.name = "split_reductions", .needs = Form::PlainLoops};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    for (Stmt& stmt : function.body)
      stmt = Stmt(spread_over_blocks(*stmt.as<Launch>(), gpu, function.report), stmt.location());
    return function;
  }
};

}  // namespace tile::detail
