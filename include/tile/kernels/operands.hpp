// What the library's functions read and write: tensors of any kind, views of them, and the user's lambdas around them.
#pragma once

#include <tuple>

#include "tile/lang.hpp"

namespace tile::kernels {

/// A parameter with that many axes, or a window, view or part of one.
template <class T, size_t axes>
concept TensorOfRank = tile::detail::TileLike<T> && T::scope == tile::detail::Scope::Global && T::rank == axes;

/// A tensor of rank 2, or anything else with extents and an element at each row and column.
template <class T>
concept Matrix = TensorOfRank<T, 2> || requires(const T& matrix, Index i) {
  Index(matrix.rows);
  Index(matrix.columns);
  matrix(i, i);
};

namespace detail {

template <Matrix X>
Index rows_of(const X& x) {
  if constexpr (TensorOfRank<X, 2>) {
    return extent_of<0>(x);
  } else {
    return x.rows;
  }
}

template <Matrix X>
Index columns_of(const X& x) {
  if constexpr (TensorOfRank<X, 2>) {
    return extent_of<1>(x);
  } else {
    return x.columns;
  }
}

/// Decoded weights have no type of their own. They are rounded to that of the other operand.
template <class X>
concept Typed = requires { typename X::ElementT; };

template <class X>
struct HeldAs : std::type_identity<float> {};
template <Typed X>
struct HeldAs<X> : std::type_identity<typename X::ElementT> {};

template <class T>
inline constexpr bool is_integer = std::integral<T> || std::same_as<T, int4_t> || std::same_as<T, uint4_t>;

/// Weights that multiply only in steps of their own, and so have their own candidates.
template <class W>
concept OwnTiles = requires { W::template tiles<1>(); };

/// The bytes of tensors that one tile of a gemm's operand takes.
template <Matrix X>
Index tile_bytes(const X& x, const Index& rows, const Index& columns) {
  if constexpr (requires { x.bits(); }) {
    return rows * columns * x.bits() / 8;
  } else {
    return rows * columns * (Shared<typename HeldAs<X>::type, 8>::bytes) / 8;
  }
}

/// `height` x `width` elements from `row` and `column` in shared memory, with zeros past the last column.
template <class T, Matrix X>
auto load_tile(const char* name, const X& x, const Index& row, const Index& column, const Index& height,
               const Index& width) {
  if constexpr (requires { x.template tile<T>(name, row, column, height, width); }) {
    return x.template tile<T>(name, row, column, height, width);
  } else {
    auto operand = shared_of<T>(name, height, width);
    if constexpr (TensorOfRank<X, 2>) {
      copy(x(row, column), operand);
    } else {
      for (auto [i, k] : Parallel(height, width))
        operand(i, k) = select(column + k < x.columns, cast<T>(x(row + i, column + k)), T{});
    }
    return operand;
  }
}

template <TensorOfRank<2> X>
struct Transposed {
  using ElementT = typename X::ElementT;
  static constexpr bool has_transposed_tiles = true;

  X source;
  Index rows = extent_of<1>(source);
  Index columns = extent_of<0>(source);

  Value<ElementT> operator()(const Index& i, const Index& j) const { return source(j, i); }
  template <class T>
  auto tile(const char* name, const Index& i, const Index& j, const Index& down, const Index& across) const {
    return load_tile<T>(name, source, j, i, across, down);
  }
};

template <class X>
struct TypeOf {};
template <Typed X>
struct TypeOf<X> {
  using ElementT = typename X::ElementT;
};

/// The same for a matrix that is no tensor. Its tiles are made an element at a time.
template <Matrix X>
struct Swapped : TypeOf<X> {
  X source;
  Index rows = source.columns;
  Index columns = source.rows;

  auto operator()(const Index& i, const Index& j) const { return source(j, i); }
};

template <class X>
concept TransposedTiles = X::has_transposed_tiles;

template <class T, Matrix X, class Prologue>
struct WithPrologue {
  using ElementT = T;
  static constexpr bool has_transposed_tiles = TransposedTiles<X>;

  X source;
  Prologue prologue;
  Index rows = rows_of(source);
  Index columns = columns_of(source);

  Value<T> operator()(const Index& i, const Index& j) const { return prologue(i, j, source(i, j)); }
  template <int matrices>
    requires OwnTiles<X>
  static auto tiles() {
    return X::template tiles<matrices>();
  }
  /// The source is copied as it is, so that its loads can run ahead.
  template <class Factor>
  auto tile(const char* name, const Index& row, const Index& column, const Index& height, const Index& width) const {
    const auto raw = load_tile<typename HeldAs<X>::type>("raw", source, row, column, height, width);
    auto operand = shared_of<Factor>(name, extent_of<0>(raw), extent_of<1>(raw));
    for (auto [p, q] : Parallel(extent_of<0>(raw), extent_of<1>(raw))) {
      const Index i = row + (has_transposed_tiles ? q : p);
      const Index k = column + (has_transposed_tiles ? p : q);
      operand(p, q) = select(k < columns, cast<T>(prologue(i, k, raw(p, q))), T{});
    }
    return operand;
  }
};

template <class T, class Function>
struct Computed {
  using ElementT = T;

  Index rows;
  Index columns;
  Function element;

  Value<T> operator()(const Index& i, const Index& j) const { return element(i, j); }
};

template <Matrix X, TensorOfRank<1> Ids>
struct Gathered {
  using ElementT = typename HeldAs<X>::type;

  X source;
  Ids ids;
  Index rows = extent_of<0>(ids);
  Index columns = columns_of(source);

