// Software pipelining without warp specialisation: the threads that compute also start the loads of later iterations.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/gpu/schedule/find_prefetches.hpp"
#include "tile/gpu/schedule/overlap_warp_mma.hpp"

namespace tile::detail {

/// One loop whose copies run `stages - 1` iterations ahead, each into a ring with a slot for each stage.
///
/// A start refills the slot that the previous iteration read, and insert_barriers puts the one barrier before it. Where
/// the rest of the body is only wgmma, the start comes last instead, after a wait for the previous iteration's MMAs
/// alone, so that the tensor cores always have this one's queued. Where it is only mma.sync, the back end interleaves
/// the two.
class Pipeline {
 public:
  Pipeline(const Launch& launch, const GpuCapabilities& gpu, For loop, int64_t stages)
      : launch_(launch), gpu_(gpu), loop_(std::move(loop)), stages_(stages) {}

  bool empty() const { return rings_.empty(); }

  /// The `plans` of the tile's loads are all by TMA, or all by cp.async.
  void add(const Prefetch& prefetch, const SharedLayout& layout, const List<AsyncPlan>& plans) {
    const Buffer& tile = prefetch.tile;
    Exprs shape = tile->shape;
    shape.insert(shape.begin(), stages_);
    const Buffer barriers =
        plans[0].by_tma ? make_tile(tile->name + "_full", DType::UInt64, Scope::Shared, {stages_}) : nullptr;
    rings_.push_back({prefetch, make_tile(tile->name, tile->type, Scope::Shared, shape), layout, barriers, plans});
  }

  /// `setup` gets what must run once, at the start of the launch.
  Block build(bool repeats, Block& setup) {
    const Access position = prepare_barriers(repeats, setup);
    Block block;
    if (position.buffer) {
      const Variable first = make_variable("first_trip");
      block.emplace_back(Let{first, floor_mod(load(position), 2 * stages_)});
      first_iteration_ = first;
    }
    for (const Ring& ring : rings_)
      block.emplace_back(Allocate{ring.tiles, std::nullopt, stacked_layout(ring.layout, stages_)});
    // The prologue fills all stages but one.
    block.push_back(
        make_loop("ahead", stages_ - 1, LoopKind::Unrolled, [&](const Expr& iteration) { return start(iteration); }));

    const Block work = consumers();
    const Block ahead = start(loop_.variable + (stages_ - 1));
    Block iteration = wait_for_moves(work);
    if (is_only_mma(work, MmaScope::Warpgroup)) {
      append(iteration, work);
      iteration.emplace_back(retire(true));
      append(iteration, ahead);
      append(block, {For{loop_.variable, loop_.extent, iteration}, retire(false)});
    } else if (can_interleave(work)) {
      // The last iterations start no copies. Peeled off, they spare the steady state a branch among the MMAs.
      const Expr full_iterations = maximum(loop_.extent - (stages_ - 1), 0);
      Block last = iteration;
      last.emplace_back(AsyncCommit{});
      append(last, work);
      append(iteration, start(loop_.variable + (stages_ - 1), true));
      append(iteration, marked_in_flight(work));
      append(block, {For{loop_.variable, full_iterations, iteration},
                     make_loop("last", loop_.extent - full_iterations, LoopKind::Serial, [&](const Expr& k) {
                       return substitute(last, {{loop_.variable, full_iterations + k}});
                     })});
    } else {
      append(iteration, ahead);
      append(iteration, work);
      iteration.emplace_back(retire(false));
      block.emplace_back(For{loop_.variable, loop_.extent, iteration});
      // The loads for the iterations after a Break.
      if (may_jump_out(work)) block.emplace_back(AsyncWait{0, retire(false).tiles});
    }
    if (position.buffer) block.emplace_back(Store{position, first_iteration_ + maximum(loop_.extent, 0)});
    return block;
  }

 private:
  struct Ring {
    Prefetch prefetch;
    Buffer tiles;
    SharedLayout layout;
    Buffer barriers;  // one per slot, for TMA
    List<AsyncPlan> plans;
  };

