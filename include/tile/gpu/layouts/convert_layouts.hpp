// Layout conversion, for the uses of a fragment that its layout does not serve.
#pragma once

#include "tile/analysis/computed_indices.hpp"
#include "tile/analysis/fragment_use.hpp"
#include "tile/gpu/layouts/lane_exchange.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

/// Whether every thread of the block holds this element in a register that is known at compile time.
inline bool held_by_all(const Access& access, const FragmentLayout& layout, int64_t threads) {
  return replicas(layout) == threads && all_of(access.indices, [](const Expr& index) { return is_literal(index); });
}

inline bool numbers_registers(const For& loop) {
  bool found = false;
  for_accesses(loop.body, [&](const Access& access, Use) {
    found = found || (access.buffer->scope == Scope::Fragment &&
                      any_of(access.indices, [&](const Expr& index) { return uses(index, loop.variable); }));
  });
  return found;
}

class LayoutConverter {
 public:
  LayoutConverter(const Launch& launch, int64_t warp_width, List<Note>& report)
      : layouts_(fragment_layouts(launch.body)),
        unrolled_(short_loops(launch.body)),
        threads_(integer_of(launch.threads)),
        warp_width_(warp_width),
        report_(report) {}

  Block convert(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) append(result, located(convert(stmt), stmt.location()));
    return result;
  }

 private:
  /// The fragments that a statement uses, by whether they can stay in registers. One can be in both.
  struct Uses {
    List<Buffer> moved;
    BufferSet kept;

    void add(const Buffer& fragment, bool stays) {
      if (stays) kept.insert(fragment);
      if (!stays && find_item(moved, fragment) == moved.end()) moved.push_back(fragment);
    }
  };

  static bool is_control_flow(const Stmt& stmt) { return stmt.is<For>() || stmt.is<Loop>() || stmt.is<Branch>(); }

  /// Replicas each update their registers while only the first touches memory, so they must not need its result.
  static bool replicas_would_race(const ParallelFor& loop, const List<FragmentUse>& uses) {
    if (replicas(*loop.layout) == 1 || !any_of(uses, [](const FragmentUse& use) { return use.writes; })) return false;
    const Effects effects = effects_of(loop.body);
    return any_of(effects.written, [&](const Buffer& buffer) {
      return (buffer->scope == Scope::Global || buffer->scope == Scope::Shared) && overlaps(effects.read, buffer);
    });
  }

  void classify(const ParallelFor& loop, Uses& found) const {
    const List<FragmentUse> uses = fragment_uses(loop);
    Uses own;
    for (const FragmentUse& use : uses) {
      const bool is_written =
          any_of(uses, [&](const FragmentUse& one) { return one.writes && one.fragment == use.fragment; });
      const FragmentLayout& held = layouts_.at(use.fragment);
      own.add(use.fragment,
              loop.layout && (uses_own_registers(use, loop, held, unrolled_) ||
                              (!is_written && LaneExchange::plan(use.access, loop, held, unrolled_, warp_width_))));
    }
    // A fragment that moves to shared memory counts as memory in the test above.
    const bool moves_a_write = any_of(uses, [&](const FragmentUse& use) {
      return use.writes && find_item(own.moved, use.fragment) != own.moved.end();
    });
    const bool move_all =
        loop.layout && (replicas_would_race(loop, uses) || (moves_a_write && replicas(*loop.layout) > 1));
    for (const FragmentUse& use : uses) {
      found.add(use.fragment, !move_all && find_item(own.moved, use.fragment) == own.moved.end());
    }
  }

  void classify(const Stmt& stmt, Uses& found) const {
    if (const auto* loop = stmt.as<ParallelFor>()) return classify(*loop, found);
    if (const auto* allocate = stmt.as<Allocate>()) found.kept.insert(allocate->buffer);
    if (is_control_flow(stmt)) {
      for_blocks(stmt, [&](const Block& block) {
        for (const Stmt& inner : block) classify(inner, found);
      });
      return;
    }
    for_accesses({stmt}, [&](const Access& access, Use use) {
      if (access.buffer->scope != Scope::Fragment) return;
      const bool is_operation = KindList<Gemm, Reduce, Scan, SumOverCluster>::holds(stmt) || use == Use::ProxyRead;
      found.add(access.buffer,
                is_operation || (!is_write(use) && held_by_all(access, layouts_.at(access.buffer), threads_)));
    });
  }

  static bool replaces_all(const Stmt& stmt, const Buffer& fragment) {
    const auto* loop = stmt.as<ParallelFor>();
    if (loop == nullptr || effects_of(loop->body).read.contains(fragment)) return false;
    return any_of(loop->body, [&](const Stmt& inner) {
      const auto* store = inner.as<Store>();
      return store != nullptr && store->target.buffer == fragment && loop_axes_of(store->target, *loop).has_value() &&
             all_of(loop->extents, [](const Expr& extent) { return is_literal(extent); });
    });
  }

  Stmt transfer(const Buffer& from, const Buffer& to, const Buffer& fragment) const {
    ParallelFor loop = *Copy{whole(from), whole(to)}.meaning()[0].as<ParallelFor>();
    loop.layout = layouts_.at(fragment);
    return loop;
  }

  /// Around a loop or branch when nothing in it keeps the fragment in registers, and otherwise further in.
  Block convert(Stmt stmt) {
    Uses uses;
    classify(stmt, uses);
    if (uses.moved.empty()) return {stmt};
    const bool can_enclose = !may_jump_out({stmt});
    Block before;
    Block after;
    for (const Buffer& fragment : uses.moved) {
      if (is_control_flow(stmt) && (!can_enclose || uses.kept.contains(fragment))) continue;
      const Buffer staged = make_tile(fragment->name + "_staged", fragment->type, Scope::Shared, fragment->shape);
      before.emplace_back(Allocate{staged});
      if (!replaces_all(stmt, fragment)) before.push_back(transfer(fragment, staged, fragment));
      if (effects_of({stmt}).written.contains(fragment)) after.push_back(transfer(staged, fragment, fragment));
      report_.push_back({stmt.location(), formatted("layout conversion: `{}` goes through shared memory, since the "
                                                    "threads that use its elements here do not hold them",
                                                    fragment->name)});
      stmt = redirect({stmt}, fragment, staged)[0];
    }
    if (is_control_flow(stmt)) stmt = map_blocks(stmt, [&](const Block& inner) { return convert(inner); });
    before.push_back(stmt);
    append(before, after);
    return before;
  }

  FragmentLayouts layouts_;
  ShortLoops unrolled_;

  int64_t threads_;
  int64_t warp_width_;
  List<Note>& report_;
};

