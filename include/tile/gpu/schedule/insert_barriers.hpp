// Barrier insertion: finds the hazards between a block's threads, and puts barriers and proxy fences between them.
#pragma once

#include "tile/gpu/roles.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/passes/pack_memory.hpp"

namespace tile::detail {

class BarrierPlanner {
 public:
  explicit BarrierPlanner(const Launch& launch) : read_(effects_of(launch.body).read) {
    walk(launch.body, [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      if (tile == nullptr || tile->offset < 0) return;
      bytes_[tile->buffer] = {tile->offset, tile->offset + byte_count(*tile)};
      if (tile->self_ordered) self_ordered_.insert(tile->buffer);
    });
  }

  Block run(const Block& body) {
    Pending pending;
    Pending at_breaks;
    return plan(body, pending, at_breaks);
  }

 private:
  /// What some thread may have done since the last barrier, and which shared accesses have seen no proxy fence.
  struct Pending {
    BufferSet read;
    BufferSet written;
    BufferSet unfenced;
    BufferSet loading;      // a barrier can overtake these loads, so the copy engine could overwrite them first
    bool acquired = false;  // a MemoryFence, which the other threads must not get ahead of

    size_t size() const { return read.size() + written.size() + unfenced.size() + loading.size() + (acquired ? 1 : 0); }
    void pass_barrier() { *this = {{}, {}, unfenced, loading}; }
    void merge(const Pending& other) {
      read.insert_all(other.read);
      written.insert_all(other.written);
      unfenced.insert_all(other.unfenced);
      loading.insert_all(other.loading);
      acquired = acquired || other.acquired;
    }
  };

  bool meets(const BufferSet& buffers, const Buffer& buffer) const {
    if (buffer->scope == Scope::Global) return overlaps(buffers, buffer);
    return any_of(buffers, [&](const Buffer& other) {
      if (other->scope != Scope::Shared) return false;
      return bytes_.at(other).first < bytes_.at(buffer).second && bytes_.at(buffer).first < bytes_.at(other).second;
    });
  }

  void for_memory_accesses(const Stmt& stmt, FunctionRef<void(const Buffer&, Use)> visit) const {
    for_accesses({stmt}, [&](const Access& access, Use use) {
      if (use != Use::Name && (access.buffer->scope == Scope::Global || bytes_.contains(access.buffer)))
        visit(access.buffer, use);
    });
  }

  static void apply_fence(Pending& pending) {
    // Others learn of the fence only at the next barrier.
    pending.written.insert_all(pending.unfenced);
    pending.unfenced.clear();
    pending.read.insert_all(pending.loading);
    pending.loading.clear();
  }

  /// Whether `stmt` lets another role refill a tile that this one has accessed since its last fence.
  bool releases_unfenced(const Stmt& stmt, const Pending& pending) const {
    bool found = false;
    walk({stmt}, [&](const Stmt& inner) {
      for (const Access& ring : inner.is<MbarrierArrive>() ? inner.as<MbarrierArrive>()->released : List<Access>())
        found = found || meets(pending.loading, ring.buffer) || meets(pending.unfenced, ring.buffer);
    });
    return found;
  }

  /// Waits name what they wait for, and load nothing.
  void record_loads(const Stmt& stmt, Pending& pending) const {
    walk({stmt}, [&](const Stmt& inner) {
      if (KindList<MbarrierWait, WarpgroupWait, StoreWait, AsyncWait>::holds(inner)) return;
      for_own_accesses(inner, [&](const Access& access, Use use) {
        if (use == Use::Read && bytes_.contains(access.buffer) && !self_ordered_.contains(access.buffer))
          pending.loading.insert(access.buffer);
      });
    });
  }

  /// Adds to `out` what must stand between the pending accesses and `stmt`.
  void protect(const Stmt& stmt, Pending& pending, Block& out) const {
    bool fence = false;
    // A fence orders the whole block's accesses, but only one thread's atomic follows it.
    bool barrier = contains<MemoryFence>({stmt}) && !(pending.read.empty() && pending.written.empty());
    for_memory_accesses(stmt, [&](const Buffer& buffer, Use use) {
      if (use == Use::FinishWrite) return;
      fence = fence || ((use == Use::ProxyRead || use == Use::ProxyWrite) && meets(pending.unfenced, buffer)) ||
              (use == Use::ProxyWrite && meets(pending.loading, buffer));
      barrier = barrier || (pending.acquired && !self_ordered_.contains(buffer)) || meets(pending.written, buffer) ||
                (is_write(use) && meets(pending.read, buffer));
    });
    if (fence || releases_unfenced(stmt, pending)) {
      out.emplace_back(ProxyFence{}, stmt.location());
      apply_fence(pending);
    }
    if (fence || barrier) {
      out.emplace_back(Barrier{}, stmt.location());
      pending.pass_barrier();
    }
  }

