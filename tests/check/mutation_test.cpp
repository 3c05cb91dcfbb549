// The simulator must notice when a lowered kernel is broken.
#include <map>

#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

using namespace tile::testing;
using namespace tile::detail;
using tile::set;

namespace {

/// A lowered example with arguments that take it through every pipeline stage, and round again.
class Subject {
 public:
  Subject(const std::string& name, const tile::Target& target, const std::vector<tile::Dims>& shapes,
          const tile::Arguments& constants) {
    const tile::PrimFunc kernel = tile::find_kernel(name);
    Random random(1);
    for (size_t i = 0; i < shapes.size(); ++i)
      data_.add_tensor(function_of(kernel).parameters[i].tensor->type, shapes[i], {}, [&] { return random.normal(); });
    data_.arguments().add(constants);
    const tile::Module module(kernel, data_.arguments());
    specialized_ = ir_of(module);
    lowered_ = ir_of(lower(module, target));
    REQUIRE(report_on([](const Stmt& stmt) { return Block{stmt}; }) == "no error");
  }

  const Block& body() const { return lowered_.body; }

  std::string report_on(FunctionRef<Block(const Stmt&)> mutate) const {
    Function mutant = lowered_;
    mutant.body = rewrite(lowered_.body, mutate);
    return error_of([&] { simulate_lowered(specialized_, mutant, data_.arguments()); });
  }

  template <StatementKind Kind>
  std::string report_on_changed(FunctionRef<void(Kind&)> change) const {
    return report_on([&](const Stmt& stmt) -> Block {
      if (!stmt.is<Kind>()) return {stmt};
      Kind changed = *stmt.as<Kind>();
      change(changed);
      return {changed};
    });
  }

  template <StatementKind Kind>
  std::string report_without() const {
    return report_on([](const Stmt& stmt) { return stmt.is<Kind>() ? Block() : Block{stmt}; });
  }

 private:
  HostData data_;
  Function specialized_;
  Function lowered_;
};

Subject matmul(const tile::Target& target) {
  return {"matmul", target, {{128, 256}, {64, 256}, {128, 64}}, tile::Arguments::of(set<"BN">(64))};
}

bool synchronises(const Stmt& stmt) {
  return KindList<Barrier, ProxyFence, AsyncCommit, AsyncWait, MbarrierInit, MbarrierExpect, MbarrierArrive,
                  MbarrierWait, WarpgroupFence, WarpgroupCommit, WarpgroupWait, StoreCommit, StoreWait,
                  ClusterBarrier>::holds(stmt);
}

/// Deletes each barrier, wait and fence in turn. Gives those whose loss goes unreported, after the number tried.
std::string survivors(const Subject& subject) {
  int64_t count = 0;
  walk(subject.body(), [&](const Stmt& stmt) { count += synchronises(stmt) ? 1 : 0; });
  std::string found = fmt::format("of {}:", count);
  for (int64_t chosen = 0; chosen < count; ++chosen) {
    int64_t position = 0;
    std::string deleted;
    const std::string report = subject.report_on([&](const Stmt& stmt) {
      if (!synchronises(stmt) || position++ != chosen) return Block{stmt};
      deleted = fmt::format(" {} at line {}", stmt.keyword(), stmt.location().line);
      return Block();
    });
    if (report == "no error") found += deleted;
  }
  return found;
}

struct Unmodelled {
  static constexpr const char* keyword = "unmodelled";
  void fields(Fields& /*f*/) {}
};

}  // namespace

TEST_CASE("deleting any one barrier, wait or fence from an example is caught") {
  const tile::Dims heads{1, 200, 1, 32};
  const tile::Arguments narrow = tile::Arguments::of(set<"BN">(64));
  const tile::Arguments small = tile::Arguments::of(set<"BM">(16), set<"BN">(32), set<"BK">(8));
  CHECK(survivors(matmul("cuda -arch=sm_80")) == "of 9:");

  CHECK(survivors({"attention", "cuda -arch=sm_80", {heads, heads, heads, heads}, narrow}) == "of 6:");
  CHECK(survivors({"matmul_float", "cuda -arch=sm_75", {{16, 32}, {32, 32}, {16, 32}}, small}) == "of 2:");
  CHECK(survivors({"softmax", "cuda -arch=sm_80", {{2, 2048}, {2, 2048}}, {}}) == "of 2:");

  const tile::Arguments spread = tile::Arguments::of(set<"held">(8), set<"warps">(2));
  CHECK(survivors({"softmax_rows", "cuda -arch=sm_90", {{1, 1024}, {1, 1024}}, spread}) == "of 7:");

  // Each survivor is needless. A wgmma fence: nothing else has touched its registers since the last.
  const tile::Arguments slim = tile::Arguments::of(set<"BN">(16), set<"BK">(16), set<"depth">(3));
  const std::string of_library = survivors({"gemm_nt", "cuda -arch=sm_90", {{16, 64}, {80, 64}, {16, 80}}, slim});
  CHECK(of_library.substr(0, of_library.rfind(' ')) == "of 25: warpgroup_fence at line");
  // Where a block has one tile: the last release of a ring, the wait for a stage that was never used, and the wait for
  // an earlier tile's stores.
  CHECK(survivors(matmul("cuda -arch=sm_90")) ==
        "of 21: warpgroup_fence at line 23 mbarrier_arrive at line 21 store_wait at line 26");
  const tile::Arguments many_steps = tile::Arguments::of(set<"BN">(16));  // more than the ring has stages
  CHECK(survivors({"attention", "cuda -arch=sm_90", {heads, heads, heads, heads}, many_steps}) ==
        "of 30: mbarrier_arrive at line 27 store_wait at line 58 mbarrier_wait at line 27");
  // The barrier after the mbarriers' set-up: only their maker uses them before the first iteration, which starts with
  // one.
  CHECK(survivors({"matmul_float", "cuda -arch=sm_90", {{16, 32}, {32, 32}, {16, 32}}, small}) ==
        "of 12: barrier at line 19");
}

