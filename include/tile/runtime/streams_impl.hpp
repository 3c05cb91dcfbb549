#pragma once

#include <algorithm>
#include <cstring>

#include "tile/runtime/cuda_context.hpp"
#include "tile/runtime/streams.hpp"
#include "tile/support/text.hpp"

namespace tile {
namespace detail {

namespace cu {

inline constexpr int not_ready = 600;
inline constexpr int capture_mode_thread_local = 1;
inline constexpr uintptr_t legacy_stream = 1;

}  // namespace cu

/// The driver's entry points that running a kernel does not need.
class StreamDriver {
 public:
  static const StreamDriver& instance() {
    static const StreamDriver driver;
    return driver;
  }

  DriverCall<CUstream_st**, unsigned> create_stream{"cuStreamCreate"};
  DriverCall<CUstream_st*> destroy_stream{"cuStreamDestroy_v2"};
  DriverCall<CUstream_st*> wait_for_stream{"cuStreamSynchronize"};
  DriverCall<CUstream_st*, CUevent_st*, unsigned> hold_stream{"cuStreamWaitEvent"};
  DriverCall<CUevent_st*> query_event{"cuEventQuery"};
  DriverCall<void*, int> begin_capture{"cuStreamBeginCapture_v2"};
  DriverCall<void*, void**> end_capture{"cuStreamEndCapture"};
  DriverCall<void*> destroy_graph{"cuGraphDestroy"};
  DriverCall<CUgraphExec_st**, void*, unsigned long long> instantiate{"cuGraphInstantiateWithFlags"};
  DriverCall<CUgraphExec_st*> destroy_instance{"cuGraphExecDestroy"};
  DriverCall<CUgraphExec_st*, void*> launch_graph{"cuGraphLaunch"};

