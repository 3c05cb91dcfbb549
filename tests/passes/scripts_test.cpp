// Each pass alone: scripts/NAME.in.tile goes in, and scripts/NAME.out.tile must come out, with the pass's notes as
// comments at its end. A pass may have more cases, as NAME.CASE.in.tile.
//
// After changing a pass on purpose, write the expected files again, and read their diff:
//
//   TILE_REWRITE_EXPECTED=1 build/tests/tile_tests "[pass_scripts]"
#include <filesystem>
#include <map>
#include <set>

#include "../testing.hpp"
#include "tile/backend/c/contract_tiles.hpp"
#include "tile/backend/c/forward_copies.hpp"
#include "tile/backend/c/fuse_loops.hpp"
#include "tile/backend/c/gemm/deepen_gemms.hpp"
#include "tile/backend/c/gemm/lower_gemms.hpp"
#include "tile/backend/c/lower_operations_to_loops.hpp"
#include "tile/backend/c/prefetch_next_block.hpp"
#include "tile/backend/c/prefetch_streams.hpp"
#include "tile/backend/c/remove_gpu_features.hpp"
#include "tile/backend/c/serialize_threads.hpp"
#include "tile/backend/c/split_blocks.hpp"
#include "tile/backend/c/tiles_to_grid.hpp"
#include "tile/backend/c/vectorize/stream_stores.hpp"
#include "tile/backend/c/vectorize/vectorize_loops.hpp"
#include "tile/backend/cuda/backend.hpp"
#include "tile/engine/backends.hpp"
#include "tile/engine/gpu_phases.hpp"
#include "tile/ir/verify.hpp"
#include "tile/passes/expand_private_locals.hpp"
#include "tile/support/files.hpp"

using namespace tile;
using namespace tile::detail;
using namespace tile::testing;

