// Programs that are linked with tile::main.
#include "programs.hpp"

using namespace tile::testing;
using namespace tile::detail;

namespace {

Command example(const std::string& name, const Command& words) {
  return with_words({TILE_EXAMPLES "/" + name, "--output_file", "-"}, words);
}

Command matmul(const Command& words) {
  return with_words(example("matmul", {"--target=cuda -arch=sm_90", "--const", "N=512", "--const=K=256"}), words);
}

Command unruly(const std::string& mischief, const Command& words) {
  return with_words({"env", "MISCHIEF=" + mischief, TILE_UNRULY_INPUT}, words);
}

}  // namespace

TEST_CASE("an example prints its kernel's source, with the line of each statement", "[tools][driver]") {
  const tile::PrimFunc add = tile::find_kernel("add");
  CHECK(output_of(example("add", {"--no-line-directives"})) == compile_kernel_source(add));
  const std::string place = line_of(add, "C(i) =");
  for (const char* target : {"c", "cuda"}) {
    const std::string source = output_of(example("add", {"--target", target}));
    const std::string directive =
        fmt::format("#line {} \"{}\"\n", place.substr(place.rfind(':') + 1), add.location().file);
    check_contains(source, {directive});
  }
  check_contains(output_of(example("scale", {"--target=cuda", "--const", "N=100", "--const=factor=2.5", "--const",
                                             "num_blocks=4", "--verify"})),
                 {"__global__", "2.5f", "sm_80"});
  check_contains(output_of(example("add", {"--target", R"({"kind": "cuda", "arch": "sm_89"})"})), {"sm_89"});
}

TEST_CASE("the driver needs neither compilers nor a GPU", "[tools][driver]") {
  const Command bare{"env", "CC=/no/such", "TILE_NVRTC=/no/such", "TILE_CUDA_DRIVER=/no/such", "TMPDIR=/no/such"};
  for (const char* target : {"c", "cuda"})
    check_contains(output_of(with_words(bare, example("add", {"--target", target}))), {"add_kernel"});
  check_refusal(with_words(bare, example("add", {"--target=cuda", "--emit=ptx"})), {"NVRTC was not found"});
}

TEST_CASE("the driver's -march=native is this processor", "[tools][driver]") {
  check_contains(output_of(example("add", {"--target", "c -march=native"})), {tile::Target("c -march=native").str()});
}

TEST_CASE("a timeline's options are checked, and it needs a GPU", "[tools][driver]") {
  const auto refused = [](const Command& words, const std::string& cause) {
    check_refusal(with_words({"env", "TILE_CUDA_DRIVER=/no/such"}, example("add", words)), {cause});
  };
  refused({"--emit=timeline", "--timeline", "block=2", "--timeline=runs=1"}, "a run on a GPU, and there is none");
  refused({"--emit=timeline", "--target=c"}, "but the target is `c`");
  refused({"--emit=timeline:png"}, "The valid ones are json, svg, summary");
  refused({"--emit=timeline", "--timeline=warp=1"}, "The valid ones are block, launch, capacity, runs, from, to");
  refused({"--emit=timeline", "--timeline=block=first"}, "a whole number");
  refused({"--emit=timeline", "--timeline=runs=0"}, "at least one run");
  refused({"--emit=timeline", "--timeline=to=100"}, "Use --emit timeline:svg");
  refused({"--timeline=block=1"}, "--timeline needs --emit timeline");
}

TEST_CASE("--help, --version, --list and --kernel", "[tools][driver]") {
  for (const char* program : {TILE_COMPILE, TILE_UNRULY_INPUT}) {
    const Command start{"env", "MISCHIEF=crash early", program};
    check_contains(output_of(with_words(start, {"--help"})),
                   {"Usage: ", "--pass-config KEY=VALUE", "layout[:TILE]", "allow_vectorize"});
    CHECK(output_of(with_words(start, {"--version"})) == fmt::format("tile {}\n", tile::library_version));
  }
  check_contains(output_of({TILE_COMPILE, "--help"}), {"executed, not sandboxed"});
  CHECK(output_of(unruly("", {"--list"})) == "registered_first\ntwice\nno_launch\n");
  check_contains(output_of(unruly("", {"--output_file=-"})), {"registered_first_kernel"});
  check_contains(output_of(unruly("", {"--output_file=-", "--kernel", "twice"})), {"twice_kernel"});
  check_refusal(unruly("", {"--output_file=-", "--kernel=thrice"}), {"`thrice`", "registered_first twice"});
  check_refusal(unruly("", {"--output_file=-", "--kernel=no_launch"}), {"unruly_input.cpp:", "`no_launch` is empty"});
}

