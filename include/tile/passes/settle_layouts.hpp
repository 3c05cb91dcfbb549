// Turns the user's annotate_layout calls into layouts, at specialisation.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/visit.hpp"
#include "tile/layout/fit.hpp"
#include "tile/layout/standard.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

/// Checks each annotate_layout, and leaves it on the tile's Allocate. A tile whose elements lie where no digits can say
/// becomes a flat one, indexed by the user's function.
class LayoutSettler {
 public:
  explicit LayoutSettler(const Launch& launch) : launch_(launch) {}

  Block result() {
    Block body = take_requests(launch_.body);
    if (annotated_.empty()) return body;
    const Block flat = map_accesses(expand_uses(body), [&](const Access& access) {
      const auto* found = scattered_.find(access.buffer);
      if (found == nullptr) return access;
      Bindings at;
      for (size_t axis = 0; axis < access.indices.size(); ++axis) at[found->indices[axis]] = access.indices[axis];
      return Access{annotated_.at(access.buffer).buffer,
                    {choose(is_inside(access), substitute(found->values[0], at), -1)}};
    });
    return rewrite(flat, [&](const Stmt& stmt) -> Block {
      const auto* tile = stmt.as<Allocate>();
      return {tile != nullptr && annotated_.contains(tile->buffer) ? annotated_.at(tile->buffer) : stmt};
    });
  }

 private:
  struct IndexFunction {
    List<Variable> indices;
    Exprs values;
  };

