// What the printed text promises the next compiler must be true: threads and statements that talk through tensors.
#include "../testing.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

/// The names of the tensors that the source declares __restrict__.
std::string restricted_in(const PrimFunc& kernel, const Target& target) {
  const std::string source = compile_kernel_source(kernel, target);
  const std::string word = "* __restrict__ ";
  std::string names;
  for (size_t at = source.find(word); at != std::string::npos; at = source.find(word, at + 1)) {
    const size_t first = at + word.size();
    if (source[first] != 't') names += source[first];  // not tile_scratch
  }
  return names;
}

/// The simulator's verdict on the kernel with `launch` changed, after all of the compiler's passes.
std::string simulated_with(const PrimFunc& kernel, const Arguments& arguments,
                           detail::FunctionRef<void(const detail::Function&, detail::Launch&)> change) {
  const Module specialized(kernel, arguments);
  detail::Function lowered = detail::ir_of(lower(specialized, "cuda -arch=sm_90"));
  detail::Launch launch = *lowered.body[0].as<detail::Launch>();
  change(lowered, launch);
  lowered.body[0] = {launch, lowered.body[0].location()};
  return error_of([&] { detail::simulate_lowered(detail::ir_of(specialized), lowered, arguments); });
}

std::string with_all_restricted(const PrimFunc& kernel, const Arguments& arguments) {
  return simulated_with(kernel, arguments, [](const detail::Function& function, detail::Launch& launch) {
    for (const detail::Parameter& parameter : function.parameters) launch.restricted.push_back({parameter.tensor});
  });
}

}  // namespace

TILE_KERNEL(running_offset, Tensor<float, 8, 128> X, Tensor<float, 1> S, Tensor<float, 8, 128> Y) {
  for (auto block : Kernel(1)) {
    for (auto k : Serial(8)) {
      for (auto i : Parallel(128)) Y(k, i) = X(k, i) + S(0);
      S(0) += X(k, 0);
    }
  }
}

TEST_CASE("all threads see what one of them stored in a tensor", "[ways]") {
  on_every_way([](const Way& way) {
    Array<float> y({8, 128});
    run(way, running_offset, counting<float>({8, 128}, 1), filled<float>({1}, 5), y);
    check_elements(y, [](int64_t i) { return i + 6 + i / 128 + 64 * (i / 128) * (i / 128 - 1); });
  });
}

TILE_KERNEL(overwritten, Tensor<int32_t, 128> X, Tensor<int32_t, 128> Y) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(128)) Y(i) = 1;
    for (auto i : Parallel(128)) Y(127 - i) = 2;
    for (auto i : Parallel(128)) If(X(i) % 2 == 0, [&] { Y(i) = 1; });
  }
}

// NVRTC takes the source of a plain copy to be restricted if its target is.
TILE_KERNEL(copied_on, Tensor<int32_t, 128> S, Tensor<int32_t, 128> Y) {
  for (auto block : Kernel(1)) {
    for (auto i : Parallel(128)) S(i) = 1;
    S(77) = 9;
    for (auto i : Parallel(128)) Y(i) = S(i);
  }
}

TEST_CASE("stores by different threads keep their order", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int32_t> y({128});
    run(way, overwritten, counting<int32_t>({128}), y);
    check_elements(y, [](int64_t i) { return 1 + i % 2; });
    run(way, copied_on, Array<int32_t>({128}), y);
    check_elements(y, [](int64_t i) { return i == 77 ? 9 : 1; });
  });
}

TILE_KERNEL(two_updates, Tensor<float, 128> X, Tensor<float, 128> A, Tensor<float, 128> B) {
  for (auto block : Kernel(1)) {
    const auto total = reduce_sum(X);
    for (auto i : Parallel(128)) {
      A(i) += total;
      B(i) += X(i);
    }
  }
}

TILE_KERNEL(counted, Tensor<int32_t, 128> X, Tensor<int32_t, 128> Y) {
  for (auto block : Kernel(2))
    for (auto i : Parallel(128)) atomic_add(Y(X(i)), 1);
}