TEST_CASE("a wrong option is one line, and leaves no stale output", "[tools][driver]") {
  const TemporaryFolder folder;
  const std::string output = folder.file("out.c");
  const std::pair<Command, const char*> mistakes[] = {
      {{}, "Cannot find value for constexpr variable `K`"},
      {{"--target", "auto"}, "target must be explicit; do not use auto"},
      {{"--target", "{\"kind\":\n}"}, "line 2, column 1"},
      {{"--target="}, "--target needs a value"},
      {{"--kernel", "--verbose"}, "--kernel needs a value"},
      {{"--verbose=yes"}, "--verbose takes no value"},
      {{"--colour\nred"}, "unknown option --colour\\u000ared"},
      {{"--const", "N"}, "NAME=VALUE"},
      {{"--const", "N=4k"}, "must be a number"},
      {{"--const", "Q=1"}, "no constant `Q`"},
      {{"--pass-config", "fast=true"}, "allow_warp_specialized, "},
      {{"--pass-config", "allow_vectorize=no"}, "true or false"},
      {{"--emit", "sass"}, "source, ptx, header"},
      {{"--emit", "script:late"}, "traced, specialized"},
      {{"--emit", "report:all"}, "nothing after a colon"}};
  for (const auto& [words, cause] : mistakes) {
    write_file(output, "stale");
    check_refusal(with_words({TILE_EXAMPLES "/matmul", "--output_file", output}, words), {cause});
    CHECK_FALSE(std::filesystem::exists(output));
  }
  check_refusal({TILE_EXAMPLES "/add"}, {"--output_file is required"});
  check_refusal(example("add", {"other.cpp"}), {"takes no input file"});
}

TEST_CASE("however the input ends, before main or while tracing, that is one line", "[tools][driver]") {
  const TemporaryFolder folder;
  const std::string output = folder.file("out.c");
  const std::pair<const char*, const char*> endings[] = {{"crash early", "the input crashed: Segmentation fault"},
                                                         {"crash late", "the input crashed"},
                                                         {"exit early", "exited by itself, with code 0"},
                                                         {"exit late", "exited by itself"},
                                                         {"throw early", "the input crashed: Aborted"},
                                                         {"throw late", "error: first line\n"},
                                                         {"throw a number late", "not a std::exception"}};
  for (const auto& [mischief, cause] : endings) {
    write_file(output, "stale");
    check_refusal(unruly(mischief, {"--output_file", output}), {cause});
    CHECK_FALSE(std::filesystem::exists(output));
  }
  check_contains(run_process(unruly("throw late", {"--output_file=-", "--verbose"})).errors,
                 {"second line\ntile compile-only error: "});

  const ProcessResult chatty = run_process(unruly("print early", {"--output_file=-"}));
  CHECK(chatty.output == output_of(unruly("", {"--output_file=-"})));
  CHECK(chatty.errors == "a line of the input's\n");
}

TEST_CASE("--emit gives the API's views", "[tools][driver]") {
  const tile::PrimFunc kernel = tile::find_kernel("matmul");
  const tile::Module module = specialize(kernel, tile::set<"N">(512), tile::set<"K">(256));
  const tile::Module lowered = lower(module, "cuda -arch=sm_90");
  const std::pair<std::string, std::string> views[] = {
      {"script:traced", kernel.script()},
      {"script:specialized", module.script()},
      {"script:legalized", LowerAndLegalize(module, "cuda -arch=sm_90").script()},
      {"script", lowered.script()},
      {"report", lowered.report() + describe_estimates(tile::detail::ir_of(module), {"cuda -arch=sm_90"})},
      {"backend_config", lowered.inspect_source("backend_config")},
      {"layout:" + lowered.tiles().at(1), lowered.layout_svg(lowered.tiles().at(1))}};
  for (const auto& [view, expected] : views) {
    INFO(view);
    const bool same = output_of(matmul({"--emit", view})) == expected;
    CHECK(same);
  }
  const std::string second =
      output_of(unruly("", {"--output_file=-", "--kernel=twice", "--target=cuda", "--emit=source:twice_kernel_1"}));
  CHECK(occurrences(second, "__global__") == 1);
  check_contains(second, {" twice_kernel_1("});
}

