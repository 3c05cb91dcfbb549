// How long a call takes.
#pragma once

#include "tile/data/arguments.hpp"
#include "tile/runtime/device.hpp"
#include "tile/support/function_ref.hpp"

namespace tile {

struct TimingOptions {
  Stream stream{};  // the one that the work is queued on
  int samples = 21;
  double sample_seconds = 1e-3;  // a sample is the mean of as many calls as take about this long
  bool cold_cache = false;       // a sample is instead one call, made after the cache was flushed
};

/// Seconds per call, over the samples.
struct Timing {
  double median = 0;
  double minimum = 0;
  double maximum = 0;
};

/// Calls `work` many times, first once untimed so that it can compile. On a GPU this times what it queues, between two
/// events; on the host, the call itself.
TILE_API Timing measure(Device device, detail::FunctionRef<void()> work, const TimingOptions& options = {});

namespace detail {
/// The same for work that changes its own input. `restore` comes before every call, and is not timed.
TILE_API Timing measure_afresh(Device device, FunctionRef<void()> work, FunctionRef<void()> restore,
                               const TimingOptions& options);
}  // namespace detail

}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/runtime/timing_impl.hpp"
#endif
