// Compiling does not depend on the caller's stack.
#include <pthread.h>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"BM"> BM{64};

/// The compiler recurses once for each term.
TILE_KERNEL(long_sum, Tensor<float, M> X, Output<float, M> Y) {
  annotate_candidates(BM, {64, 128});
  for (auto block : Kernel(ceildiv(M, BM))) {
    for (auto i : Parallel(BM)) {
      const auto sum = [&](const auto& again, int terms) -> Value<float> {
        return terms == 0 ? Value<float>(X(block * BM + i)) : Value<float>(again(again, terms - 1) * -1 + terms);
      };
      Y(block * BM + i) = sum(sum, 200);
    }
  }
}

void on_thread_with(size_t stack_bytes, detail::FunctionRef<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, stack_bytes) == 0);
  const auto start = [](void* given) -> void* { return (*static_cast<decltype(work)*>(given))(), nullptr; };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace

TEST_CASE("a thread with a small stack compiles, runs and checks a kernel, and gets its errors", "[runtime]") {
  const Array<float> x = counting<float>({100});
  std::vector<Array<float>> results;
  std::string source;
  std::string error;
  on_thread_with(size_t{128} << 10U, [&] {
    results.push_back(jit(long_sum, "c")(x));
    results.push_back(compile(long_sum, "c", BM = 32)(x));
    results.push_back(interpret(long_sum, x));
    results.push_back(simulate(long_sum, "cuda -arch=sm_90", x));
    source = compile_kernel_source(long_sum, "cuda");
    error = error_of([] { parse_script("tile script 1\nkernel"); });
  });
  REQUIRE(results.size() == 4);
  for (const Array<float>& y : results) check_elements(y, [](int64_t i) { return i + 100; });
  check_contains(source, {"long_sum_kernel"});
  check_contains(error, {"expected"});
}
