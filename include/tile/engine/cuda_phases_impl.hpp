#pragma once

#include "tile/backend/cuda/check_registers.hpp"
#include "tile/backend/cuda/choose_instructions.hpp"
#include "tile/backend/cuda/defer_reductions.hpp"
#include "tile/backend/cuda/delay_waits.hpp"
#include "tile/backend/cuda/fold_clears.hpp"
#include "tile/backend/cuda/hoist_look_ups.hpp"
#include "tile/backend/cuda/lower_to_threads.hpp"
#include "tile/backend/cuda/pipeline_loops.hpp"
#include "tile/backend/cuda/plan_schedule.hpp"
#include "tile/backend/cuda/roles.hpp"
#include "tile/backend/cuda/skip_masks.hpp"
#include "tile/backend/cuda/spread_blocks.hpp"
#include "tile/backend/cuda/stage_outputs.hpp"
#include "tile/backend/cuda/take_turns.hpp"
#include "tile/engine/cuda_phases.hpp"
#include "tile/passes/add_guards.hpp"
#include "tile/passes/convert_layouts.hpp"
#include "tile/passes/flatten_buffers.hpp"
#include "tile/passes/infer_layouts.hpp"
#include "tile/passes/insert_barriers.hpp"
#include "tile/passes/legalize_frontend.hpp"
#include "tile/passes/limit_unrolling.hpp"
#include "tile/passes/lower_persistent.hpp"
#include "tile/passes/narrow_indices.hpp"
#include "tile/passes/number_blocks.hpp"
#include "tile/passes/pack_memory.hpp"
#include "tile/passes/restrict_tensors.hpp"
#include "tile/passes/simplify.hpp"

namespace tile::detail {

/// From tile operations to per-thread code, with as much shared memory as the arguments allow.
inline void map_to_threads(PassRunner& run, OutputRoom room, int64_t stage_limit) {
  run("plan_schedules", plan_schedules, stage_limit);
  run("MaterializeWSSchedule", materialize_schedules, stage_limit);
  run("run_as_written", run_as_written);
  run("choose_instructions", per_role(choose_instructions));
  run("fold_clears", fold_clears);
  run("expand_elementwise_operations", expand_elementwise_operations);
  run("simplify", simplify);
  run("infer_fragment_layouts", per_role(infer_fragment_layouts));
  run("convert_layouts", per_role(convert_layouts));
  run("defer_reductions", per_role(defer_reductions));
  run("skip_masks", skip_masks);
  run("stage_outputs", per_role(stage_outputs), room);
  run("infer_shared_layouts", infer_shared_layouts);
  run("delay_waits", delay_waits);
  run("pipeline_loops", per_role(pipeline_loops), stage_limit);
  run("lower_to_threads", per_role(lower_to_threads));
}

/// Gives up stages one at a time, and before each the room for outputs, until the tiles fit.
inline void map_to_threads_within_memory(PassRunner& run) {
  int64_t stages = 1;
  walk(run.function.body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->stages.defined())
      stages = std::max(stages, integer_of(loop->stages));
    if (const auto* pipeline = stmt.as<SchedulePipeline>()) stages = std::max(stages, integer_of(pipeline->depth));
  });
  for (;; --stages) {
    bool sends_slabs = true;
    for (const OutputRoom room : {OutputRoom{4, true}, {2, true}, {1, true}, {0, true}, {0, false}}) {
      if (room.whole_tiles && !sends_slabs) continue;
      PassRunner trial = run;
      map_to_threads(trial, room, stages);
      if (fits_in_memory(trial.function) || (stages == 1 && !room.whole_tiles)) return run.adopt(std::move(trial));
      sends_slabs = contains<TensorStore>(trial.function.body);
    }
  }
}

/// Peeled trips and sets of warps repeat a statement, and so its line of the report.
inline void drop_repeated_notes(List<Note>& report) {
  Set<std::string> seen;
  report.erase_if([&](const Note& note) { return !seen.insert(located(note.location, note.text)); });
}

TILE_API void legalize_for_cuda(PassRunner& run) {
  run("check_registers", check_registers);
  run("widen_spread_blocks", widen_spread_blocks);
  map_to_threads_within_memory(run);
  drop_repeated_notes(run.function.report);
  run("exchange_partials", exchange_partials);
  run("hoist_look_ups", hoist_look_ups);
  run("await_previous_launches", await_previous_launches);
  run("add_guards", add_guards);
  run("simplify", simplify);
}

TILE_API void optimize_for_cuda(PassRunner& run) {
  run("pack_memory", pack_memory);
  run("insert_barriers", per_role(insert_barriers));
  run("take_turns", take_turns);
  run("lower_roles", lower_roles);
  run("cut_spread_blocks", cut_spread_blocks);
  run("flatten_buffers", flatten_buffers);
  run("simplify", simplify);
  run("narrow_indices", narrow_indices);
  run("number_blocks", number_blocks);
  run("limit_unrolling", limit_unrolling);
  run("restrict_tensors", restrict_tensors);
}

}  // namespace tile::detail
