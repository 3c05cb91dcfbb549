// Ties a function to its target, and decides which calls its code will serve.
#pragma once

#include "tile/analysis/row_alignment.hpp"
#include "tile/arith/context.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// The fast variant takes a dynamic extent to be at most this, which leaves room to add tile offsets in 32 bits.
inline constexpr int64_t fast_extent_limit = int64_t{1} << 30;

/// The same for sm_count().
inline constexpr int64_t fast_sm_count_limit = 4096;

inline void add_assumption(Function& function, const Expr& condition) {
  if (!any_of(function.assumptions, [&](const Expr& known) { return same(known, condition); }))
    function.assumptions.push_back(condition);
}

/// Lets the loop count its tiles in 32 bits, if a call can test that they are so few.
inline void assume_few_tiles(Function& function, PersistentFor& loop) {
  const Expr tiles = loop.rows * loop.columns;
  bool known_at_the_call = !tiles->reads_memory;
  walk(tiles, [&](const Expr& part) {
    known_at_the_call =
        known_at_the_call && (!part->variable || std::ranges::count(function.dynamic, part->variable) > 0);
  });
  if (is_literal(tiles) || !known_at_the_call) return;
  // The extents' limits mostly settle it, and then no call need test it.
  if (const Expr few = less_equal(tiles, PersistentFor::few_tiles); !analyzer_for(function).proves(few))
    add_assumption(function, few);
  loop.few = true;
}

/// Records the target, and what the variant assumes of a call, if the target's code gains from assuming.
///
///   kernel(A: half[m, n])     becomes     kernel(A: half[m, n]), with A aligned, 1 <= m, n <= 2^30 and n % 8 == 0
struct BindTarget {
  static constexpr Contract contract{.name = "bind_target", .needs = Form::Bytes, .gives = Form::Bound};

  static Function run(Function function, const Target& target, const Capabilities& capabilities) {
    function.target = target;
    for (Parameter& parameter : function.parameters) parameter.typical = {};
    if (!capabilities.has_fast_variant || function.variant == Variant::General) return function;

    function.aligned_tensors = true;
    const auto assume = [&](const Expr& condition) { add_assumption(function, condition); };
    for (const Variable& variable : function.dynamic)
      assume(both(less_equal(1, variable),
                  less_equal(variable, variable == function.sm_count ? fast_sm_count_limit : fast_extent_limit)));
    for (const DynamicPitch& pitch : dynamic_pitches(function)) {
      if (const int64_t multiple = assumed_multiple(function.variant, pitch); multiple > 1)
        assume(equal(floor_mod(pitch.elements, multiple), 0));
    }
    function.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
      if (!stmt.is<PersistentFor>()) return {stmt};
      PersistentFor loop = *stmt.as<PersistentFor>();
      assume_few_tiles(function, loop);
      return {loop};
    });
    return function;
  }
};

}  // namespace tile::detail
