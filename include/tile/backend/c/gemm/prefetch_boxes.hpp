// Software prefetching of a gemm's next operands, spread over the inner loop of the present ones.
#pragma once

#include <bit>

#include "tile/backend/c/gemm/gemm_operand.hpp"

namespace tile::detail::cpu {

inline constexpr int64_t cache_line_bytes = 64;

/// The share of `slot`, one of `slots` moments, in prefetching the tensors that `matrix` reads. A few lines at a time
/// leave the processor's miss buffers to the work in hand, where a burst would stall it. Where there are slots to
/// spare, `late` picks the other ones. Rows from `live_rows` on may not even be mapped.
inline Block prefetch_share(const Matrix& matrix, const Expr& slot, int64_t slots, bool late, const Expr& live_rows) {
  constexpr int64_t piece_lines = 4;  // which share the cost of an address
  constexpr int64_t most_pieces = 4;
  Block block;
  const Optional<Access> paged = matrix.paged_box();
  for (const Access& box : paged ? List<Access>{*paged} : matrix.tensor_boxes()) {
    const int64_t line = cache_line_bytes / bytes_of(box.buffer->type);
    const int64_t width = std::min(piece_lines * line, paged ? matrix.page() : matrix.columns);
    const int64_t across = ceil_div(matrix.columns, width);
    const int64_t pieces = matrix.rows * across;
    const int64_t at_once = std::min(ceil_div(pieces, slots), most_pieces);
    const int64_t interval = as_integer(std::bit_floor(to_bits(std::max<int64_t>(slots / pieces, 1))));

    Block share;
    const Expr first = floor_div(slot, interval) * at_once;
    for (int64_t i = 0; i < at_once; ++i) {
      const Expr row = add_let(share, "row", floor_div(first + i, across));
      const Expr column = add_let(share, "column", floor_mod(first + i, across) * width);
      // A row that starts inside a line ends in one more.
      const int64_t last = i + 1 == at_once || across % at_once != 0 ? width - 1 : (width - 1) / line * line;
      share.emplace_back(Prefetch{matrix.moved(box, row, column), false, last * bits_of(box.buffer->type) / 8});
    }
    const Expr is_turn = equal(floor_mod(slot, interval), late ? interval / 2 : 0);
    block.emplace_back(Branch{both(is_turn, less(first, minimum(live_rows, matrix.rows) * across)), std::move(share)});
  }
  return block;
}

}  // namespace tile::detail::cpu
