// The simulator: runs a lowered GPU kernel on the host, thread by thread.
//
// Each GPU instruction has a model, which emits the steps that carry it out and check its rules. Models that share
// state form a group in models/. To add one, give a group the function `void model(const Instruction&)`.
#pragma once

#include "tile/check/host_data.hpp"
#include "tile/check/interpret.hpp"
#include "tile/check/models/control_models.hpp"
#include "tile/check/models/mma_models.hpp"
#include "tile/check/models/move_models.hpp"
#include "tile/check/models/tma_models.hpp"
#include "tile/check/simulate.hpp"
#include "tile/engine/lower_for_call.hpp"
#include "tile/ir/call_grid.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

template <class Group, class Instruction>
concept HasModel = requires(Group& group, const Instruction& instruction) { group.model(instruction); };

class Simulator {
 public:
  Simulator(const Function& function, const Call& call, const Arguments& arguments, const Stmt& stmt)
      : launch_(*stmt.as<Launch>()), steps_(function, call, arguments, stmt) {
    if (launch_.dependent && !launch_.restricted.empty()) {
      fail(stmt.location(),
           "broken promise: `{}` is printed as __restrict__, but the previous launch may still write it",
           launch_.restricted[0].buffer->name);
    }
    int64_t granule = 8;
    walk(launch_.body, [&](const Stmt& inner) {
      if (const auto* tile = inner.as<Allocate>(); tile != nullptr && tile->offset >= 0)
        granule = std::min(granule, bytes_of(tile->buffer->type));
    });
    machine_.reserve_block_memory(round_up(launch_.memory_bytes, 8), granule);
    block_index_ = machine_.bind(launch_.blocks[0]);
    thread_index_ = machine_.bind(launch_.thread);
    rank_index_ = launch_.rank ? machine_.bind(launch_.rank) : machine_.new_registers(1);
    clusters_index_ = launch_.clusters ? machine_.bind(launch_.clusters) : machine_.new_registers(1);
    steps_.compile_launch(launch_.body, [this](const Stmt& inner) { return compile_own(inner); });
  }

  void run() {
    const auto block_size = static_cast<size_t>(integer_of(launch_.threads));
    for (int64_t first = 0; first < steps_.blocks(); first += machine_.ordering().cohort_size()) {
      List<Thread> threads = machine_.start_cohort(first, block_size);
      for (Thread& thread : threads) {
        thread.registers[block_index_].datum = {to_bits(thread.block / launch_.cluster_size)};
        thread.registers[rank_index_].datum = {to_bits(thread.block % launch_.cluster_size)};
        thread.registers[clusters_index_].datum = {to_bits(steps_.blocks() / launch_.cluster_size)};
        thread.registers[thread_index_].datum = {to_bits(thread.agent)};
      }
      flights_.start_cohort();
      moves_.start_cohort(threads.size());
      control_.start_cohort(threads.size());
      mbarriers_.start_cohort();
      tma_.start_cohort(threads.size());
      mma_.start_cohort(threads.size());
      steps_.scheduler().start_cohort();
      steps_.scheduler().run(threads, block_size);
      flights_.expect_all_landed();
      mbarriers_.expect_no_late_signals(threads);
    }
  }

 private:
  bool compile_own(const Stmt& stmt) {
    if (const auto* tile = stmt.as<Allocate>()) return steps_.compile_allocate(tile->buffer, tile->offset), true;
    if (const auto* region = stmt.as<PerThread>()) return steps_.compile(region->body), true;
    return GpuInstructions::dispatch(stmt, [this]<class Instruction>(const Instruction& instruction) {
      if constexpr (HasModel<MoveModels, Instruction>) {
        moves_.model(instruction);
      } else if constexpr (HasModel<ControlModels, Instruction>) {
        control_.model(instruction);
      } else if constexpr (HasModel<MbarrierModels, Instruction>) {
        mbarriers_.model(instruction);
      } else if constexpr (HasModel<TmaModels, Instruction>) {
        tma_.model(instruction);
      } else {
        static_assert(HasModel<MmaModels, Instruction>, "this GPU instruction has no model. Add one to a group");
        mma_.model(instruction);
      }
    });
  }

  const Launch& launch_;
  StepCompiler steps_;
  Machine& machine_ = steps_.machine();
  Flights flights_{machine_};
  MbarrierModels mbarriers_{steps_, flights_};
  MoveModels moves_{steps_, flights_, mbarriers_};
  ControlModels control_{steps_};
  TmaModels tma_{steps_, flights_, mbarriers_};
  MmaModels mma_{steps_, flights_};

  size_t block_index_ = 0;
  size_t thread_index_ = 0;
  size_t rank_index_ = 0;
  size_t clusters_index_ = 0;
};

TILE_API void simulate_lowered(const Function& specialized, const Function& lowered, const Arguments& arguments) {
  const Call call = bind_checked_call(specialized, arguments);
  ensure(can_run(lowered, call), "the call keeps what the simulated variant assumes");
  for (const size_t place : launches_to_run(lowered, call, checked_sm_count))
    Simulator(lowered, call, arguments, lowered.body[place]).run();
}

TILE_API Outputs simulate_function(const Function& specialized, const Target& target, const Arguments& given) {
  if (stack_is_short()) return on_own_stack([&] { return simulate_function(specialized, target, given); });
  const CompletedCall completed = complete_call(specialized, given, provide_on_host);
  const Arguments& arguments = completed.arguments;
  if (!target.is_cuda())
    fail({}, "simulate() runs GPU programs, but the target is `{}`. Use jit() for C", target.str());
  const Call call = bind_call(specialized, written_parameters(specialized), arguments);
  // Lowered code relies on assumptions, and no longer holds them. A trial run could not undo a store to an address.
  if (contains<Assume>(specialized.body) &&
      !any_of(effects_of(specialized.body).written, [](const Buffer& buffer) { return buffer->addressed; }))
    interpret_function(specialized, HostData(arguments).arguments());
  const Module lowered = lower_for_call(specialized, target, call);
  simulate_lowered(specialized, ir_of(lowered), arguments);
  return completed.outputs;
}

}  // namespace tile::detail
