// Timelines: the instrumented code in the simulator, in NVRTC and on a GPU, and the forms that they are shown in.
#include "../testing.hpp"
#include "tile/check/random_call.hpp"
#include "tile/runtime/nvrtc.hpp"
#include "tile/runtime/timed_kernel.hpp"
#include "tile/support/json.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"partners"> partners{1};

const Target hopper = "cuda -arch=sm_90";

TILE_KERNEL(timed_product, Tensor<half, M, 384> A, Tensor<half, 64, 384> B, Tensor<float, M, 64> C) {
  for (auto block : Kernel(ceildiv(M, 128), threads(256), cluster(partners))) {
    Shared<half, 128, 64> a;
    Shared<half, 64, 64> b;
    Fragment<float, 128, 64> sum;
    clear(sum);
    for (auto k : Pipelined(6, stages(3))) {
      copy(A(block * 128, k * 64), a);
      copy(B(0, k * 64), b);
      gemm(a, b, sum, transpose_b);
    }
    for (auto [i, j] : Parallel(128, 64)) sum(i, j) *= 2;
    copy(sum, C(block * 128, 0));
  }
}

/// The simulator's clock counts readings, so this has the right order of events and no real times.
Timeline simulated(const detail::Function& specialized, const Target& target, const TimelineOptions& options,
                   Arguments arguments) {
  const detail::TimedKernel timed(specialized, target, options, arguments);
  parse_script(detail::module_of(timed.lowered()).script());  // which verifies it
  std::vector<uint64_t> log(timed.log_words());
  detail::simulate_lowered(timed.specialized(), timed.lowered(), arguments.add(log));
  return timed.read(log);
}

template <class... Args>
Timeline simulated(const PrimFunc& kernel, const Target& target, const TimelineOptions& options, Args&&... args) {
  return simulated(detail::ir_of(specialize(kernel, args...)), target, options, Arguments::of(args...));
}

/// How many of the track's spans have that name, and if given, a line with that code.
int64_t count(const Timeline& timeline, size_t track, const std::string& name, const std::string& code = "") {
  const std::vector<Timeline::Span>& spans = timeline.tracks.at(track).spans;
  return std::count_if(spans.begin(), spans.end(), [&](const Timeline::Span& span) {
    const Timeline::Operation& operation = timeline.operations.at(span.operation);
    return operation.name == name && occurrences(operation.source, code) > 0;
  });
}

void check_spans_follow_each_other(const Timeline& timeline) {
  for (const Timeline::Track& track : timeline.tracks) {
    CHECK(track.complete);
    bool joined = !track.spans.empty() && track.spans[0].start >= 0;
    for (size_t i = 1; i < track.spans.size(); ++i)
      joined = joined && track.spans[i].start == track.spans[i - 1].end && track.spans[i].end > track.spans[i].start;
    CHECK(joined);
  }
}

struct Product {
  Array<half> a = small_integers<half>({200, 384}, 1);
  Array<half> b = small_integers<half>({64, 384}, 2);
  Array<float> c{Dims{200, 64}};

  void check(const Array<float>& result) const {
    check_elements(result, [&](int64_t i) { return 2 * product_element(a, b, i); });
  }
};

void check_roles(const Timeline& timeline) {
  INFO(timeline.summary());
  REQUIRE(timeline.tracks.size() == 3);
  check_spans_follow_each_other(timeline);
  for (const size_t consumer : {0, 1}) {
    CHECK(timeline.tracks[consumer].role == "consumer");
    CHECK(timeline.tracks[consumer].first_warp == 4 * static_cast<int64_t>(consumer));
    CHECK(count(timeline, consumer, "wait for ring0_full") == 6);
    CHECK(count(timeline, consumer, "gemm", "gemm(a, b, sum, transpose_b);") == 6);
    CHECK(count(timeline, consumer, "compute", "sum(i, j) *= 2") == 1);
    CHECK(count(timeline, consumer, "store", "copy(sum, C(") >= 1);
    CHECK(count(timeline, consumer, "load") == 0);
  }
  CHECK(timeline.tracks[2].role == "producer");
  CHECK(count(timeline, 2, "wait for ring0_empty") >= 6);
  CHECK(count(timeline, 2, "load", "copy(A(") == 6);
  CHECK(count(timeline, 2, "load", "copy(B(") == 6);
  CHECK(count(timeline, 2, "gemm") == 0);
}

