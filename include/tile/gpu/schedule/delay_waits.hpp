// Places the waits for asynchronous MMAs as late as their dependences allow, so that other work overlaps them.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

/// A forward dataflow analysis of the MMAs that may be in flight.
class WaitPlacer {
 public:
  /// If `frees_tiles`, no MMA keeps its tiles alive while another is filled, which could otherwise reuse their bytes.
  WaitPlacer(const GpuCapabilities& gpu, bool frees_tiles) : gpu_(gpu), frees_tiles_(frees_tiles) {}

  /// Nothing is in flight before or after it.
  Block place(const Block& block) {
    walk(block, [&](const Stmt& stmt) {
      const auto* release = stmt.as<RetireTiles>();
      for (const Access& tile : release != nullptr ? release->tiles : List<Access>())
        first_tiles_[tile.buffer] = release->tiles[0].buffer;
    });
    InFlight in_flight;
    return placed(block, in_flight, {});
  }

 private:
  struct Mma {
    Buffer accumulator;
    Buffer a;
    Buffer b;
    // Whether a later version of that operand has been waited for since, so that this reads an old one.
    bool a_is_old = false;
    bool b_is_old = false;
    int64_t later = 0;  // MMAs that are sure to have started since

    bool is_like(const Mma& other) const {
      return accumulator == other.accumulator && a == other.a && b == other.b && a_is_old == other.a_is_old &&
             b_is_old == other.b_is_old;
    }
    bool operator==(const Mma&) const = default;
  };
  using InFlight = List<Mma>;
  using MmaTest = FunctionRef<bool(const Mma&)>;

  static void merge(InFlight& into, const InFlight& more) {
    for (const Mma& mma : more) {
      Mma* known = find_if(into, [&](const Mma& other) { return mma.is_like(other); });
      known == into.end() ? into.push_back(mma) : void(known->later = std::min(known->later, mma.later));
    }
  }

  bool is_asynchronous(const Stmt& stmt) const {
    const auto* gemm = stmt.as<Gemm>();
    return gemm != nullptr && gpu_.atom_of(*gemm).asynchronous && !gpu_.atom_of(*gemm).promotes(*gemm);
  }

  /// MMAs end in order, so this waits for the last that `must_end`, and all before it.
  static void retire(InFlight& in_flight, MmaTest must_end, Block& out, SourceLocation where) {
    WarpgroupWait wait{INT64_MAX, {}};
    for (const Mma& mma : in_flight) wait.pending = must_end(mma) ? std::min(wait.pending, mma.later) : wait.pending;
    if (wait.pending == INT64_MAX) return;
    BufferSet listed;
    for (const Mma& mma : in_flight) {
      if (mma.later >= wait.pending) continue;
      listed.insert(mma.accumulator);
      if (mma.a->scope == Scope::Fragment) listed.insert(mma.a);
    }
    in_flight.erase_if([&](const Mma& mma) {
      for (const Buffer& operand : {mma.accumulator, mma.a, mma.b}) {
        if (mma.later >= wait.pending && listed.insert(operand)) wait.operands.push_back(origin(operand));
      }
      return mma.later >= wait.pending;
    });
    wait.after = overlapped_result(out);
    out.emplace_back(wait, where);
  }

  /// The latest reduction since an MMA started or was waited for. It stands for the arithmetic that overlaps the MMA.
  static Access overlapped_result(const Block& before) {
    for (size_t i = before.size(); i-- > 0 && !KindList<Gemm, WarpgroupWait>::holds(before[i]);) {
      const auto* reduce = before[i].as<Reduce>();
      if (reduce != nullptr && reduce->target.buffer->type == DType::Float) return origin(reduce->target.buffer);
    }
    return {};
  }

