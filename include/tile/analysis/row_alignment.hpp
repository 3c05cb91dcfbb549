// What each variant assumes of rows whose pitch a call gives. One odd extent then slows only the tensors that have it.
#pragma once

#include <algorithm>

#include "tile/ir/build.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Whether `block` only reads single elements of the tensor, as of a table of pages: one for the whole block, or one
/// for a run of a loop's iterations. No vector or box is then read from it.
inline bool only_looks_up(const Block& block, const Buffer& tensor, bool per_thread = false) {
  bool only = true;
  for (const Stmt& stmt : block) {
    for_own_accesses(stmt, [&](const Access& access, Use use) {
      if (access.buffer != tensor) return;
      only = only && use == Use::Read && KindList<Let, Store, Branch, For>::holds(stmt) &&
             (!per_thread || is_division(access.indices.back()->op));
    });
    const bool spreads = per_thread || KindList<ParallelFor, PerThread>::holds(stmt);
    for_blocks(stmt, [&](const Block& inner) { only = only && only_looks_up(inner, tensor, spreads); });
  }
  return only;
}

struct DynamicPitch {
  Expr elements;
  int64_t element_bits;
  bool of_operand;  // a pipelined loop reads the tensor
};

/// Of the tensors that could move in vectors or boxes.
inline List<DynamicPitch> dynamic_pitches(const Function& function) {
  BufferSet operands;
  walk(function.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::Pipelined) return;
    for_accesses(loop->body, [&](const Access& access, Use use) {
      if (use == Use::Read) operands.insert(access.buffer);
    });
  });
  List<DynamicPitch> found;
  for (const Parameter& parameter : function.parameters) {
    const Buffer& tensor = parameter.tensor;
    if (!tensor || tensor->shape.size() < 2) continue;
    if (!tensor->strides.empty() && !is_literal(tensor->strides.back(), 1)) continue;
    if (tensor->type == DType::Int32 && only_looks_up(function.body, tensor)) continue;
    for (const Expr& pitch : tensor->strides.empty() ? Exprs{tensor->shape.back()} : tensor->strides) {
      if (!is_literal(pitch)) found.push_back({pitch, bits_of(tensor->type), operands.contains(tensor)});
    }
  }
  return found;
}

/// How many elements the variant takes the pitch to be a multiple of.
inline int64_t assumed_multiple(Variant variant, const DynamicPitch& pitch) {
  constexpr int64_t word_bytes = 4;  // the least that an asynchronous copy moves
  int64_t bytes = 0;
  if (variant == Variant::Fast || (variant == Variant::AlignedOperands && pitch.of_operand))
    bytes = widest_access_bytes;
  if (variant == Variant::WordOperands && pitch.of_operand) bytes = word_bytes;
  return std::max<int64_t>(8 * bytes / pitch.element_bits, 1);
}

/// The variants of a specialised kernel, in the order in which a call tries them. Each assumes less than the one
/// before.
inline List<Variant> variants_to_try(const Function& specialized) {
  const List<DynamicPitch> pitches = dynamic_pitches(specialized);
  // Tensors may have the same pitch, and what is assumed for one then holds for all.
  const auto multiples_in = [&](Variant variant) {
    List<int64_t> multiples;
    for (const DynamicPitch& pitch : pitches) {
      int64_t& most = multiples.emplace_back(1);
      for (const DynamicPitch& other : pitches) {
        if (same(other.elements, pitch.elements)) most = std::max(most, assumed_multiple(variant, other));
      }
    }
    return multiples;
  };
  List<Variant> variants{Variant::Fast};
  for (const Variant next : {Variant::AlignedOperands, Variant::WordOperands, Variant::AnyRows}) {
    const bool differs = multiples_in(next) != multiples_in(variants.back());
    if (differs) variants.push_back(next);
    if (!differs && variants.size() > 1) variants.back() = next;
  }
  variants.push_back(Variant::General);
  return variants;
}

}  // namespace tile::detail
