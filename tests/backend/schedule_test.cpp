// Warp specialisation: what the automatic schedule does, what explicit ones can do, and those that are refused.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"K"> K;
constexpr const char* hopper = "cuda -arch=sm_90";

using Operand = Tensor<half, 64, K>;
using Result = Tensor<float, 64, 64>;

/// A product whose schedule `how` may alter.
PrimFunc scheduled_product(void (*how)(WSSchedule&)) {
  static void (*change)(WSSchedule&) = nullptr;
  change = how;
  const auto body = [](Operand A, Operand B, Result C) {
    for (auto block : Kernel(1)) {
      Shared<half, 64, 16> a{"a"};
      Shared<half, 64, 16> b{"b"};
      Fragment<float, 64, 64> acc{"acc"};
      WSSchedule schedule{8,
                          {{"loader", 0, 4, 40}, {"math", 4, 8, 216}},
                          {{"ring", 2, {a, b}}},
                          {{ws_root, {{"loader", {"loop"}}, {"math", {"clear", "loop", "store"}}}},
                           {"loop",
                            {{"loader", {ws_acquire("ring"), "a", "b", ws_commit("ring")}},
                             {"math", {ws_wait("ring"), "gemm", ws_release("ring")}}}}}};
      change(schedule);
      annotate_ws_schedule(schedule);
      clear(acc, ws_id("clear"));
      for (auto k : Serial(ceildiv(K, 16), ws_id("loop"))) {
        copy(A(0, k * 16), a, ws_id("a"));
        copy(B(0, k * 16), b, ws_id("b"));
        gemm(a, b, acc, transpose_b, ws_id("gemm"));
      }
      copy(acc, C, ws_id("store"));
    }
  };
  PrimFunc kernel = prim_func("product", +body, {"A", "B", "C"});
  kernel.script();  // traces it while `change` is this one
  return kernel;
}

std::vector<WSStep>& steps(WSSchedule& schedule, size_t scope, size_t role) {
  return schedule.scopes[scope].sequences[role].steps;
}

std::string refusal(void (*change)(WSSchedule&)) {
  return error_of([&] { compile_kernel_source(scheduled_product(change), hopper); });
}

void check_product(const PrimFunc& kernel, int64_t depth, double factor = 1) {
  INFO("K is " << depth);
  const auto a = small_integers<half>({64, depth}, 1);
  const auto b = small_integers<half>({64, depth}, 2);
  on_every_way([&](const Way& way) {
    auto c = filled<float>({64, 64}, NAN);
    run(way, kernel, a, b, c);
    check_elements(c, [&](int64_t i) { return factor * product_element(a, b, i); });
  });
}

// Three roles, of which one computes what it hands on, in a While whose counter each keeps for itself.
TILE_KERNEL(three_roles, Operand A, Operand B, Result C) {
  for (auto block : Kernel(1)) {
    Shared<half, 64, 16> raw{"raw"};
    Shared<half, 64, 16> doubled{"doubled"};
    Shared<half, 64, 16> b{"b"};
    Fragment<float, 64, 64> acc{"acc"};
    Var<int64_t> k = 0;
    annotate_ws_schedule(
        {7,
         {{"math", 0, 4}, {"scaler", 4, 6}, {"loader", 6, 7}},
         {{"raw", 2, {raw}}, {"doubled", 3, {doubled}}, {"b", 2, {b}}},
         {{ws_root, {{"loader", {"loop"}}, {"scaler", {"loop"}}, {"math", {"clear", "loop", "store"}}}},
          {"loop",
           {{"loader", {ws_acquire("raw"), "a", ws_commit("raw"), ws_acquire("b"), "b", ws_commit("b"), "next"}},
            {"scaler",
             {ws_wait("raw"), ws_acquire("doubled"), "scale", ws_commit("doubled"), ws_release("raw"), "next"}},
            {"math", {ws_wait("doubled"), ws_wait("b"), "gemm", ws_release("doubled"), ws_release("b"), "next"}}}}}});
    clear(acc, ws_id("clear"));
    ws_op("loop", [&] {
      While([&] { return k < K; },
            [&] {
              copy(A(0, k), raw, ws_id("a"));
              copy(B(0, k), b, ws_id("b"));
              for (auto [i, j] : Parallel(64, 16, ws_id("scale"))) doubled(i, j) = raw(i, j) * 2;
              gemm(doubled, b, acc, transpose_b, ws_id("gemm"));
              ws_op("next", [&] { k += 16; });
            });
    });
    copy(acc, C, ws_id("store"));
  }
}

