// The loop nest of a gemm on a CPU: packing, strips, panels and the register tile at their centre.
#pragma once

#include "tile/backend/c/gemm/amx_tiles.hpp"

namespace tile::detail::cpu {

/// A product as tiles of sums that stay in registers while elements of A are broadcast against rows of B.
///
/// B is packed whole, and stays in the second-level cache. A is taken one strip of a few rows at a time, which meets
/// every panel of B. Meanwhile the next strip, the next iteration's B and the epilogue's tensors are prefetched.
/// With a micro-kernel, the elements of A and B are words that each hold a K-group.
class RegisterTiles {
 public:
  RegisterTiles(Product product, const CpuArchitecture& cpu, int lanes, const MicroKernel* kernel)
      : product_(std::move(product)),
        kernel_(kernel),
        unit_(on_amx() ? amx_side : 1),
        steps_(kernel != nullptr ? round_up(ceil_div(product_.depth(), kernel->group), unit_) : product_.depth()),
        panels_(panels_for(product_.columns(), lanes, on_amx() ? 2 : static_cast<int>(cpu.vector_registers / 8))) {
    // Beside the sums, registers hold a row of B and an element of A.
    const int64_t vectors = std::max(panels_.front().vectors, panels_.back().vectors);
    const int64_t tallest = on_amx() ? 2 : std::min<int64_t>((cpu.vector_registers - vectors - 1) / vectors, 12);
    strips_ = ceil_div(product_.rows() / unit_, tallest);
    height_ = ceil_div(product_.rows() / unit_, strips_) * unit_;
    const bool is_small = product_.rows() * product_.columns() * product_.depth() < small_product;
    unrolled_ =
        is_small ? 1 : std::min(steps_, as_integer(std::bit_floor(to_bits(longest_chunk / (tallest * vectors)))));
  }

  Block result() {
    Block block;
    product_.live_rows = add_let(block, "live_rows", product_.live_rows);
    product_.live_columns = add_let(block, "live_columns", product_.live_columns);
    if (product_.transpose_a && kernel_ != nullptr) {
      a_words_ = words_of_a().all_lines(block);
    } else if (product_.transpose_a && !product_.a.is_ready()) {
      // An odd number of lines between rows spreads a column over the cache's sets.
      const int64_t line = cache_line_bytes / bytes_of(product_.type());
      product_.a =
          copy_rows(block, "a_packed", product_.a, 0, product_.depth(), (ceil_div(product_.rows(), line) | 1) * line);
    }
    if (!reads_b_in_place()) {
      append(block, with_packing());
    } else if (const Expr inside = product_.b.is_inside(); is_literal(inside, 1)) {
      append(block, all_strips(panels_));
    } else {
      block.emplace_back(Branch{inside, all_strips(panels_), with_packing()});
    }
    return block;
  }

  /// For the compile report.
  std::string summary() const {
    return formatted("gemm: register tiles of {} x {}, {} deep, with B {}{}", height_, panels_[0].width(),
                     product_.depth(), reads_b_in_place() ? "read in place" : "packed",
                     kernel_ != nullptr ? formatted(", by {}", kernel_->name) : "");
  }

 private:
  static constexpr int64_t small_product = 1 << 17;  // multiplications, below which code size matters more
  static constexpr int64_t longest_chunk = 192;      // vector multiply-adds in an unrolled loop

  struct Strip {
    Expr number;
    Expr first;
    int64_t height;
    Matrix a;  // its rows of A, or all of A
    Expr a_first;
  };

  bool on_amx() const { return kernel_ != nullptr && kernel_->is_amx(); }
  WordPacker words_of_a() const {
    return {*kernel_, product_.a, product_.transpose_a, panels_[0].lanes, kernel_->flips_a};
  }

  /// Packing does not pay if B is read only a few times, or is small enough for the first-level cache as it is.
  bool reads_b_in_place() const {
    if (kernel_ != nullptr || product_.transpose_b || !product_.b.box()) return false;
    const int64_t bytes = product_.depth() * product_.columns() * bytes_of(product_.type());
    return strips_ <= 3 || (product_.b.is_ready() && (bytes <= 16384 || panels_[0].width() >= product_.columns()));
  }

  Block with_packing() const {
    Block block;
    List<Panels> all = panels_;
    for (Panels& panels : all) {
      if (kernel_ != nullptr) {
        const WordPacker packer(*kernel_, product_.b, !product_.transpose_b, panels.lanes, false);
        append(block, packer.panels_of_b(panels, steps_, product_.live_columns));
        if (kernel_->flips_a) append(block, excess_of_flips(*kernel_, panels, steps_, product_.live_columns));
        continue;
      }
      // The spare row keeps the panels, which are written side by side, out of each other's cache sets.
      panels.packed =
          make_tile("b_packed", product_.type(), Scope::Shared, {panels.count, product_.depth() + 1, panels.width()});
      block.emplace_back(Allocate{panels.packed});
      append(block, PanelPacker(product_, panels).result());
    }
    append(block, all_strips(all));
    return block;
  }

