// The order of the passes for any GPU.
#pragma once

#include "tile/engine/shared_phases.hpp"
#include "tile/gpu/layouts/avoid_bank_conflicts.hpp"
#include "tile/gpu/layouts/convert_layouts.hpp"
#include "tile/gpu/layouts/defer_reductions.hpp"
#include "tile/gpu/layouts/infer_fragment_layouts.hpp"
#include "tile/gpu/layouts/infer_shared_layouts.hpp"
#include "tile/gpu/layouts/stage_outputs.hpp"
#include "tile/gpu/lower/check_registers.hpp"
#include "tile/gpu/lower/choose_instructions.hpp"
#include "tile/gpu/lower/cut_spread_blocks.hpp"
#include "tile/gpu/lower/exchange_partials.hpp"
#include "tile/gpu/lower/expand_elementwise_operations.hpp"
#include "tile/gpu/lower/fold_clears.hpp"
#include "tile/gpu/lower/group_divisions.hpp"
#include "tile/gpu/lower/lower_to_threads.hpp"
#include "tile/gpu/lower/open_inboxes.hpp"
#include "tile/gpu/lower/orient_gemms.hpp"
#include "tile/gpu/lower/pad_operands.hpp"
#include "tile/gpu/lower/skip_masks.hpp"
#include "tile/gpu/lower/split_reductions.hpp"
#include "tile/gpu/lower/split_tf32.hpp"
#include "tile/gpu/lower/widen_spread_blocks.hpp"
#include "tile/gpu/schedule/await_previous_launches.hpp"
#include "tile/gpu/schedule/deepen_steps.hpp"
#include "tile/gpu/schedule/delay_waits.hpp"
#include "tile/gpu/schedule/fill_missing_rows.hpp"
#include "tile/gpu/schedule/fill_multiprocessors.hpp"
#include "tile/gpu/schedule/hoist_look_ups.hpp"
#include "tile/gpu/schedule/insert_barriers.hpp"
#include "tile/gpu/schedule/lower_roles.hpp"
#include "tile/gpu/schedule/merge_blocks.hpp"
#include "tile/gpu/schedule/narrow_swizzles.hpp"
#include "tile/gpu/schedule/order_blocks.hpp"
#include "tile/gpu/schedule/pipeline_loops.hpp"
#include "tile/gpu/schedule/plan_schedules.hpp"
#include "tile/gpu/schedule/prefetch_first_loads.hpp"
#include "tile/gpu/schedule/refresh_operands.hpp"
#include "tile/gpu/schedule/stage_loads.hpp"
#include "tile/gpu/schedule/take_turns.hpp"
#include "tile/passes/add_guards.hpp"
#include "tile/passes/canonicalize.hpp"
#include "tile/passes/flatten_buffers.hpp"
#include "tile/passes/merge_axes.hpp"
#include "tile/passes/pack_memory.hpp"
#include "tile/passes/read_operands_in_place.hpp"
#include "tile/passes/run_as_written.hpp"

