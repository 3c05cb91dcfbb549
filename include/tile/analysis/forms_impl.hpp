// The verifier's rules for each stage: what each form asks of a statement.
#pragma once

#include "tile/analysis/forms.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

inline bool has_literal_sizes(const Stmt& stmt) {
  if (const auto* launch = stmt.as<Launch>()) return is_literal(launch->threads);
  const auto* tile = stmt.as<Allocate>();
  return tile == nullptr || all_of(tile->buffer->shape, [](const Expr& extent) { return is_literal(extent); });
}

inline bool has_flat_accesses(const Stmt& stmt) {
  if (KindList<TensorLoad, TensorStore>::holds(stmt)) return true;  // a tensor map takes coordinates
  bool flat = true;
  for_own_accesses(
      stmt, [&](const Access& access, Use use) { flat = flat && (use == Use::Name || access.indices.size() <= 1); });
  return flat;
}

inline const Allocate* allocation_in(Scope scope, const Stmt& stmt) {
  const auto* tile = stmt.as<Allocate>();
  return tile != nullptr && tile->buffer->scope == scope ? tile : nullptr;
}

/// The rule of `form`, if `stmt` breaks it.
inline const char* broken_rule(Form form, const Stmt& stmt) {
  const auto unless = [](bool holds, const char* rule) { return holds ? nullptr : rule; };
  switch (form) {
    case Form::Specialized: return unless(has_literal_sizes(stmt), "thread counts and tiles' extents are literals");
    case Form::Unscheduled:
      return unless(!KindList<Named, Schedule, PersistentFor>::holds(stmt),
                    "no schedule, id or Persistent loop is left");
    case Form::PlannedGemms:
      return unless(!stmt.is<Gemm>() || stmt.as<Gemm>()->plan.scope != MmaScope::Unchosen,
                    "each gemm has its instruction");
    case Form::FragmentLayouts: {
      const Allocate* tile = allocation_in(Scope::Fragment, stmt);
      return unless(tile == nullptr || tile->fragment.has_value(), "each fragment has a layout");
    }
    case Form::NoTileOperations: return unless(!TileOperations::holds(stmt), "no tile operation is left");
    case Form::NoParallelLoops: return unless(!stmt.is<ParallelFor>(), "no Parallel loop is left");
    case Form::Packed: {
      const Allocate* tile = allocation_in(Scope::Shared, stmt);
      return unless(tile == nullptr || tile->offset >= 0, "each shared tile has an offset");
    }
    case Form::NoRoles: return unless(!stmt.is<Role>(), "no role is left");
    case Form::Flat: return unless(has_flat_accesses(stmt), "an access has one offset");
    case Form::FlatGrid:
      return unless(!stmt.is<Launch>() || stmt.as<Launch>()->blocks.size() == 1, "a block has one number");
    default: return nullptr;
  }
}

TILE_API List<Breach> find_breaches(const Function& function, Form forms) {
  List<Breach> breaches;
  walk(function.body, [&](const Stmt& stmt) {
    for (auto left = static_cast<uint32_t>(forms); left != 0; left &= left - 1) {
      const auto form = static_cast<Form>(left & -left);
      const char* rule = broken_rule(form, stmt);
      if (rule == nullptr) continue;
      breaches.push_back({form, rule, stmt});
      forms = without(forms, form);
    }
  });
  return breaches;
}

}  // namespace tile::detail
