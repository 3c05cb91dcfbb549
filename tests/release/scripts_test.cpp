// The scripts and tuning records that each release wrote still open, and still mean the same.
#include <regex>
#include <set>

#include "../testing.hpp"
#include "respelt_kernels.hpp"
#include "samples.hpp"
#include "tile/check/host_data.hpp"
#include "tile/runtime/build_program.hpp"
#include "tile/support/files.hpp"

using namespace tile;
using namespace tile::testing;
using release::Sample;

namespace {

const std::filesystem::path first_release = TILE_SOURCE_FOLDER "/tests/release/0.1.0";
const std::vector<std::filesystem::path> releases{first_release, TILE_SOURCE_FOLDER "/tests/release/0.2.0"};

std::set<std::filesystem::path> scripts_starting(const std::filesystem::path& kept, const std::string& start) {
  std::set<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::directory_iterator(kept)) {
    if (entry.path().extension() == ".tile" && entry.path().filename().string().starts_with(start))
      found.insert(entry.path());
  }
  return found;
}

Module opened(const std::filesystem::path& path) { return parse_script(detail::read_file(path), path.string()); }

bool can_take(const Way& way, const Sample& sample) {
  if (sample.needs == Sample::Warps) return !way.is_c();
  return sample.needs == Sample::Nothing || way.kind == Way::Compiled;
}

bool can_take(const Way& way, const Target& lowered_for) {
  if (way.kind == Way::Interpreter || way.target.is_cuda() != lowered_for.is_cuda()) return false;
  if (lowered_for.is_cuda()) return way.target.architecture() == lowered_for.architecture();
  return lowered_for.architecture() == "generic" ||
         detail::with_detected_architecture("c").architecture().starts_with("x86-64");
}

void run_on_gpu_copies(const Arguments& arguments, const release::Run& run) {
  std::vector<std::pair<std::span<std::byte>, std::shared_ptr<void>>> copies;
  run(detail::relocated(arguments, [&](std::span<std::byte> host) {
    void* copy = copies.emplace_back(host, detail::allocate_on(Device::cuda(), host.size())).second.get();
    detail::copy_between(copy, Device::cuda(), host.data(), Device::host(), host.size());
    return static_cast<std::byte*>(copy);
  }));
  for (const auto& [host, copy] : copies)
    detail::copy_between(host.data(), Device::host(), copy.get(), Device::cuda(), host.size());
}

/// `specialized` says how it is called.
void run_lowered(const Way& way, const Module& specialized, const Module& lowered, const Arguments& arguments) {
  const detail::Function& signature = detail::ir_of(specialized);
  if (way.also_built) detail::build_program(lowered);
  if (way.kind == Way::Simulator) return detail::simulate_lowered(signature, detail::ir_of(lowered), arguments);
  const std::shared_ptr<detail::Program> program = detail::build_program(lowered);
  const auto run = [&](const Arguments& given) {
    detail::Call call = detail::bind_call(signature, detail::written_parameters(signature), given);
    program->run(call, given);
  };
  way.is_gpu() ? run_on_gpu_copies(arguments, run) : run(arguments);
}

void check_values(const Sample& sample, const release::Run& run) {
  CHECK(error_of([&] { sample.check(run); }) == "no error");
}

/// The device as the release names it, found apart from the library.
std::string two_threads_of_this_processor() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2) + ", 2 threads";
  }
  return "a processor, 2 threads";
}

}  // namespace

TEST_CASE("the release's scripts give the right values from every stage", "[ways][release]") {
  const std::filesystem::path kept = GENERATE(from_range(releases));
  for (const Sample& sample : release::samples()) {
    const std::string stem = sample.kernel.name() + ".";
    INFO(stem);
    const PrimFunc traced = parse_kernel(detail::read_file(kept / (stem + "traced.tile")));
    const Module specialized = opened(kept / (stem + "specialized.tile"));
    std::set<std::filesystem::path> lowered = scripts_starting(kept, stem + "legalized");
    lowered.merge(scripts_starting(kept, stem + "optimized"));
    REQUIRE(lowered.size() >= (sample.needs == Sample::Warps ? 4 : 6));

    on_every_way([&](const Way& way) {
      if (!can_take(way, sample)) return;
      check_values(sample, [&](const Arguments& all) { run(way, traced, all); });
      check_values(sample, [&](const Arguments& all) { run_function(way, detail::ir_of(specialized), all); });
      for (const std::filesystem::path& path : lowered) {
        INFO(path);
        Module module = opened(path);
        const detail::Function& function = detail::ir_of(module);
        const Target target = function.target.value().with(PassContext{function.switches});
        if (!can_take(way, target)) continue;
        if (function.stage == detail::Stage::Legalized) module = OptimizeForTarget(module, target);
        check_values(sample, [&](const Arguments& all) { run_lowered(way, specialized, module, all); });
      }
    });
  }
}

TEST_CASE("the release's scripts all open, those from between two passes too", "[release]") {
  const std::set<std::filesystem::path> all = scripts_starting(GENERATE(from_range(releases)), "");
  CHECK(all.size() == 124);
  for (const std::filesystem::path& path : all) {
    INFO(path);
    const std::string printed = opened(path).script();
    CHECK(parse_script(printed).script() == printed);
  }
}

