// The verifier's rules for each stage, and what the pass manager does with a pass's contract.
#include "../testing.hpp"
#include "tile/engine/shared_phases.hpp"
#include "tile/ir/script/words.hpp"
#include "tile/passes/add_guards.hpp"
#include "tile/passes/run_as_written.hpp"

using namespace tile;
using namespace tile::detail;
using namespace tile::testing;

namespace {

constexpr const char* one_axis = "[block], thread = launch(grid: [1], threads: 32)";

/// The launch is on line 5, and `body` starts on line 6.
Module script_at(const std::string& stage, const std::string& target, const std::string& body,
                 const std::string& launch = one_axis) {
  const std::string setting = stage == "traced" || stage == "specialized" ? "" : "target \"" + target + "\"";
  return parse_script(
      fmt::format("tile script 1\nstage {}\n{}\nkernel k(X: tensor float[4, 4], n) {{\n{} {{\n{}\n}}\n}}", stage,
                  setting, launch, body),
      "k.tile");
}

std::string internal_error_of(FunctionRef<void()> work) {
  try {
    work();
  } catch (const InternalError& error) {
    return error.what();
  }
  return "no error";
}

/// Changes nothing, whatever it promises.
template <Form gives, Form loses = Form::None>
struct Idle {
  static constexpr Contract contract{.name = "idle", .gives = gives, .loses = loses};
  static Function run(Function function) { return function; }
};

/// What running `passes` on a specialised `body` throws.
std::string fault_of(const std::string& body, FunctionRef<void(PassRunner&)> passes) {
  const PassContext context;
  PassRunner run(script_at("specialized", "", body), forms_of(Stage::Specialized), Phase::LowerAndLegalize, context);
  return internal_error_of([&] { passes(run); });
}

constexpr const char* a_fill = "fill(target: X[0 +: 4, 0 +: 4], value: float(0))";

}  // namespace

TEST_CASE("a script that breaks a rule of its stage is refused with its line, and opens at the stage before") {
  struct Case {
    const char* stage;
    const char* target;
    const char* body;
    const char* rule;
    const char* launch = one_axis;
  };
  constexpr const char* loop = "[i] = parallel(extents: [4]) {}";
  constexpr const char* role = R"(own = role(name: "all", first_warp: 0, end_warp: 1, threads: 32) {})";
  const Case cases[] = {
      {"specialized", "", "a: shared float[n] = allocate()", "a tile's extents are numbers"},
      {"specialized", "", "", "`threads` is a number", "[block], thread = launch(grid: [1], threads: n)"},
      {"legalized", "c", R"(named(id: "work") {})", "no schedule, id or Persistent loop is left"},
      {"legalized", "cuda", "schedule(warps: 1) {}", "no schedule, id or Persistent loop is left"},
      {"legalized", "cuda", "i, j = persistent(rows: 2, columns: 2, group: 1) {}", "Persistent loop is left"},
      {"legalized", "c", a_fill, "no tile operation is left"},
      {"legalized", "cuda", a_fill, "no tile operation is left"},
      {"legalized", "cuda", loop, "no Parallel loop is left"},
      {"legalized", "c", role, "no role is left"},
      {"optimized", "c", loop, "no Parallel loop is left"},
      {"optimized", "cuda", role, "no role is left"},
      {"optimized", "cuda", "a: shared float[4] = allocate()", "each shared tile has an offset"},
      {"optimized", "c", "X[1, 1] = float(0)", "an access has one offset"},
      {"optimized", "cuda", "X[0] = X[1, 1]", "an access has one offset"},
      {"optimized", "cuda", "", "a block has one number", "[x, y], thread = launch(grid: [2, 2], threads: 32)"},
  };
  for (const Case& one : cases) {
    INFO(one.stage << " for " << one.target << ": " << one.rule);
    check_contains(error_of([&] { script_at(one.stage, one.target, one.body, one.launch); }),
                   {*one.body == '\0' ? "k.tile:5:" : "k.tile:6:", one.rule});
    const char* before = std::find(std::begin(stage_words), std::end(stage_words), std::string_view(one.stage))[-1];
    CHECK(error_of([&] { script_at(before, one.target, one.body, one.launch); }) == "no error");
  }
}

TEST_CASE("a pass that runs before what it needs is refused") {
  check_contains(fault_of(a_fill, [](PassRunner& run) { run(AddGuards()); }),
                 {"add_guards runs before the passes that give what it needs"});
  check_contains(fault_of("", [](PassRunner& run) { run(LegalizeFrontend()); }), {"legalize_frontend runs before"});
  CHECK(fault_of("", [](PassRunner& run) { run(UnpackNibbles()), run(LegalizeFrontend()); }) == "no error");
}

TEST_CASE("a pass that runs after what it needs was lost is refused") {
  CHECK(fault_of("", [](PassRunner& run) { run(Simplify()); }) == "no error");
  check_contains(fault_of("", [](PassRunner& run) { run(Idle<Form::None, Form::Simplifiable>()), run(Simplify()); }),
                 {"simplify runs before"});
}

TEST_CASE("a pass that does not give what it promises is refused with the statement's line") {
  check_contains(fault_of(a_fill, [](PassRunner& run) { run(Idle<Form::NoTileOperations>()); }),
                 {"after idle, `fill` from k.tile:6 breaks the rule that no tile operation is left"});
  const std::string gemm =
      "acc: fragment float[4, 4] = allocate()\n"
      "gemm(a: X[0 +: 4, 0 +: 4], b: X[0 +: 4, 0 +: 4], accumulator: acc[0 +: 4, 0 +: 4])";
  check_contains(fault_of(gemm, [](PassRunner& run) { run(Idle<Form::FragmentLayouts>()); }),
                 {"k.tile:6", "each fragment has a layout"});
  check_contains(fault_of(gemm, [](PassRunner& run) { run(Idle<Form::PlannedGemms>()); }),
                 {"k.tile:7", "each gemm has its instruction"});
}

TEST_CASE("a phase whose passes do not reach its stage is refused") {
  const auto too_few = [](PassRunner& run) {
    run(RunAsWritten());
    run.finish(Stage::Legalized, forms_of(Stage::Legalized));
  };
  check_contains(fault_of("", too_few), {"a phase's passes give the forms of its stage"});
}
