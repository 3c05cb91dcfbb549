// CUDA's streams, events and graphs. Copies of one share it, and the last destroys it.
#pragma once

#include <memory>

#include "tile/data/arguments.hpp"
#include "tile/runtime/device.hpp"
#include "tile/support/function_ref.hpp"

// What cudaStream_t, cudaEvent_t and cudaGraphExec_t point to, so that handles pass both ways without a cast.
struct CUstream_st;     // NOLINT(readability-identifier-naming)
struct CUevent_st;      // NOLINT(readability-identifier-naming)
struct CUgraphExec_st;  // NOLINT(readability-identifier-naming)

namespace tile {

/// A point in a stream's work.
class CudaEvent {
 public:
  TILE_API explicit CudaEvent(Device device = Device::cuda());
  /// The caller's event, which it still owns.
  static CudaEvent borrow(CUevent_st* handle) { return CudaEvent(handle); }

  CUevent_st* handle() const { return handle_.get(); }

  /// Moves it to the end of what is queued on that stream so far.
  TILE_API void record(Stream on = {}) const;
  /// Whether the GPU has reached it.
  TILE_API bool done() const;
  TILE_API void synchronize() const;
  /// Waits for both, and gives the GPU's time between them.
  TILE_API double seconds_since(const CudaEvent& earlier) const;

 private:
  explicit CudaEvent(CUevent_st* borrowed) : handle_(borrowed, [](CUevent_st* /*event*/) {}) {}

  std::shared_ptr<CUevent_st> handle_;
  void* context_ = nullptr;  // not known of a borrowed one
};

/// A queue of work on a GPU. It can be passed wherever stream(s) can.
class CudaStream {
 public:
  TILE_API explicit CudaStream(Device device = Device::cuda());
  /// The caller's stream, which it still owns.
  static CudaStream borrow(CUstream_st* handle) { return CudaStream(handle); }

  CUstream_st* handle() const { return handle_.get(); }
  operator Stream() const { return {handle()}; }

  /// What is queued from now on starts only after the event.
  TILE_API void wait(const CudaEvent& event) const;
  TILE_API void synchronize() const;

 private:
  explicit CudaStream(CUstream_st* borrowed) : handle_(borrowed, [](CUstream_st* /*stream*/) {}) {}

  std::shared_ptr<CUstream_st> handle_;
};

/// Work that is recorded once and launched many times. The kernels and memory that it uses must outlive it.
class CudaGraph {
 public:
  /// Records what `work` queues on that stream, and runs none of it.
  TILE_API CudaGraph(Stream on, detail::FunctionRef<void()> work);

  CUgraphExec_st* handle() const { return handle_.get(); }

  TILE_API void launch(Stream on) const;

 private:
  std::shared_ptr<CUgraphExec_st> handle_;
  void* context_ = nullptr;
};

namespace detail {

/// Checks that the tensors are alike and contiguous. It is queued on the stream, unless neither that nor a tensor is
/// known to be a GPU's.
TILE_API void copy_on_stream(const View& target, const View& source, Stream on);
TILE_API void zero_on_stream(const View& target, Stream on);

}  // namespace detail
}  // namespace tile

#ifndef TILE_COMPILED
#include "tile/runtime/streams_impl.hpp"
#endif