  Value<ElementT> operator()(const Index& i, const Index& j) const {
    if constexpr (TensorOfRank<X, 2>) {
      return source(ids(i), j);
    } else {
      const Index id = ids(i);
      return select(id >= 0 && id < source.rows, cast<ElementT>(source(id, j)), ElementT{});
    }
  }
  template <class T>
    requires TensorOfRank<X, 2>
  auto tile(const char* name, const Index& row, const Index& column, const Index& height, const Index& width) const {
    auto operand = shared_of<T>(name, height, width);
    copy(source(Gather(ids(Slice(row, height))), Slice(column, width)), operand);
    return operand;
  }
};

/// Of each `2 * half` rows of the source, the `half` from `start`.
template <Matrix X>
struct HalfRows : TypeOf<X> {
  X source;
  Index half;
  Index start;
  Index rows = rows_of(source) / 2;
  Index columns = columns_of(source);

  Index row_at(const Index& i) const { return i / half * (2 * half) + start + i % half; }
  auto operator()(const Index& i, const Index& j) const { return source(row_at(i), j); }
};

template <TensorOfRank<2> Y, class Epilogue>
struct WithEpilogue {
  Y target;
  Epilogue epilogue;
};

/// Hands one element's values to a result. A tensor drops what is outside it, but a lambda must be kept from that.
template <class Result, class... Values>
void store(const Result& result, const Index& i, const Index& j, const Value<bool>& is_inside,
           const Values&... values) {
  if constexpr (TensorOfRank<Result, 2>) {
    static_assert(sizeof...(Values) == 1, "tile: several weights give several sums. Join them with with_epilogue");
    ((result(i, j) = values), ...);
  } else if constexpr (requires { result.epilogue; }) {
    result.target(i, j) = result.epilogue(i, j, values...);
  } else {
    If(is_inside, [&] { result(i, j, values...); });
  }
}

template <class Result>
void require_shape(const Result& result, const Index& rows, const Index& columns, SourceLocation where,
                   const char* reason = "the result does not have the shape that the operands give") {
  if constexpr (Matrix<Result>) require({rows_of(result) == rows && columns_of(result) == columns, where}, reason);
  if constexpr (requires { result.epilogue; }) require_shape(result.target, rows, columns, where, reason);
}

/// For the kernels whose threads hold a whole row.
inline void require_constant_row(const Index& length, SourceLocation where) {
  if (tile::detail::recorder().uses_dynamic_extent(length.expr()))
    tile::detail::fail(where,
                       "this kernel keeps a row in registers, so its length cannot be a Dyn. Declare it as a Const");
}

/// The tensor that an operand reads or a result writes, or else an absent one.
template <class X>
tile::detail::RegionRef tensor_of(const X& x) {
  if constexpr (TensorOfRank<X, 2>) {
    return x.region();
  } else if constexpr (requires { x.source; }) {
    return tensor_of(x.source);
  } else if constexpr (requires { x.target; }) {
    return tensor_of(x.target);
  } else {
    return {};
  }
}

}  // namespace detail

/// The matrix whose element (i, j) is x(j, i).
template <Matrix X>
auto transposed(const X& x) {
  if constexpr (TensorOfRank<X, 2>) {
    return detail::Transposed<X>{x};
  } else {
    return detail::Swapped<X>{{}, x};
  }
}
template <class X>
X transposed(const detail::Transposed<X>& x) {
  return x.source;
}

/// The matrix of `prologue(row, column, element)`, rounded to T, or by default to the elements' own type.
template <class T = void, Matrix X, class Prologue>
auto with_prologue(const X& x, Prologue prologue) {
  using Element = std::conditional_t<std::is_void_v<T>, typename detail::HeldAs<X>::type, T>;
  return detail::WithPrologue<Element, X, Prologue>{x, std::move(prologue)};
}

template <class T, TensorOfRank<2> X, class Prologue>
auto transposed(const detail::WithPrologue<T, X, Prologue>& x) {
  return with_prologue<T>(transposed(x.source), [prologue = x.prologue](const Index& i, const Index& j, auto element) {
    return prologue(j, i, element);
  });
}

/// The matrix of `element(row, column)`, rounded to T.
template <ElementType T, std::invocable<Index, Index> Function>
auto computed(const Index& rows, const Index& columns, Function element) {
  return detail::Computed<T, Function>{rows, columns, std::move(element)};
}

/// The matrix whose row i is row `ids(i)` of x.
template <Matrix X, TensorOfRank<1> Ids>
auto gathered(const X& x, const Ids& ids) {
  return detail::Gathered<X, Ids>{x, ids};
}

/// Two matrices: the first half of each `group` rows of x, and the second. As weights they give an epilogue the pairs
/// that RoPE turns, or a gate's sum with its projection's.
template <Matrix X>
auto row_halves(const X& x, const Index& group, SourceLocation where = SourceLocation::here()) {
  require({group > 0 && group % 2 == 0 && detail::rows_of(x) % group == 0, where},
          "the group must be even, and divide the rows");
  return std::tuple(detail::HalfRows<X>{{}, x, group / 2, 0}, detail::HalfRows<X>{{}, x, group / 2, group / 2});
}

/// A result that stores `epilogue(row, column, values...)` in y.
template <TensorOfRank<2> Y, class Epilogue>
auto with_epilogue(const Y& y, Epilogue epilogue) {
  return detail::WithEpilogue<Y, Epilogue>{y, std::move(epilogue)};
}

}  // namespace tile::kernels
