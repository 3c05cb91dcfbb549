// Single passes: a script goes in, and the script that the pass leaves is checked.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

/// The launch's body after the first run of `pass`, without indentation. `body` is at `stage`.
std::string after(const std::string& pass, const std::string& stage, const std::string& body) {
  const bool legalized = stage == "legalized";
  const Module module =
      parse_script(fmt::format("tile script 1\nstage {}\n{}kernel k(X: tensor float[100], Y: tensor float[100], n) {{\n"
                               "[block], thread = launch(grid: [4], threads: 32) {{\n{}\n}}\n}}",
                               stage, legalized ? "target \"cuda\"\n" : "", body));
  std::string script;
  PassContext context;
  context.passes.push_back({legalized ? Phase::OptimizeForTarget : Phase::LowerAndLegalize, "look",
                            [&](const Module& seen) { return script = seen.script(), seen; }, pass});
  (legalized ? OptimizeForTarget : LowerAndLegalize)(module, {"cuda", context});

  std::string flat;
  const auto lines = detail::split_text(std::string_view(script).substr(script.find("launch(")), "\n");
  for (size_t i = 1; i + 2 < lines.size(); ++i)
    flat += fmt::format("\n{}", lines[i].substr(lines[i].find_first_not_of(' ')));
  return flat;
}

}  // namespace

TEST_CASE("simplify uses the ranges of counters", "[script]") {
  CHECK(after("simplify", "specialized", R"(
[i] = parallel(extents: [8]) {
  if(condition: i < 8) {
    Y[floordiv(block * 8 + i, 8)] = X[floormod(block * 8 + i, 8)]
  } else {
    Y[0] = X[0]
  }
})") == R"(
[i] = parallel(extents: [8]) {
Y[block] = X[i]
})");
}

TEST_CASE("add_guards tests an index that may be outside its tensor", "[script]") {
  check_contains(after("add_guards", "specialized", "threads() {\n Y[n] = float(1)\n}"), {"if(condition: ", "n < 100"});
}

TEST_CASE("pack_memory overlaps tiles only if they are never live together", "[script]") {
  const auto packed = [](const char* last_read) {
    return after("pack_memory", "legalized",
                 fmt::format(R"(
a: shared float[32] = allocate()
b: shared float[32] = allocate()
threads() {{ a[thread] = X[thread] }}
threads() {{ Y[thread] = a[31 - thread] }}
threads() {{ b[thread] = X[thread] }}
threads() {{ Y[thread] = {}[31 - thread] }})",
                             last_read));
  };
  CHECK(occurrences(packed("b"), "allocate(offset: 0)") == 2);
  check_contains(packed("a"), {"allocate(offset: 0)", "allocate(offset: 128)"});
}

TEST_CASE("insert_barriers separates a write from other threads' reads, and nothing else", "[script]") {
  const std::string text = after("insert_barriers", "legalized", R"(
a: shared float[32] = allocate()
threads() { a[thread] = X[thread] }
threads() { Y[thread] = a[31 - thread] })");
  CHECK(occurrences(text, "barrier()") == 1);
  check_contains(text, {"a[thread] = X[thread]\n}\nbarrier()\nthreads() {\nY["});
}

TEST_CASE("flatten_buffers follows a shared tile's layout", "[script]") {
  check_contains(after("flatten_buffers", "legalized", R"(
a: shared float[4, 8] = allocate(shared_layout: offsets [4: axis0*1, 8: axis1*1] swizzle 0)
threads() { a[thread, n] = X[0] })"),
                 {"a: shared float[32] = ", "a[thread + n * 4] = X[0]"});
}
