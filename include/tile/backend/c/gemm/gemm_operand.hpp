// A gemm's operand as an expression of its coordinates, so that packing can compute it and no tile need hold it.
#pragma once

#include "tile/backend/c/gemm/in_pages.hpp"
#include "tile/backend/c/reorderable.hpp"

namespace tile::detail::cpu {

/// A matrix as an expression of its coordinates, in the orientation that it is stored in. For a gemm's operand that is
/// a load from its tile, or else what would have been stored there, which packing then computes instead.
struct Matrix {
  Variable row;
  Variable column;
  int64_t rows;
  int64_t columns;
  Expr value;

  Expr at(const Expr& i, const Expr& j) const { return substitute(value, {{row, i}, {column, j}}); }

  /// Whether `access` walks a box of its buffer, with the matrix's rows as lines in memory.
  bool is_box(const Access& access) const {
    if (access.indices.empty() || !is_literal(strides_of(access.buffer).back(), 1)) return false;
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      const Expr& index = access.indices[axis];
      const bool is_last = axis + 1 == access.indices.size();
      const std::optional<int64_t> down = step_of(index, row);
      if (index->reads_memory || step_of(index, column) != (is_last ? 1 : 0) || (down != 0 && (down != 1 || is_last)))
        return false;
    }
    return true;
  }

  /// The box that the matrix is, up to conversions. Vectors can be loaded from it where `is_inside()` holds.
  Optional<Access> box() const {
    const Expr inner = unconverted();
    if (inner->op != Op::Load || !is_box({inner->buffer, inner->args})) return std::nullopt;
    return Access{inner->buffer, inner->args};
  }

  /// Whether it is a tile that needs no conversion.
  bool is_ready() const { return value->op == Op::Load && box() && value->buffer->scope != Scope::Global; }

  Access moved(const Access& access, const Expr& i, const Expr& j) const {
    return {access.buffer, substitute(access.indices, {{row, i}, {column, j}})};
  }

  /// The boxes of tensors that it reads.
  List<Access> tensor_boxes() const {
    List<Access> boxes;
    walk(value, [&](const Expr& node) {
      if (node->op == Op::Load && node->buffer->scope == Scope::Global && is_box({node->buffer, node->args}))
        boxes.push_back({node->buffer, node->args});
    });
    return boxes;
  }

  /// Holds where `count` rows of those boxes from `first` are inside their tensors.
  Expr is_inside(const Expr& first, int64_t count) const {
    Expr inside = truth(true);
    for (const Access& box : tensor_boxes()) {
      inside = both(both(inside, detail::is_inside(moved(box, first, 0))),
                    detail::is_inside(moved(box, first + (count - 1), columns - 1)));
    }
    return inside;
  }
  Expr is_inside() const { return is_inside(0, rows); }

  /// The length of the pieces in which a row lies in memory, if it is read in pages. Otherwise that of a row.
  int64_t page() const { return page_along(value, column, columns); }

  /// `count` rows from `first`, which are a box if they are one page. Its look-ups go to `lets`.
  Matrix page_of_rows(const Expr& first, int64_t count, Block& lets) const {
    Analyzer analyzer;
    analyzer.bind_range(row, count);
    return {row, column, count, columns,
            with_named_pages(analyzer.simplify(at(first + row, column)), {row, column}, lets)};
  }

  /// The element of a tensor that it is, if all its rows have the same pages.
  Optional<Access> paged_box() const {
    const Expr inner = unconverted();
    if (inner->op != Op::Load || inner->buffer->scope != Scope::Global || page() == columns ||
        !all_of(inner->args, [&](const Expr& index) { return step_of(index, row).has_value(); })) {
      return std::nullopt;
    }
    return Access{inner->buffer, inner->args};
  }

  /// A loop that copies `count` rows from `first` to the corner of `tile`.
  ParallelFor copy_to(const Buffer& tile, const Expr& first, int64_t count) const {
    return in_pages({count, columns}, page(), [&](const Exprs& to) -> Block {
      return {Store{{tile, to}, at(first + to[0], to[1])}};
    });
  }

  /// `lanes` elements of a row of a box.
  Expr vector_at(const Expr& i, const Expr& j, int lanes) const { return widened(at(i, j), lanes); }

 private:
  Expr unconverted() const {
    Expr inner = value;
    while (inner->op == Op::Cast && inner->args[0]->type != DType::Bool) inner = inner->args[0];
    return inner;
  }

  static Expr widened(const Expr& element, int lanes) {
    return element->op == Op::Load ? vector_load({element->buffer, element->args}, lanes)
                                   : cast_to(element->type, widened(element->args[0], lanes));
  }
};

/// Whether the rows of A and the columns of B are both lines in memory.
inline bool runs_along_k(const Gemm& gemm) { return !gemm.transpose_a && (gemm.transpose_b || gemm.columns() == 1); }

/// Whether each element of one operand is used so few times that packing it would cost more than it saves.
inline bool has_few_lines(const Gemm& gemm) { return runs_along_k(gemm) && std::min(gemm.rows(), gemm.columns()) <= 4; }

/// The elements of a region of rank 2, as `type`.
inline Matrix matrix_of(const Region& region, DType type) {
  const List<int64_t> shape = integers_of(shape_of(region));
  Matrix matrix{make_variable("row"), make_variable("column"), shape[0], shape[1], {}};
  matrix.value = cast_to(type, load(element_of(region, {matrix.row, matrix.column})));
  return matrix;
}

/// What `stmt` stores in `tile`, as `type`, if it is a loop that fills all of that tile and does nothing else.
inline Optional<Matrix> matrix_stored_by(const Stmt& stmt, const Buffer& tile, DType type) {
  constexpr int largest_expression = 256;
  const auto* loop = stmt.as<ParallelFor>();
  const Store* store = loop != nullptr && !loop->body.empty() ? loop->body.back().as<Store>() : nullptr;
  if (store == nullptr || store->target.buffer != tile || tile->shape.size() != 2) return std::nullopt;

  Matrix matrix = matrix_of(whole(tile), type);
  Bindings values;
  size_t next = 0;
  for (size_t axis = 0; axis < 2; ++axis) {
    if (is_literal(tile->shape[axis], 1)) continue;
    if (next == loop->variables.size() || !same(loop->extents[next], tile->shape[axis]) ||
        store->target.indices[axis]->variable != loop->variables[next]) {
      return std::nullopt;
    }
    values[loop->variables[next++]] = axis == 0 ? matrix.row : matrix.column;
  }
  if (next != loop->variables.size()) return std::nullopt;

  for (const Stmt& inner : part_of(loop->body, 0, loop->body.size() - 1)) {
    const auto* let = inner.as<Let>();
    if (let == nullptr) return std::nullopt;
    const Expr value = substitute(let->value, values);
    if (value->size > largest_expression) return std::nullopt;
    values[let->variable] = value;
  }
  matrix.value = cast_to(type, substitute(store->value, values));
  return matrix;
}

}  // namespace tile::detail::cpu