namespace {

constexpr std::string_view input_suffix = ".in.tile";

struct TestedPass {
  Contract contract;
  std::function<Function(const Function&)> run;
};

template <class P, class... Options>
  requires Pass<P, Options...>
TestedPass tested(Options... options) {
  return {P::contract, [=](const Function& input) { return P::run(input, options...); }};
}

template <Pass<Capabilities> P>
TestedPass tested_for_its_target() {
  return {P::contract, [](const Function& input) { return P::run(input, capabilities_for(input)); }};
}

std::vector<TestedPass> tested_passes() {
  using Gpu = CudaBackend;
  constexpr int64_t stage_limit = 4;
  const Target ampere("cuda -arch=sm_80");
  return {
      tested<UseAssumptions>(),
      tested<ExpandLineOperations>(true),
      tested<StreamFolds>(int64_t{64}),
      tested<UnpackNibbles>(),
      tested<BindTarget>(ampere, Capabilities(Gpu::capabilities(ampere, {}))),
      tested<LowerL2Persistence>(true),
      tested<SplitAtGridBarriers>("in C"),
      tested<LegalizeFrontend>(),
      tested<Simplify>(),
      tested<MergeAxes>(),
      tested<RunAsWritten>(),
      tested<AddGuards>(),
      tested_for_its_target<PackMemory>(),
      tested<FlattenBuffers>(),
      tested_for_its_target<NarrowIndices>(),
      tested<NumberBlocks>(),
      tested_for_its_target<LimitUnrolling>(),
      tested<RestrictTensors>(),

      tested<SplitTf32<Gpu>>(),
      tested<SplitReductions<Gpu>>(),
      tested<CheckRegisters<Gpu>>(),
      tested<WidenSpreadBlocks<Gpu>>(),
      tested<Canonicalize>(true),
      tested<OrderBlocks>(),
      tested<MergeBlocks<Gpu>>(),
      tested<DeepenSteps<Gpu>>(),
      tested<StageLoads<Gpu>>(),
      tested<NarrowSwizzles<Gpu>>(),
      tested<PadOperands<Gpu>>(),
      tested<OrientGemms<Gpu>>(),
      tested<PlanSchedules<Gpu>>(stage_limit),
      tested<MaterializeWsSchedule<Gpu>>(stage_limit),
      tested<ChooseInstructions<Gpu>>(),
      tested<FoldClears>(),
      tested<ExpandElementwiseOperations>(),
      tested<InferFragmentLayouts<Gpu>>(),
      tested<ConvertLayouts<Gpu>>(),
      tested<DeferReductions<Gpu>>(),
      tested<SkipMasks>(),
      tested<StageOutputs<Gpu>>(OutputRoom{2, true}),
      tested<InferSharedLayouts>(),
      tested<DelayWaits<Gpu>>(),
      tested<PipelineLoops<Gpu>>(stage_limit),
      tested<LowerToThreads<Gpu>>(),
      tested<AvoidBankConflicts<Gpu>>(SharedLayouts()),
      tested<ExchangePartials>(),
      tested<OpenInboxes>(),
      tested<HoistLookUps>(),
      tested<FillMissingRows>(),
      tested<AwaitPreviousLaunches<Gpu>>(),
      tested<PrefetchFirstLoads<Gpu>>(),
      tested<ReadOperandsInPlace>(),
      tested<FillMultiprocessors<Gpu>>(true),
      tested<InsertBarriers<Gpu>>(),
      tested<TakeTurns<Gpu>>(),
      tested<GroupDivisions>(),
      tested<RefreshOperands>(),
      tested<LowerRoles<Gpu>>(),
      tested<CutSpreadBlocks>(),

      tested<RemoveGpuFeatures>(),
      tested<ExpandPrivateLocals>(),
      tested<SerializeThreads>(),
      tested<cpu::ForwardCopies>(),
      tested<cpu::LowerOperationsToLoops>(),
      tested<cpu::FuseLoops>(),
      tested<cpu::ContractTiles>(),
      tested<cpu::DeepenGemms>(),
      tested<cpu::LowerGemms>(),
      tested<cpu::SplitBlocks>(),
      tested<cpu::TilesToGrid>(),
      tested<cpu::PrefetchNextBlock>(),
      tested<cpu::PrefetchStreams>(),
      tested<cpu::VectorizeLoops>(),
      tested<cpu::StreamStores>(),
  };
}

/// By the pass's name.
std::map<std::string, std::set<std::filesystem::path>> input_scripts() {
  std::map<std::string, std::set<std::filesystem::path>> inputs;
  for (const auto& entry : std::filesystem::directory_iterator(TILE_SOURCE_FOLDER "/tests/passes/scripts")) {
    const std::string file = entry.path().filename();
    if (file.ends_with(input_suffix)) inputs[file.substr(0, file.find('.'))].insert(entry.path());
  }
  return inputs;
}

std::string script_with_notes(const Function& function) {
  std::string text = to_script(function, true);
  for (const Note& note : function.report) text += fmt::format("// Line {}: {}\n", note.location.line, note.text);
  return text;
}

std::string broken_rules(const Function& function, Form forms) {
  return join(find_breaches(function, forms), "; ", [](const Breach& breach) { return breach.rule; });
}

void check_script(const TestedPass& pass, const std::filesystem::path& path) {
  INFO(path);
  const Function input = ir_of(parse_script(read_file(path), path.filename()));
  CHECK(broken_rules(input, pass.contract.needs).empty());

  const Function output = pass.run(input);
  verify_ir(output, pass.contract.name);
  CHECK(broken_rules(output, without(pass.contract.needs | pass.contract.gives, pass.contract.loses)).empty());
  const std::string text = script_with_notes(output);
  CHECK(text != script_with_notes(input));

  const auto expected = std::filesystem::path(path).replace_extension().replace_extension(".out.tile");
  if (environment_or("TILE_REWRITE_EXPECTED", "") == "1") write_file(expected, text);
  CHECK(text == read_file(expected));
}

std::set<std::string> tested_names() {
  std::set<std::string> names;
  for (const TestedPass& pass : tested_passes()) names.insert(pass.contract.name);
  return names;
}

}  // namespace

TEST_CASE("each pass turns its scripts into the expected ones", "[pass_scripts]") {
  auto inputs = input_scripts();
  for (const TestedPass& pass : tested_passes()) {
    INFO("the pass " << pass.contract.name);
    CHECK(inputs.contains(pass.contract.name));
    for (const std::filesystem::path& path : inputs[pass.contract.name]) check_script(pass, path);
    inputs.erase(pass.contract.name);
  }
  for (const auto& [name, paths] : inputs) FAIL_CHECK("no pass in the table runs " << *paths.begin());
}

TEST_CASE("the passes that the engine runs are those that have scripts", "[pass_scripts]") {
  const Module module = parse_script(
      "tile script 1\nstage specialized\nkernel k() {\n[block], thread = launch(grid: [1], threads: 32) {}\n}");
  std::set<std::string> run;
  PassContext context;
  context.after_each_pass = [&](const PassRecord& pass) { run.insert(pass.name); };
  for (const char* target : {"c", "cuda -arch=sm_90"}) lower(module, {target, context});
  CHECK(run == tested_names());
}

// This also finds a pass that the engine runs only for some kernels or targets.
TEST_CASE("every type with a contract has a script", "[pass_scripts]") {
  std::set<std::string> declared;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TILE_SOURCE_FOLDER "/include/tile")) {
    const std::string text = entry.is_regular_file() ? read_file(entry.path()) : "";
    constexpr std::string_view marker = "constexpr Contract contract";
    for (size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, at + 1)) {
      const size_t first = text.find('"', at) + 1;
      declared.insert(text.substr(first, text.find('"', first) - first));
    }
  }
  CHECK(declared == tested_names());
}
