#pragma once

#include "tile/check/matrix_models.hpp"
#include "tile/check/simulate.hpp"

namespace tile::detail {

class Simulator final : MatrixModels {
 public:
  Simulator(const Function& function, const Call& call, const Arguments& arguments, const Stmt& stmt)
      : MatrixModels(function, call, arguments, stmt), launch_(*stmt.as<Launch>()) {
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
    machine().reserve_block_memory(round_up(launch_.memory_bytes, 8), granule);
    block_index_ = machine().bind(launch_.blocks[0]);
    thread_index_ = machine().bind(launch_.thread);
    rank_index_ = launch_.rank ? machine().bind(launch_.rank) : machine().new_registers(1);
    clusters_index_ = launch_.clusters ? machine().bind(launch_.clusters) : machine().new_registers(1);
    compile_launch(launch_.body);
  }

  void run() {
    const auto block_size = static_cast<size_t>(integer_of(launch_.threads));
    for (int64_t first = 0; first < blocks(); first += machine().ordering().cohort_size()) {
      List<Thread> threads = machine().start_cohort(first, block_size);
      for (Thread& thread : threads) {
        thread.registers[block_index_].datum = {to_bits(thread.block / launch_.cluster_size)};
        thread.registers[rank_index_].datum = {to_bits(thread.block % launch_.cluster_size)};
        thread.registers[clusters_index_].datum = {to_bits(blocks() / launch_.cluster_size)};
        thread.registers[thread_index_].datum = {to_bits(thread.agent)};
      }
      reset_async(threads.size());
      reset_tma(threads.size());
      reset_products(threads.size());
      scheduler().start_cohort();
      scheduler().run(threads, block_size);
      expect_all_landed();
      expect_no_late_signals(threads);
    }
  }

 private:
  int64_t place(const Allocate& tile) override { return tile.offset; }

  bool compile_own(const Stmt& stmt) override {
    if (const auto* region = stmt.as<PerThread>()) return compile(region->body), true;
    return GpuInstructions::dispatch(stmt, [&](const auto& instruction) { this->model(instruction); });
  }

  const Launch& launch_;

  size_t block_index_ = 0;
  size_t thread_index_ = 0;
  size_t rank_index_ = 0;
  size_t clusters_index_ = 0;
};

TILE_API void simulate_lowered(const Function& specialized, const Function& lowered, const Arguments& arguments) {
  const Call call = bind_checked_call(specialized, arguments);
  ensure(can_run(lowered, call), "the call keeps what the simulated variant assumes");
  for (const Stmt& launch : lowered.body) Simulator(lowered, call, arguments, launch).run();
}

TILE_API Outputs simulate_function(const Function& specialized, const Target& target, const Arguments& given) {
  const CompletedCall completed = complete_call(specialized, given, provide_on_host);
  const Arguments& arguments = completed.arguments;
  if (!target.is_cuda())
    fail({}, "simulate() runs GPU programs, but the target is `{}`. Use jit() for C", target.str());
  const Call call = bind_call(specialized, written_parameters(specialized), arguments);
  Module lowered = lower_variant(specialized, target, Variant::Fast);
  if (!can_run(ir_of(lowered), call)) lowered = lower_variant(specialized, target, Variant::General);
  simulate_lowered(specialized, ir_of(lowered), arguments);
  return completed.outputs;
}

}  // namespace tile::detail