  /// Of the statements other than asynchronous MMAs. Asynchronous loads fill stages that have been retired. So does a
  /// padding fix-up, which is a branch that ends with a fence and a barrier of its own.
  void add_effects(const Stmt& stmt, Effects& effects) const {
    if (is_asynchronous(stmt) || (stmt.is<Branch>() && is_fix_up(*stmt.as<Branch>()))) return;
    for_own_accesses(stmt, [&](const Access& access, Use use) {
      if (is_read(use)) effects.read.insert(access.buffer);
      if (use == Use::Write || use == Use::Update) effects.written.insert(access.buffer);
    });
    for_blocks(stmt, [&](const Block& block) {
      for (const Stmt& inner : block) add_effects(inner, effects);
    });
  }
  static bool is_fix_up(const Branch& branch) {
    const Block& body = branch.then;
    return body.size() > 2 && body.back().is<Barrier>() && body[body.size() - 2].is<ProxyFence>() &&
           !contains<Gemm>(body) && !contains<MbarrierWait>(body);
  }

  static bool is_disturbed(const Mma& mma, const Effects& effects) {
    return effects.touches(mma.accumulator) || effects.written.contains(mma.b) ||
           (mma.a->scope == Scope::Fragment ? effects.touches(mma.a) : effects.written.contains(mma.a));
  }

  /// ptxas serialises MMAs whose registers it must move where paths join. So only those that nothing else disturbs in
  /// the `loop` around the block stay in flight after it. An operand in registers is always written again.
  Block placed(const Block& block, InFlight& in_flight, const Optional<Effects>& loop) const {
    Block out;
    BufferSet declared;
    for (const Stmt& stmt : block) {
      if (const auto* tile = stmt.as<Allocate>()) declared.insert(tile->buffer);
      add(stmt, in_flight, loop, out);
    }
    const auto must_end = [&](const Mma& mma) {
      return !loop || is_disturbed(mma, *loop) || mma.a->scope == Scope::Fragment ||
             declared.contains(mma.accumulator) || declared.contains(mma.a) || declared.contains(mma.b);
    };
    if (!block.empty()) retire(in_flight, must_end, out, block.back().location());
    return out;
  }

  void add(const Stmt& stmt, InFlight& in_flight, const Optional<Effects>& loop, Block& out) const {
    const auto end = [&](MmaTest must_end) { retire(in_flight, must_end, out, stmt.location()); };
    const bool is_scope = KindList<Branch, For, Loop>::holds(stmt) && bears_on_mmas(stmt);
    if (is_asynchronous(stmt)) {
      Gemm gemm = *stmt.as<Gemm>();
      end([&](const Mma& other) { return other.accumulator == gemm.a.buffer || other.a == gemm.accumulator.buffer; });
      for (Mma& mma : in_flight) ++mma.later;
      merge(in_flight, {{gemm.accumulator.buffer, gemm.a.buffer, gemm.b.buffer}});
      gemm.plan.left_in_flight = true;
      return out.push_back({gemm, stmt.location()});
    }
    if (const auto* release = stmt.as<RetireTiles>()) return end([&](const Mma& mma) { return reads(mma, *release); });
    if (KindList<MbarrierWait, AsyncWait>::holds(stmt)) {
      note_wait(stmt, in_flight);
      return out.push_back(stmt);
    }
    Effects effects;
    add_effects(stmt, effects);
    const bool ends_all = is_scope
                              ? stmt.is<Branch>() && !loop
                              : stmt.is<Gemm>() || may_jump_out({stmt}) || (frees_tiles_ && takes_bytes(stmt, effects));
    if (is_scope && stmt.is<Branch>() && loop) effects = *loop;
    end([&](const Mma& mma) {
      return ends_all || is_disturbed(mma, effects) || (is_scope && mma.a->scope == Scope::Fragment);
    });
    if (!is_scope) return out.push_back(stmt);
    if (stmt.is<Branch>()) return out.push_back(placed_branch(stmt, in_flight, loop));
    const bool was_idle = in_flight.empty();
    const Stmt placed = placed_loop(stmt, in_flight, effects);
    // ptxas serialises an MMA under a branch if it can see constants reach that one's sums. A wait hides them.
    if (was_idle && has_conditional_gemm(stmt)) {
      WarpgroupWait wait{0, {}};
      BufferSet listed;
      for (const Mma& mma : in_flight) {
        if (listed.insert(mma.accumulator)) wait.operands.push_back(origin(mma.accumulator));
      }
      if (!wait.operands.empty()) out.emplace_back(wait, stmt.location());
    }
    out.push_back(placed);
  }

