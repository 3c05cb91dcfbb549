// Estimates every candidate on a grid of calls, and keeps the few that between them come closest to the best
// everywhere.
#pragma once

#include "tile/engine/cost/candidates.hpp"

namespace tile::detail {

/// The values of a call whose size is not in question: large enough that no tensor limits the traffic.
inline CallValues ample_call(const Function& function) {
  constexpr double ample = 1 << 20;
  constexpr double modest = 64;  // which any type of scalar holds
  CallValues values;
  for (const Parameter& parameter : function.parameters)
    values.push_back(parameter.scalar ? number(parameter.scalar->type, modest)->bits : 0);
  for (const Variable& extent : function.dynamic) values.push_back(number(extent->type, ample)->bits);
  return values;
}

class VariantPlanner {
 public:
  VariantPlanner(const Function& traced, List<ModelledCandidate> candidates, const List<MeasuredWinner>& winners)
      : candidates_(std::move(candidates)), usable_(candidates_.size(), true) {
    lay_out_grid(traced);
    CallValues call = ample_call(traced);
    for (size_t cell = 0; cell < grid_.table.size(); ++cell) {
      const List<size_t> ranges = grid_.ranges_of(cell);
      double weight = 1;
      for (size_t axis = 0; axis < ranges.size(); ++axis) {
        call[grid_.axes[axis].slot] = to_bits(ladder_[ranges[axis]]);
        weight *= weight_of(ranges[axis]);
      }
      List<double> seconds;
      for (const ModelledCandidate& candidate : candidates_)
        seconds.push_back(std::clamp(candidate.seconds({call.data(), call.size()}), 1e-12, 1e30));
      cells_.push_back({weight, losses_of(seconds)});
    }
    for (const MeasuredWinner& winner : winners) {
      const auto* found = find_if(candidates_, [&](const auto& one) { return one.constants == winner.constants; });
      const size_t cell = grid_.cell([&](size_t axis) { return as_integer(winner.call[grid_.axes[axis].slot]); });
      if (found != candidates_.end()) cells_[cell].measured = static_cast<size_t>(found - candidates_.begin());
    }
  }

  /// Nothing if no candidate can be built.
  Optional<VariantPlan> plan(VariantCheck can_build) {
    while (find_item(usable_, true) != usable_.end()) {
      const List<size_t> chosen = select();
      VariantPlan plan = plan_of(chosen);
      const List<bool> built = can_build(plan.variants);
      if (find_item(built, false) == built.end()) return plan;
      for (size_t i = 0; i < candidates_.size(); ++i) {
        const auto* found = find_item(plan.variants, candidates_[i].constants);
        if (found != plan.variants.end() && !built[static_cast<size_t>(found - plan.variants.begin())])
          usable_[i] = false;
      }
    }
    return std::nullopt;
  }

 private:
  struct Cell {
    double weight;
    List<double> losses;  // of each candidate
    Optional<size_t> measured{};
  };

  static constexpr size_t most_variants = 24;
  static constexpr double least_gain = 0.0004;  // of the mean time, for which one more variant is built
  static constexpr double most_estimates = 60'000;
  static constexpr int64_t usual_extent = 8192;  // larger ones are rare, and their last wave matters little
  static constexpr int64_t largest_extent = int64_t{1} << 28;

