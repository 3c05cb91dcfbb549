// Canonicalises what the language allows into the fewer shapes that lowering handles.
#pragma once

#include "tile/ops/operations.hpp"
#include "tile/passes/check_races.hpp"
#include "tile/passes/pass.hpp"
#include "tile/passes/settle_reducers.hpp"

namespace tile::detail {

/// For one thread to run by itself.
inline Block made_serial(const Block& block) {
  return without_parallel_loops(expand_operations(block, [](const Stmt&) { return true; }));
}

/// A Parallel loop that is all of another's body joins it. Any other inside one runs serially.
inline ParallelFor flatten_nest(ParallelFor loop) {
  if (const auto* inner = loop.body.size() == 1 ? loop.body[0].as<ParallelFor>() : nullptr) {
    bool rectangular = true;
    for (const Expr& extent : inner->extents) {
      for (const Variable& variable : loop.variables) rectangular = rectangular && !uses(extent, variable);
    }
    if (rectangular) {
      loop.variables.insert(loop.variables.end(), inner->variables.begin(), inner->variables.end());
      loop.extents.insert(loop.extents.end(), inner->extents.begin(), inner->extents.end());
      loop.body = Block(inner->body);
    }
  }
  loop.body = made_serial(loop.body);
  return loop;
}

/// The Locals that are declared for the whole block and written inside Threads(), so that threads' copies differ.
inline BufferSet thread_private_locals(const Block& body) {
  BufferSet found;
  walk(body, [&](const Stmt& stmt) {
    const auto* region = stmt.as<PerThread>();
    if (region == nullptr) return;
    BufferSet written = effects_of(region->body).written;
    walk(region->body, [&](const Stmt& inner) {
      if (const auto* allocate = inner.as<Allocate>()) written.erase(allocate->buffer);
    });
    for (const Buffer& buffer : written) {
      if (buffer->scope == Scope::Local) found.insert(buffer);
    }
  });
  return found;
}

/// Outside Threads(), every thread makes a store to such a Local, and a read has no one value.
inline Block confine_private_locals(const Block& block, const BufferSet& locals) {
  Block result;
  for (const Stmt& stmt : block) {
    if (stmt.is<PerThread>()) {
      result.push_back(stmt);
    } else if (stmt.is<Store>() && locals.contains(stmt.as<Store>()->target.buffer)) {
      result.emplace_back(PerThread{{stmt}}, stmt.location());
    } else {
      for_own_accesses(stmt, [&](const Access& access, Use) {
        if (!locals.contains(access.buffer)) return;
        fail(stmt.location(), "`{}` differs between threads, since Threads() writes it. Read it inside Threads()",
             access.buffer->name);
      });
      result.push_back(map_blocks(stmt, [&](const Block& inner) { return confine_private_locals(inner, locals); }));
    }
  }
  return result;
}

/// Leaves no Parallel loop inside another, no tile operation on a Local, no read of memory in a condition, and no
/// thread's own Local outside Threads(). It also refuses the races that check_races finds.
///
///   parallel i: parallel j: ...     becomes     parallel i, j: ...
///   if A[0] < 1: ...                becomes     taken = A[0] < 1;  if taken: ...
struct LegalizeFrontend {
  static constexpr Contract contract{.name = "legalize_frontend", .needs = Form::Bytes, .gives = Form::PlainLoops};

  static Function run(Function function) {
    function = map_launches(std::move(function), [](const Launch& launch) {
      const Block body = rewrite(launch.body, [](const Stmt& stmt) -> Block {
        if (const auto* loop = stmt.as<ParallelFor>()) return {flatten_nest(*loop)};
        if (const auto* region = stmt.as<PerThread>()) return {PerThread{made_serial(region->body)}};
        if (const auto* branch = stmt.as<Branch>(); branch != nullptr && branch->condition->reads_memory) {
          const Variable taken = make_variable("taken", DType::Bool);
          return {Let{taken, branch->condition}, Branch{taken, branch->then, branch->otherwise}};
        }
        return is_local_operation(stmt) ? made_serial({stmt}) : Block{stmt};
      });
      return confine_private_locals(settle_reducers(body), thread_private_locals(body));
    });
    check_races(function);
    return function;
  }
};

}  // namespace tile::detail