TILE_KERNEL(one_side_unaligned, Tensor<bfloat16, 64, 250> A, Tensor<bfloat16, 64, 256> B, Result C) {
  for (auto block : Kernel(1)) {
    Shared<bfloat16, 64, 32> a{"a"};
    Shared<bfloat16, 64, 32> b{"b"};
    Fragment<float, 64, 64> acc{"acc"};
    clear(acc);
    for (auto k : Pipelined(8, stages(3))) {
      copy(A(0, k * 32), a, evict_first);
      copy(B(0, k * 32), b, evict_last);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, C);
  }
}

// The tiles of a grid that its clusters do not divide, each added once.
TILE_KERNEL(clustered_grid, Tensor<half, 192, 32> A, Tensor<half, 48, 32> B, Tensor<float, 192, 48> C) {
  for (auto [bx, by] : Kernel(3, 3, cluster(2, 2))) {
    Shared<half, 64, 16> a{"a"};
    Shared<half, 16, 16> b{"b"};
    Fragment<float, 64, 16> acc{"acc"};
    use_swizzle(2);
    clear(acc);
    for (auto k : Pipelined(2, stages(2))) {
      copy(A(by * 64, k * 16), a);
      copy(B(bx * 16, k * 16), b);
      gemm(a, b, acc, transpose_b);
    }
    atomic_add(C(by * 64, bx * 16), acc);
  }
}

constexpr Const<"blocks"> blocks;
constexpr Const<"cluster_rows"> cluster_rows{1};
constexpr Const<"alternate", bool> alternate{false};

using TallOperand = Tensor<half, 384, 32>;
using SquareOperand = Tensor<half, 32, 32>;
using Sums = Fragment<float, 64, 32>;

/// Adds the product of B and a tile of A's rows to `sums`.
void add_product(const TallOperand& A, const SquareOperand& B, const Index& row, Sums& sums) {
  Shared<half, 64, 16> a;
  Shared<half, 32, 16> b;
  for (auto k : Pipelined(2)) {
    copy(A(row * 64, k * 16), a);
    copy(B(0, k * 16), b);
    gemm(a, b, sums, transpose_b);
  }
}

auto tile_takers() { return Kernel(blocks, threads(256), cluster(cluster_rows), ping_pong(alternate)); }

TILE_KERNEL(running_sums, TallOperand A, SquareOperand B, Tensor<float, 384, 32> C) {
  for (auto block : tile_takers()) {
    Sums sums;
    for (auto [row, column] : Persistent(6, 1)) {
      If(row < blocks, [&] { clear(sums); });
      add_product(A, B, row, sums);
      copy(sums, C(row * 64, 0));
    }
  }
}

TILE_KERNEL(through_scratch, TallOperand A, SquareOperand B, Tensor<float, blocks, 64, 32> Scratch,
            Tensor<float, 384, 32> C) {
  for (auto block : tile_takers()) {
    for (auto [row, column] : Persistent(6, 1)) {
      Sums sums;
      clear(sums);
      add_product(A, B, row, sums);
      copy(sums, Scratch(block, All, All));
      for (auto [i, j] : Parallel(64, 32)) C(row * 64 + i, j) = Scratch(block, 63 - i, j);
    }
  }
}

TILE_KERNEL(last_tile_stays, TallOperand A, SquareOperand B, Tensor<half, blocks, 64, 32> C) {
  for (auto block : tile_takers()) {
    for (auto [row, column] : Persistent(6, 1)) {
      Sums sums;
      clear(sums);
      add_product(A, B, row, sums);
      copy(sums, C(block, All, All));
    }
  }
}

constexpr Const<"returns", bool> returns;

// Leaves from inside a branch, in a trip that has begun to load a tile for later.
TILE_KERNEL(leaves_midway, TallOperand A, SquareOperand B, Tensor<float, 384, 32> C) {
  for (auto block : Kernel(1)) {
    for (auto pass : Serial(3)) {
      for (auto row : Serial(3)) {
        Shared<half, 64, 32> residual;
        Sums sums;
        copy(A(row * 64, 0), residual);
        clear(sums);
        If(row > 0, [&] {
          If(returns && row == 2, [&] { Return(); });
          If(row == 2, [&] { Break(); });
          add_product(A, B, pass + row, sums);
        });
        for (auto [i, j] : Parallel(64, 32)) C(pass * 128 + row * 64 + i, j) = sums(i, j) + residual(i, j);
      }
    }
  }
}