TEST_CASE("a timeline has each role's operations and waits, and leaves the result as it is", "[timeline]") {
  for (const int64_t blocks : {1, 2}) {
    Product p;
    const Timeline timeline = simulated(timed_product, hopper, {.block = 1}, p.a, p.b, p.c, partners = blocks);
    p.check(p.c);
    check_roles(timeline);
    const auto first = [&](size_t track, Timeline::Operation::Kind kind) {
      const std::vector<Timeline::Span>& spans = timeline.tracks[track].spans;
      return std::find_if(spans.begin(), spans.end(),
                          [&](const Timeline::Span& span) { return timeline.operations[span.operation].kind == kind; })
          ->start;
    };
    CHECK(first(2, Timeline::Operation::Kind::Copy) < first(0, Timeline::Operation::Kind::Gemm));
  }
  CHECK(occurrences(compile_kernel_source(timed_product, hopper), "clock") == 0);
}

TEST_CASE("without roles a timeline has a track for every four warps", "[timeline]") {
  Product p;
  const Timeline timeline = simulated(timed_product, "cuda -arch=sm_80", {}, p.a, p.b, p.c);
  p.check(p.c);
  INFO(timeline.summary());
  REQUIRE(timeline.tracks.size() == 2);
  check_spans_follow_each_other(timeline);
  CHECK(timeline.tracks[1].role.empty());
  CHECK(count(timeline, 1, "gemm") >= 6);
  CHECK(count(timeline, 1, "wait for cp.async") >= 6);
}

TILE_KERNEL(uneven, Tensor<float, M, 40> X) {
  for (auto block : Kernel(1)) X(0, 0) += 1;
  for (auto block : Kernel(M, threads(40))) {
    Shared<float, 40> row;
    If(block == 3, [&] { Return(); });
    for (auto round : Serial(block + 1)) {
      copy(X(block, All), row);
      for (auto i : Parallel(40)) X(block, i) = row(39 - i);
    }
  }
}

TEST_CASE("a timeline is of the chosen launch and block, until that ends or the capacity does", "[timeline]") {
  Array<float> x = counting<float>({4, 40});
  for (const int64_t block : {0, 2, 3}) {
    const Timeline timeline = simulated(uneven, hopper, {.block = block, .launch = 1}, x);
    CHECK(timeline.device_function == "uneven_kernel_1");
    check_spans_follow_each_other(timeline);
    CHECK(count(timeline, 0, "store", "row(39 - i)") == (block == 3 ? 0 : block + 1));
  }
  const Timeline cut = simulated(uneven, hopper, {.block = 2, .launch = 1, .capacity = 3}, x);
  CHECK(cut.tracks.at(0).spans.size() == 2);
  check_contains(cut.summary(), {"warps 0-1 (cut short)"});

  const auto refusal = [&](const TimelineOptions& options) {
    return error_of([&] { simulated(uneven, hopper, options, x); });
  };
  check_contains(refusal({.block = 4, .launch = 1}), {"block 4 of uneven_kernel_1 did not run"});
  check_contains(refusal({.launch = 2}), {"has no launch 2. It has 2"});
  check_contains(refusal({.capacity = 1}), {"capacity is 1"});
  check_contains(error_of([&] { record_timeline(uneven, "c", {}, x); }), {"but the target is `c`"});
}

