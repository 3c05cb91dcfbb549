// Copy propagation for whole tiles.
#pragma once

#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// The end of the statements that read the target, if the copy at `position` only gives a second name to a tile:
/// nothing else writes its target, all that reads the target follows in this block, and until the last of those the
/// source stays as it is.
inline std::optional<size_t> end_of_renaming(const Block& block, size_t position, const AccessCounts& counts) {
  const auto* copy = block[position].as<Copy>();
  if (copy == nullptr) return std::nullopt;
  const Buffer& source = copy->source.buffer;
  const Buffer& target = copy->target.buffer;
  if (source == target || source->scope == Scope::Global || target->scope == Scope::Global ||
      source->type != target->type || !is_whole(copy->source) || !is_whole(copy->target) ||
      !copy->source.lower.empty() || !copy->target.lower.empty() || !same_shape(source->shape, target->shape)) {
    return std::nullopt;
  }
  int64_t unseen = counts.at(target) - 1;
  size_t next = position + 1;
  for (; unseen > 0 && next < block.size(); ++next) {
    const BufferSet written = effects_of({block[next]}).written;
    if (written.contains(source) || written.contains(target)) return std::nullopt;
    unseen -= count_accesses({block[next]})[target];
  }
  return unseen == 0 ? std::optional(next) : std::nullopt;
}

/// A GPU needs copies between tiles to change their layout or memory. On a CPU, readers can use the source instead.
///
///   copy(scores, staged)
///   gemm(staged, v, sums)      ->      gemm(scores, v, sums)
struct ForwardCopies {
  static constexpr Contract contract{.name = "forward_copies", .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      AccessCounts counts = count_accesses(launch.body);
      return map_every_block(launch.body, [&](Block block) {
        for (size_t position = block.size(); position-- > 0;) {
          const std::optional<size_t> end = end_of_renaming(block, position, counts);
          if (!end) continue;
          const Copy copy = *block[position].as<Copy>();
          counts[copy.source.buffer] += counts[copy.target.buffer] - 2;
          block.erase(block.begin() + static_cast<int64_t>(position));
          for (size_t reader = position; reader + 1 < *end; ++reader)
            block[reader] = redirect({block[reader]}, copy.target.buffer, copy.source.buffer)[0];
        }
        return block;
      });
    });
  }
};

}  // namespace tile::detail::cpu
