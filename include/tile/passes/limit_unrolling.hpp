// Keeps loop unrolling within what the next compiler handles in seconds.
#pragma once

#include "tile/ir/build.hpp"
#include "tile/ir/visit.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// The most statements that one loop may unroll to. Beyond it a fragment lives in local memory, and is still right.
inline constexpr int64_t unroll_limit = 4096;
/// The same for a loop over an array that is in local memory whether it is unrolled or not.
inline constexpr int64_t spilled_unroll_limit = 64;

/// The loops that are marked for unrolling, or all that the next compiler could unroll unasked.
enum class Unrolling : uint8_t { Marked, Possible };

/// In statements, counted only as far as any limit needs.
inline int64_t unrolled_size(const Block& block, Unrolling which) {
  int64_t size = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    const bool unrolls = loop != nullptr && is_literal(loop->extent) &&
                         (which == Unrolling::Possible || loop->kind == LoopKind::Unrolled);
    const int64_t copies = unrolls ? std::clamp<int64_t>(integer_of(loop->extent), 0, unroll_limit + 1) : 1;
    int64_t inner_size = 0;
    for_blocks(stmt, [&](const Block& inner) { inner_size += unrolled_size(inner, which); });
    size += copies * std::max<int64_t>(inner_size, 1);
  }
  return std::min(size, unroll_limit + 1);
}

/// Whether it uses an array that is too large for the registers. Unrolling cannot keep that out of memory, and would
/// only take the next compiler minutes.
inline bool uses_spilled_array(const Block& block, int64_t largest) {
  bool found = false;
  for_accesses(block, [&](const Access& access, Use) {
    const BufferNode& array = *access.buffer;
    found = found || (array.scope == Scope::Local && product(integers_of(array.shape)) > largest);
  });
  return found;
}

/// Decides which loops the printer marks for unrolling. Leaving the copying itself to the C or CUDA compiler keeps the
/// source short and lowering quick.
///
///   unrolled for i < 8192: ...     becomes     for i < 8192: ...
struct LimitUnrolling {
  static constexpr Contract contract{.name = "limit_unrolling", .needs = Form::Flat};

  static Function run(Function function, const Capabilities& target) {
    const std::optional<int64_t> largest = target.largest_register_array;
    function.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
      const auto* loop = stmt.as<For>();
      if (loop == nullptr || loop->kind == LoopKind::Serial) return {stmt};
      const auto fits = [&](int64_t limit, Unrolling which) {
        return integer_of(loop->extent) <= limit / std::max<int64_t>(unrolled_size(loop->body, which), 1);
      };
      const bool unrolls =
          loop->kind == LoopKind::Unrolled && is_literal(loop->extent) && fits(unroll_limit, Unrolling::Marked) &&
          (!largest || fits(spilled_unroll_limit, Unrolling::Possible) || !uses_spilled_array(loop->body, *largest));
      return {For{loop->variable, loop->extent, loop->body, unrolls ? LoopKind::Unrolled : LoopKind::Serial}};
    });
    return function;
  }
};

}  // namespace tile::detail
