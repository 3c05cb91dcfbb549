// What threads cost a short kernel through C, and what they gain on a grid that is small or uneven.
#include "cpu.hpp"

namespace bench {
namespace {

using namespace tile;

/// `work` on all threads beside itself on one.
template <std::invocable Work>
void compare(const std::string& name, const Work& work) {
  const int threads = thread_counts().back();
  const auto on = [&](int count) {
    return [&, count] {
      set_cpu_threads(count);
      work();
    };
  };
  const Race times = race(threads, on(1), on(threads));
  fmt::print("{}: {:.2f} us on {} threads, {:.2f} on one, {}\n", name, 1e6 * times.own, threads, 1e6 * times.peer,
             times.ratios());
}

}  // namespace

void sharing_blocks() {
  const Target target = cpu_target();
  const int threads = thread_counts().back();
  for (const int blocks : {1, threads, 16 * threads}) {
    const Array<float> a = normal_array<float>({blocks, 16}, 1);
    Array<float> sum({blocks, 16});
    const Executable add = compile(find_kernel("cpu_add"), target, a, a, sum);
    compare(fmt::format("a call with {} blocks of 16 additions", blocks), [&] { add(a, a, sum); });
    expect_close(
        sum, [&](int64_t i) { return 2 * a[i]; }, 0, 0);
  }
  constexpr int64_t depth = 2048;
  const Array<float> b = normal_array<float>({256, depth}, 2);
  for (const int blocks : {1, std::max(threads / 4, 1), threads, threads + threads / 4}) {
    const Array<float> a = normal_array<float>({128 * blocks, depth}, 1);
    Array<float> c({128 * blocks, 256});
    const Executable product = compile(find_kernel("cpu_matmul_relu"), target, a, b, c);
    compare(fmt::format("a matmul of {} blocks", blocks), [&] { product(a, b, c); });
  }
  set_cpu_threads(0);
}

}  // namespace bench
