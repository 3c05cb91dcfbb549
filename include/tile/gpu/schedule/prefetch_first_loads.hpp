// A dependent launch may read nothing until the previous one is complete, and memory idles while that one ends. But a
// prefetch into L2 is right whatever is written afterwards, so a block asks for its first weights before it waits.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/occupancy.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ir/schedule.hpp"

namespace tile::detail {

/// A program slice: a launch's first TMA loads of weights, as prefetches, with the control flow and the indices that
/// lead to them. Whatever depends on memory is left out.
class FirstLoads {
 public:
  struct Slice {
    Block body{};
    int64_t bytes = 0;
  };

  FirstLoads(const Launch& launch, int64_t warp_width) : launch_(launch), warp_width_(warp_width) {}

  /// It ends with the load that reaches `bytes`, or with that load's iteration.
  Slice slice(const Block& block, int64_t bytes) {
    Slice all;
    size_t needed = 0;
    for (const Stmt& stmt : block) {
      const Slice one = slice(stmt, bytes - all.bytes);
      append(all.body, located(one.body, stmt.location()));
      all.bytes += one.bytes;
      if (one.bytes > 0) needed = all.body.size();
      if (all.bytes >= bytes || may_leave({stmt})) break;
    }
    return {Block(all.body.begin(), all.body.begin() + needed), all.bytes};
  }

 private:
  /// What follows may then have no meaning, such as a division by zero.
  static bool may_leave(const Block& block) { return may_jump_out(block) || contains<Fail>(block); }

  /// Activations are in L2 already, and all blocks asking for the same few lines costs more than the prefetch gains.
  static bool is_like_weights(const Buffer& tensor) {
    constexpr int64_t fewest_bytes = 1 << 20;
    return all_of(tensor->shape, [](const Expr& extent) { return is_literal(extent); }) &&
           product(integers_of(tensor->shape)) * bytes_of(tensor->type) >= fewest_bytes;
  }

  bool is_known(const Expr& value) const {
    return !value->buffer && !unknown_.contains(value->variable) && are_known(value->args);
  }
  bool are_known(const Exprs& values) const {
    return all_of(values, [&](const Expr& value) { return is_known(value); });
  }
  Variable twin_of(const Variable& variable) {
    Variable twin = make_variable(variable->name, variable->type, variable->lanes);
    twins_[variable] = twin;
    return twin;
  }

  Slice slice(const Stmt& stmt, int64_t bytes) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && is_known(let->value))
      return {{Let{twin_of(let->variable), substitute(let->value, twins_)}}};
    if (const auto* branch = stmt.as<Branch>(); branch != nullptr && is_known(branch->condition)) {
      const Slice then = slice(branch->then, bytes);
      const Slice otherwise = slice(branch->otherwise, bytes);
      return around({Branch{substitute(branch->condition, twins_), then.body, otherwise.body}},
                    std::max(then.bytes, otherwise.bytes));
    }
    if (const auto* loop = stmt.as<For>(); loop != nullptr && is_known(loop->extent)) return first_trips(*loop, bytes);
    if (const auto* region = stmt.as<PerThread>()) return slice(region->body, bytes);
    if (const auto* role = stmt.as<Role>()) {
      const Expr own = twins_[role->thread] = launch_.thread - role->warps.first_warp * warp_width_;
      const Slice inner = slice(role->body, bytes);
      return around(only_if(both(less_equal(0, own), less(own, role->threads)), inner.body), inner.bytes);
    }
    for (const Variable& variable : bound_by(stmt)) unknown_.insert(variable);
    const auto* load = stmt.as<TensorLoad>();
    if (load == nullptr || !load->walk.empty() || !is_like_weights(load->corner.buffer) ||
        !are_known(load->corner.indices))
      return {};
    const Access corner{load->corner.buffer, substitute(load->corner.indices, twins_)};
    return {{TensorPrefetch{corner, load->box, load->swizzle_bytes, load->cut_axis}},
            product(load->box) * bytes_of(corner.buffer->type)};
  }

  static Slice around(Block body, int64_t bytes) { return bytes > 0 ? Slice{std::move(body), bytes} : Slice(); }

  Slice first_trips(const For& loop, int64_t bytes) {
    const Variable trip = twin_of(loop.variable);
    const Slice one = slice(loop.body, bytes);
    if (one.bytes == 0) return {};
    int64_t trips = may_leave(loop.body) ? 1 : ceil_div(bytes, one.bytes);
    if (is_literal(loop.extent)) trips = std::min(trips, integer_of(loop.extent));
    const Expr extent = substitute(loop.extent, twins_);
    if (trips == 1) return {only_if(is_positive(extent), substitute(one.body, {{trip, 0}})), one.bytes};
    return around({For{trip, minimum(extent, trips), one.body}}, trips * one.bytes);
  }

  /// It implies that the extent is positive. A Persistent loop's is a quotient, which the prefetch need not wait for.
  static Expr is_positive(const Expr& extent) {
    if (extent->op != Op::FloorDiv) return less(0, extent);
    return both(less(0, extent->args[1]), less_equal(extent->args[1], extent->args[0]));
  }

  const Launch& launch_;
  int64_t warp_width_;
  Bindings twins_;
  Set<Variable> unknown_;
};

/// It is for launches with a producer. Elsewhere the thread that prefetches also computes, which costs more than it
/// gains, and so does the prefetch instruction for single lines.
///
///   launch(dependent): await_previous_launch();  for k < n: load W[b, k]
///   becomes   launch(dependent): for k < min(n, 4): prefetch W[b, k];  await_previous_launch();  for k < n: ...
template <GpuBackend Gpu>
struct PrefetchFirstLoads {
  static constexpr Contract contract{.name = "prefetch_first_loads", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    return map_launches(std::move(function), [&](const Launch& launch) {
      if (!launch.dependent || !contains<Role>(launch.body)) return launch.body;
      const int64_t blocks = resident_blocks(launch, gpu);
      const Block first = FirstLoads(launch, gpu.warp_width).slice(launch.body, multiprocessor_bytes / blocks).body;
      if (first.empty()) return launch.body;
      Block body = located({PerThread{only_if(starts_early(launch, blocks), first)}}, first.back().location());
      append(body, launch.body);
      return body;
    });
  }

 private:
  /// About what memory delivers in the gap between two launches. More holds up the loads themselves.
  static constexpr int64_t multiprocessor_bytes = 32768;

  /// On one multiprocessor, roughly.
  static int64_t resident_blocks(const Launch& launch, const GpuCapabilities& gpu) {
    if (launch.min_blocks.defined()) return integer_of(launch.min_blocks);
    const int64_t bytes = estimated_shared_bytes(launch.body);
    int64_t blocks = std::max<int64_t>(gpu.most_threads / integer_of(launch.threads), 1);
    while (blocks > 1 && !tiles_fit(bytes, gpu.memory, blocks)) --blocks;
    return blocks;
  }

  /// Later blocks have nothing to wait for.
  static Expr starts_early(const Launch& launch, int64_t blocks) {
    constexpr int64_t multiprocessors = 144;  // of a large GPU
    Expr number = 0;
    for (size_t axis = launch.blocks.size(); axis-- > 0;) number = number * launch.grid[axis] + launch.blocks[axis];
    return less(number, multiprocessors * blocks / launch.cluster_size);
  }
};

}  // namespace tile::detail
