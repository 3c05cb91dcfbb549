// The time of a launch on a GPU, from its Workload and a few rates of the architecture.
//
// A multiprocessor's blocks take as long as its busiest unit needs for all of them, or as one needs by itself with its
// waits. A wave also needs its share of the memory's and the cache's bandwidth. Limits that are close hinder each
// other, so each "larger of" is a smooth one.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "tile/engine/cost/workload.hpp"

namespace tile::detail {

/// Rates are for each nanosecond, and times are in nanoseconds.
struct GpuRates {
  int version;  // the first architecture that they are for
  double multiprocessors;
  double clustered_multiprocessors;  // that clusters of more than two blocks can use

  // Of the whole GPU.
  double memory_bytes;
  double cache_bytes;
  double cache_drag;  // the share of the cache's time that adds to the memory's
  double miss_drag;   // the same for bytes that are asked for while they are on their way
  // Of one multiprocessor.
  double group_products;
  double warp_products;
  double instructions;
  double special;
  double shared_bytes;
  double loaded_bytes;
  double streamed_bytes;  // those of them that miss the cache
  double padding_bytes;
  double stored_bytes;
  double scattered_bytes;
  double gathered_bytes;

  double launch;            // from the end of one to the start of the next
  double dependent_launch;  // the same, if it sets itself up early
  double early_start;       // what that also saves, if a block has room beside the previous launch's
  double block_start;
  double cluster_start;
  double round_trip;  // of a load
  double iteration;   // of a pipelined loop, however little it does
  double ramp;        // the iterations that a softmax between wgmmas adds, since nothing overlaps the first and last
  double mma_step;
  double mma_wait;
  double exchange;
  double gather;
  double lone_warp_instruction;  // between two instructions of a warp that has its scheduler to itself
  double spilled_register;       // the share that each one adds to a block's time
  double cluster_drag;           // the same for each further block that must keep in step

  // At the power limit time follows energy. These are nanoseconds of all that the GPU may draw, for each 10^6 units.
  double product_energy;
  double shared_energy;
  double cache_energy;
  double memory_energy;

  // Exponents of the smooth maxima.
  double unit_sharpness;
  double block_sharpness;
  double wave_sharpness;
};

/// Fitted to timings on an H100 SXM by bench/fit_rates.cpp. Those that the smooth maxima join are more than the card
/// reaches, since limits that are close add up in part.
inline constexpr GpuRates hopper_rates{
    .version = 90,
    .multiprocessors = 132,
    .clustered_multiprocessors = 120,
    .memory_bytes = 3520,
    .cache_bytes = 24500,
    .cache_drag = 0.0747,
    .miss_drag = 0.172,
    .group_products = 4870,
    .warp_products = 1940,
    .instructions = 110,
    .special = 35.2,
    .shared_bytes = 356,
    .loaded_bytes = 191,
    .streamed_bytes = 86.1,
    .padding_bytes = 55.4,
    .stored_bytes = 83.1,
    .scattered_bytes = 51.5,
    .gathered_bytes = 46.2,
    .launch = 1800,
    .dependent_launch = 640,
    .early_start = 181,
    .block_start = 294,
    .cluster_start = 135,
    .round_trip = 444,
    .iteration = 35.6,
    .ramp = 0.6,
    .mma_step = 17.2,
    .mma_wait = 38,
    .exchange = 48.4,
    .gather = 184,
    .lone_warp_instruction = 0.508,
    .spilled_register = 0.0599,
    .cluster_drag = 0.00281,
    .product_energy = 1.28,
    .shared_energy = 6.35,
    .cache_energy = 15.6,
    .memory_energy = 88.2,
    .unit_sharpness = 3.68,
    .block_sharpness = 2.75,
    .wave_sharpness = 2.15,
};

/// The others have Hopper's waits, and the published rates of one card: a T4, an A100, an A10, an L40S, a B200 and an
/// RTX 5090. Nothing was measured on those.
inline GpuRates rates_for(int version) {
  struct Card {
    int version;
    double multiprocessors, memory_bytes, cache_bytes, warp_products;
  };
  constexpr Card cards[] = {{75, 40, 280, 1200, 700},   {80, 108, 1750, 4500, 1350},   {86, 72, 540, 1900, 820},
                            {89, 142, 780, 4500, 1200}, {100, 148, 7000, 12000, 2200}, {120, 170, 1600, 6000, 1200}};
  constexpr double measured_cache_bytes = 10000;  // of an H100, in the terms of the others
  GpuRates rates = hopper_rates;
  for (const Card& card : cards) {
    if (version == hopper_rates.version || card.version > version) break;
    rates.version = card.version;
    rates.multiprocessors = card.multiprocessors;
    rates.clustered_multiprocessors = std::floor(card.multiprocessors * 0.9);
    rates.memory_bytes = card.memory_bytes;
    rates.cache_bytes = card.cache_bytes * hopper_rates.cache_bytes / measured_cache_bytes;
    rates.warp_products = card.warp_products;
    rates.product_energy = rates.shared_energy = rates.cache_energy = rates.memory_energy = 0;
  }
  return rates;
}

struct Limit {
  double nanoseconds;
  const char* name;

