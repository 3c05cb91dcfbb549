// What streams, events, graphs and an Array's copies ask of the driver.
#include "kernels.hpp"
#include "stand_in.hpp"
#include "tile/runtime/cuda_driver.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

namespace {

/// Ready to launch on that device, with nothing in the stand-in's record.
struct Stepper {
  Executable exe = compile(stepped, "cuda -arch=sm_80");
  Array<float> x;

  explicit Stepper(int device) : x({8}, Device::cuda(device)) {
    exe.load(device);
    stand_in::set_recording(true);
    stand_in::expect_arguments(0);
    stand_in::take_record();
  }
};

}  // namespace

TEST_CASE("a program's stream, event and graph are its device's, and are destroyed once", "[stand-in]") {
  Stepper on(1);
  const int thread_device = stand_in::current_device();
  std::vector<float> host(8);
  {
    const CudaStream queue(Device::cuda(1));
    const CudaStream same = queue;  // NOLINT(performance-unnecessary-copy-initialization)
    const CudaEvent start(Device::cuda(1));
    const CudaEvent stop(Device::cuda(1));
    on.x.copy_from(host, queue);
    start.record(queue);
    CHECK_FALSE(start.done());
    const CudaGraph graph(queue, [&] { on.exe(on.x, queue), on.exe(on.x, same); });
    stop.record(same);
    CHECK(start.done());
    CHECK(stop.seconds_since(start) == 0.5e-3);
    queue.wait(start);
    graph.launch(queue);
    graph.launch({});
    on.x.zero();
    on.x.copy_to(host, queue);
    queue.synchronize();
  }
  CHECK(stand_in::current_device() == thread_device);
  CHECK(stand_in::take_record() == R"(create a stream on 1
copy 32 on the stream
stepped_kernel<<<1, 128, 0>>> on 1:
stepped_kernel<<<1, 128, 0>>> on 1:
destroy a graph
hold 2 launches behind
replay 2 on 1
replay 2 on 1
copy 32 on the stream
wait for a stream
destroy an instance
destroy a stream
)");
}

TEST_CASE("a borrowed stream or event stays its owner's", "[stand-in]") {
  Stepper on(1);
  const CudaEvent owned(Device::cuda(1));
  {
    const CudaStream queue = CudaStream::borrow(static_cast<CUstream_st*>(stand_in::stream_on(1)));
    CudaEvent::borrow(owned.handle()).record(queue);
    on.exe(on.x, queue);
    queue.wait(owned);
  }
  CHECK(owned.done());
  CHECK(stand_in::take_record() == "stepped_kernel<<<1, 128, 0>>> on 1:\nhold 1 launches behind\n");
}

TEST_CASE("a capture that fails is ended, and says why", "[stand-in]") {
  Stepper on(0);
  const CudaStream queue;
  const auto capture = [&](detail::FunctionRef<void()> work) { return error_of([&] { CudaGraph(queue, work); }); };
  check_contains(error_of([] { CudaGraph({}, [] {}); }), {"cannot capture the default stream"});
  check_contains(error_of([] { CudaStream{Device::host()}; }), {"Give it Device::cuda()"});
  check_contains(capture([&] { on.x.to_host(); }), {"cuCtxSynchronize failed", "before the capture"});
  CHECK(capture([&] { on.exe(on.x, on.x, queue); }).starts_with("kernel `stepped` takes 1 arguments"));
  CHECK_THROWS_AS(CudaGraph(queue, [] { throw std::bad_alloc(); }), std::bad_alloc);
  stand_in::fail_once("cuGraphInstantiate");
  check_contains(capture([] {}), {"cuGraphInstantiateWithFlags failed"});
  CHECK(occurrences(stand_in::take_record(), "destroy a graph") == 3);
  CHECK(capture([&] { on.exe(on.x, queue); }) == "no error");
}

TEST_CASE("a stream from before a reset is not handed to the driver", "[stand-in]") {
  CUstream_st* handle = nullptr;
  {
    const CudaStream queue(Device::cuda(1));
    handle = queue.handle();
    stand_in::destroy_context_of(handle);
    stand_in::take_record();
  }
  CHECK(stand_in::take_record().empty());
  detail::open_cuda_driver().find<int(CUstream_st*)>("cuStreamDestroy_v2")(handle);
  CudaStream{Device::cuda(1)};
}
