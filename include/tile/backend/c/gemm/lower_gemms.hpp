// Chooses the form of each gemm on a CPU: register tiles on packed operands, or dot products.
#pragma once

#include "tile/arith/context.hpp"
#include "tile/backend/c/gemm/amx_few_rows.hpp"
#include "tile/backend/c/gemm/register_tiles.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// `sums`, and then the epilogue on all of the live rows at once.
inline Block with_epilogue(Block sums, const Product& product) {
  if (!product.epilogue) return sums;
  const ParallelFor finish = product.over_live_columns(product.live_rows, [&](const Expr& i, const Expr& j) {
    return body_at(*product.epilogue, {i, j});
  });
  append(sums, only_if(product.is_last_iteration, {finish}));
  return sums;
}

/// Each sum as a dot product. With few rows or columns that beats transposing B, or broadcasting against a short row.
inline Block dot_products(const Product& product) {
  constexpr int64_t prefetched_bytes =
      4096;  // ahead, since lines of B are too short for the processor's own prefetcher
  const Expr& rows = product.live_rows;
  Block block = only_if(product.clears, {product.over_live_columns(rows, [&](const Expr& i, const Expr& j) -> Block {
                          return {Store{{product.accumulator, {i, j}}, number(product.type(), 0)}};
                        })});
  const Exprs extents{product.live_columns - product.first_column, rows, product.depth()};
  const int64_t page = product.transpose_b ? std::min(product.a.page(), product.b.page()) : product.a.page();
  block.emplace_back(in_pages(extents, page, [&](Exprs at) {
    at[0] = product.first_column + at[0];
    const Expr term = binary(Op::Mul, product.a_at(at[1], at[2]), product.b_at(at[2], at[0]));
    Block body{Fold{Op::Add, {product.accumulator, {at[1], at[0]}}, term}};
    for (const Access& box : product.transpose_b ? product.b.tensor_boxes() : List<Access>()) {
      const int64_t ahead = ceil_div(prefetched_bytes, product.depth() * bytes_of(box.buffer->type));
      if (!any_of(box.indices, may_fault)) body.emplace_back(Prefetch{product.b.moved(box, at[0] + ahead, at[2])});
    }
    return body;
  }));
  return with_epilogue(std::move(block), product);
}

class GemmLowering {
 public:
  GemmLowering(const Launch& launch, const Function& function, const Window* window)
      : launch_(launch),
        function_(function),
        window_(window),
        context_(launch, window),
        analyzer_(analyzer_for(function)) {}

  Launch result() {
    enter(analyzer_, launch_, 0);
    live_.emplace(launch_, analyzer_);
    Launch lowered = launch_;
    lowered.body = window_ != nullptr ? located(window_->declarations, launch_.body.back().location()) : Block();
    append(lowered.body, rewrite(lower(launch_.body, nullptr), [&](const Stmt& stmt) {
             return stmt.is<ParallelFor>() ? Block{live_->shortened(*stmt.as<ParallelFor>())} : Block{stmt};
           }));
    // Blocks that have the same B follow each other, but only so many that their rows of A stay in the last cache.
    constexpr int64_t longest_run = 16;
    if (sharing_axis_ && launch_.blocks.size() > 1) {
      lowered.panel = longest_run;
      lowered.column_panels = sharing_axis_ == 0U;
    }
    return lowered;
  }

  const List<Note>& notes() const { return notes_; }
  /// Whether a part of a block does only its share of all that loops do.
  bool parts_do_less() const { return parts_do_less_; }

 private:
  Block lower(const Block& block, const GemmContext::Place* outer) {
    const Analyzer::Scope scope(analyzer_);
    if (outer != nullptr && outer->stmt().is<For>()) enter(analyzer_, outer->stmt(), 0);
    GemmContext::Slots slots;
    for (const Stmt& stmt : block) slots.push_back({stmt});
    for (size_t position = 0; position < slots.size(); ++position) {
      if (slots[position].empty()) continue;
      const GemmContext::Place place{slots, position, outer};
      const Stmt stmt = place.stmt();
      if (const auto* let = stmt.as<Let>()) analyzer_.bind_value(let->variable, let->value);
      if (window_ != nullptr && outer == nullptr && position + 1 == slots.size()) {
        slots[position] = Block{Stmt(window_->of(*stmt.as<ParallelFor>()), stmt.location())};
      } else if (stmt.is<Gemm>()) {
        slots[position] = located(code_for(context_.product_at(place), stmt), stmt.location());
      } else {
        slots[position] = Block{map_blocks(stmt, [&](const Block& inner) { return lower(inner, &place); })};
      }
    }
    Block result;
    for (size_t position = 0; position < slots.size(); ++position) {
      append(result, slots[position]);
      if (outer != nullptr && block[position].is<ParallelFor>() && !slots[position].empty()) parts_do_less_ = false;
    }
    return result;
  }