  bool operator<(const Limit& other) const { return nanoseconds < other.nanoseconds; }
};

/// The p-norm of the limits, under the name of the largest.
inline Limit larger_of(std::initializer_list<Limit> limits, double sharpness) {
  const Limit most = std::max(limits);
  double sum = 0;
  for (const Limit& one : limits) {
    if (one.nanoseconds > most.nanoseconds / 8) sum += std::pow(one.nanoseconds / most.nanoseconds, sharpness);
  }
  return {sum > 0 ? most.nanoseconds * std::pow(sum, 1 / sharpness) : 0, most.name};
}

/// One run of a loop's body.
struct LoopInterval {
  Limit busy;    // of the unit that it keeps busiest
  double alone;  // in a block that has the multiprocessor to itself
};

/// This is all that the model assumes of how a loop is scheduled.
inline LoopInterval loop_interval(const LoopWork& loop, const Workload& work, const GpuRates& rates) {
  constexpr double schedulers = 4;
  constexpr double lanes = 32;
  const WorkCounts& each = loop.each;
  const auto warps = static_cast<double>(work.warps);
  const double tensor = each.group_products / rates.group_products + each.warp_products / rates.warp_products;
  const double instructions = each.instructions + each.plain_products;
  const double arithmetic = std::max(instructions / rates.instructions, each.special / rates.special);
  const double shared = each.shared_bytes / rates.shared_bytes;
  const double loads = each.loaded_bytes / rates.loaded_bytes + each.padding_bytes / rates.padding_bytes;
  const double stores = each.stored_bytes / rates.stored_bytes + each.scattered_bytes / rates.scattered_bytes;
  const Limit busy = larger_of({{tensor, "the tensor cores"},
                                {arithmetic, "arithmetic"},
                                {shared, "shared memory"},
                                {loads + stores, "the multiprocessors' links to the cache"}},
                               rates.unit_sharpness);

  // A warp does its own share in order, while the others of its scheduler fill the gaps.
  const double own_mmas = std::max(tensor * schedulers / warps, each.mma_steps * rates.mma_step);
  const double own_arithmetic = std::max(instructions / lanes / warps * rates.lone_warp_instruction,
                                         each.special / rates.special * schedulers / warps);
  double chain = own_mmas + own_arithmetic + each.mma_waits * rates.mma_wait + each.exchanges * rates.exchange +
                 each.round_trips * rates.round_trip + stores;
  if (each.gathered_bytes > 0) chain += rates.gather + each.gathered_bytes / rates.gathered_bytes;
  if (loop.stages == 0) return {busy, chain + loads};
  // A stage is refilled only once it has been used.
  const double refill = (rates.round_trip + loads + chain) / static_cast<double>(loop.stages);
  return {busy, larger_of({{chain + rates.iteration, ""}, {refill, ""}}, rates.unit_sharpness).nanoseconds};
}

class GpuTimer {
 public:
  GpuTimer(const Workload& work, const GpuRates& rates) : work_(work), rates_(rates) {
    double busiest = 0;
    for (const LoopWork& loop : work.loops) {
      const LoopInterval interval = loop_interval(loop, work, rates);
      const double busy = interval.busy.nanoseconds * loop.runs;
      const double alone = larger_of({interval.busy, {interval.alone, ""}}, rates.block_sharpness).nanoseconds;
      if (busy > busiest) busiest = busy, busy_.name = interval.busy.name;
      busy_.nanoseconds += busy;
      (loop.stages > 0 ? streaming_ : around_) += alone * loop.runs;
      if (loop.stages > 0 && loop.each.exchanges > 0 && loop.each.group_products > 0)
        around_ += rates.ramp * interval.alone;
      excess_ += alone * (loop.longest - loop.runs);
      fill_ = loop.stages > 0 ? rates.round_trip : fill_;
      const WorkCounts& each = loop.each;
      cache_bytes_ += loop.runs * (each.fetched_bytes + each.stored_bytes);
      energy_ += loop.runs * (each.shared_bytes * rates.shared_energy +
                              (each.group_products + each.warp_products) * rates.product_energy);
    }
  }