TEST_CASE("the release's scripts use all of format 1", "[release]") {
  std::string text;
  for (const std::filesystem::path& path : scripts_starting(first_release, "")) text += detail::read_file(path);
  const auto lines = detail::split_text(text, "\n");

  // Each line is KEYWORD [FIELD [WORD]], from the release's own table of statements.
  const std::string statements = detail::read_file(first_release / "statements.txt");
  CHECK(occurrences(statements, "\n") == 299);
  for (const std::string_view entry : detail::split_text(statements, "\n")) {
    const auto words = detail::split_text(entry, " ");
    const std::string opening = fmt::format(" {}(", words[0]);
    const std::string field = words.size() > 1 ? fmt::format("{}: {}", words[1], words.size() > 2 ? words[2] : "") : "";
    INFO(entry);
    CHECK(std::any_of(lines.begin(), lines.end(), [&](std::string_view line) {
      return line.find(opening) != std::string::npos &&
             (line.find(opening + field) != std::string::npos || line.find(", " + field) != std::string::npos);
    }));
  }

  // The settings, declarations and spellings that are not statements.
  for (const char* part : {"\nmid_phase\n",
                           "\ndisable ",
                           "\ngeneral_variant\n",
                           "\naligned_tensors\n",
                           "\nfirst_launch ",
                           "\nconst ",
                           "\ndyn ",
                           "\nsm_count ",
                           " require(",
                           " assume(",
                           " let ",
                           "} else {",
                           " as \"",
                           " strides[",
                           " within(",
                           " may_alias",
                           " nibbles",
                           " reducer",
                           " output",
                           " workspace",
                           "half(0x",
                           ": same",
                           " swizzle 128"}) {
    INFO(part);
    CHECK(occurrences(text, part) > 0);
  }
}

// A record is found by a digest of its kernel's traced script, first line and all. So this fails if the tracer or the
// printer gives other text for an old kernel, and the remedy is to look the record up by the old text too. `axpy` has
// two records, since GCC and Clang declare the dynamic extents and strides of a StridedTensor in different orders.
TEST_CASE("the release's tuning records still find their winners", "[release]") {
  const std::filesystem::path kept = GENERATE(from_range(releases));
  const detail::TemporaryFolder folder;
  const std::string records =
      std::regex_replace(detail::read_file(kept / "tuning.txt"), std::regex(R"("device": "[^"]*")"),
                         R"("device": ")" + two_threads_of_this_processor() + '"');
  detail::write_file(folder.file("tuning.txt"), records);
  const char* winner = kept == first_release ? "width=16 offset=0.5" : "width=64 offset=0.5";
  const int threads = cpu_threads();
  set_cpu_threads(2);
  for (const Sample& sample : release::samples()) {
    if (sample.needs == Sample::Warps) continue;
    INFO(sample.kernel.name());
    check_values(sample, [&](const Arguments& all) {
      const Tuned tuned = autotune(sample.kernel, release::tuning_space(sample, folder.file("tuning.txt")), all);
      CHECK(tuned.trials.empty());
      CHECK(describe(tuned.constants) == (sample.kernel.name() == "axpy" ? winner : ""));
    });
  }
  set_cpu_threads(threads);
  CHECK(detail::read_file(folder.file("tuning.txt")) == records);
}

TEST_CASE("a strided kernel's record is found whichever compiler built the release", "[release]") {
  const detail::TemporaryFolder folder;
  const std::string records =
      std::regex_replace(detail::read_file(first_release / "tuning.txt"), std::regex(R"("device": "[^"]*")"),
                         R"("device": ")" + two_threads_of_this_processor() + '"');
  const int threads = cpu_threads();
  set_cpu_threads(2);
  int found = 0;
  for (const Sample& sample : release::samples()) {
    for (const std::string_view line : detail::split_text(records, "\n")) {
      if (sample.kernel.name() != "axpy" || line.find(R"("axpy")") == std::string_view::npos) continue;
      detail::write_file(folder.file("tuning.txt"), fmt::format("tile tuning 1\n{}\n", line));
      check_values(sample, [&](const Arguments& all) {
        found += autotune(sample.kernel, release::tuning_space(sample, folder.file("tuning.txt")), all).trials.empty()
                     ? 1
                     : 0;
      });
    }
  }
  set_cpu_threads(threads);
  CHECK(found == 2);
}

TEST_CASE("the release's tuning records are found for kernels that are now traced in another way", "[release]") {
  const detail::TemporaryFolder folder;
  detail::write_file(
      folder.file("tuning.txt"),
      std::regex_replace(detail::read_file(first_release / "respelt_tuning.txt"), std::regex(R"("device": "[^"]*")"),
                         R"("device": ")" + two_threads_of_this_processor() + '"'));
  const int threads = cpu_threads();
  set_cpu_threads(2);
  CHECK(release::respelt::tune_all(folder.file("tuning.txt")) == 0);
  set_cpu_threads(threads);
}