// The producer has a warpgroup for the gather, and a ring that one of its threads fills.
TILE_KERNEL(gathered_beside_tma, TallOperand A, SquareOperand B, Tensor<int32_t, 32> Ids, Tensor<float, 384, 32> C) {
  for (auto block : Kernel(1)) {
    for (auto row : Serial(3)) {
      Shared<half, 64, 32> a;
      Shared<half, 32, 32> b;
      Sums sums;
      clear(sums);
      copy(A(row * 64, 0), a);
      for (auto k : Pipelined(row)) {
        copy(B(Gather(Ids), All), b);
        gemm(a, b, sums, transpose_b);
      }
      copy(sums, C(row * 64, 0));
    }
  }
}

/// A maker that builds a tile in a loop, and a writer that stores it unless the block has returned.
PrimFunc handed_over(void (*how)(WSSchedule&)) {
  static void (*change)(WSSchedule&) = nullptr;
  change = how;
  const auto body = [](Tensor<int32_t, 3, 32> X, Tensor<int32_t, 2, 32> Y, Tensor<int32_t, 1> Done) {
    for (auto block : Kernel(2)) {
      Shared<int32_t, 32> t{"t"};
      WSSchedule schedule{2,
                          {{"maker", 0, 1}, {"writer", 1, 2}},
                          {{"ring", 2, {t}}},
                          {{ws_root, {{"maker", {"check", "rows"}}, {"writer", {"check", "rows", "publish"}}}},
                           {"check", {{"maker", {}}, {"writer", {}}}},
                           {"rows",
                            {{"maker", {ws_acquire("ring"), "clear", "terms", ws_commit("ring")}},
                             {"writer", {ws_wait("ring"), "store", ws_release("ring")}}}},
                           {"terms", {{"maker", {"add", "double"}}}}}};
      change(schedule);
      annotate_ws_schedule(schedule);
      ws_op("check", [&] { If(block > 0, [&] { If(X(0, 0) < 8, [&] { Return(); }); }); });
      for (auto row : Serial(2, ws_id("rows"))) {
        clear(t, ws_id("clear"));
        for (auto k : Serial(3, ws_id("terms"))) {
          for (auto i : Parallel(32, ws_id("add"))) t(i) += X(k, i);
          for (auto i : Parallel(32, ws_id("double"))) t(i) *= 2;
        }
        copy(t, Y(row, All), ws_id("store"));
      }
      ws_op("publish", [&] { atomic_add(Done(0), 1, MemoryOrder::Release); });
    }
  };
  PrimFunc kernel = prim_func("handed_over", +body, {"X", "Y", "Done"});
  kernel.script();
  return kernel;
}

/// How the simulated kernel differs from the interpreted one.
template <class... Keywords>
std::string fault_of(const PrimFunc& kernel, const Keywords&... keywords) {
  return error_of([&] { verify(kernel, hopper, keywords...); });
}

std::string report_of(const PrimFunc& kernel, const Target& target, const Arguments& constants = {}) {
  return lower(specialize(kernel, constants), target).report();
}

}  // namespace

TEST_CASE("an explicit schedule is right at any number of trips, with any stage offsets", "[ways]") {
  const PrimFunc plain = scheduled_product([](WSSchedule&) {});
  const PrimFunc staggered = scheduled_product([](WSSchedule& schedule) {
    schedule.pipelines[0].depth = 4;
    steps(schedule, 1, 0) = {ws_acquire("ring"), "a", {"b", 1}, ws_commit("ring", 1)};
    steps(schedule, 1, 1) = {ws_release("ring", 2), ws_wait("ring"), {"gemm", 1}};
  });
  for (const int64_t depth : {0, 8, 32, 48, 88}) {
    check_product(plain, depth);
    check_product(staggered, depth);
    check_product(three_roles, depth, 2);
  }
  check_product(staggered, 42);  // by cp.async or element by element, since its rows are not aligned
}