TEST_CASE("the clock may wrap around during a timeline", "[timeline]") {
  Product p;
  const detail::TimedKernel timed(detail::ir_of(specialize(timed_product)), "cuda -arch=sm_80", {.capacity = 3},
                                  Arguments::of(p.a, p.b, p.c));
  // The second track starts first.
  const Timeline timeline = timed.read({0x2'00000002, 0x2'fffffffd, 0x3'f0000002, 0x1'00000007, 0x1'10000002, 0});
  CHECK(timeline.tracks.at(0).spans.at(0).start == 5);
  CHECK(timeline.tracks.at(0).spans.at(1).end == 0x1'10000005);
  CHECK(timeline.tracks.at(1).spans.at(0).end == 10);
}

TEST_CASE("a timeline's trace, picture and summary hold its spans, and the user's text as text", "[timeline]") {
  using Kind = Timeline::Operation::Kind;
  Timeline timeline{
      "k_kernel",
      7,
      {{Kind::Gemm, "gemm", "a\"b\xff.cpp", 12, "f<2>(a && b)"}, {Kind::Wait, "wait for turn", "", 3, ""}},
      {{"<role>", 4, 4}},
      ""};
  for (int64_t start = 0; start < 12000; start += 1200) {
    timeline.tracks[0].spans.push_back({0, start, start + 900});
    timeline.tracks[0].spans.push_back({1, start + 900, start + 1200});
  }
  const std::string json = timeline.json();
  detail::parse_json(json, "the trace");
  CHECK(occurrences(json, R"("ph": "X")") == 20);
  check_contains(json, {R"("ts": 1.200, "dur": 0.900, "cat": "gemm", "name": "gemm@12")", R"("a\"b?.cpp:12")",
                        R"({"name": "<role>, warps 4-7"})"});
  check_contains(timeline.summary(), {"k_kernel, block 7", "warps 4-7: 12000 cycles",
                                      " 75.0%      10       900  gemm@12        f<2>(a && b)\n",
                                      " 25.0%      10       300  wait for turn@3\n"});
  const std::string svg = timeline.svg();
  check_contains(svg, {"All 12000 cycles", "Cycles 3600 to 7200", "&lt;role&gt;", "f&lt;2&gt;(a &amp;&amp; b)"});
  CHECK(occurrences(svg, "<title>gemm@12: 900 cycles</title>") == 3);
  CHECK(occurrences(timeline.svg(100, 1000), "<title>") == 2);
  check_contains(error_of([&] { timeline.svg(12000); }), {"between 0 and 12000"});
}

TEST_CASE("timestamps do not serialise wgmma", "[nvrtc][.][timeline]") {
  const std::pair<const char*, Arguments> cases[] = {
      {"attention_forward", Arguments::of(set<"heads">(2), set<"kv_heads">(2), set<"dim">(128))},
      {"gemm_fp8", Arguments::of(set<"N">(256), set<"K">(1024))},
      {"timed_product", {}}};
  for (const auto& [name, keywords] : cases) {
    const detail::RandomCall call(detail::function_of(find_kernel(name)), keywords);
    const detail::TimedKernel timed(call.function(), hopper, {}, call.arguments());
    const std::string source = print_source(detail::module_of(timed.lowered()));
    const std::string log = detail::Nvrtc::instance().compile_cached(source, hopper).log;
    INFO(name << "\n" << log);
    check_contains(source, {"wgmma.mma_async", "%%clock"});
    check_contains(log, {"Compiling entry function"});
    CHECK(occurrences(log, "(C75") == 0);
  }
}

TEST_CASE("a timeline is recorded on the GPU", "[gpu][.][timeline]") {
  const Product p;
  Array<float> c(Dims{200, 64}, Device::cuda());
  const Timeline timeline =
      record_timeline(timed_product, "cuda", {.block = 1}, p.a.to(Device::cuda()), p.b.to(Device::cuda()), c);
  p.check(c.to_host());
  check_spans_follow_each_other(timeline);
  if (detail::gpu_of(detail::with_detected_architecture("cuda")).wgmma) check_roles(timeline);
  CHECK(count(record_timeline(timed_product, "cuda", {.block = 7, .runs = 2}, set<"M">(1000)), 0, "gemm") >= 6);
}

}  // namespace
