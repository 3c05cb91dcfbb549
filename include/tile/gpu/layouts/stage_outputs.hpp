// The epilogue of a gemm. A thread holds pairs of neighbours of an accumulator, so 16-bit results would leave in 4-byte
// pieces. Staged through shared memory, they leave in whole rows.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// The shared memory that outputs may take.
struct OutputRoom {
  int64_t slabs;     // per warp, for TMA
  bool whole_tiles;  // for the rest
};

class OutputStager final : public ContextRewriter {
 public:
  OutputStager(const Function& function, const GpuCapabilities& gpu, OutputRoom room, List<Note>& report)
      : ContextRewriter(function), function_(function), gpu_(gpu), room_(room), report_(report) {}

 private:
  /// A loop whose one effect is to store, or add, to a tensor.
  struct Output {
    const ParallelFor& loop;
    Access target;
    Expr value;
    bool adds;

    /// The values in registers, in the tensor's type.
    Block rounded(const Buffer& fragment) const {
      ParallelFor fill = loop;
      fill.body = {Store{{fragment, to_exprs(loop.variables)}, value}};
      return {Allocate{fragment, loop.layout}, fill};
    }
  };

  Block visit(const Stmt& stmt) override {
    if (const auto* found = stmt.as<Launch>()) {
      if (!contains<Gemm>(found->body)) return {stmt};
      Launch launch = *descend(stmt).as<Launch>();
      if (contains<WarpStore>(launch.body))
        launch.body = located(ending_with(launch.body, {StoreWait{0}}), stmt.location());
      return {launch};
    }
    if (const auto* loop = stmt.as<ParallelFor>()) return staged(*loop, stmt.location()).value_or(Block{stmt});
    const int repeats = stmt.is<Loop>() || (stmt.is<For>() && stmt.as<For>()->kind != LoopKind::Persistent) ? 1 : 0;
    repeating_loops_ += repeats;
    Stmt inner = descend(stmt);
    repeating_loops_ -= repeats;
    return {inner};
  }

  Optional<Block> staged(const ParallelFor& loop, SourceLocation where) {
    const Optional<Stmt> only =
        loop.layout && gpu_.accumulator_columns(*loop.layout) > 0 ? sole_statement(loop.body) : std::nullopt;
    const auto* store = only ? only->as<Store>() : nullptr;
    const auto* atomic = only ? only->as<Atomic>() : nullptr;
    const bool adds =
        atomic != nullptr && atomic->op == Op::Add && !atomic->result && atomic->value->type == DType::Float;
    if (store == nullptr && !adds) return std::nullopt;
    const Output output{loop, adds ? atomic->target : store->target, adds ? atomic->value : store->value, adds};
    const Buffer& tensor = output.target.buffer;
    // Wider elements gain nothing, since four neighbouring lanes already fill a 32-byte sector with them.
    if (tensor->scope != Scope::Global || output.target.indices.empty() || (!adds && bytes_of(tensor->type) > 2) ||
        !uses(output.target.indices.back(), loop.variables[1]) || reads_scope(output.target.indices, Scope::Fragment))
      return std::nullopt;

    if (Optional<Block> sent = by_tma(output)) {
      report_.push_back({where, formatted("each warp {} `{}` by TMA", adds ? "adds to" : "stores to", tensor->name)});
      return sent;
    }
    if (adds || !room_.whole_tiles) return std::nullopt;
    const Buffer rounded = make_tile("rounded", tensor->type, Scope::Fragment, loop.extents);
    const Buffer tile = make_tile("staged", tensor->type, Scope::Shared, loop.extents);
    ParallelFor to_tile = *Copy{whole(rounded), whole(tile)}.meaning()[0].as<ParallelFor>();
    to_tile.layout = loop.layout;
    Block block = output.rounded(rounded);
    append(
        block,
        {Allocate{tile}, to_tile, make_parallel(loop.extents, [&](const Exprs& at) -> Block {
           return {Store{{tensor, substitute(output.target.indices, bindings_of(loop.variables, at))}, load(tile, at)}};
         })});
    return block;
  }

  /// Nothing waits for TMA's writes, so nothing else in the launch may meet them.
  bool is_last_use(const Output& output) const {
    int64_t uses = 0;
    for_accesses(launch().body, [&](const Access& access, Use) {
      uses += may_share_memory(access.buffer, output.target.buffer) ? 1 : 0;
    });
    return uses == 1 && (output.adds || repeating_loops_ == 0) && !contains<MemoryFence>(launch().body) &&
           !contains<GridBarrier>(launch().body);
  }

  Optional<Block> by_tma(const Output& output) {
    const ParallelFor& loop = output.loop;
    const Buffer& tensor = output.target.buffer;
    if (room_.slabs == 0 || !gpu_.has(CopyKind::Box) || is_padded(*loop.layout) ||
        widest_swizzle(gpu_.accumulator_columns(*loop.layout) * bytes_of(tensor->type)) == 0 || !is_last_use(output))
      return std::nullopt;
    Region box{{tensor}};
    Expr plain = truth(true);  // TMA knows no window, and no negative corner
    List<size_t> spanned;
    for (Expr index : output.target.indices) {
      for (; index->op == Op::Select; index = Expr(index->args[1]))
        plain = both(plain, holds_throughout(index->args[0], loop));
      const size_t axis = uses(index, loop.variables[1]) ? 1 : 0;
      const bool spans = uses(index, loop.variables[axis]);
      const Expr start = analyzer().simplify(spans ? index - loop.variables[axis] : index);
      if (uses(start, loop.variables[0]) || uses(start, loop.variables[1]) || start->reads_memory) return std::nullopt;
      if (spans) spanned.push_back(axis);
      box.indices.push_back(start);
      box.extents.push_back(spans ? loop.extents[axis] : Expr());
      plain = both(plain, less_equal(0, start));
    }
    if (spanned != List<size_t>{0, 1} ||
        !tensor_map_obstacle(analyzer(), box, function_, *gpu_.copy(CopyKind::Box)).empty() ||
        !analyzer().is_multiple(tensor->shape.back(), gpu_.copy(CopyKind::Box)->least_bytes / bytes_of(tensor->type)))
      return std::nullopt;
    const Buffer rounded = make_tile("rounded", tensor->type, Scope::Fragment, loop.extents);
    Block block = output.rounded(rounded);
    block.emplace_back(WarpStore{whole(rounded), box, room_.slabs, output.adds});
    plain = analyzer().simplify(plain);
    return is_literal(plain, 1) ? block : Block{Branch{plain, block, {loop}}};
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  OutputRoom room_;
  List<Note>& report_;
  int repeating_loops_ = 0;
};

/// Sends the results of gemms through shared memory, as far as `room` allows.
///
///   parallel i, j: Y[i, j] = half(C[i, j])     becomes     parallel i, j: rounded[i, j] = half(C[i, j])
///                                                          warp_store(rounded, Y)              with TMA, or else
///                                                          staged = rounded;  Y = staged
template <GpuBackend Gpu>
struct StageOutputs {
  static constexpr Contract contract{.name = "stage_outputs", .needs = Form::HeldFragments};

  static Function run(const Function& function, OutputRoom room) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    List<Note> report = function.report;
    Function result = per_role(
        function, gpu, [&](const Function& roles) { return OutputStager(roles, gpu, room, report).run(roles); });
    result.report = std::move(report);
    return result;
  }
};

}  // namespace tile::detail
