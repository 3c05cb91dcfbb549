// Which tensors a launch's printed function may declare __restrict__.
//
// The next compiler compiles for one thread. To it, __restrict__ on a tensor that anything writes means that no other
// thread touches the same elements, so it moves those accesses across barriers:
//
//   y = S[0]; barrier(); if (thread == 0) S[0] += x; barrier(); z = S[0];     z is wrongly given y's value
#pragma once

#include "tile/ir/address_space.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Whether the block holds a statement that orders one thread's accesses against another's.
inline bool synchronizes(const Block& block) {
  using Synchronizing = KindList<Barrier, GridBarrier, MemoryFence, WarpBarrier, ClusterBarrier, MbarrierExpect,
                                 MbarrierArrive, AsyncArrive, MbarrierWait>;
  bool found = false;
  walk(block, [&](const Stmt& stmt) { found = found || Synchronizing::holds(stmt); });
  return found;
}

/// Whether threads synchronise between two accesses to `tensor`. If not, two that shared an element would race.
inline bool synchronizes_between_accesses(const Block& block, const Buffer& tensor) {
  const auto touches = [&](const Block& part) { return effects_of(part).touches(tensor); };
  const Stmt* first = nullptr;
  const Stmt* last = nullptr;
  for (const Stmt& stmt : block) {
    if (!touches({stmt})) continue;
    last = &stmt;
    if (first == nullptr) first = last;
  }
  if (first == nullptr || !synchronizes(Block(first, last + 1))) return false;
  if (first != last || (!first->is<Branch>() && !first->is<PerThread>())) return true;
  // The accesses may still lie close together further in, unless they are on both sides of a branch.
  List<const Block*> sides;
  for_blocks(*first, [&](const Block& side) {
    if (touches(side)) sides.push_back(&side);
  });
  return sides.size() != 1 || synchronizes_between_accesses(*sides[0], tensor);
}

/// Whether each element that the launch writes belongs to one thread, which reaches it through the tensor's pointer.
inline bool threads_own_what_they_write(const Launch& launch, const BufferSet& written) {
  bool owned = true;
  walk(launch.body, [&](const Stmt& stmt) {
    const bool atomic = stmt.is<Atomic>() && stmt.as<Atomic>()->target.buffer->scope == Scope::Global;
    owned = owned && !atomic && !stmt.is<AtomicAddVector>() && !stmt.is<TensorStore>();
  });
  return owned && !any_of(written, [&](const Buffer& buffer) {
           return buffer->scope == Scope::Global && synchronizes_between_accesses(launch.body, buffer);
         });
}

/// Fills in each launch's `restricted`. It runs last, since every barrier must be in place.
///
///   launch: B[i] = A[i]     becomes     launch(restricted: [A, B]): B[i] = A[i]
struct RestrictTensors {
  static constexpr Contract contract{.name = "restrict_tensors", .needs = Form::Flat | Form::NoRoles};

  static Function run(Function function) {
    const bool aliased =
        !address_spaces_in(function.body).empty() ||
        any_of(function.parameters, [](const Parameter& p) { return p.tensor && p.tensor->may_alias; });
    for (Stmt& stmt : function.body) {
      Launch launch = *stmt.as<Launch>();
      // Other blocks, or a launch that is still running, may then write even what this one only reads.
      if (aliased || launch.dependent || contains<GridBarrier>(launch.body) || contains<MemoryFence>(launch.body))
        continue;
      // Written tensors are all restricted or none is. Where it copies a value to a restricted one, NVRTC (12.0
      // to 13.0) takes the source to be restricted too.
      const BufferSet written = effects_of(launch.body).written;
      const bool owned = threads_own_what_they_write(launch, written);
      for (const Parameter& parameter : function.parameters) {
        if (parameter.tensor && (owned || !written.contains(parameter.tensor)))
          launch.restricted.push_back(origin(parameter.tensor));
      }
      stmt = Stmt(std::move(launch), stmt.location());
    }
    return function;
  }
};

}  // namespace tile::detail
