// The forms that a function takes on its way through the compiler. A pass states which it needs and which it gives, and
// each stage is a set of them.
#pragma once

#include <array>
#include "tile/ir/function.hpp"

namespace tile::detail {

enum class Form : uint32_t {
  None = 0,
  Specialized = 1U << 0U,
  Simplifiable = 1U << 1U,  // indices have 64 bits, and no code runs under a mask
  Bytes = 1U << 2U,         // 4-bit elements are reached through the bytes that hold them
  Bound = 1U << 3U,
  PlainLoops = 1U << 4U,  // as legalize_frontend leaves them
  Unscheduled = 1U << 5U,
  PlannedGemms = 1U << 6U,
  FragmentLayouts = 1U << 7U,
  HeldFragments = 1U << 8U,  // a thread uses only the elements that it holds
  SharedLayouts = 1U << 9U,  // of the tiles that the kernel declares; later ones are row-major
  NoTileOperations = 1U << 10U,
  NoParallelLoops = 1U << 11U,
  Guarded = 1U << 12U,  // no access leaves its tensor
  Packed = 1U << 13U,
  Synchronized = 1U << 14U,  // every barrier and fence is in place
  NoRoles = 1U << 15U,
  Flat = 1U << 16U,
  FlatGrid = 1U << 17U,
};

constexpr Form operator|(Form a, Form b) {
  return static_cast<Form>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}
constexpr Form without(Form forms, Form removed) {
  return static_cast<Form>(static_cast<uint32_t>(forms) & ~static_cast<uint32_t>(removed));
}
constexpr bool includes(Form all, Form some) { return without(some, all) == Form::None; }

/// What every target's IR has at a stage.
constexpr Form forms_of(Stage stage) {
  constexpr Form specialized = Form::Specialized | Form::Simplifiable;
  constexpr Form legalized = specialized | Form::Bytes | Form::Bound | Form::PlainLoops | Form::Unscheduled |
                             Form::NoTileOperations | Form::Guarded;
  constexpr Form optimized = without(legalized, Form::Simplifiable) | Form::NoParallelLoops | Form::Packed |
                             Form::NoRoles | Form::Flat | Form::FlatGrid;
  return std::array{Form::None, specialized, legalized, optimized}[static_cast<size_t>(stage)];
}

/// A statement that does not have a form.
struct Breach {
  Form form;
  const char* rule;
  Stmt stmt;
};

/// The first breach of each of `forms`. Those that no statement shows by itself, which have a comment above, only order
/// the passes.
TILE_API List<Breach> find_breaches(const Function& function, Form forms);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/analysis/forms_impl.hpp"
#endif
