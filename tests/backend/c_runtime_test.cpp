// Threads and scratch memory of the C target.
#include <thread>

#include "c_standalone.hpp"
#include "tile/runtime/thread_scratch.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;

/// Each row reversed through a tile of `width` floats.
template <int width>
void reversed_rows(Tensor<float, M, width> X, Tensor<float, M, width> Y) {
  for (auto row : Kernel(M)) {
    Local<float, width> held;
    for (auto j : Serial(width)) held(j) = X(row, j);
    for (auto j : Serial(width)) Y(row, j) = held(width - 1 - j);
  }
}

template <int width>
PrimFunc reversal() {
  return prim_func("reversed_rows", reversed_rows<width>, {"X", "Y"});
}

void all_positive(Tensor<float, M, 64> X) {
  for (auto row : Kernel(M))
    for (auto j : Parallel(64)) device_assert(X(row, j) > 0, "this test expects to see this line");
}

int64_t threads_of_this_process() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return std::distance(begin(tasks), end(tasks));
}

}  // namespace

TEST_CASE("a tile far larger than a stack works", "[c]") {
  constexpr int width = 1 << 22;
  const auto x = counting<float>({2, width});
  Array<float> y(x.shape());
  jit(reversal<width>(), "c")(x, y);
  check_elements(y, [&](int64_t i) { return x[i ^ (width - 1)]; });
}

TEST_CASE("a failed allocation is a non-zero return, and each thread allocates once", "[tools]") {
  const detail::TemporaryFolder folder;
  detail::write_file(folder.file("main.c"), R"(#include <stdlib.h>
static int allocations, fails;
#define TILE_ALLOCATE(bytes) (++allocations, fails ? NULL : malloc(bytes))
#define TILE_RELEASE(memory) free(memory)
)" + compile_kernel_source(reversal<1024>()) + R"(
static float x[50][1024] = {{7}}, y[50][1024];
int main(void) {
  if (reversed_rows_kernel(x[0], y[0], 50) != 0 || y[0][1023] != 7 || allocations != 1) return 10;
  fails = 1;
  return reversed_rows_kernel(x[0], y[0], 50) == 1 ? 0 : 11;
})");
  require_success({"cc", folder.file("main.c"), "-o", folder.file("main")});
  require_success({folder.file("main")});
}

TEST_CASE("a failed device_assert in any block is an error, and the next call runs", "[c]") {
  Array<float> x = filled<float>({100, 64}, 1);
  const JitKernel run = jit(prim_func("all_positive", all_positive, {"X"}), "c");
  x[77 * 64 + 5] = 0;
  check_contains(error_of([&] { run(x); }), {"failed a device_assert"});
  x[77 * 64 + 5] = 1;
  CHECK_NOTHROW(run(x));
}

TEST_CASE("a thread keeps its scratch between calls, and a request that cannot be met gives null", "[c]") {
  using detail::ThreadScratch;
  void* first = ThreadScratch::acquire(1 << 20);
  ThreadScratch::release(first);
  CHECK(ThreadScratch::acquire(1000) == first);
  CHECK(ThreadScratch::acquire(int64_t{1} << 60) == nullptr);
  void* other = nullptr;
  std::thread([&] { other = ThreadScratch::acquire(1000); }).join();
  CHECK(other != first);
}

TEST_CASE("set_cpu_threads decides how many threads run", "[c]") {
  const auto x = counting<float>({1000, 128});
  Array<float> y(x.shape());
  const Executable run = compile(reversal<128>(), "c", x, y);
  REQUIRE(run.build_log().empty());  // it says so if the compiler has no OpenMP
  for (const int count : {1, 5}) {
    set_cpu_threads(count);
    std::fill(y.begin(), y.end(), -1);
    int64_t started = 0;
    // A new thread has no team yet.
    std::thread([&] {
      const int64_t before = threads_of_this_process();
      run(x, y);
      started = threads_of_this_process() - before;
    }).join();
    CHECK((count == 1 ? started <= 0 : started >= count - 1));
    check_elements(y, [&](int64_t i) { return x[i ^ 127]; });
  }
  set_cpu_threads(0);
  check_contains(error_of([] { set_cpu_threads(-1); }), {"from 1 to"});
  CHECK(cpu_threads() == 0);
}