TILE_KERNEL(handed_over, Tensor<int32_t, 128> X, Tensor<int32_t, 128> Y) {
  for (auto block : Kernel(2)) {
    Y(1 + block) = X(block);
    If(atomic_add(Y(0), 1, MemoryOrder::AcquireRelease) == 1, [&] { Y(3) = Y(1) + Y(2); });
  }
}

TEST_CASE("a tensor is __restrict__ only where no other thread meets what is written") {
  for (const Target target : {"cuda -arch=sm_80", "cuda -arch=sm_90"}) {
    CHECK(restricted_in(running_offset, target) == "X");
    CHECK(restricted_in(overwritten, target) == "X");
    CHECK(restricted_in(copied_on, target).empty());
    CHECK(restricted_in(two_updates, target) == "XAB");
  }
  CHECK(restricted_in(running_offset, "c") == "XSY");
  for (const Target target : {"c", "cuda"}) {
    CHECK(restricted_in(counted, target) == "X");
    CHECK(restricted_in(handed_over, target).empty());
  }
}

TEST_CASE("NVRTC reads a tensor again after each barrier", "[nvrtc][.]") {
  for (const Target target : {"cuda -arch=sm_80", "cuda -arch=sm_90"}) {
    const std::string ptx = compile(copied_on, target).inspect_source("ptx");
    CHECK(ptx.find("ld.global", ptx.rfind("bar.sync")) != std::string::npos);
  }
}

TEST_CASE("the simulator reports a __restrict__ that the kernel breaks") {
  Array<float> x({8, 128}), y({8, 128}), s({1});
  check_contains(with_all_restricted(running_offset, Arguments::of(x, s, y)),
                 {"broken promise", "`S`", line_of(running_offset, "S(0) +="), line_of(running_offset, "+ S(0)")});
  Array<int32_t> a({128}), b({128});
  check_contains(with_all_restricted(overwritten, Arguments::of(a, b)), {"broken promise", "`Y`"});
  check_contains(with_all_restricted(counted, Arguments::of(a, b)), {"broken promise", "atomic"});
  check_contains(simulated_with(copied_on, Arguments::of(a, b),
                                [](const detail::Function& function, detail::Launch& launch) {
                                  launch.restricted = {{function.parameters[1].tensor}};
                                }),
                 {"broken promise", "`S`"});
  Array<float> first({128}), second({128}), third({128});
  CHECK(with_all_restricted(two_updates, Arguments::of(first, second, third)) == "no error");
  check_contains(simulated_with(two_updates, Arguments::of(first, second, third),
                                [](const detail::Function&, detail::Launch& launch) { launch.dependent = true; }),
                 {"broken promise", "previous launch"});
}

TILE_KERNEL(spread_reversal, Tensor<float, 512> X, Tensor<float, 512> Y) {
  for (auto block : Kernel(1, spread(2))) {
    for (auto i : Parallel(512)) X(i) += 1;
    for (auto i : Parallel(512)) Y(i) = X(511 - i);
  }
}

TEST_CASE("a cluster's barrier orders a tensor's accesses", "[ways]") {
  on_every_way([](const Way& way) {
    Array<float> y({512});
    run(way, spread_reversal, counting<float>({512}), y);
    check_elements(y, [](int64_t i) { return 512 - i; });
  });
}

TEST_CASE("a cluster's relaxed barrier orders no memory") {
  Array<float> x({512}), y({512});
  const auto relax = [](const detail::Function&, detail::Launch& launch) {
    launch.body = rewrite(launch.body, [](const detail::Stmt& stmt) -> detail::Block {
      return {stmt.is<detail::ClusterBarrier>() ? detail::ClusterBarrier{false} : stmt};
    });
  };
  check_contains(simulated_with(spread_reversal, Arguments::of(x, y), relax), {"conflict between blocks", "`X`"});
}
