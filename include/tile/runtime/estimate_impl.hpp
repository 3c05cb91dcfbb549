#pragma once

#include "tile/runtime/estimate.hpp"
#include "tile/runtime/measured_winners.hpp"
#include "tile/support/stack.hpp"

namespace tile {

TILE_API std::string describe(const Configuration& constants) {
  return detail::join(constants, " ", [](const Keyword& keyword) {
    if (detail::is_float(keyword.type))
      return detail::formatted("{}={}", keyword.name, detail::to_double(keyword.type, keyword.bits));
    return detail::formatted("{}={}", keyword.name, detail::as_integer(keyword.bits));
  });
}

TILE_API Estimate detail::estimate_of(const PrimFunc& kernel, const Target& target, const Arguments& arguments) {
  if (stack_is_short()) return on_own_stack([&] { return estimate_of(kernel, target, arguments); });
  const Function& traced = function_of(kernel);
  Arguments constants = Arguments().with_positional(arguments.positional());
  Map<size_t, Bits> named;
  for (const Keyword& keyword : arguments.keywords()) {
    const size_t slots = arguments.positional().empty() ? traced.parameters.size() + traced.dynamic.size() : 0;
    size_t slot = 0;
    while (slot < slots && !(variable_in(traced, slot) && variable_in(traced, slot)->name == keyword.name)) ++slot;
    if (slot < slots) named[slot] = exactly_as(traced, variable_in(traced, slot), keyword.type, keyword.bits);
    if (slot == slots) constants.add(keyword);
  }
  const OpenConstants given = open_constants(traced, constants);
  CallValues call = values_of_call(traced, constants);
  for (const auto& [slot, value] : named) {
    if (slot >= traced.parameters.size() && as_integer(value) < 0)
      fail({}, "the extent `{}` cannot be {}", variable_in(traced, slot)->name, as_integer(value));
    call[slot] = value;
  }
  for (const Variable& extent : arguments.positional().empty() ? traced.dynamic : List<Variable>()) {
    if (extent != traced.sm_count && !named.contains(slot_of(traced, extent)))
      fail({}, "an estimate of `{0}` needs `{1}`. Pass the tensors, or set<\"{1}\">(value)", traced.name, extent->name);
  }

  const TargetMachine machine = machine_for(target);
  const bool is_local = given.any() && !target.has_explicit_architecture();
  const VariantPlan plan = plan_lowerable_variants(
      traced, given, machine, is_local ? measured_winners(traced, given, machine) : List<MeasuredWinner>());
  const ConstantValues& chosen = plan.variant_for(call);
  const TimeEstimate cost = estimate_call(specialized(traced, chosen), machine, {call.data(), call.size()});
  return {cost.seconds, cost.bound, open_keywords(traced, given, chosen)};
}

}  // namespace tile