  /// Strips differ in height by at most one unit, since a much lower one would wait on its loads.
  Block all_strips(const List<Panels>& all) const {
    const int64_t tall = (product_.rows() - strips_ * (height_ - unit_)) / unit_;
    Block block;
    for (const bool is_tall : {true, false}) {
      const int64_t count = is_tall ? tall : strips_ - tall;
      const int64_t height = is_tall ? height_ : height_ - unit_;
      if (count == 0) continue;
      block.push_back(make_loop("strip", count, LoopKind::Serial, [&](const Expr& strip) {
        const Expr first = strip * height + (is_tall ? 0 : tall * height_);
        return only_if(
            less(first, product_.live_rows),
            one_strip({strip + (is_tall ? 0 : tall), first, height, a_words_.value_or(product_.a), first}, all));
      }));
    }
    return block;
  }

  Block one_strip(Strip strip, const List<Panels>& all) const {
    Block block;
    if (kernel_ != nullptr ? !product_.transpose_a : !product_.a.is_ready()) {
      strip.a = kernel_ != nullptr
                    ? words_of_a().strip(block, strip.first, strip.height)
                    : copy_rows(block, "a_strip", product_.a, strip.first, strip.height, product_.depth());
      strip.a_first = 0;
    }
    for (const Panels& panels : all) {
      block.push_back(make_loop("panel", panels.count, LoopKind::Serial, [&](const Expr& panel) {
        return only_if(less(panels.column(panel), product_.live_columns),
                       on_amx() ? amx_tile(strip, panels, panel) : one_tile(strip, panels, panel));
      }));
    }
    if (!product_.epilogue) return block;
    const Exprs extents{minimum(strip.height, product_.live_rows - strip.first), product_.live_columns};
    append(block, only_if(product_.is_last_iteration, {make_parallel(extents, [&](const Exprs& at) {
                            return body_at(*product_.epilogue, {strip.first + at[0], at[1]});
                          })}));
    return block;
  }

  Block amx_tile(const Strip& strip, const Panels& panels, const Expr& panel) const {
    const AmxTile tile{*kernel_,
                       strip.height / amx_side,
                       panels.vectors,
                       {product_.accumulator, {strip.first, panels.column(panel)}},
                       {strip.a.value->buffer, {strip.a_first, 0}},
                       {panels.packed, {panel, 0, 0}}};
    const int64_t chunks = steps_ / amx_side;
    return tile.code(product_.clears, chunks, [&](const Expr& chunk) {
      return unrolled_ > 1 && panels.first == 0 ? prefetch(strip, panel * chunks + chunk, panels.count * chunks)
                                                : Block();
    });
  }

  Block one_tile(const Strip& strip, const Panels& panels, const Expr& panel) const {
    const int lanes = panels.lanes;
    Block block;
    Branch start{product_.clears};
    Block finish;
    List<Access> sums;
    for (int64_t i = 0; i < strip.height; ++i) {
      for (int j = 0; j < panels.vectors; ++j) {
        const Access& sum = sums.emplace_back(add_register(block, "sum", product_.type(), lanes));
        const Access result{product_.accumulator, {strip.first + i, panels.column(panel, j)}};
        start.then.emplace_back(Store{sum, broadcast(number(product_.type(), 0), lanes)});
        start.otherwise.emplace_back(Store{sum, vector_load(result, lanes)});
        const Expr total = panels.excess
                               ? binary(Op::Sub, load(sum), vector_load({panels.excess, {panel, j * lanes}}, lanes))
                               : load(sum);
        finish.emplace_back(Store{result, total});
      }
    }
    block.emplace_back(std::move(start));
    if (unrolled_ > 1) append(block, only_if(negation(product_.clears), prefetch_sums(strip, panels, panel)));

    const int64_t chunks = steps_ / unrolled_;
    const auto steps = [&](const Expr& first, int64_t count, LoopKind kind) {
      return make_loop("k", count, kind,
                       [&](const Expr& k) { return one_step(strip, panels, panel, first + k, sums); });
    };
    block.push_back(make_loop("chunk", chunks, LoopKind::Serial, [&](const Expr& chunk) {
      const bool prefetches = unrolled_ > 1 && panels.first == 0;
      Block body = prefetches ? prefetch(strip, panel * chunks + chunk, panels.count * chunks) : Block();
      body.push_back(steps(chunk * unrolled_, unrolled_, LoopKind::Unrolled));
      return body;
    }));
    if (const int64_t rest = steps_ % unrolled_; rest > 0)
      block.push_back(steps(chunks * unrolled_, rest, LoopKind::Serial));
    append(block, finish);
    return block;
  }

