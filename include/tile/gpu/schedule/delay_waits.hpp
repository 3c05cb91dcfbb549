// Places the waits for asynchronous MMAs as late as their dependences allow, so that other work overlaps them.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

class WaitPlacer {
 public:
  explicit WaitPlacer(const GpuCapabilities& gpu) : gpu_(gpu) {}

  Block place(const Block& block, bool drains = true) {
    Block out;
    for (const Stmt& stmt : block) {
      const size_t first = out.size();
      add(stmt, out);
      for (size_t i = first; i < out.size(); ++i) out[i] = out[i].at(stmt.location());
    }
    if (drains && !in_flight_.empty()) {
      retire([](const Mma&) { return true; }, out);
      out.back() = out.back().at(block.back().location());
    }
    return out;
  }

 private:
  struct Mma {
    Buffer accumulator;
    Buffer a;
    Buffer b;
    BufferSet waited_for_since{};  // the first tiles of pipelines

    bool reads(const Buffer& tile) const { return a == tile || b == tile; }
    bool operator==(const Mma& other) const { return accumulator == other.accumulator && a == other.a && b == other.b; }
  };

  bool is_asynchronous(const Stmt& stmt) const {
    const auto* gemm = stmt.as<Gemm>();
    return gemm != nullptr && gpu_.atom_of(*gemm).asynchronous && !gpu_.atom_of(*gemm).promotes(*gemm);
  }

  /// MMAs end in order, so this waits for the last that `must_end`, and all before it.
  void retire(FunctionRef<bool(const Mma&)> must_end, Block& out) {
    const Mma* end = in_flight_.end();
    while (end != in_flight_.begin() && !must_end(end[-1])) --end;
    if (end == in_flight_.begin()) return;
    WarpgroupWait wait{in_flight_.end() - end, {}};
    BufferSet listed;
    for (const Mma* later = end; later != in_flight_.end(); ++later)
      listed.insert_all(List{later->accumulator, later->a, later->b});
    for (const Mma* mma = in_flight_.begin(); mma != end; ++mma) {
      for (const Buffer& operand : {mma->accumulator, mma->a, mma->b}) {
        if (listed.insert(operand)) wait.operands.push_back(origin(operand));
      }
    }
    if (const auto* reduce = out.empty() ? nullptr : out.back().as<Reduce>();
        reduce != nullptr && reduce->target.buffer->type == DType::Float)
      wait.after = origin(reduce->target.buffer);
    in_flight_.erase(in_flight_.begin(), end);
    out.emplace_back(wait);
  }

  void add(const Stmt& stmt, Block& out) {
    if (is_asynchronous(stmt)) {
      Gemm gemm = *stmt.as<Gemm>();
      retire([&](const Mma& other) { return other.accumulator == gemm.a.buffer || other.a == gemm.accumulator.buffer; },
             out);
      gemm.plan.left_in_flight = true;
      in_flight_.push_back({gemm.accumulator.buffer, gemm.a.buffer, gemm.b.buffer});
      out.emplace_back(gemm);
    } else if (const auto* release = stmt.as<RetireTiles>()) {
      retire(
          [&](const Mma& mma) {
            return (!release->spares_latest || mma.waited_for_since.contains(release->tiles[0].buffer)) &&
                   any_of(release->tiles, [&](const Access& tile) { return mma.reads(tile.buffer); });
          },
          out);
    } else if (const auto* wait = stmt.as<MbarrierWait>()) {
      for (Mma& mma : in_flight_) mma.waited_for_since.insert(wait->tile.buffer);
      out.push_back(stmt);
    } else if (contains<Gemm>({stmt}) || contains<RetireTiles>({stmt}) || contains<MbarrierWait>({stmt}) ||
               may_jump_out({stmt})) {
      if (carries_through(stmt, out)) return;
      retire([](const Mma&) { return true; }, out);
      out.push_back(map_blocks(stmt, [&](const Block& inner) { return WaitPlacer(gpu_).place(inner); }));
    } else {
      const Effects effects = effects_of({stmt});
      retire(
          [&](const Mma& mma) {
            return effects.touches(mma.accumulator) || (mma.a->scope == Scope::Fragment && effects.touches(mma.a)) ||
                   changes(stmt, effects, mma.a) || changes(stmt, effects, mma.b);
          },
          out);
      out.push_back(stmt);
    }
  }

  /// The padding fix-up of a pipeline's latest version ends with a barrier of its own, and touches no version that is
  /// being read.
  static bool changes(const Stmt& stmt, const Effects& effects, const Buffer& tile) {
    return effects.written.contains(tile) && !(stmt.is<Branch>() && contains<ProxyFence>({stmt}));
  }

  /// A loop whose iterations end with the same MMAs in flight as they start needs no wait around it.
  bool carries_through(const Stmt& stmt, Block& out) {
    if (!stmt.is<For>() || in_flight_.empty() || may_jump_out(stmt.as<For>()->body)) return false;
    WaitPlacer inside = *this;
    for (Mma& mma : inside.in_flight_) {
      walk({stmt}, [&](const Stmt& inner) {
        if (const auto* wait = inner.as<MbarrierWait>()) mma.waited_for_since.insert(wait->tile.buffer);
      });
    }
    const List<Mma> at_start = inside.in_flight_;
    const Stmt loop = map_blocks(stmt, [&](const Block& body) { return inside.place(body, false); });
    if (inside.in_flight_ != in_flight_) return false;
    in_flight_ = at_start;
    out.push_back(loop);
    return true;
  }

  const GpuCapabilities& gpu_;
  List<Mma> in_flight_;
};

/// In a role, leaves each wgmma in flight until something needs its registers, or releases or changes its tiles.
///
///   gemm(A, B, C);  other work;  use C     becomes     start gemm(A, B, C);  other work;  warpgroup_wait();  use C
template <GpuBackend Gpu>
struct DelayWaits {
  static constexpr Contract contract{.name = "delay_waits", .needs = Form::PlannedGemms | Form::HeldFragments};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    function.body = rewrite(function.body, [&](const Stmt& stmt) {
      return Block{stmt.is<Role>() ? map_blocks(stmt, [&](const Block& body) { return WaitPlacer(gpu).place(body); })
                                   : stmt};
    });
    return function;
  }
};

}  // namespace tile::detail