  TimeEstimate result() const {
    if (work_.tiles <= 0 || work_.blocks <= 0) return {};
    const auto cluster = static_cast<double>(work_.cluster);
    const double usable = cluster > 2 ? rates_.clustered_multiprocessors : rates_.multiprocessors;
    const double room = std::max(std::floor(usable * static_cast<double>(work_.resident) / cluster), 1.0) * cluster;
    const double at_once = std::min(work_.blocks, room) * static_cast<double>(work_.sets);
    const double earlier_waves = std::ceil(work_.tiles / at_once) - 1;
    const Limit full = wave(at_once, usable, false);
    const Limit last = wave(work_.tiles - earlier_waves * at_once, usable, true);
    const double waves = earlier_waves * full.nanoseconds + last.nanoseconds;
    const double energy =
        ((energy_ + cache_bytes_ * rates_.cache_energy) * work_.tiles + work_.memory_bytes * rates_.memory_energy) /
        1e6;
    const Limit unthrottled = std::max(Limit{waves, earlier_waves > 0 ? full.name : last.name},
                                       Limit{streaming_ + around_ + excess_, "its longest tile"});
    const Limit running = larger_of({unthrottled, {energy, "power"}}, 3 * rates_.wave_sharpness);
    const bool starts_early = work_.dependent && static_cast<double>(work_.resident) * rates_.multiprocessors >=
                                                     2 * std::min(work_.tiles, work_.blocks);
    const double start = (work_.dependent ? rates_.dependent_launch : rates_.launch) +
                         (starts_early ? 0 : rates_.early_start) + (cluster > 1 ? rates_.cluster_start : 0) + fill_;
    return {(start + running.nanoseconds) * 1e-9, start > running.nanoseconds ? "launches" : running.name};
  }

 private:
  /// `tiles` at once. Only the last wave's epilogue has no loads beside it.
  Limit wave(double tiles, double usable, bool is_last) const {
    const double together = std::ceil(tiles / usable);
    const double between = is_last || work_.blocks < work_.tiles ? 0 : rates_.block_start + fill_;
    const double tail = is_last && streaming_ > 0 ? around_ : 0;
    const double slowdown = (1 + work_.spilled * rates_.spilled_register) *
                            (1 + static_cast<double>(work_.cluster - 1) * rates_.cluster_drag);
    const double busy = together * busy_.nanoseconds;
    const double alone = streaming_ + around_ + between;
    const Limit blocks = together > 1 ? larger_of({{busy, busy_.name}, {alone, "latency"}}, rates_.block_sharpness)
                                      : Limit{alone, busy > alone / 2 ? busy_.name : "latency"};
    const double streamed = together * work_.memory_bytes / work_.tiles / rates_.streamed_bytes;
    const double cache = cache_bytes_ * tiles / rates_.cache_bytes;
    const double missed =
        work_.memory_bytes + std::max(work_.missed_bytes - work_.memory_bytes, 0.0) * rates_.miss_drag;
    const double memory = missed * tiles / work_.tiles / rates_.memory_bytes + cache * rates_.cache_drag;
    const Limit all = larger_of({{blocks.nanoseconds * slowdown - tail, blocks.name},
                                 {streamed, "too few multiprocessors to keep the memory busy"},
                                 {memory, "memory"},
                                 {cache, "the L2 cache"}},
                                rates_.wave_sharpness);
    return {all.nanoseconds + tail, all.name};
  }

  const Workload& work_;
  const GpuRates& rates_;
  // Of one tile.
  Limit busy_{0, "latency"};
  double streaming_ = 0;  // in pipelined loops
  double around_ = 0;     // outside them
  double excess_ = 0;     // what the longest takes more
  double fill_ = 0;
  double cache_bytes_ = 0;
  double energy_ = 0;
};

inline TimeEstimate time_on_gpu(const Workload& work, const GpuRates& rates) { return GpuTimer(work, rates).result(); }

}  // namespace tile::detail
