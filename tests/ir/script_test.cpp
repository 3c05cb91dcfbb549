// Printing and parsing the IR.
#include <map>

#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"
#include "tile/engine/statement_kinds.hpp"
#include "tile/ir/visit.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

void check_round_trip(const std::string& script) {
  std::string again;
  const std::string error = error_of([&] { again = parse_script(script).script(); });
  if (again != script) FAIL_CHECK(error << "\n" << script << "\nbecame\n" << again);
}

/// The source is compared too, which shows that the text has all that the IR has. Gives whether the kernel lowers.
bool check_every_stage(const Module& module, const Target& target) {
  std::vector<Module> stages{module};
  error_of([&] {
    stages.push_back(LowerAndLegalize(module, target));
    stages.push_back(OptimizeForTarget(stages.back(), target));
  });
  for (const Module& stage : stages) check_round_trip(stage.script());
  if (stages.size() < 3) return false;
  // An assertion prints its line, which in a parsed script is the script's.
  if (detail::contains<detail::Fail>(detail::ir_of(module).body)) return true;
  // Names, comments and the places in assertions' messages aside.
  const auto skeleton = [](const Module& lowered) {
    std::string kept;
    std::string source;
    const std::string whole = print_source(lowered);
    for (const std::string_view line : detail::split_text(whole, "\n")) {
      const size_t message = std::min(line.find("__assertfail("), line.find("fprintf(stderr"));
      source.append(line.substr(0, message)).append("\n");
    }
    for (size_t i = 0; i < source.size(); ++i) {
      const bool starts_name = detail::is_identifier_char(source[i]) && !detail::is_digit(source[i]);
      while (starts_name && detail::is_identifier_char(source[i])) ++i;
      kept += source[i];
    }
    return kept;
  };
  const bool same_source = skeleton(parse_script(stages[2].script())) == skeleton(stages[2]);
  INFO(stages[2].script());
  CHECK(same_source);
  return true;
}

std::string in_launch(const std::string& body) {
  return "tile script 1\nkernel k(X: tensor float[8], n) {\n  [b], t = launch(grid: [1], threads: 32) {\n    " + body +
         "\n  }\n}\n";
}

std::string refusal_of(const std::string& script) {
  return error_of([&] { parse_script(script, "k.tile"); });
}

}  // namespace

TEST_CASE("printing, parsing and printing is the identity for every kernel of the tests, at every stage", "[script]") {
  int lowered = 0;
  for (const PrimFunc& kernel : registered_kernels()) {
    INFO(kernel.name());
    std::string traced;
    std::optional<Module> module;
    // Some are there to be refused, or need constants.
    error_of([&] {
      traced = kernel.script();
      module.emplace(kernel);
    });
    if (!traced.empty()) check_round_trip(traced);
    for (const char* target : {"c", "cuda -arch=sm_90"})
      lowered += module && check_every_stage(*module, target) ? 1 : 0;
  }
  CHECK(lowered > 20);
}

TEST_CASE("the same holds after each pass, and for generated kernels", "[script]") {
  PassContext context;
  context.after_each_pass = [](const PassRecord& pass) {
    INFO("after " << pass.name);
    if (!pass.script.empty()) check_round_trip(pass.script);
  };
  const char* targets[] = {"c", "cuda -arch=sm_80", "cuda -arch=sm_90"};
  for (const char* target : targets)
    CHECK(check_every_stage(specialize(find_kernel("matmul"), set<"N">(512), set<"K">(512)), {target, context}));
  for (uint64_t seed = 0; seed < 18; ++seed) {
    INFO("seed " << seed);
    check_every_stage(detail::module_of(detail::specialized(generate(seed).function, {})),
                      {targets[seed % 3], context});
  }
}

TEST_CASE("every literal keeps its bits", "[script]") {
  using namespace detail;
  Random random(1);
  for (size_t row = 1; row < std::size(dtype_table); ++row) {
    const auto type = static_cast<DType>(row);
    std::vector<Bits> patterns{1, ~Bits{0}, largest_integer(type), smallest_integer(type)};
    for (const double special : {0.0, -0.0, 0.1, HUGE_VAL, -HUGE_VAL, double{NAN}})
      patterns.push_back(number(type, special)->bits);
    for (Bits i = 0; i < 256; ++i) patterns.push_back(bytes_of(type) == 1 ? i : random.next());
    std::string lets;
    for (size_t i = 0; i < patterns.size(); ++i)
      lets += fmt::format("let v{}: {} = {}\n", i, name_of(type), to_script(literal(type, wrap(type, patterns[i]))));
    const Module module = parse_script(in_launch(lets));
    const Block& body = ir_of(module).body[0].as<Launch>()->body;
    size_t kept = 0;
    for (size_t i = 0; i < patterns.size(); ++i)
      kept += body.at(i).as<Let>()->value->bits == wrap(type, patterns[i]) ? 1 : 0;
    INFO(name_of(type));
    CHECK(kept == patterns.size());
  }
}