namespace tile::detail {

/// Schedules, instructions and the layouts of fragments, for pipelines of at most `stage_limit` stages.
template <GpuBackend Gpu>
void plan_operations(PassRunner& run, int64_t stage_limit) {
  run(PlanSchedules<Gpu>(), stage_limit);
  run(MaterializeWsSchedule<Gpu>(), stage_limit);
  run(RunAsWritten());
  run(ChooseInstructions<Gpu>());
  run(FoldClears());
  run(ExpandElementwiseOperations());
  run(Simplify());
  run(InferFragmentLayouts<Gpu>());
  run(ConvertLayouts<Gpu>());
  run(DeferReductions<Gpu>());
  run(SkipMasks());
}

/// From there to per-thread code, with as much shared memory as the arguments allow.
template <GpuBackend Gpu>
void map_to_threads(PassRunner& run, OutputRoom room, int64_t stage_limit) {
  run(StageOutputs<Gpu>(), room);
  run(InferSharedLayouts());
  run(PipelineLoops<Gpu>(), stage_limit);
  run(DelayWaits<Gpu>());
  run(LowerToThreads<Gpu>());
}

/// Whether each launch fits as many times as plan_schedules wants it to. A user's own number limits only registers.
inline bool fits_as_planned(const Function& written, const Function& lowered, const TileMemory& memory) {
  for (size_t i = 0; i < written.body.size(); ++i) {
    const Launch& launch = *lowered.body[i].as<Launch>();
    if (launch.min_blocks.defined() && !written.body[i].as<Launch>()->min_blocks.defined() &&
        MemoryPlan(launch, memory).total_bytes() > shared_bytes_for_each(memory, integer_of(launch.min_blocks)))
      return false;
  }
  return true;
}

/// Lowers with the first of the `rooms` for outputs that lets the tiles fit, if one does.
template <GpuBackend Gpu>
bool map_if_it_fits(PassRunner& run, const TileMemory& memory, int64_t stages, std::span<const OutputRoom> rooms) {
  PassRunner planned = run;
  plan_operations<Gpu>(planned, stages);
  bool sends_slabs = true;
  for (const OutputRoom room : rooms) {
    if (room.whole_tiles && !sends_slabs) continue;
    PassRunner trial = planned;
    map_to_threads<Gpu>(trial, room, stages);
    if (fits_in_memory(trial.function, memory) &&
        (!room.whole_tiles || fits_as_planned(run.function, trial.function, memory))) {
      run.adopt(std::move(trial));
      return true;
    }
    sends_slabs = contains<TensorStore>(trial.function.body);
  }
  return false;
}

inline constexpr OutputRoom output_rooms[] = {{4, true}, {2, true}, {1, true}, {0, true}, {0, false}};

/// Lowers with what fill_multiprocessors adds, if it adds anything, and that leaves room for staging outputs.
template <GpuBackend Gpu>
bool map_to_filled_multiprocessors(PassRunner& run, const TileMemory& memory) {
  for (const bool may_stay : {true, false}) {
    PassRunner filled = run;
    filled(FillMultiprocessors<Gpu>(), may_stay);
    const bool adds = filled.function.report.size() > run.function.report.size();
    if (adds &&
        !map_if_it_fits<Gpu>(filled, memory, most_stages_in(filled.function.body), std::span(output_rooms).first(3)))
      continue;
    run.adopt(std::move(filled));
    return adds;
  }
  return false;
}

/// Lowers with the forms that merge_blocks adds, if it adds any, and they fit with every stage.
template <GpuBackend Gpu>
bool map_with_merged_forms(PassRunner& run, const TileMemory& memory) {
  PassRunner merged = run;
  merged(MergeBlocks<Gpu>());
  const bool adds = merged.function.body.size() > run.function.body.size();
  if (adds && !map_to_filled_multiprocessors<Gpu>(merged, memory) &&
      !map_if_it_fits<Gpu>(merged, memory, most_stages_in(merged.function.body), output_rooms)) {
    run.function.report.push_back(
        {run.function.location, "neighbouring blocks do not merge, because two would not fit the shared memory"});
    return false;
  }
  run.adopt(std::move(merged));
  return adds;
}

/// Lowers again with less until the tiles fit in shared memory. The room for staging outputs goes first, since it only
/// speeds up the epilogue; then one pipeline stage, and so on. The user's schedule goes last.
template <GpuBackend Gpu>
void map_to_threads_within_memory(PassRunner& run, const TileMemory& memory) {
  for (int64_t stages = most_stages_in(run.function.body); stages > 0; --stages) {
    if (map_if_it_fits<Gpu>(run, memory, stages, output_rooms)) return;
  }
  PassRunner least = run;
  plan_operations<Gpu>(least, 1);
  map_to_threads<Gpu>(least, {0, false}, 1);
  if (!contains<Role>(least.function.body) || !contains<Schedule>(run.function.body))
    return run.adopt(std::move(least));  // pack_memory refuses it
  run.function.report.push_back(
      {run.function.location, "the kernel runs without its schedule, whose pipelines do not fit in shared memory"});
  run.function =
      map_launches(std::move(run.function), [](const Launch& launch) { return without_schedule(launch.body); });
  map_to_threads_within_memory<Gpu>(run, memory);
}

/// Peeled iterations and sets of warps repeat a statement, and so its line of the report.
inline void drop_repeated_notes(List<Note>& report) {
  Set<std::string> seen;
  report.erase_if([&](const Note& note) { return !seen.insert(located(note.location, note.text)); });
}

template <GpuBackend Gpu>
void legalize_for_gpu(PassRunner& run, const Target& target) {
  const GpuCapabilities gpu = Gpu::capabilities(target, run.function.switches);
  const Capabilities& capabilities = gpu;
  bind_to_target(run, target, capabilities);
  make_loops_plain(run, capabilities);
  run(MergeAxes());
  run(SplitTf32<Gpu>());
  run(SplitReductions<Gpu>());
  run(CheckRegisters<Gpu>());
  run(WidenSpreadBlocks<Gpu>());
  run(ReadOperandsInPlace());
  run(Canonicalize(), gpu.warp_specialization);
  run(Simplify());
  run(OrderBlocks());
  run(DeepenSteps<Gpu>());
  run(NarrowSwizzles<Gpu>());
  run(StageLoads<Gpu>());
  run(PadOperands<Gpu>());
  run(OrientGemms<Gpu>());
  const SharedLayouts annotated = shared_layouts(run.function.body);
  if (!map_with_merged_forms<Gpu>(run, gpu.memory) && !map_to_filled_multiprocessors<Gpu>(run, gpu.memory))
    map_to_threads_within_memory<Gpu>(run, gpu.memory);
  run(AvoidBankConflicts<Gpu>(), annotated);
  drop_repeated_notes(run.function.report);
  run(ExchangePartials());
  run(OpenInboxes());
  run(HoistLookUps());
  run(AwaitPreviousLaunches<Gpu>());
  run(FillMissingRows());
  run(PrefetchFirstLoads<Gpu>());
  run(AddGuards());
  run(Simplify());
}

template <GpuBackend Gpu>
void optimize_for_gpu(PassRunner& run) {
  const Capabilities capabilities = capabilities_of<Gpu>(run.function);
  run(PackMemory(), capabilities);
  run(InsertBarriers<Gpu>());
  run(TakeTurns<Gpu>());
  run(RefreshOperands());
  run(GroupDivisions());
  run(LowerRoles<Gpu>());
  run(CutSpreadBlocks());
  run(FlattenBuffers());
  run(Simplify());
  prepare_for_printing(run, capabilities);
}

}  // namespace tile::detail