TEST_CASE("blocks run on the caller's pool", "[c]") {
  const auto x = counting<float>({1000, 128});
  Array<float> y(x.shape());
  const Executable run = compile(reversal<128>(), "c", x, y);
  std::vector<int> counts;
  const auto backwards = [&](int count, const std::function<void(int)>& task) {
    counts.push_back(count);
    while (count-- > 0) task(count);
  };
  const auto at_once = [&](int count, const std::function<void(int)>& task) {
    counts.push_back(count);
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) threads[i] = std::jthread(task, i);
  };
  for (const CpuPool& pool : {CpuPool{7, backwards}, CpuPool{3, at_once}, CpuPool{5000, backwards}, CpuPool{}}) {
    set_cpu_pool(pool);
    std::fill(y.begin(), y.end(), -1);
    run(x, y);
    check_elements(y, [&](int64_t i) { return x[i ^ 127]; });
  }
  CHECK(counts == std::vector{7, 3, 1000});

  set_cpu_pool({2, [](int, const std::function<void(int)>&) { throw std::length_error("the queue is full"); }});
  CHECK_THROWS_AS(run(x, y), std::length_error);
  set_cpu_pool({});
  check_contains(error_of([] { set_cpu_pool({.threads = 2}); }), {"a function `run`"});
}

TEST_CASE("printed C runs its blocks on the function that TILE_POOL names", "[c]") {
  const detail::TemporaryFolder folder;
  detail::write_file(folder.file("kernel.c"), compile_kernel_source(find_kernel("cpu_add"), set<"N">(64)));
  detail::write_file(folder.file("main.c"), R"(#include <stdint.h>
    int32_t cpu_add_kernel(const float*, const float*, float*, int64_t);
    static int calls;
    static float a[4096 * 64], c[4096 * 64];
    void mine(void (*work)(void*, int, int), void* launch, int64_t blocks) {
      for (int i = 0; i < 3; ++i) calls += blocks > 1, work(launch, 2 - i, 3);
    }
    int main(void) {
      for (int i = 0; i < 4096 * 64; ++i) a[i] = i;
      int wrong = cpu_add_kernel(a, a, c, 4096);
      for (int i = 0; i < 4096 * 64; ++i) wrong |= c[i] != 2 * a[i];
      return wrong || calls != 3;
    })");
  REQUIRE(detail::run_process(
              {"cc", "-DTILE_POOL=mine", folder.file("kernel.c"), folder.file("main.c"), "-o", folder.file("main")})
              .succeeded());
  CHECK(detail::run_process({folder.file("main")}).succeeded());
}

TEST_CASE("calls from several threads at once each get their own result", "[c]") {
  const JitKernel run = jit(reversal<512>(), "c");
  std::vector<int64_t> wrong(4);
  std::vector<std::thread> callers;
  for (int64_t caller = 0; caller < std::ssize(wrong); ++caller) {
    callers.emplace_back([&, caller] {
      for (int64_t call = 0; call < 20; ++call) {
        const auto x = counting<float>({40 + caller, 512}, 1000 * caller + call);
        Array<float> y(x.shape());
        run(x, y);
        for (int64_t i = 0; i < y.size(); ++i) wrong[caller] += y[i] != x[i ^ 511] ? 1 : 0;
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(wrong == std::vector<int64_t>(4));
}

TEST_CASE("a large output is right at every alignment that streaming tells apart", "[c]") {
  constexpr int64_t rows = 8200;
  constexpr int64_t width = 1027;
  const auto a = array_of<float>({rows, width}, [](int64_t i) { return i % 1001; });
  Array<float> c(a.shape());
  const Executable add = compile(find_kernel("cpu_add"), "c", a, a, c);
  CHECK((occurrences(add.inspect_source("c"), "vmovntps") > 0) == detail::host_cpu().is_x86());
  add(a, a, c);
  check_elements(c, [](int64_t i) { return 2 * (i % 1001); });
}

TEST_CASE("the JIT builds for this processor, and refuses code that it cannot run", "[c]") {
  const std::string host(detail::host_cpu().name);
  const Executable add = compile(find_kernel("add"), "c");
  CHECK(add.target().architecture() == host);
  check_contains(add.inspect_source("c"), {"for the target `c -march=" + host});
  const char* foreign = host == "armv8-a" ? "c -march=x86-64-v3" : "c -march=armv8-a";
  check_contains(error_of([&] { compile(find_kernel("add"), foreign); }), {"cannot run code for"});
}
