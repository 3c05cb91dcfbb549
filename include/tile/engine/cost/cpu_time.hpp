// The time of a launch on a CPU: its threads take the blocks in turn, and share the memory's bandwidth.
#pragma once

#include <algorithm>
#include <cmath>

#include "tile/engine/cost/workload.hpp"
#include "tile/target/cpu_architecture.hpp"

namespace tile::detail {

/// Round figures for one core of a server, for each nanosecond. They are not fitted, and leave out matrix units.
struct CpuRates {
  static constexpr double vector_products = 4;
  static constexpr double vector_instructions = 3;
  static constexpr double special_instructions = 12;  // that a function such as exp takes
  static constexpr double cache_bytes = 40;
  static constexpr double memory_bytes = 12;
  static constexpr double most_memory_bytes = 150;  // of all cores
  static constexpr double launch = 2000;            // nanoseconds, as is the next
  static constexpr double iteration = 10;
};

inline TimeEstimate time_on_cpu(const Workload& work, int64_t vector_bytes, double threads) {
  if (work.tiles <= 0 || work.blocks <= 0) return {};
  const double lanes = static_cast<double>(vector_bytes) / sizeof(float);
  double arithmetic = 0;
  double copies = 0;
  for (const LoopWork& loop : work.loops) {
    const WorkCounts& each = loop.each;
    const double instructions = each.instructions + each.special * CpuRates::special_instructions;
    arithmetic += loop.runs * (each.plain_products / lanes / CpuRates::vector_products +
                               instructions / lanes / CpuRates::vector_instructions + CpuRates::iteration);
    copies += loop.runs * (each.loaded_bytes + each.stored_bytes + each.shared_bytes) / CpuRates::cache_bytes;
  }
  const double busy = std::min({threads, work.tiles, work.blocks});
  const double cores = std::ceil(work.tiles / busy) * (arithmetic + copies);
  const double memory = work.memory_bytes / std::min(busy * CpuRates::memory_bytes, CpuRates::most_memory_bytes);
  const double running = std::max(cores, memory);
  return {(CpuRates::launch + running) * 1e-9, CpuRates::launch > running ? "launches"
                                               : memory > cores           ? "memory"
                                               : arithmetic > copies      ? "arithmetic"
                                                                          : "the caches"};
}

}  // namespace tile::detail