  RetireTiles retire(bool spares_latest) const {
    RetireTiles all{{}, spares_latest};
    for (const Ring& ring : rings_) all.tiles.push_back(origin(ring.tiles));
    return all;
  }

  Expr slot_of(const Expr& iteration) const { return floor_mod(first_iteration_ + iteration, stages_); }

  static bool is_warpgroup_gemm(const Stmt& stmt) {
    return stmt.is<Gemm>() && stmt.as<Gemm>()->plan.scope == MmaScope::Warpgroup;
  }

  /// Barriers keep their phases when the loop runs again, so then a counter, which is returned, keeps the ring's place.
  Access prepare_barriers(bool repeats, Block& setup) const {
    bool any = false;
    for (const Ring& ring : rings_) {
      if (!ring.barriers) continue;
      any = true;
      const Stmt init = make_loop("slot", stages_, LoopKind::Unrolled, [&](const Expr& slot) -> Block {
        return {MbarrierInit{{ring.barriers, {slot}}, 1}};
      });
      append(setup,
             {Allocate{.buffer = ring.barriers, .pinned = true}, PerThread{only_if(equal(launch_.thread, 0), {init})}});
    }
    if (!any || !repeats) return {};
    Access position{make_tile("ring_position", index_type, Scope::Local, {})};
    append(setup, {Allocate{position.buffer}, Store{position, 0}});
    return position;
  }

  Block on_one_thread(Block body) const {
    if (integer_of(launch_.threads) % gpu_.warp_width != 0) return only_if(equal(launch_.thread, 0), std::move(body));
    return only_if(less(launch_.thread, gpu_.warp_width), {OneLane{std::move(body)}});
  }

  Block start(const Expr& iteration, bool surely_exists = false) const {
    Block copies;
    bool moves = false;
    for (const Ring& ring : rings_) {
      const Access barrier{ring.barriers, {slot_of(loop_.variable)}};
      for (size_t i = 0; i < ring.plans.size(); ++i) {
        const auto& [written, load, condition] = ring.prefetch.loads[i];
        Block started;
        if (ring.barriers) {
          if (i == 0) started.emplace_back(MbarrierExpect{barrier, bytes_in(load.tile)});
          started.push_back(start_tma_boxes(*gpu_.copy(CopyKind::Box), load, ring.layout, ring.plans[i].box, barrier));
          started = on_one_thread(started);
        } else {
          const Expr happens = add_let(started, "happens", condition);
          append(started, only_if(happens, start_async_moves(launch_, load, ring.plans[i].move_count)));
        }
        append(copies, located(redirect(substitute(started, {{loop_.variable, iteration}}), load.tile, ring.tiles,
                                        {slot_of(iteration)}),
                               written.location()));
      }
      moves = moves || !ring.barriers;
    }
    Block block{PerThread{surely_exists ? copies : only_if(less(iteration, loop_.extent), copies)}};
    // Also when the group is empty, so that every iteration waits for the same number.
    if (moves) block.emplace_back(AsyncCommit{});
    return block;
  }

  Block wait_for_moves(const Block& work) const {
    AsyncWait wait{stages_ - 2, {}};
    for (const Ring& ring : rings_) {
      if (!ring.barriers) wait.tiles.push_back(origin(ring.tiles));
    }
    if (wait.tiles.empty()) return {};
    // Here the fence shares the barrier that follows.
    return any_of(work, is_warpgroup_gemm) ? Block{wait, ProxyFence{}} : Block{wait};
  }

  /// The body on this iteration's slots.
  Block consumers() const {
    Block work = without_loads(loop_.body);
    for (const Ring& ring : rings_) work = redirect(work, ring.prefetch.tile, ring.tiles, {slot_of(loop_.variable)});
    return work;
  }

