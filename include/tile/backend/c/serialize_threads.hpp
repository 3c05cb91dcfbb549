// Code that is written for each of a block's threads, as loops that one processor runs.
#pragma once

#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Whether threads must wait for each other somewhere in the block.
inline bool has_meetings(const Block& block) {
  return contains<Barrier>(block) || contains<Shuffle>(block) || contains<Ballot>(block);
}

/// Runs a Threads() body that has barriers on one processor: the stretches between barriers become loops over the
/// threads, what crosses a barrier is kept per thread, and control flow around one becomes a per-thread mask. A
/// shuffle or vote is a store by each thread, and then loads, between barriers.
class ThreadSerializer {
 public:
  explicit ThreadSerializer(const Launch& launch) : launch_(launch) {}

  Block lower(const Block& block, const Expr& active, const Access& looping) {
    Block out;
    Block stretch;
    const auto flush = [&] {
      if (!stretch.empty()) out.push_back(for_each_thread(only_if(active, stretch)));
      stretch.clear();
    };
    for (const Stmt& stmt : block) {
      if (!has_meetings({stmt}) && !may_jump_out({stmt})) {
        append(stretch, located(keep_per_thread(stmt, out), stmt.location()));
        continue;
      }
      if (stmt.is<BreakLoop>()) stretch.emplace_back(Store{looping, truth(false)}, stmt.location());
      flush();
      if (KindList<Shuffle, Ballot>::holds(stmt)) append(out, located(lower_exchange(stmt, active), stmt.location()));
      if (const auto* branch = stmt.as<Branch>())
        append(out, located(lower_branch(*branch, active, looping), stmt.location()));
      if (const auto* loop = stmt.as<Loop>()) append(out, located(lower_loop(loop->body, active), stmt.location()));
      if (const auto* loop = stmt.as<For>())
        append(out, lower(located(as_endless_loop(*loop), stmt.location()), active, looping));
    }
    flush();
    return out;
  }

  Stmt for_each_thread(const Block& body) const {
    const Block spilled = map_accesses(substitute(body, values_), [&](const Access& access) {
      if (!rows_.contains(access.buffer)) return access;
      Access row{rows_.at(access.buffer), access.indices};
      row.indices.insert(row.indices.begin(), launch_.thread);
      return row;
    });
    return make_loop("thread", launch_.threads, LoopKind::Serial, [&](const Expr& thread) {
      return substitute(spilled, {{launch_.thread, thread}});
    });
  }

 private:
  Access per_thread(const std::string& name, DType type, Block& out) const {
    const Buffer array = make_tile(name, type, Scope::Local, {launch_.threads});
    out.emplace_back(Allocate{array});
    return {array, {launch_.thread}};
  }

  Store spill(const Variable& variable, const Expr& value, Block& out) {
    const Access kept = per_thread(variable->name, variable->type, out);
    values_[variable] = load(kept);
    return {kept, value};
  }

  Block keep_per_thread(const Stmt& stmt, Block& out) {
    if (const auto* let = stmt.as<Let>()) return {spill(let->variable, let->value, out)};
    if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && atomic->result) {
      Atomic own = *atomic;
      own.result = make_variable("old", atomic->result->type);
      return {own, spill(atomic->result, own.result, out)};
    }
    const auto* allocate = stmt.as<Allocate>();
    if (allocate == nullptr) return {stmt};
    BufferNode wider = *allocate->buffer;
    wider.shape.insert(wider.shape.begin(), launch_.threads);
    out.emplace_back(Allocate{rows_[allocate->buffer] = make_buffer(std::move(wider))});
    return {};
  }

  Block lower_exchange(const Stmt& stmt, const Expr& active) {
    const auto* shuffle = stmt.as<Shuffle>();
    const Expr& given = shuffle != nullptr ? shuffle->value : stmt.as<Ballot>()->condition;
    Block out;
    const Access offered = per_thread("offered", given->type, out);
    const Expr own = floor_mod(launch_.thread, warp_lanes);
    const auto of_lane = [&](const Expr& lane) { return load(offered.buffer, {launch_.thread - own + lane}); };
    Block take;
    if (shuffle != nullptr) {
      const Expr lane = cast_to(index_type, shuffle->lane);
      take.emplace_back(spill(shuffle->result, of_lane(shuffle->by_index ? lane : binary(Op::BitXor, own, lane)), out));
    } else {
      const Store none = spill(stmt.as<Ballot>()->result, number(DType::UInt32, 0), out);
      const Expr lanes = minimum(launch_.threads - (launch_.thread - own), warp_lanes);
      take = Block{none, make_loop("lane", lanes, LoopKind::Serial, [&](const Expr& lane) -> Block {
                     const Expr bit =
                         binary(Op::ShiftLeft, cast_to(DType::UInt32, of_lane(lane)), cast_to(DType::UInt32, lane));
                     return {Store{none.target, binary(Op::BitOr, load(none.target), bit)}};
                   })};
    }
    append(out, {for_each_thread(only_if(active, {Store{offered, given}})), for_each_thread(only_if(active, take))});
    return out;
  }

  Block lower_branch(const Branch& branch, const Expr& active, const Access& looping) {
    Block out;
    const Access taken = per_thread("taken", DType::Bool, out);
    out.push_back(for_each_thread(only_if(active, {Store{taken, branch.condition}})));
    append(out, lower(branch.then, both(active, load(taken)), looping));
    append(out, lower(branch.otherwise, both(active, negation(load(taken))), looping));
    return out;
  }

  /// Goes on while any thread has not left.
  Block lower_loop(const Block& body, const Expr& active) {
    Block out;
    const Access looping = per_thread("looping", DType::Bool, out);
    const Access any{make_tile("any", DType::Bool, Scope::Local, {})};
    Block iteration{Allocate{any.buffer}, Store{any, truth(false)},
                    for_each_thread(only_if(load(looping), {Store{any, truth(true)}})),
                    Branch{negation(load(any)), {BreakLoop{}}}};
    append(iteration, lower(body, load(looping), looping));
    append(out, {for_each_thread({Store{looping, active}}), Loop{iteration}});
    return out;
  }

  static Block as_endless_loop(const For& loop) {
    const Variable iterations = make_variable("iterations");
    const Access next{make_tile("next", index_type, Scope::Local, {})};
    Block body{Let{loop.variable, load(next)}, Store{next, loop.variable + 1},
               Branch{less_equal(iterations, loop.variable), {BreakLoop{}}}};
    append(body, loop.body);
    return {Let{iterations, loop.extent}, Allocate{next.buffer}, Store{next, 0}, Loop{body}};
  }

  const Launch& launch_;
  Bindings values_;
  BufferMap rows_;
};

/// Turns each Threads() loop into serial loops over the threads.
///
///   threads t:                           for t: x[t] = A[t]; s[t] = x[t]
///     x = A[t]; s[t] = x         ->      for t: B[t] = x[t] + s[t ^ 1]
///     barrier
///     B[t] = x + s[t ^ 1]
struct SerializeThreads {
  static constexpr Contract contract{.name = "serialize_threads", .needs = Form::PlainLoops};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      return rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        const auto* region = stmt.as<PerThread>();
        if (region == nullptr) return {stmt};
        ThreadSerializer serializer(launch);
        return has_meetings(region->body) ? serializer.lower(region->body, truth(true), {})
                                          : Block{serializer.for_each_thread(region->body)};
      });
    });
  }
};

}  // namespace tile::detail
