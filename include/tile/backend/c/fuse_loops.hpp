// Loop fusion for Parallel loops.
#pragma once

#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// Without axes of one iteration, so that loops over [1, N] and [N] look alike.
inline ParallelFor without_unit_axes(ParallelFor loop) {
  for (size_t axis = loop.variables.size(); axis-- > 0 && loop.variables.size() > 1;) {
    if (!is_literal(loop.extents[axis], 1)) continue;
    loop.body = substitute(loop.body, {{loop.variables[axis], 0}});
    loop.variables.erase(loop.variables.begin() + static_cast<int64_t>(axis));
    loop.extents.erase(loop.extents.begin() + static_cast<int64_t>(axis));
  }
  return loop;
}

/// One loop that does the work of both, if they have a buffer in common and its iterations are still independent.
inline Optional<ParallelFor> fused(const ParallelFor& first, const ParallelFor& second) {
  const auto reads_memory = [](const Expr& extent) { return extent->reads_memory; };
  if (!same_shape(first.extents, second.extents) || any_of(first.extents, reads_memory)) return std::nullopt;
  ParallelFor loop = first;
  append(loop.body, body_at(second, to_exprs(first.variables)));
  const Effects before = effects_of(first.body);
  const Effects after = effects_of(second.body);
  bool related = false;
  for (const auto& [buffer, count] : count_accesses(loop.body)) {
    const bool is_written = before.written.contains(buffer) || after.written.contains(buffer);
    if (buffer->may_alias && is_written) return std::nullopt;
    if (!before.touches(buffer) || !after.touches(buffer)) continue;
    if (is_written && !is_private_to_iteration(buffer, loop)) return std::nullopt;
    related = true;
  }
  return related ? Optional(std::move(loop)) : std::nullopt;
}

/// Moves an earlier loop down into the block's last, past statements that do not depend on it. False if none can move.
inline bool fuse_into_last(Block& block) {
  constexpr size_t reach = 12;         // statements to look back over
  constexpr size_t longest_body = 64;  // beyond which fusing only spills registers
  const auto* last = block.back().as<ParallelFor>();
  if (last == nullptr || !is_plain(last->body)) return false;
  for (size_t distance = 1; distance < std::min(block.size(), reach); ++distance) {
    const size_t position = block.size() - 1 - distance;
    if (!is_plain({block[position]})) return false;
    const auto* earlier = block[position].as<ParallelFor>();
    if (earlier == nullptr || earlier->body.size() + last->body.size() > longest_body) continue;
    const Optional<ParallelFor> loop = fused(*earlier, *last);
    if (!loop || conflict(effects_of({block[position]}), effects_of(part_of(block, position + 1, block.size() - 1))))
      continue;
    block.back() = Stmt(*loop, block[position].location());
    block.erase(block.begin() + static_cast<int64_t>(position));
    return true;
  }
  return false;
}

/// Joins Parallel loops of one shape over the same data, so that it passes through the caches once.
///
///   parallel i: t[i] = A[i] * 2              parallel i:
///   parallel j: B[j] = t[j] + 1      ->        t[i] = A[i] * 2; B[i] = t[i] + 1
struct FuseLoops {
  static constexpr Contract contract{.name = "fuse_loops", .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      return map_every_block(launch.body, [](const Block& block) {
        Block result;
        for (const Stmt& stmt : block) {
          const auto* loop = stmt.as<ParallelFor>();
          result.push_back(loop != nullptr ? Stmt(without_unit_axes(*loop), stmt.location()) : stmt);
          while (fuse_into_last(result)) continue;
        }
        return result;
      });
    });
  }
};

}  // namespace tile::detail::cpu