  /// With a wait in place of a tile's first TMA copy, and its padding fix-up in place of each load.
  Block without_loads(const Block& block) const {
    Block work;
    for (const Stmt& stmt : block) {
      const Optional<TileLoad> load = TileLoad::of(stmt);
      const auto* ring = find_if(rings_, [&](const Ring& one) { return load && one.prefetch.tile == load->tile; });
      if (ring == rings_.end()) {
        work.push_back(stmt.is<Branch>() ? map_blocks(stmt, [&](const Block& side) { return without_loads(side); })
                                         : stmt);
        continue;
      }
      const auto is_its_wait = [&](const Stmt& other) {
        return other.is<MbarrierWait>() && other.as<MbarrierWait>()->barrier.buffer == ring->barriers;
      };
      if (ring->barriers && !any_of(work, is_its_wait)) {
        const Expr parity = floor_mod(floor_div(first_iteration_ + loop_.variable, stages_), 2);
        work.emplace_back(MbarrierWait{{ring->barriers, {slot_of(loop_.variable)}}, parity, origin(ring->tiles)},
                          stmt.location());
      }
      append(work, located(load->padding_fix_up(ring->barriers != nullptr), stmt.location()));
    }
    return work;
  }

  bool is_only_mma(const Block& work, MmaScope scope) const {
    const auto can_stay_in_flight = [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      return gemm != nullptr && may_end_late(*gemm, gpu_, scope);
    };
    const auto leaves_operands_alone = [&](const Stmt& stmt) {
      bool on_chip = false;
      for_own_accesses(stmt, [&](const Access& access, Use) { on_chip |= access.buffer->scope != Scope::Global; });
      const bool declares_tile = stmt.is<Allocate>() && stmt.as<Allocate>()->buffer->scope == Scope::Shared;
      return can_stay_in_flight(stmt) || stmt.is<MbarrierWait>() || declares_tile || (stmt.is<Let>() && !on_chip);
    };
    return any_of(work, can_stay_in_flight) && all_of(work, leaves_operands_alone);
  }

  /// Interleaving starts copies later, which two stages cannot afford.
  bool can_interleave(const Block& work) const {
    constexpr int64_t least_stages = 3;
    return stages_ >= least_stages && is_only_mma(work, MmaScope::Warp) && !contains<MbarrierWait>(work) &&
           can_overlap_warp_mma(launch_, gpu_, work);
  }

  const Launch& launch_;
  const GpuCapabilities& gpu_;
  For loop_;
  int64_t stages_;
  List<Ring> rings_;
  Expr first_iteration_ = 0;
};

class PipelinePlanner final : public ContextRewriter {
 public:
  PipelinePlanner(const Function& function, const GpuCapabilities& gpu, int64_t stage_limit, List<Note>& report)
      : ContextRewriter(function), function_(function), gpu_(gpu), stage_limit_(stage_limit), report_(report) {}

 private:
  Block visit(const Stmt& stmt) override {
    if (const auto* found = stmt.as<Launch>()) {
      layouts_ = shared_layouts(found->body);
      written_ = effects_of(found->body).written;
      Launch result = *descend(stmt).as<Launch>();
      result.body.insert(result.body.begin(), setup_.begin(), setup_.end());
      setup_.clear();
      return {result};
    }
    const int entered = stmt.is<For>() || stmt.is<Loop>() ? 1 : 0;
    loop_depth_ += entered;
    const Stmt inner = descend(stmt);
    loop_depth_ -= entered;
    const auto* loop = inner.as<For>();
    if (loop == nullptr) return {inner};
    if (loop->kind == LoopKind::Pipelined) return pipelined(*loop, stmt.location());
    return {loop->kind == LoopKind::Serial ? Stmt(overlapped_behind_producer(launch(), gpu_, *loop)) : inner};
  }