TEST_CASE("--emit ptx applies the target's options", "[nvrtc][.]") {
  const char* target = R"({"kind": "cuda", "backend_config": {"cuda": {"nvrtc": ["--use_fast_math"]}}})";
  check_contains(output_of(example("add", {"--emit=ptx", "--target", target})),
                 {".entry add_kernel", ".target sm_80", ".ftz"});
}

TEST_CASE("--pass-config sets a switch, and --dump-passes shows each pass that changed the IR", "[tools][driver]") {
  const ProcessResult dumped =
      run_process(matmul({"--dump-passes", "--pass-config", "allow_vectorize=false", "--emit=script"}));
  REQUIRE(dumped.succeeded());
  check_contains(dumped.output, {"\ndisable allow_vectorize\n"});
  check_contains(dumped.errors,
                 {"// LowerAndLegalize: bind_target, ", "// OptimizeForTarget: pack_memory, ", " ms, no change\n//"});
  CHECK(occurrences(dumped.errors, " ms\ntile script 1\n") == occurrences(dumped.errors, " ms\n"));
  CHECK(occurrences(dumped.errors, " ms\n") > 8);

  // The passes before a failure are what shows its cause.
  const std::string errors = run_process(matmul({"--dump-passes", "--const=BK=1024"})).errors;
  check_contains(errors,
                 {"// LowerAndLegalize: bind_target, ", "\ntile compile-only error: ", "bytes of shared memory"});
}

TEST_CASE("with TILE_NO_CUDA the back end is left out, and every CUDA target points to C", "[no_cuda][.]") {
  const Command program{TILE_WITHOUT_CUDA, "--output_file=-", "--no-line-directives"};
  CHECK(output_of(program) == compile_kernel_source(tile::find_kernel("add")));
  for (const char* target :
       {"cuda", "cuda -arch=sm_90", "cuda -arch=sm_1", R"({"kind": "cuda"})", R"({"arch": "sm_90", "kind": "cuda"})"})
    check_refusal(with_words(program, {"--target", target}), {"TILE_NO_CUDA", "--target c"});
  for (const char* part : {"__launch_bounds__", "lower_to_threads"}) {
    CHECK(occurrences(read_file(TILE_WITHOUT_CUDA), part) == 0);
    CHECK(occurrences(read_file(TILE_EXAMPLES "/add"), part) > 0);
  }
}

TEST_CASE("a missing C compiler, NVRTC or driver is an error that says what to install", "[tools]") {
  const auto error_without = [](const std::string& variable, const char* target) {
    return run_process({"env", variable + "=/no/such/file", TILE_USER_PROGRAM, target}).errors;
  };
  check_contains(error_without("CC", "c"), {"C compiler `/no/such/file` was not found", "apt install gcc"});
  check_contains(error_without("TILE_NVRTC", "cuda -arch=sm_90"), {"NVRTC was not found", "Install the CUDA toolkit"});
  check_contains(error_without("TILE_CUDA_DRIVER", "cuda"),
                 {"CUDA driver was not found", "Install NVIDIA's GPU driver", "name the architecture"});
}

TEST_CASE("a folder includes only the folders above it", "[tools]") {
  const std::vector<std::string> order{"support", "data",     "layout",  "target", "ir",  "arith",
                                       "ops",     "analysis", "lang",    "passes", "gpu", "backend",
                                       "engine",  "check",    "runtime", "driver"};
  int64_t includes = 0;
  for (auto folder = order.begin(); folder != order.end(); ++folder) {
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(TILE_SOURCE_FOLDER "/include/tile/" + *folder)) {
      const std::string text = entry.is_regular_file() ? read_file(entry.path()) : "";
      for (const std::string_view line : split_text(text, "\n")) {
        constexpr std::string_view prefix = "#include \"tile/";
        if (!line.starts_with(prefix)) continue;
        INFO(entry.path() << ": " << line);
        CHECK(std::find(order.begin(), folder + 1,
                        line.substr(prefix.size(), line.find('/', prefix.size()) - prefix.size())) != folder + 1);
        ++includes;
      }
    }
  }
  CHECK(includes > 100);
}

TEST_CASE("the kernel library includes only the language", "[tools]") {
  int64_t includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TILE_SOURCE_FOLDER "/include/tile/kernels")) {
    const std::string text = entry.is_regular_file() ? read_file(entry.path()) : "";
    for (const std::string_view line : split_text(text, "\n")) {
      if (!line.starts_with("#include \"")) continue;
      INFO(entry.path() << ": " << line);
      CHECK((line == "#include \"tile/lang.hpp\"" || line.starts_with("#include \"tile/kernels/")));
      ++includes;
    }
  }
  CHECK(includes > 0);
}