/// Makes every remaining use of a fragment one that its own threads can do in registers, or their warp by shuffles. For
/// any other, the fragment moves to shared memory for the statement, and the report says so.
///
///   parallel i: G[i] = F[63 - i]     becomes     parallel i: F_staged[i] = F[i]
///                                                parallel i: G[i] = F_staged[63 - i]
template <GpuBackend Gpu>
struct ConvertLayouts {
  static constexpr Contract contract{
      .name = "convert_layouts", .needs = Form::FragmentLayouts, .gives = Form::HeldFragments};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_roles(std::move(function), gpu, [&](const Launch& launch, List<Note>& report) {
      return rewrite(LayoutConverter(launch, gpu.warp_width, report).convert(launch.body),
                     [](const Stmt& stmt) -> Block {
                       if (const auto* serial = stmt.as<For>();
                           serial != nullptr && serial->kind == LoopKind::Serial && numbers_registers(*serial))
                         return {For{serial->variable, serial->extent, serial->body, LoopKind::Unrolled}};
                       const auto* loop = stmt.as<ParallelFor>();
                       if (loop == nullptr || !fragment_uses(*loop).empty()) return {stmt};
                       return {ParallelFor{loop->variables, loop->extents, loop->body}};
                     });
    });
  }
};

}  // namespace tile::detail
