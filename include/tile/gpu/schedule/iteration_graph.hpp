// The dependence graph of one iteration of a loop, with what each operation costs and which registers it needs.
#pragma once

#include <bitset>

#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/task_tree.hpp"
#include "tile/gpu/schedule/operation_costs.hpp"

namespace tile::detail {

/// Whether `effects` must wait for an asynchronous `gemm`.
inline bool needs_end_of(const Gemm& gemm, const Effects& effects) {
  return effects.touches(gemm.accumulator.buffer) || effects.written.contains(gemm.b.buffer) ||
         (gemm.a.buffer->scope == Scope::Fragment ? effects.touches(gemm.a.buffer)
                                                  : effects.written.contains(gemm.a.buffer));
}

class IterationGraph {
 public:
  /// A longer iteration keeps its order, and so does one with more fragments.
  static constexpr size_t capacity = 128;
  using Mask = std::bitset<capacity>;

  struct Operation {
    const Task* task;
    Cost cost{};
    List<Gemm> mmas{};  // if it does nothing but start these
    /// Its only registers are sums that nothing but MMAs use, so it can stay in flight from one iteration into the
    /// next.
    bool accumulates = false;
    bool follows_barrier = false;  // it reads a shared tile that the iteration's threads write
    Mask conflicts{};              // the operations that it cannot pass
    Mask awaits{};                 // the asynchronous ones that must end before it
    Mask reads{};                  // fragments
    Mask writes{};
    Mask overwrites{};

    bool is_asynchronous() const { return !mmas.empty(); }
  };

  IterationGraph(const List<const Task*>& tasks, const Team& team) : team_(team) {
    for (const Task* task : tasks) operations_.push_back({task, CostCounter(team).of(task->body)});
    if (tasks.size() > capacity) return;
    for (Operation& operation : operations_) {
      operation.mmas = asynchronous_gemms(*operation.task);
      add_fragments(operation);
      in_lockstep_ = in_lockstep_ || any_of(operation.task->effects.written, is_shared);
    }
    for (size_t i = 0; i < size(); ++i) add_edges(i);
  }

  size_t size() const { return operations_.size(); }
  const Operation& operator[](size_t i) const { return operations_[i]; }
  const List<Operation>& operations() const { return operations_; }
  const Team& team() const { return team_; }
  bool is_complete() const { return size() <= capacity && fragments_.size() <= capacity; }
  /// Threads that write a shared tile meet at a barrier, so no warpgroup can run ahead of another.
  bool in_lockstep() const { return in_lockstep_; }

  int64_t registers_of(const Mask& fragments) const {
    int64_t registers = 0;
    for (size_t i = 0; i < std::min(fragments_.size(), capacity); ++i)
      registers += fragments[i] ? fragments_[i].second : 0;
    return registers;
  }
  /// Each thread's share, rounded down. The few values for each row are among those that any kernel needs.
  static int64_t registers_of(const Buffer& fragment, int64_t threads) {
    return product(integers_of(fragment->shape)) * bytes_of(fragment->type) / register_bytes / threads;
  }

  /// What it does shows in no buffer.
  static bool is_pinned(const Task& task) {
    bool pinned = task.is_scope;
    walk(task.body, [&](const Stmt& stmt) {
      pinned = pinned || KindList<Print, Fail, MemoryFence, Barrier, GridBarrier, BreakLoop, ExitBlock>::holds(stmt);
    });
    return pinned;
  }

 private:
  static bool is_shared(const Buffer& buffer) { return buffer->scope == Scope::Shared; }

  List<Gemm> asynchronous_gemms(const Task& task) const {
    List<Gemm> gemms;
    bool only = !task.is_scope;
    walk(task.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      if (gemm != nullptr) gemms.push_back(*gemm);
      only = only && (gemm != nullptr ? team_.runs_beside(*gemm) : KindList<Branch, For, Let>::holds(stmt));
    });
    return only ? gemms : List<Gemm>();
  }

  void add_fragments(Operation& operation) {
    for_accesses(operation.task->body, [&](const Access& access, Use use) {
      const Buffer& buffer = access.buffer;
      if (buffer->scope != Scope::Fragment || registers_of(buffer, team_.threads) == 0) return;
      const auto* known = find_if(fragments_, [&](const auto& fragment) { return fragment.first == buffer; });
      const auto number = static_cast<size_t>(known - fragments_.begin());
      if (number == fragments_.size()) fragments_.emplace_back(buffer, registers_of(buffer, team_.threads));
      if (number >= capacity) return;
      (is_write(use) ? operation.writes : operation.reads).set(number);
      if (use == Use::Update) operation.reads.set(number);
      if (is_write(use) && !may_read_earlier(operation.task->body, buffer) &&
          starts_by_overwriting(operation.task->body, buffer))
        operation.overwrites.set(number);
    });
  }

  void add_edges(size_t i) {
    Operation& own = operations_[i];
    const bool pinned = is_pinned(*own.task);
    own.accumulates =
        own.is_asynchronous() && all_of(own.mmas, [](const Gemm& gemm) { return is_shared(gemm.a.buffer); });
    for (size_t j = 0; j < size(); ++j) {
      Operation& other = operations_[j];
      if (j != i && (pinned || conflict(own.task->effects, other.task->effects))) {
        own.conflicts.set(j);
        other.conflicts.set(i);
      }
      own.follows_barrier = own.follows_barrier || any_of(other.task->effects.written, [&](const Buffer& tile) {
                              return is_shared(tile) && own.task->effects.read.contains(tile);
                            });
      for (const Gemm& gemm : own.mmas) {
        // MMAs run in order, so one that adds to the same sums need not wait.
        const auto takes_registers = [&](const Gemm& next) {
          return next.a.buffer == gemm.accumulator.buffer || next.accumulator.buffer == gemm.a.buffer;
        };
        const bool waits = other.is_asynchronous() ? any_of(other.mmas, takes_registers)
                                                   : contains<Gemm>(other.task->body) || other.task->is_scope ||
                                                         needs_end_of(gemm, other.task->effects);
        if (waits) other.awaits.set(i);
        own.accumulates = own.accumulates && !waits;
      }
    }
  }

  const Team& team_;
  List<Operation> operations_;
  List<std::pair<Buffer, int64_t>> fragments_;  // with their registers
  bool in_lockstep_ = false;
};

}  // namespace tile::detail
