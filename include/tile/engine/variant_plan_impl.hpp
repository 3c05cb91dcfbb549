// Which constants are open, the plan for them, and how the report shows it.
#pragma once

#include "tile/engine/cost/variant_planner.hpp"
#include "tile/engine/in_parallel.hpp"
#include "tile/engine/module.hpp"
#include "tile/engine/variant_plan.hpp"
#include "tile/ir/shape_sources.hpp"
#include "tile/support/stack.hpp"

namespace tile::detail {

inline Arguments placed_arguments(const Function& traced, const Arguments& arguments) {
  const size_t count = arguments.positional().size();
  return count == 0 || count == traced.parameters.size() ? arguments : with_every_place(traced, arguments);
}

inline bool is_settled_by_call(const Function& traced, const Variable& constant, const Arguments& placed) {
  const auto uses_it = [&](const Expr& value) { return uses(value, constant); };
  bool settled = any_of(placed.keywords(), [&](const Keyword& keyword) { return constant->name == keyword.name; });
  for (size_t i = 0; i < placed.positional().size(); ++i) {
    const Buffer& tensor = traced.parameters[i].tensor;
    settled = settled || (tensor && placed.positional()[i].tensor && any_of(tensor->shape, uses_it));
  }
  // Otherwise whether a call is valid would depend on the choice.
  for (const Requirement& requirement : traced.requirements) {
    if (!uses_it(requirement.condition)) continue;
    walk(requirement.condition, [&](const Expr& node) {
      settled = settled || (node->variable && place_of_constant(traced, node->variable) == traced.constants.size());
    });
  }
  return settled;
}

TILE_API OpenConstants open_constants(const Function& traced, const Arguments& arguments) {
  OpenConstants given{constant_values(traced, arguments), {}};
  if (traced.choices.empty()) return given;
  while (given.open.size() < given.values.size()) given.open.push_back(0);
  for (const Choice& choice : traced.choices) {
    for (const Candidate& candidate : choice) {
      for (const Constant& one : candidate) given.open[place_of_constant(traced, one.variable)] = 1;
    }
  }
  const Arguments placed = placed_arguments(traced, arguments);
  for (size_t i = 0; i < given.open.size(); ++i) {
    if (given.open[i] != 0 && is_settled_by_call(traced, traced.constants[i].variable, placed)) given.open[i] = 0;
  }
  return given;
}

/// With no candidate that works the defaults stand, and building them gives the reason.
TILE_API VariantPlan plan_variants(const Function& traced, const OpenConstants& given, const TargetMachine& machine,
                                   VariantCheck can_build, const List<MeasuredWinner>& winners) {
  if (stack_is_short()) return on_own_stack([&] { return plan_variants(traced, given, machine, can_build, winners); });
  VariantPlan as_declared{{given.defaults()}};
  if (!given.any()) return as_declared;
  return VariantPlanner(traced, modelled_candidates(traced, given, machine), winners)
      .plan(can_build)
      .value_or(as_declared);
}

TILE_API VariantPlan plan_lowerable_variants(const Function& traced, const OpenConstants& given,
                                             const TargetMachine& machine, const List<MeasuredWinner>& winners) {
  const auto can_build = [&](const List<ConstantValues>& variants) {
    return which_succeed(variants.size(), [&](size_t i) {
      lower_variant(specialized(traced, variants[i]), machine.target, Variant::Fast);
    });
  };
  return plan_variants(traced, given, machine, can_build, winners);
}

TILE_API Function specialized_for_call(const Function& traced, const Target& target, const Arguments& arguments) {
  const OpenConstants given = open_constants(traced, arguments);
  if (!given.any()) return specialized(traced, given.defaults());
  return specialized(traced,
                     plan_lowerable_variants(traced, given, {target}).variant_for(values_of_call(traced, arguments)));
}

TILE_API List<ConstantValues> ranked_candidates(const Function& traced, const OpenConstants& given,
                                                const TargetMachine& machine, std::span<const Bits> call) {
  List<std::pair<double, ConstantValues>> timed;
  for (const ModelledCandidate& one : modelled_candidates(traced, given, machine))
    timed.emplace_back(one.seconds(call), one.constants);
  sort_stably(timed, [](const auto& a, const auto& b) { return a.first < b.first; });
  List<ConstantValues> ranked;
  for (const auto& [seconds, constants] : timed) ranked.push_back(constants);
  return ranked;
}

TILE_API CallValues values_of_call(const Function& traced, const Arguments& arguments) {
  const Arguments placed = placed_arguments(traced, arguments);
  CallValues values = ample_call(traced);
  for (size_t slot = 0; slot < values.size(); ++slot) {
    const Variable& variable = variable_in(traced, slot);
    if (!variable) continue;
    if (slot < placed.positional().size()) {
      const Argument& scalar = placed.positional()[slot];
      values[slot] = exactly_as(traced, variable, scalar.scalar_type, scalar.scalar);
    } else if (const Optional<ShapeSource> source = agreed_source(traced, variable, placed);
               source && source->is_given(placed)) {
      values[slot] = to_bits(source->value(placed));
    }
  }
  return values;
}

TILE_API TimeEstimate estimate_call(const Function& specialized, const TargetMachine& machine,
                                    std::span<const Bits> call) {
  return CostModel(specialized, machine).at(call);
}

inline std::string describe_cost(const CostModel& model, const CallValues& call) {
  try {
    const TimeEstimate cost = model.at({call.data(), call.size()});
    return formatted("{:.1f} us, bound by {}", cost.seconds * 1e6, cost.bound);
  } catch (const Error&) {
    return "unknown";
  }
}

TILE_API std::string describe_estimates(const Function& specialized, const TargetMachine& machine) {
  if (stack_is_short()) return on_own_stack([&] { return describe_estimates(specialized, machine); });
  const CostModel model(specialized, machine);
  CallValues call = ample_call(specialized);
  List<size_t> slots;
  for (size_t slot = 0; slot < call.size(); ++slot) {
    const Variable& variable = variable_in(specialized, slot);
    if (variable && variable != specialized.sm_count && is_integer(variable->type) && model.depends_on(variable))
      slots.push_back(slot);
  }
  std::string text = "\nEstimated time\n";
  if (slots.empty()) return text + "  " + describe_cost(model, call) + "\n";
  for (const int64_t size : {16, 256, 4096}) {
    for (const size_t slot : slots) call[slot] = to_bits(size);
    const auto spell = [&](size_t slot) { return formatted("{} = {}", variable_in(specialized, slot)->name, size); };
    text += formatted("  at {}: {}\n", join(slots, ", ", spell), describe_cost(model, call));
  }
  return text;
}

TILE_API std::string describe_plan(const Function& traced, const VariantPlan& plan, const TargetMachine& machine) {
  if (stack_is_short()) return on_own_stack([&] { return describe_plan(traced, plan, machine); });
  List<size_t> chosen;
  for (size_t i = 0; i < traced.constants.size(); ++i) {
    const auto has_it = [&](const Candidate& candidate) {
      return any_of(candidate, [&](const Constant& one) { return one.variable == traced.constants[i].variable; });
    };
    if (any_of(traced.choices, [&](const Choice& choice) { return any_of(choice, has_it); })) chosen.push_back(i);
  }
  std::string text = "\nVariants\n";
  List<CostModel> models;
  for (const ConstantValues& constants : plan.variants) {
    text += formatted("  {}: {}\n", models.size(), join(chosen, " ", [&](size_t i) {
                        const Variable& variable = traced.constants[i].variable;
                        return variable->name + "=" + to_script(literal(variable->type, constants[i]));
                      }));
    models.emplace_back(specialize_constants(traced, constants), machine);
  }
  text += "\nThe variant of each call, and its estimated time at the last value that is named\n";
  CallValues call = ample_call(traced);
  for (size_t cell = 0; cell < plan.rule.table.size(); ++cell) {
    const List<size_t> ranges = plan.rule.ranges_of(cell);
    List<std::string> conditions;
    for (size_t i = 0; i < ranges.size(); ++i) {
      const VariantRule::Axis& axis = plan.rule.axes[i];
      const bool is_last = ranges[i] == axis.ends.size();
      const int64_t value = is_last ? axis.ends.back() + 1 : axis.ends[ranges[i]];
      call[axis.slot] = to_bits(value);
      conditions.push_back(formatted("{} {} {}", variable_in(traced, axis.slot)->name, is_last ? "from" : "to", value));
    }
    const size_t variant = plan.rule.table[cell];
    text += formatted("  {}: variant {}, {}\n", conditions.empty() ? "always" : join(conditions, ", "), variant,
                      describe_cost(models[variant], call));
  }
  return text;
}

}  // namespace tile::detail
