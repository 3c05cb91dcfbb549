// Lowering the variant that one call runs, where no other is wanted.
#pragma once

#include "tile/analysis/row_alignment.hpp"
#include "tile/engine/module.hpp"
#include "tile/ir/binding.hpp"

namespace tile::detail {

inline Module lower_for_call(const Function& specialized, const Target& target, const Call& call) {
  const List<Variant> variants = variants_to_try(specialized);
  for (const Variant* variant = variants.begin();; ++variant) {
    Module lowered = lower_variant(specialized, target, *variant);
    if (*variant == Variant::General || can_run(ir_of(lowered), call)) return lowered;
  }
}

}  // namespace tile::detail
