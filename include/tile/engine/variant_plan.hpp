// Constants that the compiler chooses: which few variants of a kernel to build, and which one each call takes.
#pragma once

#include <span>

#include "tile/engine/cost/plan.hpp"
#include "tile/engine/cost/workload.hpp"

namespace tile::detail {

/// A constant with candidates is open, unless a keyword or a tensor gives it, it shapes a Workspace that the call
/// passes, or a requirement ties it to the call. `arguments` holds either the positional arguments of a call or none.
TILE_API OpenConstants open_constants(const Function& traced, const Arguments& arguments);

/// The few variants that serve all calls best, by the cost model.
TILE_API VariantPlan plan_variants(const Function& traced, const OpenConstants& given, const TargetMachine& machine,
                                   VariantCheck can_build, const List<MeasuredWinner>& winners = {});
/// With each variant lowered once, to check it.
TILE_API VariantPlan plan_lowerable_variants(const Function& traced, const OpenConstants& given,
                                             const TargetMachine& machine, const List<MeasuredWinner>& winners = {});
/// The kernel with the constants that this call gets.
TILE_API Function specialized_for_call(const Function& traced, const Target& target, const Arguments& arguments);

/// The open ones among `constants`. The names are those in `traced`.
inline std::vector<Keyword> open_keywords(const Function& traced, const OpenConstants& given,
                                          const ConstantValues& constants) {
  std::vector<Keyword> keywords;
  for (size_t i = 0; i < given.open.size(); ++i) {
    if (given.open[i] == 0) continue;
    Keyword& keyword = keywords.emplace_back(traced.constants[i].variable->name.c_str(), 0);
    keyword.type = traced.constants[i].variable->type;
    keyword.bits = constants[i];
  }
  return keywords;
}

/// Every candidate that fits the machine, the quickest for this call first.
TILE_API List<ConstantValues> ranked_candidates(const Function& traced, const OpenConstants& given,
                                                const TargetMachine& machine, std::span<const Bits> call);

/// The scalars and dynamic extents in `arguments`, in the order of a Call's values, and 0 for each tensor.
TILE_API CallValues values_of_call(const Function& traced, const Arguments& arguments);

TILE_API TimeEstimate estimate_call(const Function& specialized, const TargetMachine& machine,
                                    std::span<const Bits> call);

/// The report's sections on the estimated time, and on the variants if there is a choice.
TILE_API std::string describe_estimates(const Function& specialized, const TargetMachine& machine);
TILE_API std::string describe_plan(const Function& traced, const VariantPlan& plan, const TargetMachine& machine);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/engine/variant_plan_impl.hpp"
#endif
