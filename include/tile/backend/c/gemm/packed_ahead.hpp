// A gemm's B that lies in its tensor as a register tile wants it, as that of a PackedTensor does.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/gemm/gemm_context.hpp"

namespace tile::detail::cpu {

/// B as part of a tensor [..., word, column, group], where a word is `group` neighbours along K.
class PackedAhead {
 public:
  /// Nothing unless each word of each vector of `lanes` columns is one run of the tensor.
  static Optional<PackedAhead> of(const Product& product, int lanes, Analyzer& analyzer) {
    const Variable k = make_variable("k");
    const Variable column = make_variable("column");
    Expr element = product.b_at(k, column);
    if (element->op == Op::Cast) element = Expr(element->args[0]);
    if (element->op != Op::Load || element->args.size() < 3 || any_of(element->args, may_fault)) return std::nullopt;
    const Buffer& tensor = element->buffer;
    const size_t last = tensor->shape.size() - 1;
    if (tensor->scope != Scope::Global || !tensor->strides.empty() || !is_literal(tensor->shape[last]) ||
        !is_literal(tensor->shape[last - 1]) || lanes < 4 || product.columns() % lanes != 0) {
      return std::nullopt;
    }
    PackedAhead found(k, column, {tensor, element->args});
    const int64_t group = found.group();
    if (group < 1 || product.depth() % group != 0 || (group > 1 && group * bytes_of(tensor->type) != 4))
      return std::nullopt;

    const Analyzer::Scope scope(analyzer);
    const auto counter = [&](int64_t extent) {
      Variable variable = make_variable("i");
      analyzer.bind_range(variable, extent);
      return variable;
    };
    const Variable word = counter(product.depth() / group);
    const Variable within = counter(group);
    const Expr first = counter(product.columns() / lanes) * lanes;
    const Variable lane = counter(lanes);
    const Exprs start = found.at(0, first).indices;
    const Exprs any = substitute(element->args, {{k, word * group + within}, {column, first + lane}});
    for (size_t axis = 0; axis <= last; ++axis) {
      const Expr step = axis == last ? within : axis == last - 1 ? lane : axis == last - 2 ? Expr(word) : Expr(0);
      if (!is_literal(analyzer.simplify(any[axis] - start[axis] - step), 0)) return std::nullopt;
      const Expr fits = both(less_equal(0, any[axis]), less(any[axis], tensor->shape[axis]));
      if (axis >= last - 1 && !analyzer.proves(analyzer.simplify(fits))) return std::nullopt;
    }
    return found;
  }

  DType type() const { return element_.buffer->type; }
  int64_t group() const { return integer_of(element_.buffer->shape.back()); }
  /// The elements from one word of a column to the next.
  int64_t pitch() const { return group() * integer_of(element_.buffer->shape.end()[-2]); }

  /// Where a word of the vector that starts at `column` lies.
  Access at(const Expr& word, const Expr& column) const {
    Access start{element_.buffer, substitute(element_.indices, {{k_, 0}, {column_, column}})};
    start.indices.end()[-3] = start.indices.end()[-3] + word;
    return start;
  }

  /// That vector of words, or of elements if each is a word by itself.
  Expr vector_at(Block& block, const Expr& word, const Expr& column, int lanes) const {
    Expr elements = vector_load(at(word, column), lanes * static_cast<int>(group()));
    if (group() == 1) return elements;
    const Variable words = make_variable("words", DType::UInt32, lanes);
    block.emplace_back(PackWords{words, {elements}});
    return words;
  }

  /// Element `k` of those columns, converted to `wide`.
  Expr widened_at(Block& block, const Expr& k, const Expr& column, int lanes, DType wide) const {
    const Expr words = vector_at(block, floor_div(k, group()), column, lanes);
    if (group() == 1) return cast_to(wide, words);
    const auto in_each_lane = [&](const Expr& value) { return broadcast(cast_to(DType::UInt32, value), lanes); };
    const Expr lowest = binary(Op::ShiftRight, words, in_each_lane(floor_mod(k, group()) * bits_of(type())));
    if (type() == DType::BFloat16 && wide == DType::Float)
      return make_op(Op::BitCast, wide, {binary(Op::ShiftLeft, lowest, in_each_lane(16))});
    const Expr bits = cast_to(integer_type(false, bytes_of(type())), lowest);
    return cast_to(wide, is_float(type()) ? make_op(Op::BitCast, type(), {bits}) : cast_to(type(), bits));
  }

  /// Holds where all `words` of all `columns` are inside the tensor.
  Expr is_inside(int64_t words, int64_t columns, int lanes) const {
    Expr inside = truth(true);
    for (int64_t column = 0; column < columns; column += lanes)
      inside = both(inside, both(detail::is_inside(at(0, column)), detail::is_inside(at(words - 1, column))));
    return inside;
  }

 private:
  PackedAhead(Variable k, Variable column, Access element)
      : k_(std::move(k)), column_(std::move(column)), element_(std::move(element)) {}

  Variable k_;
  Variable column_;
  Access element_;
};

}  // namespace tile::detail::cpu
