// Block coarsening. A product in tiles of 128 x 128 is bound by the L2 cache, and two neighbouring blocks load one of
// their operands twice. One block that does the work of both loads it, and computes from it, once.
#pragma once

#include "tile/analysis/fragment_lives.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/block_merger.hpp"
#include "tile/gpu/schedule/fill_multiprocessors.hpp"

namespace tile::detail {

/// Gives a long product whose tiles leave room a merged form, which calls with enough blocks run instead.
///
///   launch x < n, y < m:            gains     launch(merged) p < n / 2, y < m:
///     for k: S = A[y];  T = B[x]                for k: S = A[y];  T = B[2 p];  U = B[2 p + 1];  C += S T;  D += S U
///            C += S T                           for turn < 2: store C;  C = D
///     store C
template <GpuBackend Gpu>
struct MergeBlocks {
  static constexpr Contract contract{.name = "merge_blocks", .needs = Form::PlainLoops | Form::Simplifiable};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    if (!gpu.warp_specialization || !function.aligned_tensors) return function;
    Analyzer analyzer = analyzer_for(function);
    Block launches;
    for (const Stmt& stmt : function.body) {
      launches.push_back(stmt);
      Launch launch = *stmt.as<Launch>();
      if (!is_left_to_the_compiler(launch) || !is_long_product(launch, gpu, analyzer)) continue;
      launch.body = without_schedule(launch.body);
      const auto note = [&](const std::string& text) { function.report.push_back({stmt.location(), text}); };
      if (sums_in(launch) > most_sums * gpu.warpgroup_threads()) continue;  // its tiles are large enough
      const Optional<size_t> axis = best_axis(launch, analyzer);
      const Optional<Launch> merged = axis ? fitted(BlockMerger(launch, *axis).result(), gpu) : std::nullopt;
      if (!merged || waits_for_loads(function, gpu, {*merged, stmt.location()})) {
        note(std::string("neighbouring blocks do not merge, because ") +
             (!axis     ? "they have too little in common, or more than fragments pass into the epilogue"
              : !merged ? "two would not fit the registers or the shared memory"
                        : "a load of the loop does not run ahead"));
        continue;
      }
      launch.threads = merged->threads;  // its calls leave each block alone on its multiprocessor
      launches.back() = Stmt(std::move(launch), stmt.location());
      launches.push_back(located({*merged}, stmt.location())[0]);
      note(formatted("in a call with enough blocks, neighbours along axis {} merge, and share their loads", *axis));
    }
    function.body = std::move(launches);
    return function;
  }

 private:
  static constexpr int64_t least_depth = 512;  // below which the epilogue needs a second block beside it
  static constexpr int64_t most_sums = 128;    // for each thread
  static constexpr int64_t least_stages = 3;

  /// Its blocks are independent, and the user has said nothing of how they run.
  static bool is_left_to_the_compiler(const Launch& launch) {
    bool plain = launch.blocks.size() > 1 && !launch.min_blocks.defined() && launch.cluster.empty() && !launch.rank &&
                 !launch.ping_pong.defined() && !launch.spread.defined();
    walk(launch.body, [&](const Stmt& stmt) {
      plain = plain && !KindList<Schedule, PersistentFor, Loop, BreakLoop, ExitBlock, PerThread, Barrier, GridBarrier,
                                 MemoryFence, Print, Fail>::holds(stmt);
    });
    return plain;
  }

