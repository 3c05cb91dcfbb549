// On generated kernels: after inference and conversion, each thread holds the fragment elements that it uses.
#include "../fuzz/fuzz.hpp"
#include "../testing.hpp"
#include "tile/backend/cuda/backend.hpp"
#include "tile/gpu/layouts/convert_layouts.hpp"
#include "tile/gpu/layouts/infer_fragment_layouts.hpp"
#include "tile/gpu/lower/choose_instructions.hpp"
#include "tile/gpu/lower/expand_elementwise_operations.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/passes/bind_target.hpp"
#include "tile/passes/legalize_frontend.hpp"
#include "tile/passes/simplify.hpp"
#include "tile/passes/stream_folds.hpp"

using namespace tile::detail;

namespace {

/// By enumeration, with none of the algebra that inference relies on. `lanes` neighbours can share what they hold.
bool threads_hold_what_they_use(const ParallelFor& loop, const Access& access, const FragmentLayout& held,
                                int64_t lanes) {
  const FragmentLayout& layout = loop.layout.value();
  for (int64_t thread = 0; thread < span(layout.threads); thread += 5) {
    std::vector<List<int64_t>> own;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      for (int64_t reg = 0; reg < span(held.registers); ++reg)
        own.push_back(coordinate_of(held, thread / lanes * lanes + lane, reg));
    }
    for (int64_t reg = 0; reg < span(layout.registers); ++reg) {
      const List<int64_t> at = coordinate_of(layout, thread, reg);
      if (!std::equal(at.begin(), at.end(), layout.shape.begin(), std::less())) continue;
      const auto counter = [&](const Variable& v) {
        const auto* own_counter = std::find(loop.variables.begin(), loop.variables.end(), v);
        return own_counter != loop.variables.end() ? to_bits(at[own_counter - loop.variables.begin()]) : 0;
      };
      List<int64_t> element;
      for (const Expr& index : access.indices) element.push_back(as_integer(evaluate(index, counter)));
      const auto is_inside = [](int64_t index, int64_t extent) { return index >= 0 && index < extent; };
      if (!std::equal(element.begin(), element.end(), held.shape.begin(), is_inside)) continue;  // under a guard
      if (std::find(own.begin(), own.end(), element) == own.end()) return false;
    }
  }
  return true;
}

}  // namespace

TEST_CASE("layout inference always succeeds, and threads hold what they write, and warps what they read") {
  int64_t checked = 0;
  for (uint64_t seed = 0; seed < 20 * tile::testing::family_period; ++seed) {
    INFO("seed " << seed);
    const tile::Target target = seed % 2 == 0 ? "cuda" : "cuda -arch=sm_90";
    const GpuCapabilities gpu = CudaBackend::capabilities(target, {});
    Function function =
        StreamFolds::run(specialized(tile::testing::generate(seed).function, {}), gpu.most_held_per_thread);
    function = BindTarget::run(function, target, gpu);
    function = ChooseInstructions<CudaBackend>::run(Simplify::run(LegalizeFrontend::run(function)));
    function = Simplify::run(ExpandElementwiseOperations::run(function));
    function = ConvertLayouts<CudaBackend>::run(InferFragmentLayouts<CudaBackend>::run(function));
    const FragmentLayouts layouts = fragment_layouts(function.body);
    walk(function.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<ParallelFor>();
      for_accesses(loop != nullptr ? loop->body : Block(), [&](const Access& access, Use use) {
        if (access.buffer->scope != Scope::Fragment) return;
        const bool is_own = threads_hold_what_they_use(*loop, access, layouts.at(access.buffer), 1);
        CHECK((is_own || (use == Use::Read &&
                          threads_hold_what_they_use(*loop, access, layouts.at(access.buffer), gpu.warp_width))));
        ++checked;
      });
    });
  }
  CHECK(checked > 2000);
}

TEST_CASE("the examples need no conversion") {
  using tile::set;
  for (const tile::Target target : {"cuda -arch=sm_80", "cuda -arch=sm_90"}) {
    for (const tile::Module& module : {specialize(tile::find_kernel("attention"), set<"heads">(4), set<"dim">(128)),
                                       specialize(tile::find_kernel("softmax"), set<"N">(1000), set<"rows">(3))}) {
      CHECK(tile::testing::occurrences(lower(module, target).report(), "conversion") == 0);
    }
  }
}
