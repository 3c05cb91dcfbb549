// What one launch asks of a machine in one call, as plain numbers. It is all that the timing formulas see of a kernel.
#pragma once

#include <cstdint>

#include "tile/support/list.hpp"

namespace tile::detail {

/// What a block does in one run of a loop's body, or outside every loop.
struct WorkCounts {
  double group_products = 0;  // multiply-adds by warpgroups' MMAs, padding included, counted as 16-bit ones
  double warp_products = 0;   // the same by warps' MMAs
  double plain_products = 0;  // multiply-adds without tensor cores
  double mma_steps = 0;       // MMAs that one warp issues, one after another
  double mma_waits = 0;       // times that the threads need a gemm's result before they go on
  double instructions = 0;    // of all threads together
  double special = 0;         // those that need the unit for special functions
  double exchanges = 0;       // reductions and scans across threads
  double shared_bytes = 0;    // into and out of shared memory
  double loaded_bytes = 0;    // that reach the block from tensors
  double fetched_bytes = 0;   // its share of what the cache sends, which multicast makes less
  double padding_bytes = 0;   // that TMA makes up for the tile at an edge
  double stored_bytes = 0;
  double scattered_bytes = 0;  // those of them that take a detour, since their layout does not suit the tensor
  double gathered_bytes = 0;   // what the cluster's other blocks send to its first
  double round_trips = 0;      // loads that the threads wait for
};

struct LoopWork {
  WorkCounts each;
  double runs = 1;     // for a typical tile
  double longest = 1;  // for the tile that has the most
  int64_t stages = 0;  // if its loads run ahead
};

struct Workload {
  List<LoopWork> loops;
  double tiles = 0;         // blocks of the grid, or tiles of its Persistent loop
  double blocks = 0;        // that take them
  double memory_bytes = 0;  // of the tensors, each byte once
  double missed_bytes = 0;  // the same, and again for the next few blocks, which ask before they have arrived
  int64_t warps = 0;        // that work on one tile
  int64_t resident = 1;     // blocks that fit a multiprocessor
  int64_t sets = 1;         // of warps in a block, each with a tile of its own
  int64_t cluster = 1;
  int64_t shared_bytes = 0;
  double spilled = 0;  // registers that each thread lacks
  bool dependent = false;
};

/// A time, and what decides most of it.
struct TimeEstimate {
  double seconds = 0;
  const char* bound = "launches";
};

}  // namespace tile::detail
