#include <set>

#include "../testing.hpp"
#include "fuzz.hpp"
#include "scalar_rules.hpp"
#include "tile/ir/op_table.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"

using namespace tile::testing;

namespace {

void judge_seeds(uint64_t first, uint64_t end) {
  uint64_t misfits = 0;
  for (uint64_t seed = first; seed < end; ++seed) {
    const Case generated = generate(seed);
    const Verdict verdict = judge(generated.function, generated.data.arguments(), ways());
    if (verdict.kind == Verdict::Fails || verdict.kind == Verdict::Invalid) FAIL(explain(seed, generated, verdict));
    if (verdict.kind == Verdict::DoesNotFit) ++misfits;
  }
  CHECK(misfits <= misfits_allowed(end - first));
}

/// Empty if the kernel does not fit.
std::string report_on(const Case& generated) {
  const tile::Module module = tile::detail::module_of(tile::detail::specialized(generated.function, {}));
  std::string report;
  error_of([&] { report = lower(module, "cuda -arch=sm_90").report(); });
  return report;
}

}  // namespace

TEST_CASE("generated kernels agree everywhere", "[fuzz][.]") { judge_seeds(0, 2 * family_period); }
// The sanitizers' run has no time for these.
TEST_CASE("more generated kernels agree everywhere", "[more_fuzz][.]") { judge_seeds(2 * family_period, quick_seeds); }

TEST_CASE("generated kernels reach every path of the compiler") {
  std::string reports;
  for (uint64_t seed = 0; seed < 20 * family_period; ++seed) reports += report_on(generate(seed));
  for (const char* path : {"uses wgmma", "uses mma.sync", "scalar multiply-adds", "by TMA", "cp.async of 16",
                           "cp.async of 4", "does not run ahead", "layout conversion", "to a shared tile of its own",
                           "partial results", "pad their depth", "im2col mode"}) {
    INFO(path);
    CHECK(occurrences(reports, path) >= 5);
  }
  std::vector<std::string> unseen{
      "multicast",          "take tiles in turn", "[-1]",           "cluster_store",  "await_previous_launch",
      "swaps its operands", "stays in registers", "as it loads it", "register tiles", "goes through a shared tile",
      "blocks share each"};
  for (uint64_t seed = 200; seed < 400 && !unseen.empty(); ++seed) {
    std::erase_if(unseen, [&](const std::string& path) { return occurrences(reports, path) > 0; });
    reports = report_on(generate_with_pipelines(seed));
  }
  CAPTURE(unseen);
  CHECK(unseen.empty());
}

TEST_CASE("generated kernels reach every path of the C back end") {
  std::vector<std::string> unseen{"dot_add(", "amx_multiply(", "a_packed",       "padded",        "rows: local",
                                  "gathered", "dot4(",         "let iterations", "words: uint16", "words: uint32"};
  for (uint64_t seed = 0; seed < 20 * family_period && !unseen.empty(); ++seed) {
    const tile::Module module = tile::detail::module_of(tile::detail::specialized(generate(seed).function, {}));
    std::string script;
    error_of([&] { script = lower(module, "c -march=x86-64-v4+avx512vnni+amx").script(); });
    std::erase_if(unseen, [&](const std::string& path) { return occurrences(script, path) > 0; });
  }
  CAPTURE(unseen);
  CHECK(unseen.empty());
}

TEST_CASE("generated kernels have every scalar operation on every type") {
  using namespace tile::detail;
  std::set<std::pair<Op, tile::DType>> seen;
  const auto note = [&](const Expr& value) {
    if (!value->args.empty()) seen.emplace(value->op, is_comparison(value->op) ? value->args[0]->type : value->type);
  };
  for (uint64_t seed = 0; seed < 250; ++seed) {
    walk(generate_with_scalars(seed).function.body,
         [&](const Stmt& stmt) { for_own_exprs(stmt, [&](const Expr& whole) { walk(whole, note); }); });
  }
  for (size_t row = 0; row < std::size(op_table); ++row) {
    const auto op = static_cast<Op>(row);
    for (const tile::DType type : types_of(op)) {
      INFO(info(op).name << " of " << name_of(type));
      CHECK(seen.count({op, held_as(type)}) == 1);
    }
  }
}

TEST_CASE("the generator's bounds on inexact functions are the manual's") {
  using namespace tile::detail;
  const auto bounds = [](Op op, auto x) { return bounds_of(op, tile::dtype_of<decltype(x)>, to_bits(x), 0); };
  CHECK(bounds(Op::Cbrt, 27.0F) == std::pair(to_bits(3.0F) - 4, to_bits(3.0F) + 4));
  CHECK(bounds(Op::Log2, 8.0) == std::pair(to_bits(3.0) - 4, to_bits(3.0) + 4));
  CHECK(bounds(Op::Exp, 1000.0F) == std::pair(to_bits(INFINITY), to_bits(INFINITY)));
  CHECK(std::isnan(as_float(bounds(Op::Log, -1.0F).first)));
}

TEST_CASE("a failure shrinks to the statements that cause it") {
  using namespace tile::detail;
  const auto size_of = [](const Function& function) {
    int64_t statements = 0;
    walk(function.body, [&](const Stmt&) { ++statements; });
    return statements;
  };
  Case generated;
  for (uint64_t seed = 0; !contains<Gemm>(generated.function.body) || size_of(generated.function) < 40; seed += 2)
    generated = generate_with_tiles(seed);
  const Function small = shrink(generated.function, [&](const Function& candidate) {
    return contains<Gemm>(candidate.body) && judge(candidate, generated.data.arguments(), {}).kind == Verdict::Agrees;
  });
  CHECK(contains<Gemm>(small.body));
  CHECK(size_of(small) <= 10);
}
