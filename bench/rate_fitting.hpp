// Fits the GPU cost model's rates to timings.
#pragma once

#include <fmt/format.h>

#include <vector>

#include "tile/engine/cost/gpu_time.hpp"

namespace fitting {
using tile::detail::GpuRates;

/// One candidate's launches in one call, and the time that they took.
struct Timing {
  tile::detail::List<tile::detail::Workload> launches;
  double seconds;
};
/// All the candidates that were timed for one call.
using Call = std::vector<Timing>;

inline double estimate(const Timing& timing, const GpuRates& rates) {
  double seconds = 0;
  for (const auto& launch : timing.launches) seconds += time_on_gpu(launch, rates).seconds;
  return seconds;
}

/// Each is a logarithm, and its mean over the calls.
struct Errors {
  double squared = 0;      // of the estimates, mostly those of good candidates
  double regret = 0;       // the chosen candidate's time over the best
  double soft_regret = 0;  // the same where near ties share the choice, which gives the search a slope

  double loss() const { return squared + soft_regret; }
};

inline Errors errors_of(const Call& call, const GpuRates& rates) {
  constexpr double near_tie = 0.015;
  std::vector<double> guesses;
  guesses.reserve(call.size());
  for (const Timing& timing : call) guesses.push_back(std::log(estimate(timing, rates)));
  const auto chosen = static_cast<size_t>(std::ranges::min_element(guesses) - guesses.begin());
  const double best = std::ranges::min(call, {}, &Timing::seconds).seconds;
  Errors errors{.regret = std::log(call[chosen].seconds / best)};
  double weights = 0;
  double shares = 0;
  for (size_t i = 0; i < call.size(); ++i) {
    const double weight = std::pow(best / call[i].seconds, 2);
    const double share = std::exp((guesses[chosen] - guesses[i]) / near_tie);
    errors.squared += weight * std::pow(guesses[i] - std::log(call[i].seconds), 2);
    errors.soft_regret += share * std::log(call[i].seconds / best);
    weights += weight;
    shares += share;
  }
  return {errors.squared / weights, errors.regret, errors.soft_regret / shares};
}

inline Errors errors_of(const std::vector<Call>& calls, const GpuRates& rates) {
  Errors mean;
  const auto count = static_cast<double>(calls.size());
  for (const Call& call : calls) {
    const Errors one = errors_of(call, rates);
    mean = {mean.squared + one.squared / count, mean.regret + one.regret / count,
            mean.soft_regret + one.soft_regret / count};
  }
  return mean;
}

struct Rate {
  const char* name;
  double GpuRates::*value;
};

#define RATE(name) \
  Rate { #name, &GpuRates::name }
inline constexpr Rate fitted_rates[] = {RATE(memory_bytes),
                                        RATE(cache_bytes),
                                        RATE(cache_drag),
                                        RATE(miss_drag),
                                        RATE(padding_bytes),
                                        RATE(group_products),
                                        RATE(warp_products),
                                        RATE(instructions),
                                        RATE(special),
                                        RATE(shared_bytes),
                                        RATE(loaded_bytes),
                                        RATE(streamed_bytes),
                                        RATE(stored_bytes),
                                        RATE(scattered_bytes),
                                        RATE(gathered_bytes),
                                        RATE(launch),
                                        RATE(dependent_launch),
                                        RATE(early_start),
                                        RATE(block_start),
                                        RATE(cluster_start),
                                        RATE(round_trip),
                                        RATE(iteration),
                                        RATE(mma_step),
                                        RATE(mma_wait),
                                        RATE(exchange),
                                        RATE(gather),
                                        RATE(lone_warp_instruction),
                                        RATE(spilled_register),
                                        RATE(cluster_drag),
                                        RATE(product_energy),
                                        RATE(shared_energy),
                                        RATE(cache_energy),
                                        RATE(memory_energy),
                                        RATE(unit_sharpness),
                                        RATE(block_sharpness),
                                        RATE(wave_sharpness),
                                        RATE(ramp)};
#undef RATE

/// Coordinate descent on the rates' logarithms. A small pull keeps those that the timings say little of where they
/// were.
inline GpuRates fit(const std::vector<Call>& calls, const GpuRates& start) {
  constexpr double pull = 0.001;
  const auto loss_of = [&](const GpuRates& rates) {
    double loss = errors_of(calls, rates).loss();
    for (const Rate& rate : fitted_rates) loss += pull * std::pow(std::log(rates.*rate.value / start.*rate.value), 2);
    return loss;
  };
  GpuRates best = start;
  double least = loss_of(best);
  const auto gains = [&](const Rate& rate, double factor) {
    GpuRates moved = best;
    moved.*rate.value *= factor;
    const double loss = loss_of(moved);
    if (loss >= least) return false;
    best = moved;
    least = loss;
    return true;
  };
  for (const double step : {1.1, 1.3, 1.1, 1.05, 1.2, 1.05, 1.1, 1.03, 1.03}) {
    for (const Rate& rate : fitted_rates) {
      for (const double factor : {step, 1 / step}) {
        while (gains(rate, factor)) continue;
      }
    }
  }
  return best;
}

inline void print_errors(const char* label, const std::vector<Call>& calls, const GpuRates& rates) {
  const Errors errors = errors_of(calls, rates);
  fmt::print("// {}: estimates are off by {:.1f}%, and the choice has {:.3f} of the best's speed\n", label,
             100 * std::sqrt(errors.squared), std::exp(-errors.regret));
}

}  // namespace fitting
