#include "../testing.hpp"
#include "fuzz.hpp"
#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"

using namespace tile::testing;

namespace {

void judge_seeds(uint64_t first, uint64_t end) {
  for (uint64_t seed = first; seed < end; ++seed) {
    const Case generated = generate(seed);
    const Verdict verdict = judge(generated.function, generated.data.arguments(), ways());
    if (verdict.kind == Verdict::Fails || verdict.kind == Verdict::Invalid) FAIL(explain(seed, generated, verdict));
    SUCCEED();
  }
}

/// Empty if the kernel does not fit.
std::string report_on(const Case& generated) {
  const tile::Module module = module_of(tile::detail::specialized(generated.function, {}));
  std::string report;
  error_of([&] { report = lower(module, "cuda -arch=sm_90").report(); });
  return report;
}

}  // namespace

TEST_CASE("generated kernels agree everywhere", "[fuzz][.]") { judge_seeds(0, 25); }
// The sanitizers' run has no time for these.
TEST_CASE("more generated kernels agree everywhere", "[more_fuzz][.]") { judge_seeds(25, 130); }

TEST_CASE("generated kernels reach every path of the compiler") {
  std::string reports;
  for (uint64_t seed = 0; seed < 200; ++seed) reports += report_on(generate(seed));
  for (const char* path :
       {"uses wgmma", "uses mma.sync", "scalar multiply-adds", "by TMA", "cp.async of 16", "cp.async of 4",
        "does not run ahead", "layout conversion", "first copies an operand", "partial results"}) {
    INFO(path);
    CHECK(occurrences(reports, path) >= 5);
  }
  std::vector<std::string> unseen{"multicast", "take tiles in turn", "[-1]", "cluster_store", "await_previous_launch"};
  for (uint64_t seed = 200; seed < 400 && !unseen.empty(); ++seed) {
    std::erase_if(unseen, [&](const std::string& path) { return occurrences(reports, path) > 0; });
    reports = report_on(generate_with_pipelines(seed));
  }
  CAPTURE(unseen);
  CHECK(unseen.empty());
}

TEST_CASE("a failure shrinks to the statements that cause it") {
  using namespace tile::detail;
  const auto size_of = [](const Function& function) {
    int64_t statements = 0;
    walk(function.body, [&](const Stmt&) { ++statements; });
    return statements;
  };
  uint64_t seed = 0;  // even seeds have no views, whose copies a gemm would need too
  while (!contains<Gemm>(generate(seed).function.body) || size_of(generate(seed).function) < 40) seed += 2;
  const Case generated = generate(seed);
  const Function small = shrink(generated.function, [&](const Function& candidate) {
    return contains<Gemm>(candidate.body) && judge(candidate, generated.data.arguments(), {}).kind == Verdict::Agrees;
  });
  CHECK(contains<Gemm>(small.body));
  CHECK(size_of(small) <= 10);
}
