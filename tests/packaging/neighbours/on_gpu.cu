// nvcc compiles tile's headers, and on a GPU tile takes Thrust's vectors, CUDA's mdspan and the runtime's handles.
#include <thrust/device_vector.h>
#include <thrust/universal_vector.h>

#include <cuda/std/mdspan>

#include "../expect.hpp"

int main() {
  const tile::PrimFunc doubled = tile::find_kernel("doubled");
  using Span = cuda::std::mdspan<float, cuda::std::dextents<int, 1>>;
  tile::Array<float> host({2});
  tile::interpret(doubled, std::vector{1.0F, 2.0F}, Span(host.data(), 2));
  expect(host[1] == 4);
  if (!tile::cuda_device_available())
    return std::puts("nvcc built it; the rest is skipped: this machine has no GPU"), 0;

  const thrust::device_vector<float> x(2, 1.5F);
  thrust::device_vector<float> y(2);
  thrust::universal_vector<float> z(2);
  const tile::JitKernel run = tile::jit(doubled, "cuda");
  const tile::CudaStream first;
  const tile::CudaEvent ready;
  cudaStream_t second = nullptr;
  expect(cudaStreamCreate(&second) == cudaSuccess);
  run(x, y, first);
  expect(cudaEventRecord(ready.handle(), first.handle()) == cudaSuccess);
  tile::CudaStream::borrow(second).wait(ready);
  const tile::CudaGraph graph(tile::stream(second), [&] { run(Span(y.data().get(), 2), z, tile::stream(second)); });
  expect(cudaGraphLaunch(graph.handle(), second) == cudaSuccess);
  host.copy_from(y, tile::stream(second));
  expect(cudaStreamSynchronize(second) == cudaSuccess);
  expect(host[1] == 3 && z[1] == 6);
  std::puts("the kernels took Thrust's vectors and CUDA's handles");
}