  void record(const Stmt& stmt, Pending& pending) const {
    if (contains<MemoryFence>({stmt})) pending.acquired = true;
    if (stmt.is<ProxyFence>()) apply_fence(pending);
    record_loads(stmt, pending);
    for (const Access& ring : stmt.is<MbarrierWait>() ? stmt.as<MbarrierWait>()->acquired : List<Access>()) {
      pending.read.erase(ring.buffer);
      pending.written.erase(ring.buffer);
    }
    for_memory_accesses(stmt, [&](const Buffer& buffer, Use use) {
      if (use == Use::StartWrite || use == Use::ProxyWrite) return;  // its wait stands for it
      if (self_ordered_.contains(buffer)) return;                    // it waits only for the tiles whose bytes it takes
      (is_write(use) ? pending.written : pending.read).insert(buffer);
      if (is_write(use) && buffer->scope == Scope::Shared) pending.unfenced.insert(buffer);
    });
  }

  static int64_t protections_in(const Block& block) {
    int64_t count = 0;
    walk(block, [&](const Stmt& stmt) { count += KindList<Barrier, ProxyFence>::holds(stmt) ? 1 : 0; });
    return count;
  }

  /// A Persistent loop's tiles are independent, so they write different elements of a tensor that nothing reads.
  Pending seen_by_next_iteration(const Stmt& loop, Pending carried) const {
    if (!loop.is<For>() || loop.as<For>()->kind != LoopKind::Persistent) return carried;
    carried.written.erase_if(
        [&](const Buffer& buffer) { return buffer->scope == Scope::Global && !overlaps(read_, buffer); });
    return carried;
  }

  /// The body is made safe against its own previous iteration. What came before is settled once, in front of the loop,
  /// unless the body's barriers do that as well.
  void plan_loop(const Stmt& loop, Pending& pending, Block& out) const {
    const Stmt result = map_blocks(loop, [&](const Block& body) {
      Pending carried;
      Pending at_breaks;
      Block planned = body;
      for (bool grew = true; grew;) {
        Pending state = seen_by_next_iteration(loop, carried);
        planned = plan(planned, state, at_breaks);
        const size_t before = carried.size();
        carried.merge(state);
        grew = carried.size() != before;
      }
      Pending first_iteration = pending;
      if (pending.size() > 0 && protections_in(plan(planned, first_iteration, at_breaks)) > protections_in(planned))
        protect(loop, pending, out);
      pending.merge(carried);
      pending.merge(at_breaks);
      return planned;
    });
    out.push_back(result);
  }

  Block plan(const Block& block, Pending& pending, Pending& at_breaks) const {
    Block out;
    for (const Stmt& stmt : block) {
      if (stmt.is<Branch>()) {
        Pending joined;
        out.push_back(map_blocks(stmt, [&](const Block& side) {
          Pending state = pending;
          Block planned = plan(side, state, at_breaks);
          joined.merge(state);
          return planned;
        }));
        pending = std::move(joined);
        continue;
      }
      if (stmt.is<For>() || stmt.is<Loop>()) {
        plan_loop(stmt, pending, out);
        continue;
      }
      protect(stmt, pending, out);
      if (stmt.is<BreakLoop>()) at_breaks.merge(pending);
      if (stmt.is<Barrier>() || stmt.is<GridBarrier>()) pending.pass_barrier();
      record(stmt, pending);
      out.push_back(stmt);
    }
    return out;
  }

  BufferSet read_;
  BufferSet self_ordered_;
  Map<Buffer, std::pair<int64_t, int64_t>> bytes_;
};

/// Makes each block-level statement complete before the next: a barrier goes between two that touch the same memory,
/// one of them writing. A proxy fence goes between ordinary shared stores and the tensor cores or the copy engine, and
/// between ordinary shared loads and the copy engine's next write.
/// Tiles are compared by their packed bytes. Nothing is put inside a per-thread region, so every barrier is uniform.
///
///   threads: S[thread] = x          becomes     threads: S[thread] = x
///   threads: y = S[63 - thread]                 barrier()
///                                               threads: y = S[63 - thread]
template <GpuBackend Gpu>
struct InsertBarriers {
  static constexpr Contract contract{
      .name = "insert_barriers", .needs = Form::Packed | Form::NoParallelLoops, .gives = Form::Synchronized};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_roles(std::move(function), gpu, [](const Launch& launch, List<Note>& /*report*/) {
      return BarrierPlanner(launch).run(launch.body);
    });
  }
};

}  // namespace tile::detail