 private:
  StreamDriver() {
    CudaDriver::instance();
    [library = open_cuda_driver()](auto&... calls) { (library.bind(calls.raw, calls.name), ...); }(
        create_stream, destroy_stream, wait_for_stream, hold_stream, query_event, begin_capture, end_capture,
        destroy_graph, instantiate, destroy_instance, launch_graph);
  }
};

inline void* context_to_create_in(Device device, const char* type) {
  if (!device.is_cuda()) fail({}, "a {} is a GPU's. Give it Device::cuda()", type);
  return CudaDriver::instance().primary_context(device.ordinal);
}

/// A default stream is in every context, and then the one that is meant is `own`, if that is known.
inline void* context_for(Stream on, void* own = nullptr) {
  return own != nullptr && is_default_stream(on.handle) ? own : CudaDriver::instance().context_of(on.handle);
}

/// Owns what `create` makes in the thread's context.
template <class Object, std::invocable<Object**> Create, class Handle>
std::shared_ptr<Object> owned_in_context(const Create& create, const DriverCall<Handle>& destroy) {
  const KnownContext context = KnownContext::current();
  Object* made = nullptr;
  create(&made);
  return {made, [context, destroy](Object* object) {
            release_in(context, [&](const CudaDriver& /*driver*/) { destroy(object); });
          }};
}

/// As for a kernel, a default stream is the thread's context's, unless that is not on the memory's GPU.
inline void* context_for_memory(int device, Stream on) {
  const CudaDriver& driver = CudaDriver::instance();
  if (device < 0 || !is_default_stream(on.handle)) return driver.context_of(on.handle);
  void* context = nullptr;
  int current = -1;
  driver.current_context(&context);
  if (context != nullptr) driver.context_device(&current);
  return current == device ? context : driver.primary_context(device);
}

inline void check_copy(const View& target, const View& source) {
  const auto describe = [](const View& view) {
    return formatted("{}[{}]", name_of(view.dtype()), join(view.shape(), ", "));
  };
  const auto refuse = [&](const char* cause) {
    fail({}, "cannot copy {} to {}: {}", describe(source), describe(target), cause);
  };
  const bool is_flat = target.shape().size() == 1 || source.shape().size() == 1;
  if (target.dtype() != source.dtype()) refuse("the element types differ. Convert in a kernel");
  if (is_flat ? target.size() != source.size() : !std::ranges::equal(target.shape(), source.shape()))
    refuse("the shapes differ");
  if (!is_contiguous(target) || !is_contiguous(source)) refuse("one is not contiguous and row-major. Copy in a kernel");
  if (!target.writable()) refuse("the target points to const");
  if (device_of(target) == foreign_device || device_of(source) == foreign_device)
    refuse("one is on a device that is neither the host nor CUDA's");
  if (target.size() == 0) return;
  if (target.data() == nullptr || source.data() == nullptr) refuse("one is a null pointer");
  const auto to = reinterpret_cast<uintptr_t>(target.data());
  const auto from = reinterpret_cast<uintptr_t>(source.data());
  if (std::max(to, from) - std::min(to, from) < static_cast<uintptr_t>(target.span_bytes())) refuse("they overlap");
}

TILE_API void copy_on_stream(const View& target, const View& source, Stream on) {
  check_copy(target, source);
  const auto bytes = static_cast<size_t>(target.span_bytes());
  if (bytes == 0) return;
  const int device = device_of(target.known_on_device() ? target : source);
  if (device < 0 && on.handle == nullptr) {
    std::memcpy(target.data(), source.data(), bytes);
    return;
  }
  const ContextGuard guard(context_for_memory(device, on));
  CudaDriver::instance().copy_async(target.data(), source.data(), bytes, on.handle);
}

TILE_API void zero_on_stream(const View& target, Stream on) {
  const auto bytes = static_cast<size_t>(target.span_bytes());
  if (target.known_on_device()) {
    const ContextGuard guard(context_for_memory(device_of(target), on));
    CudaDriver::instance().fill_async(target.data(), 0, bytes, on.handle);
    return;
  }
  if (on.handle != nullptr) fail({}, "this Array is on the host, where a stream cannot zero it. Leave the stream out");
  std::memset(target.data(), 0, bytes);
}

}  // namespace detail

TILE_API CudaEvent::CudaEvent(Device device) : context_(detail::context_to_create_in(device, "CudaEvent")) {
  const detail::CudaDriver& driver = detail::CudaDriver::instance();
  const detail::ContextGuard guard(context_);
  const auto create = [&](CUevent_st** event) {
    void* made = nullptr;
    driver.create_event(&made, 0);
    *event = static_cast<CUevent_st*>(made);
  };
  handle_ = detail::owned_in_context<CUevent_st>(create, driver.destroy_event);
}

TILE_API void CudaEvent::record(Stream on) const {
  const detail::ContextGuard guard(detail::context_for(on, context_));
  detail::CudaDriver::instance().record_event(handle(), on.handle);
}

TILE_API bool CudaEvent::done() const {
  const auto& query = detail::StreamDriver::instance().query_event;
  const int status = query.raw(handle());
  if (status != detail::cu::not_ready) query.check(status);
  return status == 0;
}

TILE_API void CudaEvent::synchronize() const { detail::CudaDriver::instance().wait_for_event(handle()); }

TILE_API double CudaEvent::seconds_since(const CudaEvent& earlier) const {
  earlier.synchronize();
  synchronize();
  float milliseconds = 0;
  detail::CudaDriver::instance().elapsed_time(&milliseconds, earlier.handle(), handle());
  return milliseconds / 1e3;
}

TILE_API CudaStream::CudaStream(Device device) {
  const detail::ContextGuard guard(detail::context_to_create_in(device, "CudaStream"));
  const detail::StreamDriver& driver = detail::StreamDriver::instance();
  // It keeps in order with the default stream, so a call that forgets it neither races nor slips out of a capture.
  const auto create = [&](CUstream_st** stream) { driver.create_stream(stream, 0); };
  handle_ = detail::owned_in_context<CUstream_st>(create, driver.destroy_stream);
}

TILE_API void CudaStream::wait(const CudaEvent& event) const {
  const detail::ContextGuard guard(detail::context_for(*this));
  detail::StreamDriver::instance().hold_stream(handle(), event.handle(), 0);
}

TILE_API void CudaStream::synchronize() const {
  const detail::ContextGuard guard(detail::context_for(*this));
  detail::StreamDriver::instance().wait_for_stream(handle());
}

TILE_API CudaGraph::CudaGraph(Stream on, detail::FunctionRef<void()> work) {
  using namespace detail;
  if (reinterpret_cast<uintptr_t>(on.handle) <= cu::legacy_stream)
    fail({}, "CUDA cannot capture the default stream. Make a CudaStream, and pass it to the graph and to each call");
  const StreamDriver& driver = StreamDriver::instance();
  context_ = context_for(on);
  const ContextGuard guard(context_);
  // Other threads may go on allocating and synchronising.
  driver.begin_capture(on.handle, cu::capture_mode_thread_local);
  int status = 0;
  const auto finish = [&] {
    void* graph = nullptr;
    status = driver.end_capture.raw(on.handle, &graph);
    return std::unique_ptr<void, int (*)(void*)>(graph, driver.destroy_graph.raw);
  };
  const auto refuse = [](const std::string& cause) {
    fail({},
         "a graph could not be captured: {}. Give each call the graph's stream and its outputs, and make arrays and "
         "executables before the capture",
         cause);
  };
  try {
    work();
  } catch (const Error& error) {
    finish();
    if (status != 0) refuse(error.what());
    throw;
  } catch (...) {
    finish();
    throw;
  }
  const auto graph = finish();
  if (status != 0) refuse(CudaDriver::instance().describe(status));
  const auto create = [&](CUgraphExec_st** instance) { driver.instantiate(instance, graph.get(), 0); };
  handle_ = owned_in_context<CUgraphExec_st>(create, driver.destroy_instance);
}

TILE_API void CudaGraph::launch(Stream on) const {
  const detail::ContextGuard guard(detail::context_for(on, context_));
  detail::StreamDriver::instance().launch_graph(handle(), on.handle);
}

}  // namespace tile
