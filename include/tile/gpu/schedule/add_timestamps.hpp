// Instruments a fully lowered launch for a timeline. Nothing else in it changes, so what is timed is what runs.
//
//   mbarrier_wait(full)             becomes     timestamp("wait for full");  mbarrier_wait(full)
//   threads() { wgmma ... }                     timestamp("gemm");           threads() { wgmma ... }
//                                               timestamp(end)
//
// A timestamp says what a thread does from then on, so one reading ends a span and starts the next.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

enum class TimedKind : uint8_t { Compute, Gemm, Copy, Wait };

struct TimedEvent {
  TimedKind kind;
  std::string name;
  SourceLocation where;
};

/// What a statement waits for, or "".
inline std::string awaited_by(const Stmt& stmt) {
  if (const auto* wait = stmt.as<MbarrierWait>()) return wait->barrier.buffer->name;
  if (const auto* turn = stmt.as<TakeTurn>()) return turn->passes ? "" : "turn";
  if (const auto* registers = stmt.as<SetRegisters>()) return registers->grows ? "registers" : "";
  if (stmt.is<WarpgroupWait>()) return "wgmma";
  if (stmt.is<AsyncWait>()) return "cp.async";
  if (stmt.is<StoreWait>()) return "stores";
  if (stmt.is<Barrier>()) return "barrier";
  if (stmt.is<ClusterBarrier>()) return "cluster";
  if (stmt.is<GridBarrier>()) return "grid";
  return stmt.is<AwaitPreviousLaunch>() ? "previous launch" : "";
}

/// The `recorders` of one block write to `log`, whose row n holds each one's n-th timestamp. A word of 0 was never
/// written. Event 1 is the thread's end, and event `first_event + i` is `events()[i]`.
class Timestamps {
 public:
  static constexpr int64_t end_event = 1;
  static constexpr int64_t first_event = 2;

  Timestamps(Buffer log, List<int64_t> recorders) : log_(std::move(log)), recorders_(std::move(recorders)) {}

  Stmt add_to(const Stmt& stmt, int64_t block) {
    Launch launch = *stmt.as<Launch>();
    Expr number = cast_to(index_type, launch.blocks[0]);
    if (launch.rank) number = number * launch.cluster_size + cast_to(index_type, launch.rank);
    // Other threads start with no room left, which spares every timestamp a second test.
    Expr first = small(words());
    for (int64_t i = 0; i < std::ssize(recorders_); ++i)
      first = choose(equal(cast_to(index_type, launch.thread), recorders_[i]), small(i), first);
    Block body{Allocate{cursor_.buffer}, Store{cursor_, choose(equal(number, block), first, small(words()))}};
    mark(event_number({TimedKind::Compute, "start", stmt.location()}), body);
    append(body, marked(launch.body, nullptr));
    mark(end_event, body);
    launch.body = located(body, stmt.location());
    return {std::move(launch), stmt.location()};
  }

  const List<TimedEvent>& events() const { return events_; }

 private:
  /// These take a few cycles, and count as part of what comes before them.
  using Instant =
      KindList<Let, Allocate, BreakLoop, ExitBlock, MbarrierInit, MbarrierExpect, MbarrierArrive, TakeTurn, WarpBarrier,
               ProxyFence, AsyncCommit, AsyncArrive, StoreCommit, WarpgroupCommit, SetRegisters, KeepPacked>;

  static Expr small(int64_t value) { return literal(DType::Int32, to_bits(value)); }
  int64_t words() const { return integer_of(log_->shape[0]); }

  static bool holds(const Stmt& stmt, FunctionRef<bool(const Stmt&)> test) {
    bool found = false;
    walk({stmt}, [&](const Stmt& inner) { found = found || test(inner); });
    return found;
  }
  static bool is_wait(const Stmt& stmt) { return !awaited_by(stmt).empty(); }
  static bool is_work(const Stmt& stmt) { return !has_blocks(stmt) && !Instant::holds(stmt) && !is_wait(stmt); }

  static TimedEvent operation_of(const Stmt& region) {
    const SourceLocation where = region.location();
    if (holds(region, KindList<WarpgroupMma, WarpMma>::holds)) return {TimedKind::Gemm, "gemm", where};
    if (holds(region, KindList<TensorLoad, AsyncMove>::holds)) return {TimedKind::Copy, "load", where};
    const Effects effects = effects_of({region});
    const auto is_tensor = [](const Buffer& buffer) { return buffer->scope == Scope::Global; };
    if (any_of(effects.written, is_tensor)) return {TimedKind::Copy, "store", where};
    if (any_of(effects.read, is_tensor)) return {TimedKind::Copy, "load", where};
    return {TimedKind::Compute, "compute", where};
  }

  int64_t event_number(const TimedEvent& event) {
    const std::string key = formatted("{} {}", to_string(event.where), event.name);
    if (numbers_.insert(key, first_event + std::ssize(events_))) events_.push_back(event);
    return numbers_.at(key);
  }

  void mark(int64_t event, Block& block) {
    if (std::exchange(current_, event) == event) return;
    const Expr has_room = less(load(cursor_), small(words()));
    block.emplace_back(Timestamp{{log_, {load(cursor_)}}, event, has_room});
    block.emplace_back(Store{cursor_, minimum(load(cursor_) + small(std::ssize(recorders_)), small(words()))});
  }

  /// `operation` is the per-thread region that `block` lies in, if any.
  Block marked(const Block& block, const TimedEvent* operation) {
    Block result;
    for (const Stmt& stmt : block) {
      const bool opens_region = operation == nullptr && stmt.is<PerThread>();
      const TimedEvent own = opens_region ? operation_of(stmt) : TimedEvent();
      const TimedEvent* within = opens_region ? &own : operation;
      const auto needs_own_mark = [&](const Stmt& inner) {
        return is_wait(inner) || inner.is<ExitBlock>() || (within == nullptr && inner.is<PerThread>());
      };
      if (has_blocks(stmt) && holds(stmt, needs_own_mark)) {
        result.push_back(with_marks_inside(stmt, within));
        continue;
      }
      Block marks;
      if (stmt.is<ExitBlock>()) {
        mark(end_event, marks);
      } else if (is_wait(stmt)) {
        mark(event_number({TimedKind::Wait, "wait for " + awaited_by(stmt), stmt.location()}), marks);
      } else if (within != nullptr && holds(stmt, is_work)) {
        mark(event_number(*within), marks);
      }
      append(result, located(marks, stmt.location()));
      result.push_back(stmt);
    }
    return result;
  }

  /// At the start of a body, and after it, a thread may have come by another way.
  Stmt with_marks_inside(const Stmt& stmt, const TimedEvent* operation) {
    constexpr int64_t unknown = 0;
    Stmt result = map_blocks(stmt, [&](const Block& body) {
      current_ = unknown;
      return marked(body, operation);
    });
    current_ = unknown;
    return result;
  }

  Buffer log_;
  List<int64_t> recorders_;
  Access cursor_{make_tile("timeline_cursor", DType::Int32, Scope::Local, {})};
  List<TimedEvent> events_;
  Map<std::string, int64_t> numbers_;
  int64_t current_ = 0;  // the event of the latest mark on the way here
};

}  // namespace tile::detail