TEST_CASE("a schedule that is wrong is refused, and says how") {
  check_contains(refusal([](WSSchedule& s) { steps(s, 0, 1).pop_back(); }),
                 {"schedule_test.cpp:", "omits the operation `store`"});
  check_contains(refusal([](WSSchedule& s) { steps(s, 1, 1)[1] = "mma"; }), {"unknown id `mma`", "`gemm`"});
  check_contains(refusal([](WSSchedule& s) { s.scopes[1].id = "lop"; }), {"unknown id `lop`"});
  check_contains(refusal([](WSSchedule& s) { s.scopes[1].sequences[0].role = "x"; }), {"unknown role `x`"});
  check_contains(refusal([](WSSchedule& s) { steps(s, 1, 1)[0] = ws_wait("rung"); }), {"unknown pipeline `rung`"});
  check_contains(refusal([](WSSchedule& s) { s.roles[1].first_warp = 3; }), {"overlaps roles", "both have warp 3"});
  check_contains(refusal([](WSSchedule& s) { s.roles[1].end_warp = 9; }), {"warps from 4 up to 9, but has 8"});
  check_contains(refusal([](WSSchedule& s) { s.roles[0].registers = s.roles[1].registers = 256; }),
                 {"oversubscribes registers", "65536", "63488"});
  check_contains(refusal([](WSSchedule& s) { s.roles[0].registers = 0; }), {"multiple of 8 from 24"});
  check_contains(refusal([](WSSchedule& s) { s.pipelines[0].tiles.pop_back(); }),
                 {"unprotected", "writes `b`", "role `math`"});
  check_contains(refusal([](WSSchedule& s) { std::swap(steps(s, 1, 1)[1], steps(s, 1, 1)[2]); }),
                 {"unprotected", "between a wait and a release"});
  check_contains(refusal([](WSSchedule& s) { std::swap(steps(s, 1, 0)[2], steps(s, 1, 0)[3]); }),
                 {"unprotected", "between an acquire and a commit"});
  check_contains(refusal([](WSSchedule& s) { std::swap(steps(s, 0, 1)[0], steps(s, 0, 1)[1]); }),
                 {"unprotected", "reorders `clear`", "`acc`"});
  check_contains(refusal([](WSSchedule& s) {
                   steps(s, 0, 1).pop_back();
                   steps(s, 0, 0).emplace_back("store");
                 }),
                 {"unprotected", "writes `acc`, which role `loader` also uses"});
  check_contains(refusal([](WSSchedule& s) { steps(s, 1, 1).pop_back(); }), {"would deadlock on pipeline `ring`"});
  check_contains(refusal([](WSSchedule& s) { steps(s, 1, 1)[2] = ws_release("ring", 2); }),
                 {"would deadlock", "`loader` stands at `acquire ring`", "`math` stands at `wait ring`"});
  check_contains(refusal([](WSSchedule& s) { steps(s, 0, 1)[2].stage = 1; }), {"needs a counted loop"});
  CHECK(refusal([](WSSchedule&) {}) == "no error");
}

TEST_CASE("on other targets a scheduled kernel runs as written") {
  const PrimFunc broken = scheduled_product([](WSSchedule& s) { steps(s, 0, 1).pop_back(); });
  CHECK(occurrences(compile_kernel_source(broken, "cuda -arch=sm_80"), "mbarrier") == 0);
  CHECK(occurrences(compile_kernel_source(broken, "c"), "product_kernel") > 0);
}

TEST_CASE("the report prints the automatic schedule, and the code has each of its steps") {
  const Arguments square = Arguments::of(set<"N">(4096), set<"K">(4096));
  check_contains(report_of(find_kernel("gemm_nt"), hopper, square),
                 {"role consumer has warps 0 to 7, with 232 registers",
                  "role producer has warps 8 to 11, with 40 registers", "pipeline ring0 has 4 versions of `a`, `b`",
                  "wait ring0, gemm@", "release ring0 [-1]", "multicast to 2 blocks", "stores to `C` by TMA"});
  const std::string source = compile_kernel_source(find_kernel("gemm_nt"), hopper, square);
  check_contains(source, {"setmaxnreg.dec", "__cluster_dims__(2", "multicast::cluster", "stmatrix",
                          "griddepcontrol.wait", "wgmma.wait_group.sync.aligned 1"});
  CHECK(occurrences(source, "] = 0.0") == 0);
  check_contains(
      report_of(find_kernel("gemm_nt"), hopper, Arguments::of(square, set<"BN">(128), set<"alternate">(true))),
      {"in 2 sets that take tiles in turn"});
  check_contains(report_of(find_kernel("attention"), hopper, Arguments::of(set<"heads">(2), set<"dim">(128))),
                 {"wait ring2 [-1], gemm@", "take_turn"});
  check_contains(report_of(find_kernel("gemm_int4"), hopper, Arguments::of(set<"N">(256), set<"groups">(8))),
                 {"widen_pair"});
}

TEST_CASE("a specialised loop ends and is right when only one of its copies can use TMA", "[ways]") {
  check_contains(report_of(one_side_unaligned, hopper),
                 {"role producer", "runs ahead by TMA", "runs ahead by cp.async of 4 bytes"});
  check_contains(compile_kernel_source(one_side_unaligned, hopper), {"L2::evict_last", ".L2::cache_hint"});
  const auto a = small_integers<bfloat16>({64, 250}, 1);
  const auto b = small_integers<bfloat16>({64, 256}, 2);
  const auto b_cut = array_of<bfloat16>({64, 250}, [&](int64_t i) { return b[i / 250 * 256 + i % 250]; });
  on_every_way([&](const Way& way) {
    auto c = filled<float>({64, 64}, NAN);
    run(way, one_side_unaligned, a, b, c);
    check_elements(c, [&](int64_t i) { return product_element(a, b_cut, i); });
  });
}