  /// Whether its Pipelined loops only add wgmma's products to their sums, over a depth that may be large.
  static bool is_long_product(const Launch& launch, const GpuCapabilities& gpu, Analyzer& analyzer) {
    bool suits = true;
    bool is_long = false;
    const auto visit = [&](const auto& self, const Block& block, const Expr& runs) -> void {
      for (const Stmt& stmt : block) {
        const auto* loop = stmt.as<For>();
        for_blocks(stmt, [&](const Block& inner) { self(self, inner, loop != nullptr ? runs * loop->extent : runs); });
        const auto* gemm = stmt.as<Gemm>();
        if (gemm == nullptr) continue;
        const MatrixAtom* atom = gpu.atom_for(*gemm, MmaScope::Warpgroup);
        suits = suits && atom != nullptr && !atom->promotes(*gemm) &&
                GemmPlanner(*gemm, gpu, integer_of(launch.threads), 0, false).can_use(MmaScope::Warpgroup);
        is_long = is_long || !analyzer.proves(less(runs * gemm->depth(), least_depth));
      }
    };
    visit(visit, launch.body, 1);
    walk(launch.body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::Pipelined)
        suits = suits && only_accumulates(loop->body);
    });
    return suits && is_long && has_pipelined_gemm(launch.body);
  }

  static BufferSet sums_of(const Block& block) {
    BufferSet sums;
    walk(block, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>()) sums.insert(gemm->accumulator.buffer);
    });
    return sums;
  }

  static int64_t sums_in(const Launch& launch) {
    int64_t sums = 0;
    for (const Buffer& tile : sums_of(launch.body)) sums += product(integers_of(tile->shape));
    return sums;
  }

  /// Threads that load for themselves need their registers for that, and a second block to hide the wait.
  static bool waits_for_loads(const Function& function, const GpuCapabilities& gpu, const Stmt& launch) {
    const ProducerWork work(function, gpu, launch, INT64_MAX);
    bool waits = !work.runs_ahead();
    work.tree().root().for_all([&](const Task& scope) {
      const auto* loop = scope.as<For>();
      if (loop == nullptr || loop->kind != LoopKind::Pipelined || !contains<Gemm>(loop->body)) return;
      scope.for_all([&](const Task& task) {
        waits = waits || (!task.is_scope && !task.is_scalar() && work.plan_of(task) == nullptr &&
                          any_of(task.effects.read, [](const Buffer& one) { return one->scope == Scope::Global; }));
      });
    });
    return waits;
  }

  static bool only_accumulates(const Block& body) {
    const BufferSet sums = sums_of(body);
    int64_t others = 0;
    for_accesses(body, [&](const Access& access, Use) { others += sums.contains(access.buffer) ? 1 : 0; });
    walk(body, [&](const Stmt& stmt) { others -= stmt.is<Gemm>() ? 1 : 0; });
    return others == 0;
  }

  static Optional<size_t> best_axis(const Launch& launch, Analyzer& analyzer) {
    Optional<size_t> best;
    int64_t most = 0;
    for (size_t axis = 0; axis < launch.blocks.size(); ++axis) {
      if (analyzer.proves(less(launch.grid[axis], 2))) continue;
      if (const int64_t bytes = BlockMerger(launch, axis).common_bytes(); bytes > most) most = bytes, best = axis;
    }
    return best;
  }

  /// With a second warpgroup or fewer stages if it needs them. Nothing if it does not fit even so.
  static Optional<Launch> fitted(Launch launch, const GpuCapabilities& gpu) {
    const int64_t two_groups = 2 * gpu.warpgroup_threads();
    bool has_rows = fragment_layouts(launch.body).empty();
    walk(launch.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      has_rows = has_rows && (gemm == nullptr || gemm->rows() % gpu.warpgroup_threads() == 0);
    });
    if (has_rows && integer_of(launch.threads) < two_groups) launch.threads = two_groups;
    const int64_t threads = integer_of(launch.threads);
    if (threads > two_groups || sums_in(launch) > most_sums * threads ||
        FragmentLives(launch).peak() > (most_sums + 2 * registers_beside_mma) * threads)
      return std::nullopt;
    while (!tiles_fit(estimated_shared_bytes(launch.body) + staging_bytes(launch), gpu.memory, 1)) {
      if (most_stages_in(launch.body) <= least_stages) return std::nullopt;
      launch = with_more_stages(launch, -1);
      if (estimated_shared_bytes(launch.body) == estimated_shared_bytes(with_more_stages(launch, 1).body))
        return std::nullopt;
    }
    return launch;
  }
};

}  // namespace tile::detail
