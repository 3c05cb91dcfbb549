// The candidates that a kernel's choices leave, once the caller has fixed some constants.
#pragma once

#include "tile/engine/cost/cost_model.hpp"
#include "tile/passes/specialize.hpp"

namespace tile::detail {

inline size_t place_of_constant(const Function& traced, const Variable& variable) {
  const auto* found = find_if(traced.constants, [&](const Constant& one) { return one.variable == variable; });
  return static_cast<size_t>(found - traced.constants.begin());
}

/// A choice's candidates that agree best with what is fixed, since the rest of their values suit that.
inline Choice agreeing_candidates(const Function& traced, const Choice& choice, const OpenConstants& given) {
  Set<Variable> named;
  for (const Candidate& candidate : choice) {
    for (const Constant& one : candidate) named.insert(one.variable);
  }
  const auto disagreements = [&](const Candidate& candidate) {
    return count_if(named, [&](const Variable& variable) {
      const size_t place = place_of_constant(traced, variable);
      const auto* own = find_if(candidate, [&](const Constant& one) { return one.variable == variable; });
      const Expr& value = own != candidate.end() ? own->value : traced.constants[place].value;
      return given.open[place] == 0 && value.defined() && value->bits != given.values[place];
    });
  };
  int64_t fewest = INT64_MAX;
  for (const Candidate& candidate : choice) fewest = std::min(fewest, disagreements(candidate));
  Choice kept = choice;
  kept.erase_if([&](const Candidate& candidate) { return disagreements(candidate) > fewest; });
  return kept;
}

/// Every way to take one candidate of each choice, after the defaults.
inline List<ConstantValues> combined_candidates(const Function& traced, const OpenConstants& given) {
  constexpr size_t most = 10000;
  List<ConstantValues> all{given.defaults()};
  for (const Choice& choice : traced.choices) {
    const Choice candidates = agreeing_candidates(traced, choice, given);
    if (all.size() * candidates.size() > most)
      fail(traced.location, "`{}` has over {} candidates. List those that go together in one choice", traced.name,
           most);
    List<ConstantValues> longer;
    for (const ConstantValues& start : all) {
      for (const Candidate& candidate : candidates) {
        ConstantValues& values = longer.emplace_back(start);
        for (const Constant& one : candidate) {
          const size_t place = place_of_constant(traced, one.variable);
          if (given.open[place] != 0) values[place] = one.value->bits;
        }
      }
    }
    all = std::move(longer);
  }
  List<ConstantValues> distinct{given.defaults()};
  for (const ConstantValues& values : all) {
    if (find_item(distinct, values) == distinct.end()) distinct.push_back(values);
  }
  return distinct;
}

struct ModelledCandidate {
  ConstantValues constants;
  CostModel model;
  double handicap = 1;

  /// Infinite if the kernel's own arithmetic has no value for this call.
  double seconds(std::span<const Bits> call) const {
    try {
      return handicap * model.at(call).seconds;
    } catch (const Error&) {
      return INFINITY;
    }
  }
};

/// Those that meet the kernel's requirements and fit the machine.
inline List<ModelledCandidate> modelled_candidates(const Function& traced, const OpenConstants& given,
                                                   const TargetMachine& machine) {
  // A model that is not fitted is rough, and must promise much for a candidate to be preferred to the author's
  // defaults.
  constexpr double doubt = 1.3;
  List<ModelledCandidate> modelled;
  for (const ConstantValues& constants : combined_candidates(traced, given)) {
    try {
      CostModel model(specialize_constants(traced, constants), machine);
      const bool trusted = model.is_fitted() || constants == given.defaults();
      if (model.fits()) modelled.push_back({constants, std::move(model), trusted ? 1 : doubt});
    } catch (const Error&) {
      continue;
    }
  }
  return modelled;
}

}  // namespace tile::detail