TEST_CASE("a cluster's spare blocks copy for the others, and write nothing", "[ways]") {
  CHECK(occurrences(report_of(clustered_grid, hopper), "multicast to 2 blocks") == 2);
  check_contains(report_of(clustered_grid, hopper), {"adds to `C` by TMA"});
  const auto a = small_integers<half>({192, 32}, 1);
  const auto b = small_integers<half>({48, 32}, 2);
  on_every_way([&](const Way& way) {
    auto c = filled<float>({192, 48}, 0.5);
    run(way, clustered_grid, a, b, c);
    check_elements(c, [&](int64_t i) { return 0.5 + product_element(a, b, i); });
  });
}

TEST_CASE("without warp specialisation, or without TMA too, the code changes and the result does not") {
  const auto a = small_integers<half>({192, 32}, 1);
  const auto b = small_integers<half>({48, 32}, 2);
  const Target whole(hopper, PassContext().set("allow_warp_specialized", false));
  const Target no_tma(hopper, PassContext().set("allow_tma_and_warp_specialized", false));
  for (const auto& [target, roles, tma] :
       {std::tuple{Target(hopper), true, true}, {whole, false, true}, {no_tma, false, false}}) {
    const std::string source = compile_kernel_source(clustered_grid, target);
    CHECK((occurrences(source, "ring0_empty") > 0) == roles);
    CHECK((occurrences(source, "cp.async.bulk.tensor") > 0) == tma);
    auto c = filled<float>({192, 48}, 0);
    simulate(clustered_grid, target, a, b, c);
    check_elements(c, [&](int64_t i) { return product_element(a, b, i); });
  }
}

TEST_CASE("a block's tiles stay together and in order where one can see what another left") {
  for (const PrimFunc& kernel : std::initializer_list<PrimFunc>{running_sums, through_scratch, last_tile_stays}) {
    for (const int64_t count : {1, 2}) {
      INFO(kernel.name() << " on " << count << " blocks");
      CHECK(fault_of(kernel, blocks = count) == "no error");
      CHECK(fault_of(kernel, blocks = count, alternate = true) == "no error");
      CHECK(fault_of(kernel, blocks = count, cluster_rows = 2) == "no error");
    }
  }
  check_contains(report_of(running_sums, hopper, Arguments::of(blocks = 2, cluster_rows = 2, alternate = true)),
                 {"role producer", "form no cluster, because a tile may read what the one before left in",
                  "no ping_pong, because a tile may read"});
}

TEST_CASE("a jump from an inner scope leaves no ring half used") {
  CHECK(fault_of(leaves_midway, returns = false) == "no error");
  CHECK(fault_of(leaves_midway, returns = true) == "no error");
}

TEST_CASE("a producer's idle threads cannot miss the phase of a ring that TMA fills") {
  check_contains(report_of(gathered_beside_tma, hopper), {"role producer", "by TMA", "by cp.async"});
  CHECK(fault_of(gathered_beside_tma) == "no error");
}

TEST_CASE("a schedule cannot move work across a jump, a fence, or trips that share a version") {
  CHECK(fault_of(handed_over([](WSSchedule&) {})) == "no error");
  check_contains(fault_of(handed_over([](WSSchedule& s) {
                   for (const size_t role : {0, 1}) std::swap(steps(s, 0, role)[0], steps(s, 0, role)[1]);
                 })),
                 {"role `maker` must run `check`", "in its place"});
  check_contains(fault_of(handed_over([](WSSchedule& s) {
                   steps(s, 0, 1) = {"rows", "publish"};
                   s.scopes[1].sequences.pop_back();
                 })),
                 {"role `writer` must run `check`"});
  check_contains(fault_of(handed_over([](WSSchedule& s) { steps(s, 3, 0)[1].stage = 1; })),
                 {"reorders `add`", "`double`", "`t`"});
  check_contains(fault_of(handed_over([](WSSchedule& s) { std::swap(steps(s, 0, 1)[1], steps(s, 0, 1)[2]); })),
                 {"reorders `rows`", "`publish`", "`Y`"});
  check_contains(fault_of(handed_over([](WSSchedule& s) {
                   steps(s, 0, 1).pop_back();
                   steps(s, 0, 0).emplace_back("publish");
                 })),
                 {"`publish`", "has a memory order", "role `writer`", "`Y`"});
}
