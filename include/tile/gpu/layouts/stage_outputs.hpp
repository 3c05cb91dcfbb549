// Results whose layout does not suit their tensor. A thread holds pairs of neighbours of an accumulator, so 16-bit
// results would leave in 4-byte pieces, and a transposed fragment element by element. Through shared memory they leave
// in rows.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/gpu/roles.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/gpu/vectorize/straighten.hpp"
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
  static constexpr int64_t sector_bytes = 32;

  /// A statement of a loop that stores, or adds, to a tensor. Its values wait in `rounded` until the loop is done.
  struct Output {
    const ParallelFor& loop;
    Access target;
    Expr value;
    bool adds;
    Buffer rounded = make_tile("rounded", target.buffer->type, Scope::Fragment, loop.extents);
  };

  Block visit(const Stmt& stmt) override {
    if (stmt.is<Launch>()) {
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

  /// The bytes of a row that one instruction of a warp reaches, where the row runs along `axis` of the layout.
  int64_t bytes_together(const FragmentLayout& layout, int axis, DType type) const {
    const Digit first = layout.registers.empty() ? Digit() : layout.registers[0];
    int64_t count = first.axis == axis && first.stride == 1 ? first.extent : 1;
    int64_t place = 1;
    for (const Digit& digit : layout.threads) {
      if (place < gpu_.warp_width && digit.axis == axis && digit.stride == count)
        count *= std::min(digit.extent, gpu_.warp_width / place);
      place *= digit.extent;
    }
    return count * bytes_of(type);
  }

  /// The statement at `position`, if it is an output that can wait. `named` has the values of the Lets before it.
  static Optional<Output> output_at(const ParallelFor& loop, size_t position, const Bindings& named) {
    const auto* store = loop.body[position].as<Store>();
    const auto* atomic = loop.body[position].as<Atomic>();
    const bool adds =
        atomic != nullptr && atomic->op == Op::Add && !atomic->result && adds_in_vectors(atomic->value->type);
    if (store == nullptr && !adds) return std::nullopt;
    const Access& written = adds ? atomic->target : store->target;
    if (written.buffer->scope != Scope::Global || written.indices.empty()) return std::nullopt;
    const Access target{written.buffer, substitute(written.indices, named)};
    const Set<Variable> inner = variables_bound_in(loop.body);
    const BufferSet changed = effects_of(loop.body).written;
    bool waits = !reads_scope(target.indices, Scope::Fragment) && all_of(target.indices, [&](const Expr& index) {
      return !uses_any(index, inner) && !overlaps(changed, buffers_read_by(index));
    });
    for_accesses(substitute(part_of(loop.body, position + 1, loop.body.size()), named),
                 [&](const Access& later, Use) { waits = waits && !may_meet(later, target); });
    return waits ? Optional(Output{loop, target, adds ? atomic->value : store->value, adds}) : std::nullopt;
  }

  Optional<Block> staged(const ParallelFor& loop, SourceLocation where) {
    constexpr int largest_inlined = 256;
    if (!loop.layout || replicas(*loop.layout) > 1 || !is_unordered(loop.body)) return std::nullopt;
    ParallelFor fill = loop;
    Block before;
    Block after;
    Expr possible = truth(true);
    Bindings named;
    for (size_t position = 0; position < loop.body.size(); ++position) {
      if (const auto* let = loop.body[position].as<Let>(); let != nullptr && !is_float(let->value->type)) {
        if (const Expr value = substitute(let->value, named); value->size <= largest_inlined)
          named[let->variable] = value;
      }
      const Optional<Output> output = output_at(loop, position, named);
      const Optional<Block> sent = output ? send(*output, possible, where) : std::nullopt;
      if (!sent) continue;
      before.emplace_back(Allocate{output->rounded, loop.layout});
      fill.body[position] =
          Stmt(Store{{output->rounded, to_exprs(loop.variables)}, output->value}, loop.body[position].location());
      append(after, *sent);
    }
    if (after.empty()) return std::nullopt;
    before.emplace_back(fill);
    append(before, after);
    possible = analyzer().simplify(possible);
    return is_literal(possible, 1) ? before : Block{Branch{possible, before, with_new_names({loop}, {})}};
  }

  /// Nothing if the output fills whole sectors as it is. What the result needs to hold is added to `possible`.
  Optional<Block> send(const Output& output, Expr& possible, SourceLocation where) {
    const ParallelFor& loop = output.loop;
    const Buffer& tensor = output.target.buffer;
    int axis = static_cast<int>(loop.variables.size()) - 1;
    while (axis >= 0 && !uses(output.target.indices.back(), loop.variables[axis])) --axis;
    if (axis < 0) return std::nullopt;
    const int64_t together = bytes_together(*loop.layout, axis, tensor->type);
    if (!output.adds && together >= sector_bytes) return std::nullopt;

    const bool has_gemm = contains<Gemm>(launch().body);
    if (Optional<Block> sent = has_gemm ? by_tma(output, axis, possible) : std::nullopt) {
      report_.push_back(
          {where, formatted("each warp {} `{}` by TMA", output.adds ? "adds to" : "stores to", tensor->name)});
      return sent;
    }
    const bool gains =
        (has_gemm && gpu_.accumulator_columns(*loop.layout) > 0 && axis == 1) ||
        (integer_of(loop.extents[axis]) * bytes_of(tensor->type) >= sector_bytes && span(loop.layout->registers) >= 4 &&
         step_of(output.target.indices.back(), loop.variables[axis]) == 1 && is_literal(strides_of(tensor).back(), 1));
    if (output.adds || !room_.whole_tiles || !gains) return std::nullopt;
    return through_a_tile(output, axis);
  }

  /// The tile's rows are the layout's, so that threads write it in vectors, or where it has no runs the tensor's
  /// `axis`.
  static Block through_a_tile(const Output& output, int axis) {
    const ParallelFor& loop = output.loop;
    const auto in_tile = [&](Exprs at) {
      const Digits& registers = loop.layout->registers;
      std::swap(at[!registers.empty() && registers[0].stride == 1 ? registers[0].axis : axis], at.back());
      return at;
    };
    const Buffer tile = make_tile("staged", output.rounded->type, Scope::Shared, in_tile(loop.extents));
    ParallelFor to_tile = make_parallel(loop.extents, [&](const Exprs& at) -> Block {
      return {Store{{tile, in_tile(at)}, load(output.rounded, at)}};
    });
    to_tile.layout = loop.layout;
    return {Allocate{tile}, to_tile, make_parallel(loop.extents, [&](const Exprs& at) -> Block {
              const Exprs indices = substitute(output.target.indices, bindings_of(loop.variables, at));
              return {Store{{output.target.buffer, indices}, load(tile, in_tile(at))}};
            })};
  }

  /// Nothing waits for TMA's writes, so nothing else in the launch may meet them. A value that is computed from the
  /// element's old one has read that by then.
  bool is_last_use(const Output& output) const {
    int64_t others = -1;
    for_accesses(launch().body, [&](const Access& access, Use) {
      others += may_share_memory(access.buffer, output.target.buffer) ? 1 : 0;
    });
    // Additions commute. A staged loop repeats its own before or after itself.
    int64_t additions = 0;
    walk(launch().body, [&](const Stmt& stmt) {
      const auto* atomic = stmt.as<Atomic>();
      additions +=
          atomic != nullptr && atomic->op == Op::Add && !atomic->result && atomic->target.buffer == output.target.buffer
              ? 1
              : 0;
    });
    if (output.adds) others -= additions - 1;
    for_accesses({Let{make_variable("value", output.value->type), output.value}}, [&](const Access& access, Use) {
      others -= repeating_loops_ == 0 && same_access(access, output.target) ? 1 : 0;
    });
    return others == 0 && (output.adds || repeating_loops_ == 0) && !contains<MemoryFence>(launch().body) &&
           !contains<GridBarrier>(launch().body);
  }

  /// The tensor's rows run along the loop's axis `along`.
  Optional<Block> by_tma(const Output& output, int along, Expr& possible) {
    const ParallelFor& loop = output.loop;
    const Buffer& tensor = output.target.buffer;
    const int64_t columns = gpu_.accumulator_columns(gpu_.as_accumulator(*loop.layout));
    const bool transposes = along != gpu_.column_axis(*loop.layout);
    const bool suits = transposes ? bytes_of(tensor->type) == 2 && columns >= WarpStore::fewest_transposed
                                  : columns > 0 && widest_swizzle(columns * bytes_of(tensor->type)) != 0;
    if (room_.slabs == 0 || !gpu_.has(CopyKind::Box) || is_padded(*loop.layout) || !suits || !is_last_use(output))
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
    if (spanned != (along == 1 ? List<size_t>{0, 1} : List<size_t>{1, 0}) ||
        !tensor_map_obstacle(analyzer(), box, function_, *gpu_.copy(CopyKind::Box)).empty() ||
        !analyzer().is_multiple(tensor->shape.back(), gpu_.copy(CopyKind::Box)->least_bytes / bytes_of(tensor->type)))
      return std::nullopt;
    possible = both(possible, plain);
    return Block{WarpStore{whole(output.rounded), box, room_.slabs, output.adds, transposes}};
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  OutputRoom room_;
  List<Note>& report_;
  int repeating_loops_ = 0;
};

/// Sends such results through shared memory, as far as `room` allows.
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
