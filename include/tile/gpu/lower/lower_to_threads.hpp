// From code for a block to code for each thread. The back end lowers what it has instructions for, and this the rest.
#pragma once

#include "tile/gpu/lower/lower_cluster_sum.hpp"
#include "tile/gpu/lower/lower_parallel.hpp"
#include "tile/gpu/lower/lower_reduce.hpp"
#include "tile/gpu/lower/lower_scan.hpp"
#include "tile/gpu/roles.hpp"

namespace tile::detail {

class ThreadLowering final : public ContextRewriter {
 public:
  using BackendLowering = Optional<Block> (*)(const Stmt&, const RegisterFile&, const SharedLayouts&);

  ThreadLowering(const Function& function, const GpuCapabilities& gpu, BackendLowering by_backend,
                 const Function& whole)
      : ContextRewriter(function),
        gpu_(gpu),
        by_backend_(by_backend),
        facts_{function.aligned_tensors, {}, gpu.has(CopyKind::Vector), gpu.has(CopyKind::VectorAdd), gpu.float8_pairs,
               gpu.nibble_pairs} {
    // A role is lowered as a launch of its own, but the other roles run beside it.
    for (const Stmt& launch : whole.body) {
      for (const Buffer& buffer : effects_of({launch}).written) {
        if (buffer->scope == Scope::Global) written_tensors_[launch.as<Launch>()->blocks[0]].insert(buffer);
      }
    }
  }

 private:
  VectorFacts facts_in(const Block& region) const {
    VectorFacts facts = facts_;
    facts.written.insert_all(effects_of(region).written);
    return facts;
  }

  Stmt on_first_thread(Block body) const { return PerThread{only_if(equal(launch().thread, 0), std::move(body))}; }

  /// Whether one thread can run all of this loop or branch, because the others need nothing from it but its stores.
  static bool is_serial_work(const Stmt& stmt) {
    bool scalar = !may_jump_out({stmt});
    BufferSet own;
    walk({stmt}, [&](const Stmt& inner) {
      const auto* allocate = inner.as<Allocate>();
      if (allocate != nullptr) own.insert(allocate->buffer);
      scalar = scalar && (inner.is<For>() || inner.is<Loop>() || inner.is<Branch>() || inner.is<BreakLoop>() ||
                          KindList<Let, Store, Atomic, Print, Fail, CallFunction>::holds(inner) ||
                          (allocate != nullptr && allocate->buffer->scope == Scope::Local));
      for_own_accesses(inner, [&](const Access& access, Use use) {
        scalar = scalar && (access.buffer->scope != Scope::Local || !is_write(use) || own.contains(access.buffer));
      });
    });
    return scalar;
  }

  /// Such a region is the compiler's own, and not a Threads() loop.
  static bool has_instructions(const Block& region) {
    bool found = false;
    walk(region, [&](const Stmt& stmt) { found = found || GpuInstructions::holds(stmt); });
    return found;
  }

  /// One thread does it, and hands the old value to the others.
  Block lower_atomic(const Atomic& atomic) const {
    const Access seen = origin(make_tile("seen", atomic.result->type, Scope::Shared, {1}));
    Atomic own = atomic;
    own.result = make_variable("old", atomic.result->type);
    return {Allocate{seen.buffer}, on_first_thread({own, Store{seen, own.result}}), Let{atomic.result, load(seen)}};
  }

  Block lower(const Stmt& stmt) {
    if (Optional<Block> own = by_backend_(stmt, *registers_, shared_))
      return stmt.is<For>() ? visit_block(*own) : std::move(*own);
    if (const auto* allocate = stmt.as<Allocate>(); allocate != nullptr && allocate->fragment)
      return {Allocate{registers_->array(allocate->buffer)}};
    if (const auto* loop = stmt.as<ParallelFor>())
      return {ParallelLowering(facts_in(loop->body), *registers_, analyzer(), with_interleaved_axis_inside(*loop))
                  .result()};
    if (const auto* region = stmt.as<PerThread>(); region != nullptr && !has_instructions(region->body))
      return {PerThread{Vectorizer(analyzer(), facts_in(region->body)).in_order(region->body)}};
    if (const auto* copy = stmt.as<Copy>()) return lower(copy->meaning()[0]);
    if (const auto* reduce = stmt.as<Reduce>()) return ReduceLowering(*reduce, *registers_).result();
    if (const auto* scan = stmt.as<Scan>()) return ScanLowering(*scan, *registers_).result();
    if (const auto* merge = stmt.as<MergePartials>()) return ReduceLowering(*merge, *registers_).merged();
    if (const auto* sum = stmt.as<SumOverCluster>()) return lower_cluster_sum(*sum, *registers_);
    if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && atomic->result) return lower_atomic(*atomic);
    const bool is_control_flow = stmt.is<For>() || stmt.is<Loop>() || stmt.is<Branch>();
    if ((is_control_flow || KindList<Store, Atomic, Print>::holds(stmt)) && is_serial_work(stmt))
      return {on_first_thread({stmt})};
    return {is_control_flow ? descend(stmt) : stmt};
  }

  Block visit(const Stmt& stmt) override {
    const auto* found = stmt.as<Launch>();
    if (found == nullptr) return lower(stmt);
    registers_.emplace(*found, gpu_);
    facts_.written = written_tensors_[found->blocks[0]];
    shared_ = shared_layouts(found->body);
    // What is left are elements that every thread holds, and waits that name a whole fragment.
    return map_accesses({descend(stmt)}, [&](const Access& access) {
      return access.buffer->scope == Scope::Fragment ? registers_->at(access.buffer, access.indices) : access;
    });
  }

  const GpuCapabilities& gpu_;
  BackendLowering by_backend_;
  VectorFacts facts_;
  Map<Variable, BufferSet> written_tensors_;  // by the launch's first block index
  Optional<RegisterFile> registers_;
  SharedLayouts shared_;
};

/// Lowers tile operations and Parallel loops to per-thread regions, with vector accesses where they are legal, and
/// fragments to register arrays. What stays outside the regions is the same in every thread.
///
///   fragment F[512]                  becomes     local F[4]
///   parallel i: F[i] = A[i]                      threads: move(A_in, A[thread * 4], 4);  for r < 4: F[r] = A_in[r]
template <GpuBackend Gpu>
struct LowerToThreads {
  static constexpr Contract contract{.name = "lower_to_threads",
                                     .needs = Form::PlannedGemms | Form::HeldFragments | Form::SharedLayouts,
                                     .gives = Form::NoTileOperations | Form::NoParallelLoops};

  static Function run(const Function& function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return per_role(function, gpu,
                    [&](const Function& roles) { return ThreadLowering(roles, gpu, Gpu::lower, function).run(roles); });
  }
};

}  // namespace tile::detail