  /// The ends of the ranges. Tiles are multiples of 8, and large ones of 64. The finest ladder has a range for each
  /// count of the latter, and for each size of the former where a few cover the extent. Coarser ones grow by a factor.
  static List<int64_t> ladder(int coarseness) {
    List<int64_t> ends{1};
    while (ends.back() < largest_extent) {
      const int64_t last = ends.back();
      const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(last)));
      const int64_t finest = std::min(octave / 4, std::clamp<int64_t>(octave / 32, 8, 64));
      const int64_t step = last >= 4 * usual_extent ? last * (coarseness == 0 ? 1 : 31)
                           : coarseness == 0        ? (last < usual_extent ? finest : octave / 4)
                           : coarseness == 1        ? octave / 2
                                                    : (last << (coarseness - 1)) - last;
      ends.push_back(last + std::max<int64_t>(step, 1));
    }
    return ends;
  }

  /// The logarithm of each time over the best, and more than that for a large one, which a user would notice.
  static List<double> losses_of(const List<double>& seconds) {
    constexpr double noticed = 0.1;
    const double best = *std::min_element(seconds.begin(), seconds.end());
    List<double> losses;
    for (const double one : seconds) {
      const double loss = std::log(one / best);
      losses.push_back(loss + std::min(loss * loss, 1.0) / noticed);
    }
    return losses;
  }

  /// Extents are taken to be uniform in their logarithm.
  double weight_of(size_t range) const {
    constexpr double rare = 0.05;
    const double octaves =
        range == 0 ? 1 : std::log2(static_cast<double>(ladder_[range]) / static_cast<double>(ladder_[range - 1]));
    return ladder_[range] > usual_extent ? octaves * rare : octaves;
  }

  void lay_out_grid(const Function& traced) {
    constexpr size_t most_axes = 6;
    for (size_t slot = traced.parameters.size() + traced.dynamic.size(); slot-- > 0;) {
      const Variable& variable = variable_in(traced, slot);
      if (!variable || variable == traced.sm_count || !is_integer(variable->type) || grid_.axes.size() == most_axes)
        continue;
      if (any_of(candidates_, [&](const ModelledCandidate& one) { return one.model.depends_on(variable); }))
        grid_.axes.insert(grid_.axes.begin(), {slot, {}});
    }
    const auto cells = [&] {
      return std::pow(static_cast<double>(ladder_.size()), static_cast<double>(grid_.axes.size()));
    };
    constexpr int coarsest = 16;
    int coarseness = 0;
    do ladder_ = ladder(coarseness);
    while (cells() * static_cast<double>(candidates_.size()) > most_estimates && ++coarseness <= coarsest);
    for (VariantRule::Axis& axis : grid_.axes) axis.ends = {ladder_.begin(), ladder_.end() - 1};
    grid_.table.assign(static_cast<size_t>(std::lround(cells())), 0);
  }

  static size_t best_in(const Cell& cell, const List<size_t>& chosen) {
    if (cell.measured && find_item(chosen, *cell.measured) != chosen.end()) return *cell.measured;
    return *std::min_element(chosen.begin(), chosen.end(),
                             [&](size_t a, size_t b) { return cell.losses[a] < cell.losses[b]; });
  }

  /// The candidate that lowers the mean loss most, beside those `chosen`, and by how much.
  std::pair<size_t, double> best_addition(const List<size_t>& chosen) const {
    constexpr double unserved = 1000;
    List<double> gains(candidates_.size(), 0);
    double weights = 0;
    for (const Cell& cell : cells_) {
      const double present = chosen.empty() ? unserved : cell.losses[best_in(cell, chosen)];
      for (size_t i = 0; i < gains.size(); ++i) gains[i] += cell.weight * std::max(present - cell.losses[i], 0.0);
      weights += cell.weight;
    }
    for (size_t i = 0; i < gains.size(); ++i)
      gains[i] = usable_[i] && find_item(chosen, i) == chosen.end() ? gains[i] : -1;
    const auto* best = std::max_element(gains.begin(), gains.end());
    return {static_cast<size_t>(best - gains.begin()), *best / weights};
  }

  /// Greedily, and then once more for each, since an early compromise may have lost its use.
  List<size_t> select() const {
    List<size_t> chosen;
    for (const Cell& cell : cells_) {
      if (cell.measured && usable_[*cell.measured] && find_item(chosen, *cell.measured) == chosen.end())
        chosen.push_back(*cell.measured);
    }
    const size_t measured = chosen.size();
    const auto add_one = [&] {
      const auto [candidate, gain] = best_addition(chosen);
      if (gain >= least_gain) chosen.push_back(candidate);
      return gain >= least_gain;
    };
    while (chosen.size() < measured + most_variants && add_one()) continue;
    for (size_t left = chosen.size() - measured; left > 0; --left) {
      chosen.erase(chosen.begin() + static_cast<int64_t>(measured));
      add_one();
    }
    return chosen;
  }

  VariantPlan plan_of(const List<size_t>& chosen) const {
    VariantPlan plan{{}, grid_};
    for (size_t cell = cells_.size(); cell-- > 0;) {
      const ConstantValues& best = candidates_[best_in(cells_[cell], chosen)].constants;
      plan.rule.table[cell] = static_cast<size_t>(find_item(plan.variants, best) - plan.variants.begin());
      if (plan.rule.table[cell] == plan.variants.size()) plan.variants.push_back(best);
    }
    plan.rule.compact();
    return plan;
  }

  List<ModelledCandidate> candidates_;
  List<bool> usable_;
  List<int64_t> ladder_;
  VariantRule grid_;
  List<Cell> cells_;
};

}  // namespace tile::detail