  Block take_requests(const Block& block) {
    Block kept;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<ParallelFor>();
      const auto* request =
          loop != nullptr && !loop->body.empty() ? loop->body.back().as<LayoutOf>() : stmt.as<LayoutOf>();
      if (request == nullptr || (loop != nullptr && request->kind < LayoutKind::Offsets)) {
        kept.push_back(map_blocks(stmt, [&](const Block& inner) { return take_requests(inner); }));
        continue;
      }
      where_ = stmt.location();
      const Buffer& tile = request->element.buffer;
      if (annotated_.contains(tile)) fail(where_, "`{}` has a layout already. Keep one", tile->name);
      annotated_[tile] =
          loop != nullptr ? from_function(*request, function_of(*loop, *request)) : from_number(*request);
    }
    return kept;
  }

  static IndexFunction function_of(const ParallelFor& loop, const LayoutOf& request) {
    Bindings lets;
    for (const Stmt& stmt : loop.body) {
      if (const auto* let = stmt.as<Let>()) lets[let->variable] = substitute(let->value, lets);
    }
    return {loop.variables, substitute(request.values, lets)};
  }

  Allocate from_number(const LayoutOf& request) {
    const Buffer& tile = request.element.buffer;
    const List<int64_t> shape = integers_of(tile->shape);
    const int64_t bytes = bytes_of(tile->type);
    const Expr given = Analyzer().simplify(request.values[0]);
    if (!is_literal(given))
      fail(where_, "a layout takes a constant, but this is {}. Use a Const or a literal", to_script(given));
    const int64_t number = integer_of(given);
    if (request.kind == LayoutKind::Swizzled) {
      const int64_t width = number != 0 ? number : widest_swizzle(shape.back() * bytes);
      if (shape.size() != 2 || (width != 32 && width != 64 && width != 128) || shape[1] * bytes % width != 0) {
        fail(where_,
             "the layout does not fit the shape of {}: a swizzle needs a matrix whose rows are a multiple of its 32, "
             "64 or 128 bytes",
             describe(whole(tile)));
      }
      return {tile, std::nullopt, swizzled_layout(shape[0], shape[1], bytes, width)};
    }
    if (number < 0 || number > offset_limit)
      fail(where_, "a padding must be from 0 to {}, but is {}", offset_limit, number);
    SharedLayout padded = row_major_layout(shape);
    padded.digits[0].extent += number;
    // Vector accesses go by the alignment that the tile would have without its padding.
    if (number * bytes % 16 == 0) return {tile, std::nullopt, padded};
    const List<Variable> indices = make_parallel(tile->shape, [](const Exprs&) { return Block(); }).variables;
    return scattered(tile, {indices, {number_of(padded.digits, to_exprs(indices))}}, span(padded.digits));
  }

  Allocate from_function(const LayoutOf& request, const IndexFunction& function) {
    const Buffer& tile = request.element.buffer;
    const List<int64_t> shape = integers_of(tile->shape);
    if (product(shape) > offset_limit)
      fail(where_, "a layout's function serves at most {} elements. Make `{}` smaller", offset_limit, tile->name);
    Placement placement;
    List<int64_t> at(shape.size());
    for (int64_t element = 0; element < product(shape); ++element) {
      for (int64_t axis = std::ssize(shape) - 1, rest = element; axis >= 0; rest /= shape[axis--])
        at[axis] = rest % shape[axis];
      const List<int64_t> place = place_of(function, at);
      if (!placement.insert(place, at))
        fail(where_, "the layout of `{}` is not one-to-one: ({}) and ({}) get the same place", tile->name,
             join(placement.at(place), ", "), join(at, ", "));
    }
    if (request.kind == LayoutKind::Offsets) return scattered(tile, function, last_place(placement)[0] + 1);
    const int64_t threads = fragment_threads(integer_of(launch_.threads), warp_lanes);
    const FittedLayout fitted = fit_fragment_layout(shape, placement, threads, warp_lanes);
    if (!fitted.layout) {
      fail(where_, "the layout does not fit the shape of {} on {} threads. {}", describe(whole(tile)), threads,
           fitted.remedy);
    }
    return {tile, fitted.layout};
  }

  List<int64_t> place_of(const IndexFunction& function, const List<int64_t>& at) const {
    const auto value_of = [&](const Expr& value) {
      const auto refuse = [&] { fail(where_, "a layout's function may use only its indices and constants"); };
      if (value->reads_memory) refuse();
      const int64_t place = as_integer(evaluate(value, [&](const Variable& variable) {
        const auto* found = find_item(function.indices, variable);
        if (found == function.indices.end()) refuse();
        return to_bits(at[found - function.indices.begin()]);
      }));
      if (place < 0 || place > offset_limit)
        fail(where_, "the layout puts ({}) at {}, which is not from 0 to {}", join(at, ", "), place, offset_limit);
      return place;
    };
    return {value_of(function.values[0]), function.values.size() > 1 ? value_of(function.values[1]) : 0};
  }

  Allocate scattered(const Buffer& tile, const IndexFunction& function, int64_t elements) {
    BufferNode flat = *tile;
    flat.shape = {elements};
    scattered_[tile] = function;
    return {make_buffer(std::move(flat))};
  }

  /// A region of a flat tile is no box, so operations on one become loops. A gemm reads a copy.
  Block expand_uses(const Block& body) const {
    const Block copied = rewrite(body, [&](const Stmt& stmt) -> Block {
      if (!stmt.is<Gemm>()) return {stmt};
      return stmt.as<Gemm>()->on_copies_where(
          [&](const Region& operand) { return scattered_.contains(operand.buffer); });
    });
    return expand_operations(copied, [&](const Stmt& stmt) {
      bool uses_one = false;
      for_own_accesses(stmt,
                       [&](const Access& access, Use) { uses_one = uses_one || scattered_.contains(access.buffer); });
      return uses_one;
    });
  }

  static constexpr int64_t offset_limit = 1 << 18;
  const Launch& launch_;
  SourceLocation where_;
  Map<Buffer, Allocate> annotated_;
  Map<Buffer, IndexFunction> scattered_;
};

inline Function settle_layouts(Function function) {
  return map_launches(std::move(function), [](const Launch& launch) { return LayoutSettler(launch).result(); });
}

}  // namespace tile::detail
