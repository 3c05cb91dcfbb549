// Memory and kernels on one device, and lists of calls that can be built in parallel and replayed.
#pragma once

#include <fmt/ranges.h>

#include <future>
#include <map>
#include <mutex>
#include <set>
#include <tile/tile.hpp>

#include "kernels.hpp"

namespace llama {

struct Call {
  std::string kernel;
  tile::Arguments arguments;
};
using Calls = std::vector<Call>;

class Engine {
 public:
  explicit Engine(const tile::Target& own)
      : target(own), device(own.is_cuda() ? tile::Device::cuda() : tile::Device::host()) {
    if (own.is_cuda()) queue_.emplace();
    for (const tile::PrimFunc& kernel : all_kernels()) kernels_.try_emplace(kernel.name(), kernel);
  }

  /// Zeros, which last as long as the engine.
  template <class T>
  tile::View allocate(const tile::Dims& shape) {
    const auto array = std::make_shared<tile::Array<T>>(shape, device);
    memory_.push_back(array);
    return array->view();
  }

  /// A copy on the device of what the host has.
  template <class T>
  tile::Array<T> copied(const T* elements, const tile::Dims& shape) const {
    tile::Array<T> array(shape, device);
    array.copy_from(tile::View(elements, shape));
    return array;
  }

  /// The same for good, and read-only.
  template <class T>
  tile::View kept(const T* elements, const tile::Dims& shape) {
    const auto array = std::make_shared<tile::Array<T>>(copied(elements, shape));
    memory_.push_back(array);
    return std::as_const(*array).view();
  }

  tile::Stream stream() const { return queue_ ? tile::Stream(*queue_) : tile::Stream(); }
  void synchronize() const {
    if (queue_) queue_->synchronize();
  }

  void run(const Calls& calls) const {
    for (const Call& call : calls) jitted(call)(call.arguments, stream());
  }

  /// The value that the compiler chooses for one constant of a call.
  int64_t chosen(const Call& call, std::string_view constant) const {
    const tile::Estimate estimate = tile::estimate(kernels_.at(call.kernel).source, target, call.arguments);
    const auto found = std::ranges::find(estimate.constants, constant, &tile::Keyword::name);
    return static_cast<int64_t>(found->bits);
  }

  /// Builds just the variants that these calls need, on all cores, by making each kind of call once. What the calls
  /// would write is left alone.
  void build(const Calls& calls) {
    tile::set_cpu_threads(1);  // or each job would start a team, whose idle threads spin
    std::vector<std::future<void>> jobs;
    for (const Call& call : calls) {
      if (!built_.insert(kind_of(call)).second) continue;
      jobs.push_back(std::async(std::launch::async, [&] {
        std::vector<tile::Array<uint8_t>> scratch;
        const auto stand_in = [&](const tile::View& view) {
          if (!view.writable()) return view;
          return tile::View(scratch.emplace_back(tile::Dims{view.span_bytes()}, device).data(), view.dtype(),
                            view.shape(), view.strides());
        };
        jitted(call)(call.arguments.with_tensors(stand_in), stream());
        synchronize();
      }));
    }
    for (std::future<void>& job : jobs) job.get();
    tile::set_cpu_threads(0);
  }

  const tile::Target target;
  const tile::Device device;

 private:
  struct Kernel {
    explicit Kernel(tile::PrimFunc kernel) : source(std::move(kernel)) {}

    tile::PrimFunc source;
    mutable std::once_flag once;
    mutable std::optional<tile::JitKernel> jitted;
  };

  /// jit() traces, and a model uses few of the kernels.
  const tile::JitKernel& jitted(const Call& call) const {
    const Kernel& kernel = kernels_.at(call.kernel);
    std::call_once(kernel.once, [&] { kernel.jitted = tile::jit(kernel.source, target); });
    return kernel.jitted.value();
  }

  static std::string kind_of(const Call& call) {
    std::string kind =
        call.kernel + tile::describe({call.arguments.keywords().begin(), call.arguments.keywords().end()});
    call.arguments.with_tensors([&](const tile::View& view) {
      kind += fmt::format("[{}]", fmt::join(view.shape(), " "));
      return view;
    });
    return kind;
  }

  std::vector<std::shared_ptr<void>> memory_;
  std::map<std::string, Kernel> kernels_;
  std::set<std::string> built_;
  std::optional<tile::CudaStream> queue_;
};

/// The same memory as a tensor of another shape, from element `first`.
inline tile::View reshaped(const tile::View& view, const tile::Dims& shape, int64_t first = 0,
                           const tile::Dims& strides = {}) {
  const int64_t skipped = tile::View(view.data(), view.dtype(), {first}).span_bytes();
  return {static_cast<void*>(static_cast<char*>(view.data()) + skipped), view.dtype(), shape, strides};
}

inline tile::View read_only(const tile::View& view) {
  return {static_cast<const void*>(view.data()), view.dtype(), view.shape()};
}

}  // namespace llama