TEST_CASE("a stage that threads have loaded from is fenced before TMA refills it") {
  const Subject by_threads("gemm_nt", "cuda -arch=sm_120", {{16, 64}, {80, 64}, {16, 80}},
                           tile::Arguments::of(set<"BN">(16), set<"BK">(16), set<"depth">(2)));
  bool is_first = true;  // which is that of the mbarriers' set-up
  const std::string report = by_threads.report_on([&](const Stmt& stmt) {
    return stmt.is<ProxyFence>() && !std::exchange(is_first, false) ? Block() : Block{stmt};
  });
  check_contains(report, {"missing proxy fence", "tensor_load", " loaded at "});
}

TEST_CASE("each kind of fault in a lowered program has its own report") {
  const Subject ampere = matmul("cuda -arch=sm_80");
  const Subject hopper = matmul("cuda -arch=sm_90");
  check_contains(ampere.report_without<Barrier>(), {"data ", "matmul.cpp:21", "matmul.cpp:23"});
  check_contains(ampere.report_on_changed<AsyncWait>([](AsyncWait& wait) { ++wait.pending; }),
                 {"data in flight", "async_move at ", "matmul.cpp:21"});
  check_contains(ampere.report_on_changed<AsyncMove>(
                     [](AsyncMove& move) { move.source.indices[0] = cast_to(index_type, move.source.indices[0]) + 1; }),
                 {"misaligned", "`A`"});
  check_contains(ampere.report_on_changed<AsyncMove>([](AsyncMove& move) { move.source.indices[0] = 1 << 20; }),
                 {"out of bounds", "`A`"});
  check_contains(ampere.report_without<MoveMatrices>(), {"read of unwritten memory", "matmul.cpp:23", "matmul.cpp:26"});
  check_contains(hopper.report_without<ProxyFence>(), {"missing proxy fence", "matmul.cpp:13", "matmul.cpp:21"});
  check_contains(hopper.report_without<WarpgroupFence>(), {"missing wgmma fence", "matmul.cpp:23"});
  check_contains(hopper.report_on_changed<WarpgroupWait>([](WarpgroupWait& wait) { wait.pending = 1; }),
                 {"data in flight", "register", "matmul.cpp:23", "matmul.cpp:25"});
  check_contains(hopper.report_on_changed<WarpgroupWait>([](WarpgroupWait& wait) { wait.pending *= 2; }),
                 {"data in flight", "warpgroup_mma at "});
  check_contains(hopper.report_on_changed<MbarrierExpect>([](MbarrierExpect& expect) { expect.bytes += 16; }),
                 {"deadlock: 256 threads from 0 at the mbarrier_wait of", "matmul.cpp:21"});
  Block free_stage;  // a wait for the first pipeline stage, here also by lanes that nothing waits for in turn
  walk(hopper.body(), [&](const Stmt& stmt) {
    const auto* wait = stmt.as<MbarrierWait>();
    if (wait != nullptr && wait->barrier.buffer->name == "ring0_empty")
      free_stage = {MbarrierWait{origin(wait->barrier.buffer), 1}};
  });
  check_contains(hopper.report_on([&](const Stmt& stmt) {
    Block block{stmt};
    if (stmt.is<Barrier>() && stmt.as<Barrier>()->threads == 0) append(block, free_stage);
    return block;
  }),
                 {"deadlock", "may miss the phase"});
  check_contains(hopper.report_on_changed<TensorLoad>([](TensorLoad& load) { load.corner.indices[1] = 1; }),
                 {"TMA copy", "multiples of 16 bytes"});
  CHECK_THROWS_AS(
      hopper.report_on([](const Stmt& stmt) { return stmt.is<Barrier>() ? Block{Unmodelled{}} : Block{stmt}; }),
      tile::InternalError);
}
