#pragma once

#include <chrono>

#include "tile/runtime/cuda_driver.hpp"
#include "tile/runtime/timing.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"

namespace tile {
namespace detail {

/// Several times the last cache of any GPU, and of what one core can use.
inline constexpr size_t cache_flush_bytes = size_t{256} << 20U;

class HostStopwatch {
 public:
  explicit HostStopwatch(const TimingOptions& options) : filler_(options.cold_cache ? cache_flush_bytes : 0) {}

  double seconds(int64_t calls, FunctionRef<void()> work, FunctionRef<void()> restore) {
    restore();
    // Unlike memset, which may go around the cache.
    volatile char* const filler = filler_.data();
    for (size_t i = 0; i < filler_.size(); i += 64) filler[i] = 1;
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  List<char> filler_;
};

class GpuStopwatch {
 public:
  GpuStopwatch(Device device, const TimingOptions& options)
      : stream_(options.stream.handle),
        guard_(is_default_stream(stream_) ? driver_.primary_context(device.ordinal) : driver_.context_of(stream_)),
        filler_(options.cold_cache ? allocate_on(device, cache_flush_bytes) : nullptr) {}

  double seconds(int64_t calls, FunctionRef<void()> work, FunctionRef<void()> restore) const {
    restore();
    // Either keeps the GPU busy while the first timed call is queued.
    filler_ ? driver_.fill_async(filler_.get(), 0, cache_flush_bytes, stream_) : (work(), restore());
    driver_.record_event(start_.get(), stream_);
    for (int64_t i = 0; i < calls; ++i) work();
    driver_.record_event(stop_.get(), stream_);
    driver_.wait_for_event(stop_.get());
    float milliseconds = 0;
    driver_.elapsed_time(&milliseconds, start_.get(), stop_.get());
    return milliseconds / 1e3;
  }

 private:
  using Event = std::unique_ptr<void, int (*)(void*)>;

  Event new_event() const {
    void* event = nullptr;
    driver_.create_event(&event, 0);
    return {event, driver_.destroy_event.raw};
  }

  const CudaDriver& driver_ = CudaDriver::instance();
  void* stream_;
  ContextGuard guard_;
  std::shared_ptr<void> filler_;
  Event start_ = new_event();
  Event stop_ = new_event();
};

/// With `restore`, each call is timed alone.
template <class Stopwatch>
  requires requires(Stopwatch& stopwatch, FunctionRef<void()> work) { stopwatch.seconds(1, work, work); }
Timing take_samples(Stopwatch stopwatch, FunctionRef<void()> work, const FunctionRef<void()>* restore,
                    const TimingOptions& options) {
  // Restoring may take far longer than the call, and so few are made.
  const double most_calls = restore != nullptr ? 16 : 1e6;
  const auto seconds = [&](int64_t calls) {
    if (restore == nullptr) return stopwatch.seconds(calls, work, [] {});
    double sum = 0;
    for (int64_t i = 0; i < calls; ++i) sum += stopwatch.seconds(1, work, *restore);
    return sum;
  };
  if (restore != nullptr) (*restore)();
  work();
  const double fitting = options.cold_cache ? 1 : options.sample_seconds / std::max(seconds(1), 1e-9);
  const auto calls = static_cast<int64_t>(std::clamp(fitting, 1.0, most_calls));
  List<double> samples(static_cast<size_t>(options.samples));
  for (double& sample : samples) sample = seconds(calls) / static_cast<double>(calls);
  sort_stably(samples, [](double a, double b) { return a < b; });
  return {(samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2, samples.front(), samples.back()};
}

TILE_API Timing measure_afresh(Device device, FunctionRef<void()> work, FunctionRef<void()> restore,
                               const TimingOptions& options) {
  return device.is_cuda() ? take_samples(GpuStopwatch(device, options), work, &restore, options)
                          : take_samples(HostStopwatch(options), work, &restore, options);
}

}  // namespace detail

TILE_API Timing measure(Device device, detail::FunctionRef<void()> work, const TimingOptions& options) {
  if (options.samples < 1 || !(options.sample_seconds >= 0))
    detail::fail({}, "measure() needs at least one sample, and a sample_seconds that is not negative");
  return device.is_cuda() ? take_samples(detail::GpuStopwatch(device, options), work, nullptr, options)
                          : take_samples(detail::HostStopwatch(options), work, nullptr, options);
}

}  // namespace tile