TEST_CASE("names, signs and strings that could be misread are not", "[script]") {
  for (const char* body :
       {"let let = -(5) - -5", "let cast = 1\n    let min: bool = cast < min(cast, 2)",
        "let x4 = n - (n - 1) * (n % 3)", "let as: uint32 = &X[0] & &X[1]",
        "let v: floatx4 = X[0]x4 + broadcast(X[1])x4",
        "if(condition: true) {\n    } else {\n      else: local float[] = allocate()\n      else[] = X[0]\n    }",
        R"x(print(text: "\"),{ // é\\\u000a"))x", "fill(target: X[n +: 4 within(1, n)], value: float(-inf))"})
    check_round_trip(in_launch(body));
  check_round_trip("tile script 1\nconst v_true_0 as \"true\" = 1\ndyn v as \"é\"\nkernel a_b as \"a b\"() {\n}\n");
}

TEST_CASE("a script may have comments, CRLF, a byte-order mark and its fields in any order", "[script]") {
  const std::string typed =
      "\xEF\xBB\xBF// by hand\r\ntile script 1\r\n\r\nkernel k(X: tensor float[8],\r\n\tn) {\r\n"
      "[b],t=launch(threads:32, // one warp\r\n grid:[1]){ X[0]=(float(1)) }\r\n}";
  CHECK(parse_script(typed).script() == in_launch("X[0] = float(1)"));
  std::string returns_alone = typed;
  std::erase(returns_alone, '\n');
  CHECK(parse_script(returns_alone).script() == in_launch("X[0] = float(1)"));
  CHECK(detail::looks_like_script(returns_alone));
}

TEST_CASE("a fault in a script is named, with its line and column", "[script]") {
  const std::pair<const char*, const char*> faults[] = {
      {"X[0] =\u00a0float(1)", "Only strings and comments may hold one, so retype it"},
      {"X[i] = float(1)", "k.tile:4:7: nothing in scope is named `i`"},
      {"let n = 1", "4:9: `n` is already in scope"},
      {"let a = 1 let c = 2", "expected the end of the line"},
      {"let a = n[0]", "not a tensor or a tile"},
      {"let a = X", "needs its indices"},
      {"let a = min(1)", "`min` takes 2 operands"},
      {"let a: int8 = int8(200)", "out of its type's range"},
      {"let a = 99999999999999999999", "out of its type's range"},
      {"let a: real = 1", "expected one of bool, int8"},
      {"jump()", "no statement `jump(...)`"},
      {"barrier(colour: 1)", "has no field `colour`. It has id"},
      {"barrier(id: 1, id: 2)", "`id` is given twice"},
      {"i = for() {}", "`for` needs the field `extent`"},
      {"for(extent: 2) {}", "`for` needs one name"},
      {"i, j = for(extent: 2) {}", "does not bind this"},
      {"[i, j] = parallel(extents: [2]) {}", "one name for each extent"},
      {"a: shared float[4] = allocate(shared_layout: offsets [4: axis1*1] swizzle 0)", "an axis that the tile lacks"},
      {"X[0] = 1", "k.tile:4 breaks the rule that a store does not convert"},
      {"X[0, 0] = float(1)", "its buffer's rank"},
      {"if(condition: true) {", "the script ends"}};
  for (const auto& [body, message] : faults) check_contains(refusal_of(in_launch(body)), {message});
  check_contains(refusal_of("kernel k() {}"), {"1:1: ", "`tile script 1`"});
  check_contains(refusal_of("tile script 2\n"), {"has format 2, and this tile reads format 1"});
  check_contains(refusal_of("tile script 1\nstage optimized\nkernel k() {}"), {"needs a target"});
  check_contains(refusal_of("tile script 1\nstage optimized\ntarget \"hip\""), {"3:8: unknown target kind"});
  check_contains(refusal_of(in_launch("let a = " + std::string(100000, '('))), {"nested more than"});
  std::string loops;
  for (int i = 0; i < 1000; ++i) loops += "loop() {";
  check_contains(refusal_of(in_launch(loops)), {"nested more than"});
}

TEST_CASE("no two kinds of statement share a keyword", "[script]") {
  std::map<std::string, int> kinds;
  for (const detail::Stmt& blank : detail::blank_statements()) CHECK(++kinds[blank.keyword()] == 1);
}

TEST_CASE("a parsed kernel runs, with constants of the caller's", "[ways][script]") {
  const PrimFunc scale = parse_kernel(find_kernel("scale").script());
  on_every_way([&](const Way& way) {
    Array<float> y({100});
    run(way, scale, counting<float>({100}), y, set<"factor">(3), set<"num_blocks">(2));
    check_elements(y, [](int64_t i) { return 3 * i; });
  });
  const std::string fixed = specialize(scale, set<"N">(8), set<"factor">(3), set<"num_blocks">(2)).script();
  check_contains(error_of([&] { specialize(parse_kernel(fixed), set<"factor">(4)); }), {"no constant `factor`"});
  check_contains(error_of([] { parse_kernel(lower(find_kernel("add"), "c").script()); }), {"already lowered"});
}
