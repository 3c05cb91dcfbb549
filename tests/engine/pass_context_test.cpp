// The PassContext.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

using Row = Tensor<float, 64>;

TILE_KERNEL(plus_one, Row X) {
  for (auto b : Kernel(1, threads(64)))
    for (auto i : Parallel(64)) X(i) = X(i) + 1;
}

/// A pass that edits the script.
std::function<Module(const Module&)> replacing(const std::string& from, const std::string& to) {
  return [=](const Module& module) {
    std::string script = module.script();
    return parse_script(script.replace(script.find(from), from.size(), to));
  };
}

Target with_pass(const char* target, const UserPass& pass) {
  PassContext context;
  context.passes.push_back(pass);
  return {target, context};
}

}  // namespace

TEST_CASE("each switch reaches the passes, and both phases must agree on them", "[options]") {
  for (const detail::PassSwitch& known : detail::pass_switches) {
    const Target target("cuda", PassContext().set(known.name, false));
    const Module lowered = lower(plus_one, target);
    CHECK_FALSE(detail::ir_of(lowered).switches.*known.value);
    CHECK(occurrences(lowered.script(), "disable ") == 1);
    check_contains(error_of([&] { OptimizeForTarget(LowerAndLegalize(plus_one, target), "cuda"); }), {"same switches"});
  }
  check_contains(error_of([] { PassContext().set("allow_all", true); }), {"`allow_all`", "allow_fence_proxy"});
}

TEST_CASE("a user's pass runs in its place, for every way to run", "[options]") {
  for (const UserPass& pass :
       {UserPass{Phase::LowerAndLegalize, "five", replacing("float(1)", "float(5)")},
        UserPass{Phase::OptimizeForTarget, "five", replacing("float(1)", "float(5)"), "simplify"}}) {
    Array<float> x({64});
    simulate(plus_one, with_pass("cuda", pass), x);
    jit(plus_one, with_pass("c", pass))(x);
    jit(plus_one, "c")(x);
    check_elements(x, [](int64_t) { return 11; });
  }
}

TEST_CASE("a user's pass that is misplaced or breaks the IR is their error", "[options]") {
  const auto refusal = [](const UserPass& pass) { return error_of([&] { lower(plus_one, with_pass("c", pass)); }); };
  const Phase first = Phase::LowerAndLegalize;
  check_contains(refusal({first, "mine", replacing("X", "X"), "no_such"}),
                 {"`mine` is to follow `no_such`", "add_guards"});
  check_contains(refusal({first, "mine", replacing("float[64]", "float[65]")}), {"`mine` changed more than"});
  check_contains(refusal({first, "mine", {}}), {"`mine` has no function"});
  const auto stray_break = [](const Module& module) {
    detail::Function function = detail::ir_of(module);
    function.body.emplace_back(detail::BreakLoop{});
    return detail::module_of(function);
  };
  check_contains(refusal({first, "mine", stray_break}), {"malformed IR after the pass `mine`"});
}

TEST_CASE("the observer sees one unbroken chain of passes, though lowering tried several plans", "[options]") {
  std::vector<PassRecord> records;
  PassContext context;
  context.after_each_pass = [&](const PassRecord& record) { records.push_back(record); };
  // Its stages do not fit on sm_86.
  const Module lowered =
      lower(specialize(find_kernel("matmul"), set<"N">(512), set<"K">(512)), {"cuda -arch=sm_86", context});
  const auto count = [&](const auto& holds) { return std::count_if(records.begin(), records.end(), holds); };
  CHECK(count([](const PassRecord& r) { return r.name == "lower_to_threads"; }) == 1);
  CHECK(count([](const PassRecord& r) { return r.script.empty(); }) > 0);
  CHECK(count([](const PassRecord& r) { return r.seconds < 0; }) == 0);
  std::erase_if(records, [](const PassRecord& r) { return r.script.empty(); });
  const auto body = [](const std::string& script) { return script.substr(script.find("\nkernel ")); };
  CHECK(body(records.back().script) == body(lowered.script()));
  check_contains(error_of([&] { OptimizeForTarget(parse_script(records.back().script), "cuda -arch=sm_86"); }),
                 {"middle of a phase"});
}