  bool takes_bytes(const Stmt& stmt, const Effects& effects) const {
    return (stmt.is<Allocate>() && first_tiles_.contains(stmt.as<Allocate>()->buffer)) ||
           any_of(effects.written, [](const Buffer& buffer) { return buffer->scope == Scope::Shared; });
  }

  static bool has_conditional_gemm(const Stmt& loop) {
    bool found = false;
    walk({loop}, [&](const Stmt& stmt) { found = found || (stmt.is<Branch>() && contains<Gemm>({stmt})); });
    return found;
  }

  static bool bears_on_mmas(const Stmt& scope) {
    bool bears = false;
    walk({scope}, [&](const Stmt& stmt) {
      bears = bears || KindList<Gemm, RetireTiles, MbarrierWait, AsyncWait, BreakLoop, ExitBlock>::holds(stmt);
    });
    return bears;
  }

  static bool reads(const Mma& mma, const RetireTiles& release) {
    return any_of(release.tiles, [&](const Access& tile) {
      return (mma.a == tile.buffer && (mma.a_is_old || !release.spares_latest)) ||
             (mma.b == tile.buffer && (mma.b_is_old || !release.spares_latest));
    });
  }

  /// A wait names only the first tile of its ring, and the ring's release names all.
  void note_wait(const Stmt& wait, InFlight& in_flight) const {
    const Effects awaited = effects_of({wait});
    const auto is_renewed = [&](const Buffer& tile) {
      const Buffer* first = first_tiles_.find(tile);
      return first != nullptr && awaited.touches(*first);
    };
    InFlight before = std::exchange(in_flight, {});
    for (Mma& mma : before) {
      mma.a_is_old = mma.a_is_old || is_renewed(mma.a);
      mma.b_is_old = mma.b_is_old || is_renewed(mma.b);
    }
    merge(in_flight, before);
  }

  /// A wait counts the MMAs that started later. Where one side starts fewer, it waits itself, to keep the count exact.
  Stmt placed_branch(const Stmt& stmt, InFlight& in_flight, const Optional<Effects>& loop) const {
    Branch branch = *stmt.as<Branch>();
    InFlight other = in_flight;
    branch.then = placed(branch.then, in_flight, loop);
    branch.otherwise = placed(branch.otherwise, other, loop);
    const auto level = [&](InFlight& own, const InFlight& beside, Block& side) {
      const auto lags = [&](const Mma& mma) {
        return any_of(beside, [&](const Mma& twin) { return twin.is_like(mma) && twin.later > mma.later; });
      };
      retire(own, lags, side, stmt.location());
    };
    level(in_flight, other, branch.then);
    level(other, in_flight, branch.otherwise);
    merge(in_flight, other);
    return {branch, stmt.location()};
  }

  Stmt placed_loop(const Stmt& stmt, InFlight& in_flight, const Effects& effects) const {
    for (;;) {
      InFlight at_end = in_flight;
      Stmt loop = map_blocks(stmt, [&](const Block& body) { return placed(body, at_end, effects); });
      const InFlight at_start = in_flight;
      merge(in_flight, at_end);
      if (in_flight == at_start) return loop;
    }
  }

  const GpuCapabilities& gpu_;
  bool frees_tiles_;
  BufferMap first_tiles_;  // of the ring that each tile is in
};

/// Leaves each wgmma in flight until something needs its registers, or releases or changes its tiles.
///
///   gemm(A, B, C);  other work;  use C     becomes     start gemm(A, B, C);  other work;  warpgroup_wait();  use C
template <GpuBackend Gpu>
struct DelayWaits {
  static constexpr Contract contract{.name = "delay_waits", .needs = Form::PlannedGemms | Form::HeldFragments};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_roles(std::move(function), gpu, [&](const Launch& launch, List<Note>& /*report*/) {
      const bool is_role = launch.registers != 0;
      return WaitPlacer(gpu, !is_role).place(launch.body);
    });
  }
};

}  // namespace tile::detail