  Block code_for(Product product, const Stmt& gemm) {
    // An epilogue runs on the product's rows, and one that never reads the sums may need more of them.
    if (live_->bounds(product.accumulator) && (!product.epilogue || live_->bounds(*product.epilogue)))
      product.live_rows = analyzer_.simplify(minimum(product.live_rows, maximum(live_->count(), 0)));
    const CpuArchitecture& cpu = cpu_of(function_.target.value());
    const auto lanes =
        static_cast<int>(function_.switches.allow_vectorize ? cpu.vector_bytes / bytes_of(product.type()) : 1);
    parts_do_less_ = parts_do_less_ && !is_literal(product.first_column);
    const Optional<PackedAhead> ahead =
        PackedAhead::of(product, panels_for(product.columns(), lanes, 1)[0].lanes, analyzer_);
    if (!ahead && has_few_lines(*gemm.as<Gemm>()) && product.depth() >= 2 * lanes) {
      notes_.push_back({gemm.location(), "gemm: dot products, without packing"});
      return dot_products(product);
    }
    const std::optional<MicroKernel> row = micro_kernel_for(*gemm.as<Gemm>(), function_);
    const MicroKernel* kernel = row ? &*row : nullptr;
    RegisterTiles tiles(product, cpu, lanes, kernel, ahead);
    const std::optional<size_t> axis = axis_that_shares_b(product, launch_);
    if (axis && sharing_axis_.value_or(*axis) == axis && tiles.share_b(launch_, launch_.grid[*axis]))
      sharing_axis_ = axis;
    notes_.push_back({gemm.location(), tiles.summary()});
    Block code = tiles.result();
    if (const Optional<AmxFewRows> few = ahead ? std::nullopt : AmxFewRows::of(product, kernel))
      code = Block{Branch{few->applies(), with_epilogue(few->code(), product), code}};
    // Tiles that were sized for many rows may get one or two, as when a model decodes a token.
    constexpr int64_t streamed_rows = 2;
    const bool streams = ahead ? kernel == nullptr : runs_along_k(*gemm.as<Gemm>()) && product.depth() >= 8 * lanes;
    if (!streams || is_literal(product.live_rows) || product.rows() <= streamed_rows) return code;
    notes_.back().text += formatted("; up to {} rows inside the result take {}", streamed_rows,
                                    ahead ? "a tile of their own" : "dot products");
    Product few = product;
    (few.transpose_a ? few.a.columns : few.a.rows) = streamed_rows;
    return {Branch{less_equal(product.live_rows, streamed_rows),
                   ahead ? RegisterTiles(few, cpu, lanes, nullptr, ahead).result() : dot_products(product), code}};
  }

  const Launch& launch_;
  const Function& function_;
  const Window* window_;
  GemmContext context_;
  Analyzer analyzer_;
  Optional<LiveRows> live_;
  List<Note> notes_;
  std::optional<size_t> sharing_axis_;
  bool parts_do_less_ = true;
};

/// The columns of the launch's results that one of several threads could compute, if its products are large enough.
inline Optional<Window> window_of_columns(const Launch& launch, const CpuArchitecture& cpu) {
  constexpr int64_t smallest_part = 1 << 20;  // multiplications, which outlast the waking of a thread
  constexpr int64_t many = 1024;              // iterations, for a count that is not known
  const ParallelFor* last = only_effect_of(launch);
  if (last == nullptr || last->extents.size() != 2 || has_blocks_to_spare(launch)) return std::nullopt;
  bool feeds_last = true;
  const auto work_in = [&](const auto& self, const Block& block) -> double {
    double work = 0;
    for (const Stmt& stmt : block) {
      if (const auto* gemm = stmt.as<Gemm>()) {
        feeds_last = feeds_last && same_shape(gemm->accumulator.buffer->shape, last->extents) &&
                     effects_of(last->body).read.contains(gemm->accumulator.buffer);
        work += static_cast<double>(gemm->rows() * gemm->columns()) * static_cast<double>(gemm->depth());
      }
      const auto* loop = stmt.as<For>();
      const int64_t count = loop == nullptr ? 1 : is_literal(loop->extent) ? integer_of(loop->extent) : many;
      for_blocks(stmt, [&](const Block& inner) { work += static_cast<double>(count) * self(self, inner); });
    }
    return work;
  };
  const auto most = static_cast<int64_t>(std::min<double>(work_in(work_in, launch.body) / smallest_part, many));
  const int64_t step = cpu.unit == VectorUnit::Avx512 ? 64 : 32;  // whole panels
  if (!feeds_last || most < 2 || integer_of(last->extents[1]) <= step) return std::nullopt;
  return Window(*last, 1, step, most);
}

/// A gemm into a slice goes through a whole tile.
inline Block with_whole_accumulators(const Block& body) {
  return rewrite(body, [](const Stmt& stmt) {
    const auto* gemm = stmt.as<Gemm>();
    if (gemm == nullptr || is_whole(gemm->accumulator)) return Block{stmt};
    return expand_operations(gemm->through_whole_accumulator(), [](const Stmt& one) { return !one.is<Gemm>(); });
  });
}

/// Turns each gemm into register tiles. It takes over the loops that fill its operands, which become its packing, and
/// those that clear and consume its accumulator. Where a block is only products, threads can share its columns.
///
///   a = A[...]; b = B[...]              pack B[...] into panels
///   gemm(a, b, sums)            ->      for each strip of a few rows:
///   C[...] = relu(sums)                   pack its rows of A[...]
///                                         for each panel: a register tile of sums += strip * panel
///                                         C[its rows] = relu(sums[its rows])
struct LowerGemms {
  static constexpr Contract contract{.name = "lower_gemms",
                                     .needs = Form::Bound | Form::PlainLoops | Form::Unscheduled,
                                     .gives = Form::NoTileOperations};

  static Function run(Function function) {
    for (Stmt& stmt : function.body) {
      if (!contains<Gemm>({stmt})) continue;
      Launch launch = *stmt.as<Launch>();
      launch.body = with_whole_accumulators(launch.body);
      const auto lowers = [&](const Window* window) {
        GemmLowering lowering(launch, function, window);
        Launch lowered = lowering.result();
        if (window != nullptr && !lowering.parts_do_less()) return false;
        function.report.insert(function.report.end(), lowering.notes().begin(), lowering.notes().end());
        stmt = Stmt(std::move(lowered), stmt.location());
        return true;
      };
      const Optional<Window> window = window_of_columns(launch, cpu_of(function.target.value()));
      if (!window || !lowers(&*window)) lowers(nullptr);
    }
    return function;
  }
};

}  // namespace tile::detail::cpu