  Block pipelined(const For& loop, SourceLocation where) {
    const int64_t wanted = std::min(integer_of(loop.stages), analyzer().range(loop.extent).high);
    const int64_t stages = std::min(wanted, stage_limit_);
    const bool runs_ahead = gpu_.has(CopyKind::Async);
    if (!runs_ahead)
      report_.push_back(
          {where, formatted("the loop is not pipelined, because {} has no asynchronous copies", gpu_.architecture)});
    if (runs_ahead && stages < wanted) {
      report_.push_back({where, formatted("the loop has {} stages instead of {}, to fit the shared memory of {}",
                                          stages, wanted, gpu_.architecture)});
    }

    Pipeline pipeline(launch(), gpu_, loop, stages);
    const Analyzer::Scope scope(analyzer());
    analyzer().bind_range(loop.variable, loop.extent);
    if (runs_ahead && stages > 1) {
      const PrefetchFinder finder(launch().body, loop);
      for (const Prefetch& prefetch : finder.found()) add_to(pipeline, prefetch, may_jump_out(loop.body));
      note_inner_loads(loop.body, false);
    }
    if (pipeline.empty()) return {For{loop.variable, loop.extent, loop.body}};
    Block setup;
    Block block = pipeline.build(loop_depth_ > 0, setup);
    append(setup_, located(setup, where));
    return block;
  }

  /// An mbarrier's phases follow the iterations, so TMA needs a load that each of them starts and waits for.
  void add_to(Pipeline& pipeline, const Prefetch& prefetch, bool may_end_early) {
    const SharedLayout& layout = layouts_.at(prefetch.tile);
    const auto plans_for = [&](bool may_use_tma) {
      List<AsyncPlan> plans;
      for (const Prefetch::Load& one : prefetch.loads)
        plans.push_back(plan_async(analyzer(), one.load, layout, function_, written_, gpu_, may_use_tma));
      return plans;
    };
    List<AsyncPlan> plans =
        prefetch.obstacle.empty() ? plans_for(!may_end_early && !prefetch.is_conditional()) : List<AsyncPlan>();
    if (any_of(plans, [&](const AsyncPlan& plan) { return plan.by_tma != plans[0].by_tma; })) plans = plans_for(false);
    std::string obstacle = prefetch.obstacle;
    for (const AsyncPlan& plan : plans) obstacle = plan.possible() ? obstacle : plan.obstacle;
    if (obstacle.empty()) pipeline.add(prefetch, layout, plans);
    for (size_t i = 0; i < prefetch.loads.size(); ++i)
      report_.push_back({prefetch.loads[i].written.location(),
                         obstacle.empty() ? plans[i].note : "copy does not run ahead, because " + obstacle});
  }

  /// An inner Pipelined loop has been seen to, and its loads that stayed have their note.
  void note_inner_loads(const Block& block, bool is_inner) {
    for (const Stmt& stmt : block) {
      const auto has_note = [&](const Note& note) {
        return note.location.line == stmt.location().line && note.text.starts_with("copy");
      };
      if (is_inner && TileLoad::of(stmt) && !any_of(report_, has_note))
        report_.push_back(
            {stmt.location(), "copy does not run ahead, because only a producer can load within an inner loop"});
      for_blocks(stmt, [&](const Block& inner) { note_inner_loads(inner, is_inner || !stmt.is<Branch>()); });
    }
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  int64_t stage_limit_;
  List<Note>& report_;
  SharedLayouts layouts_;
  BufferSet written_;
  Block setup_;
  int loop_depth_ = 0;
};

/// Lets the copies of each Pipelined loop run ahead, with at most `stage_limit` stages.
///
///   pipelined for k < n:     becomes     shared S[stages];  start copies 0 to stages - 2
///     copy tile k to S                   for k < n:
///     use S                                wait for copy k;  start copy k + stages - 1;  use S[k % stages]
template <GpuBackend Gpu>
struct PipelineLoops {
  static constexpr Contract contract{.name = "pipeline_loops", .needs = Form::PlannedGemms | Form::SharedLayouts};

  static Function run(const Function& function, int64_t stage_limit) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    List<Note> report = function.report;
    Function result = per_role(function, gpu, [&](const Function& roles) {
      return PipelinePlanner(roles, gpu, stage_limit, report).run(roles);
    });
    result.report = std::move(report);
    return result;
  }
};

}  // namespace tile::detail