  Block one_step(const Strip& strip, const Panels& panels, const Expr& panel, const Expr& k,
                 const List<Access>& sums) const {
    Block block;
    Exprs row;
    for (int j = 0; j < panels.vectors; ++j) {
      row.push_back(add_let(block, "b",
                            panels.packed ? vector_load({panels.packed, {panel, k, j * panels.lanes}}, panels.lanes)
                                          : product_.b.vector_at(k, panels.column(panel, j), panels.lanes)));
    }
    const auto* sum = sums.begin();
    for (int64_t i = 0; i < strip.height; ++i) {
      const Expr element = product_.transpose_a && kernel_ == nullptr ? strip.a.at(k, strip.a_first + i)
                                                                      : strip.a.at(strip.a_first + i, k);
      const Expr a = add_let(block, "a", broadcast(element, panels.lanes));
      for (const Expr& b : row)
        block.push_back(kernel_ != nullptr ? Stmt(DotAdd{std::string(kernel_->name), *sum++, a, b})
                                           : Stmt(MultiplyAdd{*sum++, a, b}));
    }
    return block;
  }

  /// The sums that the next tile starts from.
  Block prefetch_sums(const Strip& strip, const Panels& panels, const Expr& panel) const {
    Block block;
    const Expr wraps = equal(panel + 1, panels.count);
    const Expr row = add_let(block, "row", strip.first + choose(wraps, strip.height, 0));
    const Expr column = add_let(block, "column", choose(wraps, 0, panels.column(panel + 1)));
    for (int64_t i = 0; i < strip.height; ++i) {
      for (int64_t j = 0; j < panels.width(); j += cache_line_bytes / bytes_of(product_.type()))
        block.emplace_back(Prefetch{{product_.accumulator, {row + i, column + j}}, true});
    }
    return block;
  }

  /// One of the `slots` shares of a strip in fetching what will be needed next.
  Block prefetch(const Strip& strip, const Expr& slot, int64_t slots) const {
    const Variable& iteration = product_.iteration;
    Block block;
    if (!product_.transpose_a && !product_.a.is_ready()) {
      const Expr wraps = less_equal(product_.live_rows, strip.first + strip.height);
      Matrix next = product_.a;
      Bindings ahead{{next.row, next.row + choose(wraps, 0, strip.first + strip.height)}};
      if (iteration) ahead[iteration] = iteration + cast_to(index_type, wraps);
      if (can_look_ahead(next)) {
        next.value = substitute(next.value, ahead);
        next.rows = height_;
        append(block, prefetch_share(next, slot, slots, false));
      }
    }
    Branch by_iteration{product_.is_last_iteration};
    if (product_.epilogue) by_iteration.then = prefetch_share(epilogue_tensors(strip), slot, slots, true);
    if (iteration && uses(product_.b.value, iteration) && can_look_ahead(product_.b)) {
      Matrix next = product_.b;
      next.value = substitute(next.value, {{iteration, iteration + 1}});
      // Only the last strips fetch it, or the rows of A and the sums that pass meanwhile would evict it.
      const int64_t lines =
          next.rows *
          ceil_div(next.columns * bytes_of(kernel_ != nullptr ? kernel_->operand : product_.type()), cache_line_bytes);
      const int64_t first = std::max<int64_t>(strips_ - ceil_div(lines, slots), 0);
      by_iteration.otherwise =
          only_if(less_equal(first, strip.number),
                  prefetch_share(next, (strip.number - first) * slots + slot, (strips_ - first) * slots, true));
    }
    block.emplace_back(std::move(by_iteration));
    return block;
  }

  /// Whether its addresses can be computed for an iteration that never comes.
  static bool can_look_ahead(const Matrix& matrix) {
    const List<Access> boxes = matrix.tensor_boxes();
    return !any_of(boxes, [](const Access& box) { return any_of(box.indices, may_fault); });
  }

  /// A matrix that reads what the epilogue will touch for this strip.
  Matrix epilogue_tensors(const Strip& strip) const {
    Matrix all{make_variable("row"), make_variable("column"), strip.height, product_.columns(), truth(true)};
    const Block body = body_at(*product_.epilogue, {strip.first + all.row, all.column});
    const Set<Variable> inner = variables_bound_in(body);
    BufferSet seen;
    for_accesses(body, [&](const Access& access, Use) {
      const auto is_known = [&](const Expr& index) { return !uses_any(index, inner) && !may_fault(index); };
      if (all_of(access.indices, is_known) && seen.insert(access.buffer))
        all.value = both(all.value, cast_to(DType::Bool, load(access)));
    });
    return all;
  }

  Product product_;
  const MicroKernel* kernel_;  // null for products in the type of the sums
  int64_t unit_;               // of rows, and of steps
  int64_t steps_;              // along K, in elements or words
  List<Panels> panels_;
  Optional<Matrix> a_words_;  // a transposed A, packed whole for a micro-kernel
  int64_t strips_;
  int64_t height_;    // of the taller strips
  int64_t unrolled_;  // steps of k between prefetches
};

}  // namespace tile::detail::cpu
