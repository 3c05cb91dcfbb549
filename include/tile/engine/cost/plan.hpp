// What the planning of variants starts from, and what it gives.
#pragma once

#include <algorithm>

#include "tile/ir/binding.hpp"
#include "tile/ir/variant_rule.hpp"
#include "tile/target/pass_context.hpp"

namespace tile::detail {

/// What the cost model knows of where a kernel will run.
struct TargetMachine {
  Target target;
  int64_t processors = 0;  // multiprocessors or cores; 0 for the architecture's usual number
};

/// One value for each of a kernel's constants.
using ConstantValues = List<Bits>;

/// What a caller has fixed. The `open` constants have their defaults.
struct OpenConstants {
  CallValues values;
  CallValues open;  // per constant, 1 or 0

  bool any() const { return std::find(open.begin(), open.end(), Bits{1}) != open.end(); }
  ConstantValues defaults() const { return {values.begin(), values.end()}; }
  bool operator<(const OpenConstants& other) const {
    return values < other.values || (!(other.values < values) && open < other.open);
  }
};

struct VariantPlan {
  List<ConstantValues> variants;  // the first is for the largest calls
  VariantRule rule{};

  const ConstantValues& variant_for(const CallValues& call) const {
    return variants[rule.pick([&](size_t axis) { return as_integer(call[rule.axes[axis].slot]); })];
  }
};

/// A call for which measurements have found better than the model.
struct MeasuredWinner {
  CallValues call;
  ConstantValues constants;
};

/// `can_build` gets the variants that are about to be chosen, and says of each whether it lowers.
using VariantCheck = FunctionRef<List<bool>(const List<ConstantValues>&)>;

}  // namespace tile::detail
