// A block that has its multiprocessor to itself leaves the tensor cores idle whenever it waits: for its first loads,
// for a load that too few stages have not hidden, and while it stores its results.
#pragma once

#include "tile/gpu/schedule/plan_schedules.hpp"
#include "tile/ir/merged_launch.hpp"
#include "tile/passes/bind_target.hpp"

namespace tile::detail {

/// The launch with `more` stages in each loop that pipelines a gemm.
inline Launch with_more_stages(Launch launch, int64_t more) {
  launch.body = rewrite(launch.body, [&](const Stmt& stmt) -> Block {
    const auto* found = stmt.as<For>();
    if (found == nullptr || found->kind != LoopKind::Pipelined || integer_of(found->stages) < 2 ||
        !contains<Gemm>(found->body))
      return {stmt};
    For loop = *found;
    loop.stages = integer_of(loop.stages) + more;
    return {loop};
  });
  return launch;
}

inline int64_t most_stages_in(const Block& body) {
  int64_t stages = 1;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->stages.defined())
      stages = std::max(stages, integer_of(loop->stages));
    if (const auto* pipeline = stmt.as<SchedulePipeline>()) stages = std::max(stages, integer_of(pipeline->depth));
  });
  return stages;
}

/// Whether the blocks all take about as long and never wait for each other, so that they can be dealt out in advance.
inline bool has_even_blocks(const Launch& launch, const TaskTree& tree) {
  bool even = !contains<MemoryFence>(launch.body) && !contains<Loop>(launch.body) && !contains<Print>(launch.body) &&
              !may_jump_out(launch.body) && !contains<BreakLoop>(launch.body) &&
              any_of(launch.grid, [](const Expr& extent) { return !is_literal(extent, 1); });
  tree.root().for_all([&](const Task& task) {
    if (!task.is_scope) return;
    const TaskTree::Inputs inputs = tree.inputs_of(task.control);
    even = even && inputs.state.empty() &&
           !any_of(launch.blocks, [&](const Variable& axis) { return inputs.variables.contains(axis); });
  });
  return even;
}

/// The launch as a Persistent loop over its blocks, in their order. As many run as the GPU holds at once.
inline Launch with_resident_blocks(Launch launch, Function& function, SourceLocation where) {
  Exprs extents;
  for (const Expr& extent : launch.grid) extents.push_back(analyzer_for(function).simplify(maximum(extent, 0)));
  List<Variable> axes = launch.blocks;
  if (launch.panel.defined() && !launch.column_panels && axes.size() > 1) {
    std::swap(axes[0], axes[1]);
    std::swap(extents[0], extents[1]);
  }
  PersistentFor tiles{make_variable("row"), axes[0], 1, extents[0], launch.panel.defined() ? launch.panel : extents[0]};
  if (axes.size() == 3) {
    const Expr height = maximum(extents[1], 1);
    tiles.rows = extents[1] * extents[2];
    tiles.body = located({Let{axes[1], floor_mod(tiles.row, height)},
                          Let{axes[2], maximum(minimum(floor_div(tiles.row, height), extents[2] - 1), 0)}},
                         where);
  } else if (axes.size() == 2) {
    tiles.row = axes[1];
    tiles.rows = extents[1];
  }
  append(tiles.body, launch.body);
  if (function.aligned_tensors) assume_few_tiles(function, tiles);
  launch.grid = {tiles.rows * tiles.columns};
  launch.blocks = {make_variable("block")};
  launch.clusters = make_variable("blocks");
  launch.panel = {};
  launch.column_panels = false;
  launch.body = Block{Stmt(std::move(tiles), where)};
  return launch;
}

/// Finds the launches with a producer of which only one block fits a multiprocessor. Their rings take the shared memory
/// that is left. If they `may_stay`, their blocks also stay for further tiles, whose loads overlap the epilogue.
///
///   launch x < 64, y < 8:                   launch(up to 512 blocks): persistent y < 8, x < 64:
///     pipelined for k, stages: 3   becomes    pipelined for k, stages: 6
template <GpuBackend Gpu>
struct FillMultiprocessors {
  static constexpr Contract contract{.name = "fill_multiprocessors", .needs = Form::PlainLoops};

  static Function run(Function function, bool may_stay) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    for (size_t i = 0; i < function.body.size(); ++i) {
      const Stmt stmt = function.body[i];
      if (is_alone(function, gpu, stmt, has_merged_form(function, i)))
        function.body[i] = Stmt(filled(function, gpu, stmt, may_stay), stmt.location());
    }
    return function;
  }

 private:
  static constexpr int64_t enough_stages = 8;

  /// A launch that says how to run on the GPU is left as it is. One with a merged form gets the calls with
  /// `few_blocks`.
  static bool is_alone(const Function& function, const GpuCapabilities& gpu, const Stmt& stmt, bool few_blocks) {
    const Launch& launch = *stmt.as<Launch>();
    if (!gpu.warp_specialization || gpu.matrix_atoms.empty() || !has_pipelined_gemm(launch.body) ||
        launch.min_blocks.defined() || !launch.cluster.empty() || launch.rank || launch.ping_pong.defined() ||
        contains<Schedule>(launch.body) || contains<PersistentFor>(launch.body))
      return false;
    List<Note> unused;
    Launch asked = *plain(stmt).as<Launch>();
    if (few_blocks) asked.min_blocks = 1;
    const Launch planned = LaunchPlanner(function, gpu, {asked, stmt.location()}, INT64_MAX, unused).result();
    return (few_blocks || !planned.min_blocks.defined()) && schedule_of(planned) != nullptr;
  }

  static Stmt plain(const Stmt& stmt) {
    Launch launch = *stmt.as<Launch>();
    launch.body = without_schedule(launch.body);
    return {std::move(launch), stmt.location()};
  }

  static Launch filled(Function& function, const GpuCapabilities& gpu, const Stmt& named, bool may_stay) {
    const Stmt stmt = plain(named);
    Launch launch = *stmt.as<Launch>();
    const SourceLocation where = stmt.location();
    const ProducerWork work(function, gpu, stmt, INT64_MAX);
    const Stmt deeper(with_more_stages(launch, 1), where);
    const int64_t stage_bytes = ProducerWork(function, gpu, deeper, INT64_MAX).shared_bytes() - work.shared_bytes();
    const int64_t bytes = work.shared_bytes() + staging_bytes(launch);
    if (!tiles_fit(bytes, gpu.memory, 1)) return *named.as<Launch>();

    // A producer that moves data itself needs its few registers for addresses.
    const bool stays = may_stay && !work.has_moves() && has_even_blocks(launch, work.tree());
    if (stays) {
      launch = with_resident_blocks(launch, function, where);
      function.report.push_back({where, "a block stays on its multiprocessor, and takes further blocks' work in turn"});
    }
    int64_t more = 0;
    while (stage_bytes > 0 && most_stages_in(launch.body) + more < enough_stages &&
           tiles_fit(bytes + (more + 1) * stage_bytes, gpu.memory, 1))
      ++more;
    if (more > 0)
      function.report.push_back(
          {where, formatted("spare shared memory deepens the {}pipeline to {} stages",
                            launch.merged ? "merged form's " : "", most_stages_in(launch.body) + more)});
    return with_more_stages(launch, more);
  }
};

}  // namespace tile::detail
