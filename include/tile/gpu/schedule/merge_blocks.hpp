// Block coarsening. A product in tiles of 128 x 128 is bound by the L2 cache, and two neighbouring blocks load one of
// their operands twice. One block that does the work of both loads it, and computes from it, once.
#pragma once

#include "tile/analysis/fragment_lives.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/fill_multiprocessors.hpp"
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
    possible_ = !contains<Atomic>(front_) && !any_of(early.written, [](const Buffer& buffer) { return buffer->scope == Scope::Global; });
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
          own[name] = add_let(
              body, name->name,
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
    if (!gpu.warp_specialization || !function.aligned_tensors || getenv("X_NOMERGE")) return function;
    Analyzer analyzer = analyzer_for(function);
    Block launches;
    for (const Stmt& stmt : function.body) {
      launches.push_back(stmt);
      Launch launch = *stmt.as<Launch>();
      if (!is_left_to_the_compiler(launch) || !is_long_product(launch, gpu, analyzer)) continue;
      launch.body = without_schedule(launch.body);
      const Optional<size_t> axis = best_axis(launch, analyzer);
      const Optional<Launch> merged = axis ? fitted(BlockMerger(launch, *axis).result(), gpu) : std::nullopt;
      if (!merged) continue;
      launch.threads = merged->threads;  // its calls leave each block alone on its multiprocessor
      launches.back() = Stmt(std::move(launch), stmt.location());
      launches.push_back(located({*merged}, stmt.location())[0]);
      function.report.push_back(
          {stmt.location(),
           formatted("in a call with enough blocks, neighbours along axis {} merge, and share their loads", *axis)});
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
    int64_t sums = 0;
    for (const Buffer& tile : sums_of(launch.body)) sums += product(integers_of(tile->shape));
    const int64_t two_groups = 2 * gpu.warpgroup_threads();
    bool has_rows = fragment_layouts(launch.body).empty();
    walk(launch.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      has_rows = has_rows && (gemm == nullptr || gemm->rows() % gpu.warpgroup_threads() == 0);
    });
    if (has_rows && integer_of(launch.threads) < two_groups) launch.threads = two_groups;
    const int64_t threads = integer_of(launch.threads);
    if (threads > two_groups || sums > most_sums * threads ||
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
