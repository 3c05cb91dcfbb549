// tile's kernel library. tools/single-header generates it from include/tile.
#pragma once

#include "tile.hpp"

// ---- tile/kernels/activations.hpp
// Activation functions of one value, for prologues and epilogues. They use the fast_ functions.

#include <numbers>


namespace tile::kernels {

/// x * sigmoid(x), also called swish.
inline Value<float> silu(const Value<float>& x) {
  return x * fast_reciprocal(1 + fast_exp2(-std::numbers::log2e_v<float> * x));
}

inline Value<float> gelu(const Value<float>& x) { return 0.5F * x * (1 + erf(x * (std::numbers::sqrt2_v<float> / 2))); }

/// GELU's approximation by tanh(sqrt(2 / pi) * (x + 0.044715 x^3)).
inline Value<float> gelu_tanh(const Value<float>& x) {
  return 0.5F * x * (1 + fast_tanh(x * (0.7978845608F + 0.0356774081F * x * x)));
}

inline Value<float> relu(const Value<float>& x) { return select(x < 0, 0, x); }

}  // namespace tile::kernels

// ---- tile/kernels/attention/score.hpp
// The number that attention's score function takes and gives. It carries its own derivative (forward-mode automatic
// differentiation), so one function serves the forward pass and the backward one.

#include <optional>
#include <utility>


namespace tile::kernels {
namespace detail::flash {
struct ChangedScore;
}

/// A float, and its derivative by the scaled product of the query and the key. Any other number converts to one. It
/// does not convert back, which would lose the derivative and give wrong gradients.
class Score {
 public:
  template <tile::detail::Operand Number>
  Score(const Number& constant) : value_(constant) {}

  /// This score through a function of your own, which takes a float and gives a std::pair of its value and its slope.
  template <std::invocable<Value<float>> Function>
  Score through(const Function& function) const {
    const auto [value, slope] = function(value_);
    return chained(value, slope);
  }

  friend Score operator-(const Score& a) { return a.chained(-a.value_, -1); }
  friend Score operator+(const Score& a, const Score& b) { return of_two(a.value_ + b.value_, a, 1, b, 1); }
  friend Score operator-(const Score& a, const Score& b) { return of_two(a.value_ - b.value_, a, 1, b, -1); }
  friend Score operator*(const Score& a, const Score& b) {
    return of_two(a.value_ * b.value_, a, b.value_, b, a.value_);
  }
  /// By the reciprocal, which leaves the loop if the divisor does not change in it.
  friend Score operator/(const Score& a, const Score& b) {
    const Value<float> reciprocal = 1 / b.value_;
    return a * b.chained(reciprocal, -reciprocal * reciprocal);
  }
  friend Value<bool> operator<(const Score& a, const Score& b) { return a.value_ < b.value_; }
  friend Value<bool> operator<=(const Score& a, const Score& b) { return a.value_ <= b.value_; }
  friend Value<bool> operator>(const Score& a, const Score& b) { return b < a; }
  friend Value<bool> operator>=(const Score& a, const Score& b) { return b <= a; }

  friend Score select(const Value<bool>& condition, const Score& a, const Score& b) {
    return {select(condition, a.value_, b.value_), select(condition, a.derivative(), b.derivative())};
  }
  friend Score min(const Score& a, const Score& b) { return select(b < a, b, a); }
  friend Score max(const Score& a, const Score& b) { return select(b > a, b, a); }
  friend Score abs(const Score& a) { return select(a < 0, -a, a); }
  friend Score exp(const Score& a) { return a.chained(exp(a.value_), exp(a.value_)); }
  friend Score log(const Score& a) { return a.chained(log(a.value_), 1 / a.value_); }
  friend Score tanh(const Score& a) { return a.with_tanh(tanh(a.value_)); }
  friend Score fast_tanh(const Score& a) { return a.with_tanh(fast_tanh(a.value_)); }

 private:
  friend struct detail::flash::ChangedScore;

  Score(const Value<float>& value, const Value<float>& derivative) : value_(value), derivative_(derivative) {}

  Value<float> derivative() const { return derivative_.value_or(Value<float>(0)); }
  Score chained(const Value<float>& value, const Value<float>& slope) const {
    return derivative_ ? Score(value, *derivative_ * slope) : Score(value);
  }
  static Score of_two(const Value<float>& value, const Score& a, const Value<float>& by_a, const Score& b,
                      const Value<float>& by_b) {
    if (!b.derivative_) return a.chained(value, by_a);
    if (!a.derivative_) return b.chained(value, by_b);
    return {value, *a.derivative_ * by_a + *b.derivative_ * by_b};
  }
  Score with_tanh(const Value<float>& value) const { return chained(value, 1 - value * value); }

  Value<float> value_;
  std::optional<Value<float>> derivative_;  // a constant has none, since a product with a float zero is not dropped
};

/// What a score function makes of one score.
struct detail::flash::ChangedScore {
  template <class Function, class Place>
  static ChangedScore by(const Function& function, const Value<float>& score, const Place& at) {
    const Score changed = function(Score(score, 1), at);
    return {changed.value_, changed.derivative()};
  }

  Value<float> value;
  Value<float> slope;
};

}  // namespace tile::kernels

// ---- tile/kernels/operands.hpp
// What the library's functions read and write: tensors of any kind, views of them, and the user's lambdas around them.

#include <tuple>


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

// ---- tile/kernels/attention/options.hpp
// What a caller says about attention: how scores are changed, which keys a query sees, and how the work is cut up.

#include <functional>
#include <optional>


namespace tile::kernels {
namespace detail::flash {

/// The type of any tensor of that rank, once `All` has been given for each axis.
template <class T, size_t rank>
using AnyTensor =
    decltype(tile::detail::indexable<T, tile::detail::Scope::Global>({}, std::make_index_sequence<rank>()));

}  // namespace detail::flash

/// Where a score is. Queries and keys count from the start of their own sequence.
struct ScoreIndex {
  Index batch;
  Index head;  // of the query
  Index query;
  Index key;
  Index distance;  // how far the key is before the query, if the last query stands at the last key
};

using ScoreFunction = std::function<Score(const Score&, const ScoreIndex&)>;
using MaskFunction = std::function<Value<bool>(const ScoreIndex&)>;

/// Sequences that lie end to end. Sequence b has the rows from `starts(b)` up to `starts(b + 1)`. The grid is sized for
/// sequences of `longest` rows, and a longer one only takes more time.
struct Ragged {
  template <TensorOfRank<1> Starts>
  Ragged(const Starts& starts, const Index& longest_sequence)
      : count(extent_of<0>(starts) - 1),
        longest(longest_sequence),
        start([starts](const Index& b) { return Index(starts(b)); }) {}

  Index count;
  Index longest;
  std::function<Index(const Index&)> start;
};

/// Where a block of scores is. The queries and keys are counted in blocks.
struct BlockIndex {
  Index batch;
  Index head;
  Index queries;
  Index keys;
};

/// Blocks of `queries` by `keys` scores, of which only those that `wanted` accepts are loaded and seen.
struct BlockFilter {
  Index queries;
  Index keys;
  std::function<Value<bool>(const BlockIndex&)> wanted;
};

/// For each row and each column of a mask's squares, those that are not empty. find_blocks writes them.
struct BlockLists {
  template <TensorOfRank<5> Lists>
    requires std::same_as<typename Lists::ElementT, int32_t>
  BlockLists(const Lists& tensor, const Index& side_of_square = 128)
      : lists(tensor(All, All, All, All, All)), side(side_of_square) {}

  detail::flash::AnyTensor<int32_t, 5> lists;
  Index side;
};

/// The parameter for BlockLists of up to `length` queries and keys. `batch` or `heads` is 1 if the mask ignores it.
template <auto batch, auto heads, auto length, auto side = 128>
using BlockListTensor = Tensor<int32_t, batch, heads, 2, (length + side - 1) / side, (length + side - 1) / side + 1>;

/// Constants that change only the speed.
struct AttentionTiles {
  Index queries = 128;
  Index keys = 128;
  Index stages = 2;
  Index warps = 1;                 // of a block that decodes
  Value<bool> persistent = false;  // the forward pass of an even batch has one block for each multiprocessor
  Index cluster = 1;               // blocks of that pass that share their keys' copies
  Index heads_in_l2 = 4;           // heads that are worked on together
};

struct AttentionOptions {
  std::optional<Value<float>> scale{};  // by default 1 / sqrt(dim)
  Value<bool> causal = false;           // a query sees no key after it
  Index window = 0;                     // if not 0, it sees no key that many or more before it
  ScoreFunction score{};
  MaskFunction mask{};
  std::optional<BlockLists> blocks{};
  std::optional<BlockFilter> filter{};
  std::optional<Ragged> queries{};
  std::optional<Ragged> keys{};  // by default as the queries
  bool finite_padding = false;   // the rows of V that follow a sequence's end are finite, and need not be kept out
  std::optional<AttentionTiles> tiles{};  // by default the compiler chooses
};

}  // namespace tile::kernels

// ---- tile/kernels/attention/candidates.hpp
// The tiles that the compiler chooses among, for each form of attention.


namespace tile::kernels {

/// The blocks that share the keys of one sequence and head in decode_attention.
inline constexpr Const<"decode_splits"> decode_splits{1};

/// Declares decode_attention's candidates for constants of your own, and gives the option `tiles` that uses them.
template <class Splits, class Keys, class Stages, class Warps>
AttentionTiles choose_decode_tiles(const Splits& splits, const Keys& keys, const Stages& stages, const Warps& warps) {
  // One warp suits many blocks. A short sequence is done sooner by one block whose warps share its loads.
  std::vector<std::vector<Keyword>> candidates;
  for (const int count : {1, 2, 4, 8, 16, 32, 64}) candidates.push_back({splits = count});
  candidates.push_back({splits = 1, keys = 128, stages = 2, warps = 8});
  annotate_candidates(candidates);
  return {.keys = keys, .stages = stages, .warps = warps};
}

namespace detail::flash {

inline constexpr Const<"decode_keys"> decode_keys{32};
inline constexpr Const<"decode_stages"> decode_stages{3};
inline constexpr Const<"decode_warps"> decode_warps{1};

inline AttentionTiles decode_tiles(const AttentionOptions& options) {
  return options.tiles ? *options.tiles : choose_decode_tiles(decode_splits, decode_keys, decode_stages, decode_warps);
}

inline constexpr Const<"attention_queries"> forward_queries{128};
inline constexpr Const<"attention_keys"> forward_keys{128};
inline constexpr Const<"attention_stages"> forward_stages{2};

inline AttentionTiles forward_tiles(const AttentionOptions& options, const Index& value_dim) {
  if (options.tiles) return *options.tiles;
  std::vector<std::vector<Keyword>> candidates{{forward_queries = 192, forward_keys = 128, forward_stages = 3}};
  for (const auto& [queries, keys] :
       {std::pair(128, 128), {128, 176}, {128, 64}, {64, 128}, {64, 64}, {64, 32}, {32, 32}, {16, 16}})
    candidates.push_back({forward_queries = queries, forward_keys = keys});
  annotate_candidates(candidates);
  require(forward_queries <= 128 || value_dim <= 64,
          "three warpgroups have registers only for results of up to 64 columns");
  // Blocks that stay resident take equal numbers of tiles, which suits only tiles of equal length.
  const bool skips = options.blocks || options.filter;
  return {.queries = forward_queries,
          .keys = forward_keys,
          .stages = forward_stages,
          .persistent = !options.causal && options.window == 0 && !skips};
}

inline constexpr Const<"gradient_queries"> gradient_queries{64};
inline constexpr Const<"gradient_keys"> gradient_keys{128};

inline AttentionTiles backward_tiles(const AttentionOptions& options) {
  if (options.tiles) return *options.tiles;
  std::vector<std::vector<Keyword>> candidates;
  for (const auto& [queries, keys] : {std::pair(64, 128), {128, 128}, {64, 64}, {32, 64}, {32, 32}, {16, 16}})
    candidates.push_back({gradient_queries = queries, gradient_keys = keys});
  annotate_candidates(candidates);
  return {.queries = gradient_queries, .keys = gradient_keys};
}

}  // namespace detail::flash
}  // namespace tile::kernels

// ---- tile/kernels/attention/sequences.hpp
// Where attention's sequences lie: along an axis for the batch, or end to end.


namespace tile::kernels::detail::flash {

/// [batch, length, heads, dim], or [tokens, heads, dim] for ragged sequences.
template <class X>
concept Sequences = TensorOfRank<X, 4> || TensorOfRank<X, 3>;

template <Sequences X>
Index dim_of(const X& tensor) {
  return extent_of<X::rank - 1>(tensor);
}

template <bool ragged>
struct Sequence {
  Index batch;
  Index start;
  Index length;

  /// One head's rows of a tensor of vectors, such as Q, or of numbers, such as the log sums.
  template <class X>
  auto of(const X& tensor, const Index& head) const {
    if constexpr (!ragged && X::rank == 4) {
      return tensor(batch, All, head, All);
    } else if constexpr (!ragged) {
      return tensor(batch, All, head);
    } else if constexpr (X::rank == 3) {
      return window<0>(tensor, start, length)(All, head, All);
    } else {
      return window<0>(tensor, start, length)(All, head);
    }
  }

  /// The corner of a tile from row `first` of one head. Past a ragged sequence's end it has the next one's rows, which
  /// is quicker than filling it with zeros.
  template <class X>
  auto unclipped(const X& tensor, const Index& head, const Index& first) const {
    if constexpr (ragged) {
      return tensor(All, head, All)(start + first, 0);
    } else {
      return of(tensor, head)(first, 0);
    }
  }

  /// Calls `work` with each tile of `size` rows that falls to block `place` of `blocks`. That is at most one, unless a
  /// ragged sequence is longer than its caller said.
  template <std::invocable<Index> Work>
  void for_tiles(const Index& place, const Index& blocks, const Index& size, const Work& work) const {
    if constexpr (ragged) {
      for (auto round : Serial(ceildiv(ceildiv(length, size) - place, blocks))) work(place + round * blocks);
    } else {
      work(place);
    }
  }

  /// The first row of a tile, counted from the last, since the last queries see the most keys and should start first.
  Index from_end(const Index& tile, const Index& size) const { return (ceildiv(length, size) - 1 - tile) * size; }
};

/// The sizes of a tensor of sequences.
template <bool ragged>
struct Batch {
  Index count;
  Index longest;
  Index rows;  // of the tensor
  Index heads;
  Index dim;
  std::function<Index(const Index&)> start;

  Sequence<ragged> operator[](const Index& b) const {
    if constexpr (ragged) {
      const Index first = start(b);
      const Index length = start(b + 1) - first;
      // This is `length`, in a form that the cost model takes for `longest`.
      return {b, first, select(length <= longest, min(length, longest), length)};
    } else {
      return {b, 0, rows};
    }
  }

  /// The blocks for the tiles of one sequence and head.
  Index blocks(const Index& size) const {
    return ceildiv(ragged ? Index(clamp(longest, 1, max(rows, 1))) : rows, size);
  }

  /// A launch that calls `work(sequence, head, tile)` for each tile of `size` rows.
  template <std::invocable<Sequence<ragged>, Index, Index> Work, class... Options>
  void launch(const Index& size, const Work& work, const Options&... options) const {
    for (auto [place, head, b] : Kernel(blocks(size), heads, count, options...)) {
      const Index h = head;
      const Sequence<ragged> sequence = (*this)[b];
      sequence.for_tiles(place, blocks(size), size, [&](const Index& tile) { work(sequence, h, tile); });
    }
  }
};

template <Sequences X>
auto batch_of(const X& tensor, const std::optional<Ragged>& ragged, SourceLocation where) {
  if (ragged.has_value() != (X::rank == 3)) {
    tile::detail::fail(
        where, "attention takes [batch, length, heads, dim], or [tokens, heads, dim] with the option `queries`");
  }
  if constexpr (X::rank == 3) {
    return Batch<true>{ragged->count,        ragged->longest, extent_of<0>(tensor),
                       extent_of<1>(tensor), dim_of(tensor),  ragged->start};
  } else {
    return Batch<false>{extent_of<0>(tensor), extent_of<1>(tensor), extent_of<1>(tensor),
                        extent_of<2>(tensor), dim_of(tensor),       {}};
  }
}

/// The first `axes` extents must agree.
template <size_t axes, class A, class B>
void require_same_extents(const A& a, const B& b, SourceLocation where) {
  if constexpr (axes > 0) {
    require_same_extents<axes - 1>(a, b, where);
    require({extent_of<axes - 1>(a) == extent_of<axes - 1>(b), where},
            "two of attention's tensors differ in a batch, length or heads that they must share");
  }
}

/// The batches of the queries and of the keys, of tensors that fit together.
template <Sequences Q, Sequences K, Sequences V, Sequences O>
auto checked_batches(const Q& q, const K& k, const V& v, const O& o, const AttentionOptions& options,
                     SourceLocation where) {
  static_assert(K::rank == Q::rank && V::rank == Q::rank && O::rank == Q::rank,
                "tile: wrong rank. Give Q, K, V and O all an axis for the batch, or none of them");
  const auto queries = batch_of(q, options.queries, where);
  const auto keys = batch_of(k, options.keys ? options.keys : options.queries, where);
  require({queries.heads % keys.heads == 0, where}, "K's heads must divide Q's");
  require({queries.count == keys.count, where}, "Q and K must have the same number of sequences");
  require({queries.dim == keys.dim, where}, "Q and K must have the same dim");
  require({dim_of(o) == dim_of(v), where}, "O and V must have the same dim");
  require_same_extents<Q::rank - 1>(q, o, where);
  require_same_extents<K::rank - 1>(k, v, where);
  if (options.queries && !options.keys) require_same_extents<1>(q, k, where);
  return std::pair(queries, keys);
}

}  // namespace tile::kernels::detail::flash

// ---- tile/kernels/attention/steps.hpp
// Which scores count, and which tiles of them a loop can skip.


namespace tile::kernels::detail::flash {

/// The part of the mask that is linear in the indices, which the compiler tests only in tiles at its edges.
inline Value<bool> in_band(const AttentionOptions& options, const ScoreIndex& at) {
  return (!options.causal || at.distance >= 0) && (options.window == 0 || at.distance < options.window);
}

/// A tile of queries or keys that a loop visits.
struct Step {
  Index first;
  Value<bool> needs_mask = true;
};

/// The tiles that a loop visits.
struct Steps {
  Index count;
  std::function<Step(const Index&)> at;
};

inline Steps steps_between(const Index& start, const Index& end, const Index& size) {
  return {ceildiv(end - start, size), [=](const Index& step) { return Step{start + step * size}; }};
}

/// The third axis of BlockLists: the keys that a row of squares sees, and the queries that see a column.
enum ListKind : uint8_t { ListOfKeys, ListOfQueries };

/// A list starts with its length. Each entry is twice the number of a square, plus one if the mask hides some of it.
inline Steps listed_steps(const BlockLists& blocks, ListKind kind, const Index& b, const Index& head,
                          const Index& first, const Index& size, const Index& length) {
  const auto entry = [=](const Index& place) -> Index {
    return blocks.lists(select(extent_of<0>(blocks.lists) == 1, 0, b), select(extent_of<1>(blocks.lists) == 1, 0, head),
                        int{kind}, first / blocks.side, place);
  };
  const Index each = blocks.side / size;
  const Index past_end =
      max(((entry(entry(0)) >> 1) + 1) * each - ceildiv(length, size), 0);  // of the last square's tiles
  return {entry(0) * each - past_end, [=](const Index& step) {
            const Index found = entry(1 + step / each);
            return Step{clamp(found >> 1, 0, extent_of<3>(blocks.lists) - 1) * blocks.side + step % each * size,
                        (found & 1) != 0};
          }};
}

/// The lists must have room for sequences of that length.
inline void require_room(const BlockLists& blocks, const Index& length, SourceLocation where) {
  require({extent_of<2>(blocks.lists) == 2 && extent_of<4>(blocks.lists) == extent_of<3>(blocks.lists) + 1, where},
          "the lists must be declared as a BlockListTensor");
  require({length <= extent_of<3>(blocks.lists) * blocks.side, where},
          "the lists are for shorter sequences than these");
}

/// Tiles may not straddle the blocks that are skipped, and lists must be those of this batch. Only find_blocks can
/// check the lengths of ragged sequences, so their `length` is 0.
inline void require_blocks_fit(const AttentionOptions& options, const AttentionTiles& tiles, const Index& batch,
                               const Index& heads, const Index& length, SourceLocation where) {
  if (const auto& filter = options.filter)
    require({filter->queries % tiles.queries == 0 && filter->keys % tiles.keys == 0, where},
            "the tiles must divide the filter's blocks");
  if (const auto& blocks = options.blocks) {
    if (!options.mask)
      tile::detail::fail(where, "the option `blocks` needs the `mask` that find_blocks had. Give both");
    require({blocks->side % tiles.queries == 0 && blocks->side % tiles.keys == 0, where},
            "the tiles must divide the lists' squares");
    require({extent_of<0>(blocks->lists) == 1 || extent_of<0>(blocks->lists) == batch, where},
            "the lists must have a batch of 1, or Q's");
    require({extent_of<1>(blocks->lists) == 1 || extent_of<1>(blocks->lists) == heads, where},
            "the lists must have 1 head, or Q's");
    require_room(*blocks, length, where);
    annotate_typical_value(blocks->lists, ceildiv(extent_of<3>(blocks->lists), 2));
  }
}

/// The scores of one head's queries and keys, from a corner on.
struct ScoreTile {
  Index batch;
  Index head;
  Index query;
  Index key;
  Index offset;  // the key at which query 0 stands

  /// Bounding the corner's distance lets each element's be computed in 32 bits.
  ScoreIndex operator()(const Index& row, const Index& column) const {
    constexpr int64_t far = int64_t{1} << 30;
    return {batch, head, query + row, key + column, clamp(query + offset - key, -far, far) + row - column};
  }
};

/// A tile of one head's queries, and the number of keys in their sequence.
struct QueryTile {
  Index batch;
  Index head;
  Index first;
  Index offset;
  Index keys;

  ScoreTile scores(const Index& key) const { return {batch, head, first, key, offset}; }

  /// The tiles of keys that these queries may see. They start at a multiple of `alignment`.
  Steps steps(const AttentionOptions& options, const AttentionTiles& tiles, const Index& alignment) const {
    if (options.blocks) return listed_steps(*options.blocks, ListOfKeys, batch, head, first, tiles.keys, keys);
    const Index multiple = options.filter ? tiles.keys : alignment;
    const Index start =
        select(options.window > 0, max(first + offset - options.window + 1, 0) / multiple * multiple, 0);
    return steps_between(start, select(options.causal, min(keys, first + offset + tiles.queries), keys), tiles.keys);
  }
};

/// Runs `work` unless the filter drops the tile.
template <std::invocable Work>
void if_wanted(const AttentionOptions& options, const ScoreTile& corner, const Work& work) {
  if (!options.filter) return work();
  const BlockFilter& filter = *options.filter;
  If(filter.wanted({corner.batch, corner.head, corner.query / filter.queries, corner.key / filter.keys}), work);
}

/// Sets the elements of `scores` that the user's mask hides to minus infinity. `index(i, j)` says where an element is.
template <class Scores, std::invocable<Index, Index> Place>
void apply_mask(const AttentionOptions& options, const Step& step, const Scores& scores, const Place& index) {
  if (!options.mask) return;
  // With no branch, the loop stays one operation that can overlap the products, and what the mask reads is loaded
  // ahead.
  for (auto [i, j] : Parallel(extent_of<0>(scores), extent_of<1>(scores)))
    scores(i, j) = select(options.mask(index(i, j)) || !step.needs_mask, scores(i, j), -infinity<float>);
}

}  // namespace tile::kernels::detail::flash

// ---- tile/kernels/attention/softmax.hpp
// FlashAttention's inner loop: some rows of queries take their keys a tile at a time, with an online softmax.


namespace tile::kernels::detail::flash {

inline constexpr float log2_e = 1.44269504F;

/// The type in which products are made: that of the keys, unless they are stored in 8 bits.
template <class Q, class K, class V>
struct Products {
  using Stored = typename K::ElementT;
  using Type = std::conditional_t<sizeof(Stored) == 1, typename Q::ElementT, Stored>;

  static_assert(std::same_as<Stored, typename V::ElementT>, "tile: the types disagree. Give K and V the same one");
  static_assert(std::same_as<Type, half> || std::same_as<Type, bfloat16> || std::same_as<Type, float>,
                "tile: attention multiplies half, bfloat16 or float. Give K one of those, or Q if K has 8 bits");
};

/// The scale is applied after a row's largest score is found, so it must keep their order.
inline Value<float> checked_scale(const AttentionOptions& options, const Index& dim, SourceLocation where) {
  require({options.window >= 0, where}, "the window must not be negative");
  if (!options.scale) return rsqrt(cast<float>(dim));
  require({*options.scale > 0, where}, "the scale must be positive");
  return *options.scale;
}

template <class T>
using SharedMatrix = decltype(shared_of<T>("", 0, 0));
template <class T>
using FragmentMatrix = decltype(fragment_of<T>("", 0, 0));
using FragmentVector = decltype(fragment_of<float>("", 0));

template <class Q, class K, class V>
class OnlineAttention {
  using T = typename Products<Q, K, V>::Type;
  using Stored = typename Products<Q, K, V>::Stored;

 public:
  OnlineAttention(const AttentionOptions& options, const Value<float>& scale, const Index& rows, const Index& keys,
                  const Index& dim, const Index& value_dim)
      : q(shared_of<T>("q", rows, dim)),
        k(shared_of<Stored>("k", keys, dim)),
        v(shared_of<Stored>("v", keys, value_dim)),
        options_(options),
        scale_(scale),
        to_exponent_(options.score ? Value<float>(log2_e) : log2_e * scale),
        rows_(rows),
        keys_(keys),
        value_dim_(value_dim) {}

  void start() const {
    fill(peak_, -1e30F);  // finite, since a row may see nothing in its first tile
    clear(total_);
    clear(out_);
  }

  /// Takes in the keys and values that are in `k` and `v`, of a sequence that has `length`. `index(i, j)` says where a
  /// score is.
  template <std::invocable<Index, Index> Place>
  void add(const Step& step, const Place& index, const Index& length) const {
    gemm(q, k, score_, transpose_b, clear_accum);
    if (options_.score) {
      for (auto [i, j] : Parallel(rows_, keys_))
        score_(i, j) = ChangedScore::by(options_.score, score_(i, j) * scale_, index(i, j)).value;
    }
    apply_mask(options_, step, score_, index);
    // The causal mask also hides what is past the end, from each query that exists.
    for (auto [i, j] : Parallel(rows_, keys_)) {
      const ScoreIndex at = index(i, j);
      score_(i, j) =
          select((options_.causal || at.key < length) && in_band(options_, at), score_(i, j), -infinity<float>);
    }

    copy(peak_, decay_);
    reduce_max<1>(score_, peak_, accumulate);
    for (auto i : Parallel(rows_)) decay_(i) = fast_exp2((decay_(i) - peak_(i)) * to_exponent_);
    for (auto [i, j] : Parallel(rows_, keys_)) score_(i, j) = fast_exp2(exponent(score_(i, j), peak_(i)));
    for (auto i : Parallel(rows_)) total_(i) *= decay_(i);
    reduce_sum<1>(score_, total_, accumulate);

    copy(score_, weight_);
    for (auto [i, j] : Parallel(rows_, value_dim_)) out_(i, j) *= decay_(i);
    gemm(weight_, v, out_);
  }

  /// Row i of the result goes to row `first + i`. One that saw no key is zero.
  template <TensorOfRank<2> Result>
  void store(const Result& result, const Index& first) const {
    for (auto i : Parallel(rows_)) decay_(i) = fast_reciprocal(sum(i));
    for (auto [i, j] : Parallel(rows_, value_dim_)) result(first + i, j) = out_(i, j) * decay_(i);
  }

  /// log2 of each row's sum of exponentials. That of a row that saw no key is so low that it counts for nothing.
  template <TensorOfRank<1> LogSums>
  void store_log_sums(const LogSums& log_sums, const Index& first) const {
    for (auto i : Parallel(rows_)) log_sums(first + i) = peak_(i) * to_exponent_ + fast_log2(sum(i));
  }

  SharedMatrix<T> q;
  SharedMatrix<Stored> k;
  SharedMatrix<Stored> v;

 private:
  /// One fused multiply-add is off by the rounding of the peak's product. That overflows where a score function adds a
  /// bias such as -1e20 to a whole tile, so those scores are subtracted first.
  Value<float> exponent(const Value<float>& score, const Value<float>& peak) const {
    return options_.score ? (score - peak) * to_exponent_ : score * to_exponent_ - peak * to_exponent_;
  }
  Value<float> sum(const Index& row) const { return select(total_(row) == 0, 1.0F, total_(row)); }

  const AttentionOptions& options_;
  Value<float> scale_;
  Value<float> to_exponent_;  // from what `score_` holds to a power of two
  Index rows_;
  Index keys_;
  Index value_dim_;
  FragmentMatrix<float> score_ = fragment_of<float>("score", rows_, keys_);
  FragmentMatrix<T> weight_ = fragment_of<T>("weight", rows_, keys_);
  FragmentMatrix<float> out_ = fragment_of<float>("out", rows_, value_dim_);
  FragmentVector peak_ = fragment_of<float>("peak", rows_);
  FragmentVector decay_ = fragment_of<float>("decay", rows_);  // by which the latest keys shrink all earlier weights
  FragmentVector total_ = reducer_of<float>("total", rows_);
};

}  // namespace tile::kernels::detail::flash

// ---- tile/kernels/attention/backward.hpp
// Attention's gradients, as in FlashAttention-2: a block keeps a tile of keys, and the queries that see them pass by.


namespace tile::kernels {

/// Each query's log sum, and the product of its output and that output's gradient. For a ragged batch, `batch` is 1,
/// `length` is all its queries, and `sequences` is at least their number.
template <auto batch, auto length, auto heads, auto sequences = 0>
using GradientRows = Workspace<float, batch, heads, (length + 127) / 128 + sequences, 2, 128>;
/// Likewise where the gradient of Q is summed.
template <auto batch, auto length, auto heads, auto dim, auto sequences = 0>
using GradientSums = Workspace<float, batch, heads, length + sequences * 128, dim>;

/// A tensor of the forward pass, and its gradient.
template <detail::flash::Sequences X, TensorOfRank<X::rank> Gradient>
struct WithGradient {
  WithGradient(X tensor, Gradient its_gradient) : value(std::move(tensor)), gradient(std::move(its_gradient)) {}

  X value;
  Gradient gradient;
};

namespace detail::flash {

template <class Q, class K, class V, class O, class Rows, class Sums>
class Backward {
  using Queries = decltype(Q::value);
  using T = typename Products<Queries, decltype(K::value), decltype(V::value)>::Type;
  static constexpr bool ragged = Queries::rank == 3;
  using Asking = Sequence<ragged>;

 public:
  Backward(const Q& q, const K& k, const V& v, const O& o, const Rows& rows, const Sums& sums,
           const AttentionOptions& options, SourceLocation where)
      : q_(q), k_(k), v_(v), o_(o), rows_(rows), sums_(sums), options_(options), where_(where) {
    require_same_extents<Queries::rank>(q.value, q.gradient, where);
    require_same_extents<Queries::rank>(k.value, k.gradient, where);
    require_same_extents<Queries::rank>(v.value, v.gradient, where);
    require_same_extents<Queries::rank>(o.value, o.gradient, where);
    require_blocks_fit(options, tiles_, queries_.count, queries_.heads,
                       ragged ? Index(0) : Index(max(queries_.rows, keys_.rows)), where);

    const Index spare = ragged ? queries_.count : Index(0);
    require_same_extents<2>(rows, sums, where);
    require({extent_of<0>(rows) == (ragged ? Index(1) : queries_.count) && extent_of<1>(rows) == queries_.heads, where},
            "the rows' workspace must have Q's batch and heads. Declare it as GradientRows");
    require({extent_of<3>(rows) == 2 && dim_of(sums) == queries_.dim, where},
            "the workspaces must be declared as GradientRows and GradientSums, with Q's dim");
    require({run_ % tiles_.queries == 0, where}, "the tiles' queries must divide the workspace's runs of 128");
    require({extent_of<2>(rows) >= ceildiv(queries_.rows, run_) + spare, where},
            "the rows' workspace is too short for Q's length and sequences");
    require({extent_of<2>(sums) >= queries_.rows + spare * run_, where},
            "the sums' workspace is too short for Q's length and sequences");
  }

  template <class LogSums>
  void prepare(const LogSums& log_sums) const {
    require_same_extents<Queries::rank - 1>(q_.value, log_sums, where_);
    for_query_tiles([&](const Asking& asking, const Index& h, const Index& tile) {
      const Index first = tile * tiles_.queries;
      const Index row = base_of(asking) + first;
      const auto product = fragment_of<float>("product", tiles_.queries, value_dim_);
      const auto delta = fragment_of<float>("delta", tiles_.queries);
      for (auto [i, j] : Parallel(tiles_.queries, value_dim_))
        product(i, j) = asking.of(o_.value, h)(first + i, j) * asking.of(o_.gradient, h)(first + i, j);
      reduce_sum<1>(product, delta);
      for (auto i : Parallel(tiles_.queries)) rows_(outer(asking), h, row / run_, 1, row % run_ + i) = delta(i);
      for (auto i : Parallel(tiles_.queries))
        rows_(outer(asking), h, row / run_, 0, row % run_ + i) = asking.of(log_sums, h)(first + i);
      clear(sums_(outer(asking), h, Slice(row, tiles_.queries), All));
    });
  }

  void pass_keys() const {
    const Index blocks = keys_.blocks(tiles_.keys);
    // A warp has registers for the gradients of 16 keys and values, unless heads are wider than 128.
    const Index workers = 2 * tiles_.keys * select(queries_.dim + value_dim_ > 256, 2, 1);
    for (auto [place, head] : Kernel(blocks, keys_.count * keys_.heads, threads(workers))) {
      use_swizzle(tiles_.heads_in_l2);
      const Index kv = head % keys_.heads;
      const Asking asking = queries_[head / keys_.heads];
      const Asking asked = ragged && !options_.keys ? asking : keys_[asking.batch];
      asked.for_tiles(place, blocks, tiles_.keys,
                      [&](const Index& tile) { pass_tile(asking, asked, kv, tile * tiles_.keys); });
    }
  }

  void finish() const {
    for_query_tiles([&](const Asking& asking, const Index& h, const Index& tile) {
      for (auto [i, j] : Parallel(tiles_.queries, queries_.dim)) {
        asking.of(q_.gradient, h)(tile * tiles_.queries + i, j) =
            sums_(outer(asking), h, base_of(asking) + tile * tiles_.queries + i, j) * scale_;
      }
    });
  }

 private:
  static Index outer(const Asking& asking) { return ragged ? Index(0) : asking.batch; }
  /// Where a sequence's queries are in the workspaces. Each ragged one starts a run, so no tile reaches the next.
  Index base_of(const Asking& asking) const {
    return ragged ? Index((asking.start / run_ + asking.batch) * run_) : Index(0);
  }

  /// Neighbouring blocks take neighbouring heads, which lie together.
  template <class Work>
  void for_query_tiles(const Work& work) const {
    const Index blocks = queries_.blocks(tiles_.queries);
    for (auto [head, place, b] : Kernel(queries_.heads, blocks, queries_.count, threads(256), dependent_launch)) {
      const Index h = head;
      const Asking asking = queries_[b];
      asking.for_tiles(place, blocks, tiles_.queries, [&](const Index& tile) { work(asking, h, tile); });
    }
  }

  /// Calls `work(head, step)` for each tile of queries that may see the keys from `key` on.
  template <class Work>
  void for_steps(const Asking& asking, const Index& offset, const Index& kv, const Index& key, const Work& work) const {
    const Index sharing = queries_.heads / keys_.heads;
    if (options_.blocks) {
      for (auto member : Serial(sharing)) {
        const Index h = kv * sharing + member;
        const Steps steps =
            listed_steps(*options_.blocks, ListOfQueries, asking.batch, h, key, tiles_.queries, asking.length);
        for (auto number : Pipelined(steps.count, stages(tiles_.stages))) work(h, steps.at(number));
      }
      return;
    }
    const Index start = select(options_.causal, max(key - offset, 0) / tiles_.queries * tiles_.queries, 0);
    const Index end = select(options_.window > 0, min(asking.length, key + tiles_.keys - 1 + options_.window - offset),
                             asking.length);
    const Steps steps = steps_between(start, end, tiles_.queries);
    for (auto number : Pipelined(steps.count * sharing, stages(tiles_.stages)))
      work(kv * sharing + number % sharing, steps.at(number / sharing));
  }

  /// Scores are computed transposed, so that they feed the products for the gradients of K and V from registers.
  void pass_tile(const Asking& asking, const Asking& asked, const Index& kv, const Index& key) const {
    const Index& height = tiles_.keys;
    const Index& width = tiles_.queries;
    const Index& dim = queries_.dim;
    const auto k = shared_of<T>("k", height, dim);
    const auto v = shared_of<T>("v", height, value_dim_);
    const auto q = shared_of<T>("q", width, dim);
    const auto d_out = shared_of<T>("d_out", width, value_dim_);
    const auto rows = shared_of<float>("rows", 2, width);
    const auto d_score_shared = shared_of<T>("d_score_shared", height, width);
    const auto score = fragment_of<float>("score", height, width);
    const auto d_weight = fragment_of<float>("d_weight", height, width);
    const auto weight = fragment_of<T>("weight", height, width);
    const auto d_score = fragment_of<T>("d_score", height, width);
    const auto dk = fragment_of<float>("dk", height, dim);
    const auto dv = fragment_of<float>("dv", height, value_dim_);
    const auto dq = fragment_of<float>("dq", width, dim);
    const Index offset = asked.length - asking.length;

    copy(asked.of(k_.value, kv)(key, 0), k);
    copy(asked.of(v_.value, kv)(key, 0), v);
    clear(dk);
    clear(dv);
    for_steps(asking, offset, kv, key, [&](const Index& h, const Step& step) {
      const ScoreTile corner{asking.batch, h, step.first, key, offset};
      const auto index = [&](const Index& i, const Index& j) { return corner(j, i); };
      const Index row = base_of(asking) + step.first;
      if_wanted(options_, corner, [&] {
        copy(asking.of(q_.value, h)(step.first, 0), q);
        copy(rows_(outer(asking), h, row / run_, All, Slice(row % run_, width)), rows);
        copy(asking.of(o_.gradient, h)(step.first, 0), d_out);
        gemm(k, q, score, transpose_b, clear_accum);
        gemm(v, d_out, d_weight, transpose_b, clear_accum);
        apply_mask(options_, step, score, index);
        for (auto [i, j] : Parallel(height, width)) {
          // A query past the end is zeros and adds nothing, unless a score function makes something of those.
          const ScoreIndex at = index(i, j);
          const auto exists = at.key < asked.length && (!options_.score || at.query < asking.length);
          score(i, j) = select(exists && in_band(options_, at), score(i, j), -infinity<float>);
        }
        if (options_.score) {
          weigh_changed(score, rows, index, weight);
        } else {
          for (auto [i, j] : Parallel(height, width))
            score(i, j) = fast_exp2(score(i, j) * (scale_ * log2_e) - rows(0, j));
        }
        for (auto [i, j] : Parallel(height, width)) d_score(i, j) = score(i, j) * (d_weight(i, j) - rows(1, j));
        if (!options_.score) copy(score, weight);
        copy(d_score, d_score_shared);
        gemm(weight, d_out, dv);
        gemm(d_score_shared, k, dq, transpose_a, clear_accum);
        gemm(d_score, q, dk);
        atomic_add(sums_(outer(asking), h, Slice(row, width), All), dq);
      });
    });

    // These leave through a tile that can share the loop's bytes, so that dq has all the room for staging outputs.
    const auto leave = [&](const auto& gradient, const Value<float>& factor, const auto& target) {
      using Element = typename std::remove_cvref_t<decltype(target)>::ElementT;
      const auto leaving = shared_of<Element>("leaving", height, dim_of(target));
      for (auto [i, j] : Parallel(height, dim_of(target))) leaving(i, j) = gradient(i, j) * factor;
      copy(leaving, asked.of(target, kv)(key, 0));
    };
    leave(dk, scale_, k_.gradient);
    leave(dv, 1, v_.gradient);
  }

  /// Turns products into weights, and leaves in their place each weight times the score function's slope. What that
  /// function makes of a hidden score may be NaN.
  template <class Place>
  void weigh_changed(const FragmentMatrix<float>& score, const SharedMatrix<float>& rows, const Place& index,
                     const FragmentMatrix<T>& weight) const {
    for (auto [i, j] : Parallel(tiles_.keys, tiles_.queries)) {
      const Value<float> product = score(i, j);
      const ChangedScore changed = ChangedScore::by(options_.score, product * scale_, index(i, j));
      const Value<float> share = select(product == -infinity<float>, 0, fast_exp2(changed.value * log2_e - rows(0, j)));
      weight(i, j) = share;
      score(i, j) = select(share == 0, 0, share * changed.slope);
    }
  }

  const Q& q_;
  const K& k_;
  const V& v_;
  const O& o_;
  const Rows& rows_;
  const Sums& sums_;
  const AttentionOptions& options_;
  SourceLocation where_;
  std::pair<Batch<ragged>, Batch<ragged>> batches_ =
      checked_batches(q_.value, k_.value, v_.value, o_.value, options_, where_);
  const Batch<ragged>& queries_ = batches_.first;
  const Batch<ragged>& keys_ = batches_.second;
  Index run_ = extent_of<4>(rows_);  // the queries whose log sums lie together
  Index value_dim_ = dim_of(v_.value);
  Value<float> scale_ = checked_scale(options_, queries_.dim, where_);
  AttentionTiles tiles_ = backward_tiles(options_);
};

}  // namespace detail::flash

/// The gradients of Q, K and V from that of O. O, the log sums and the options are those of the forward pass.
template <class Q, class DQ, class K, class DK, class V, class DV, class O, class DO, TensorOfRank<Q::rank - 1> LogSums,
          TensorOfRank<5> Rows, TensorOfRank<4> Sums>
void attention_gradients(const WithGradient<Q, DQ>& q, const WithGradient<K, DK>& k, const WithGradient<V, DV>& v,
                         const WithGradient<O, DO>& o, const LogSums& log_sums, const Rows& rows, const Sums& sums,
                         const AttentionOptions& options = {}, SourceLocation where = SourceLocation::here()) {
  const detail::flash::Backward backward(q, k, v, o, rows, sums, options, where);
  backward.prepare(log_sums);
  backward.pass_keys();
  backward.finish();
}

}  // namespace tile::kernels

// ---- tile/kernels/attention/blocks.hpp
// Finds the squares of a mask that are not empty, so that attention can skip the rest.


namespace tile::kernels {

/// How many queries or keys each sequence has: one number for all, a tensor with one for each, or a Ragged.
struct SequenceLengths {
  template <tile::detail::IntegerOperand Length>
  SequenceLengths(const Length& length) : common(length), of([all = Index(length)](const Index&) { return all; }) {}
  template <TensorOfRank<1> Lengths>
  SequenceLengths(const Lengths& lengths)
      : count(extent_of<0>(lengths)), of([lengths](const Index& b) { return Index(lengths(b)); }) {}
  SequenceLengths(const Ragged& ragged)
      : count(ragged.count), of([ragged](const Index& b) { return ragged.start(b + 1) - ragged.start(b); }) {}

  std::optional<Index> count;
  std::optional<Index> common;
  std::function<Index(const Index&)> of;
};

/// Fills `blocks` for the options `causal`, `window` and `mask`. They then serve every call with that mask.
inline void find_blocks(const BlockLists& blocks, const SequenceLengths& queries, const SequenceLengths& keys,
                        const AttentionOptions& options, SourceLocation where = SourceLocation::here()) {
  using namespace detail::flash;
  if (!options.mask) tile::detail::fail(where, "find_blocks has no mask. Give it the option `mask`");
  const auto& lists = blocks.lists;
  const Index heads = extent_of<1>(lists);
  const Index lines = extent_of<3>(lists);
  for (const SequenceLengths* lengths : {&queries, &keys}) {
    require_room(blocks, lengths->common.value_or(0), where);
    if (lengths->count)
      require({*lengths->count == extent_of<0>(lists), where}, "the lists must have one batch for each length");
  }

  // First each square's place in its two lists says what it holds.
  constexpr int32_t some_seen = 1;
  constexpr int32_t some_hidden = 2;
  for (auto [column, row, head] : Kernel(lines, lines, extent_of<0>(lists) * heads, threads(256))) {
    const Index b = head / heads;
    const Index query_count = queries.of(b);
    const Index key_count = keys.of(b);
    const QueryTile own{b, head % heads, row * blocks.side, key_count - query_count, key_count};
    if (!queries.common || !keys.common)
      device_assert({max(query_count, key_count) <= lines * blocks.side, where},
                    "a sequence is too long for the block lists");
    const auto kinds = fragment_of<int32_t>("kinds", blocks.side, blocks.side);
    for (auto [i, j] : Parallel(blocks.side, blocks.side)) {
      const ScoreIndex at = own.scores(column * blocks.side)(i, j);
      const auto counts = at.query < query_count && at.key < key_count && in_band(options, at);
      kinds(i, j) = select(counts, select(options.mask(at), some_seen, some_hidden), 0);
    }
    const auto found = reduce_bitor(kinds);
    lists(b, own.head, int{ListOfKeys}, row, 1 + column) = found;
    lists(b, own.head, int{ListOfQueries}, column, 1 + row) = found;
  }

  // Then each list closes up.
  for (auto [kind, h, b] : Kernel(2, heads, extent_of<0>(lists))) {
    for (auto line : Parallel(lines)) {
      const auto list = lists(b, h, kind, line, All);
      Var<int32_t> count = 0;
      for (auto square : Serial(lines)) {
        const Value<int32_t> found = list(1 + square);
        const Value<int32_t> entry = 2 * square + select((found & some_hidden) != 0, 1, 0);
        If((found & some_seen) != 0, [&] {
          ++count;
          list(count) = entry;
        });
      }
      list(0) = count;
    }
  }
}

}  // namespace tile::kernels

// ---- tile/kernels/attention/forward.hpp
// Attention's forward pass, for even or ragged batches.


namespace tile::kernels {
namespace detail::flash {

struct NoLogSums {};

template <Sequences Q, Sequences K, Sequences V, Sequences O, class LogSums>
void forward(const Q& q, const K& k, const V& v, const O& o, const LogSums& log_sums, const AttentionOptions& options,
             SourceLocation where) {
  const auto batches = checked_batches(q, k, v, o, options, where);
  const auto& queries = batches.first;
  const auto& keys = batches.second;
  const AttentionTiles tiles = forward_tiles(options, dim_of(v));
  const Value<float> scale = checked_scale(options, queries.dim, where);
  if constexpr (!std::same_as<LogSums, NoLogSums>) require_same_extents<Q::rank - 1>(q, log_sums, where);
  require_blocks_fit(options, tiles, queries.count, queries.heads,
                     Q::rank == 3 ? Index(0) : Index(max(queries.rows, keys.rows)), where);

  const auto attend = [&](const auto& asking, const Index& h, const Index& tile) {
    const auto asked = Q::rank == 3 && !options.keys ? asking : keys[asking.batch];
    const OnlineAttention<Q, K, V> state(options, scale, tiles.queries, tiles.keys, queries.dim, dim_of(v));
    const Index first = asking.from_end(tile, tiles.queries);
    const QueryTile own{asking.batch, h, first, asked.length - asking.length, asked.length};
    const Index kv = h / (queries.heads / keys.heads);
    const Steps steps = own.steps(options, tiles, 1);
    copy(asking.unclipped(q, h, first), state.q);
    state.start();
    for (auto number : Pipelined(steps.count, stages(tiles.stages))) {
      const Step step = steps.at(number);
      if_wanted(options, own.scores(step.first), [&] {
        copy(asked.unclipped(k, kv, step.first), state.k);
        // A weight of zero does not hide a NaN.
        copy(options.finite_padding ? asked.unclipped(v, kv, step.first) : asked.of(v, kv)(step.first, 0), state.v);
        state.add(step, own.scores(step.first), own.keys);
      });
    }
    state.store(asking.of(o, h), first);
    if constexpr (!std::same_as<LogSums, NoLogSums>) state.store_log_sums(asking.of(log_sums, h), first);
  };

  const auto workers = threads(2 * tiles.queries);
  if (Q::rank == 3 || options.filter) return queries.launch(tiles.queries, attend, workers);
  const Index each = ceildiv(queries.rows, tiles.queries);
  const Index blocks = select(tiles.persistent, sm_count(),
                              ceildiv(each, tiles.cluster) * tiles.cluster * queries.heads * queries.count);
  for (auto block : Kernel(blocks, workers, cluster(tiles.cluster), dependent_launch)) {
    for (auto [tile, head] : Persistent(each, queries.count * queries.heads, group(tiles.heads_in_l2)))
      attend(queries[head / queries.heads], head % queries.heads, tile);
  }
}

}  // namespace detail::flash

/// O = softmax(Q K^T * scale) V for each head. Neighbouring heads of Q share one of K and V.
template <detail::flash::Sequences Q, detail::flash::Sequences K, detail::flash::Sequences V,
          detail::flash::Sequences O>
void attention(const Q& q, const K& k, const V& v, const O& o, const AttentionOptions& options = {},
               SourceLocation where = SourceLocation::here()) {
  detail::flash::forward(q, k, v, o, detail::flash::NoLogSums(), options, where);
}

/// The same, with log2 of each row's sum of exponentials, which the gradients need.
template <detail::flash::Sequences Q, detail::flash::Sequences K, detail::flash::Sequences V,
          detail::flash::Sequences O, TensorOfRank<Q::rank - 1> LogSums>
void attention(const Q& q, const K& k, const V& v, const O& o, const LogSums& log_sums,
               const AttentionOptions& options = {}, SourceLocation where = SourceLocation::here()) {
  detail::flash::forward(q, k, v, o, log_sums, options, where);
}

}  // namespace tile::kernels

// ---- tile/kernels/attention/paged.hpp
// Attention over a paged cache of [pages, page, kv_heads, dim]. Sequence b has `lengths(b)` keys, and its key t is row
// t % page of page table(b, t / page).


namespace tile::kernels {

/// What each split of decode_attention leaves for the launch that combines them.
template <auto batch, auto heads, auto dim>
using DecodeParts = Workspace<float, batch, heads, decode_splits, dim>;
template <auto batch, auto heads>
using DecodeLogSums = Workspace<float, batch, heads, decode_splits>;

namespace detail::flash {

template <class K, class V, class Table, class Lengths>
void require_cache_fits(const K& k, const V& v, const Table& table, const Lengths& lengths, const Index& batch,
                        const Index& heads, const Index& dim, SourceLocation where) {
  require({heads % extent_of<2>(k) == 0, where}, "the cache's heads must divide Q's");
  require({dim_of(k) == dim, where}, "Q and K must have the same dim");
  require({extent_of<0>(table) == batch && extent_of<0>(lengths) == batch, where},
          "the table and the lengths must have a row for each sequence");
  require_same_extents<3>(k, v, where);
  annotate_typical_value(lengths, extent_of<1>(table) * extent_of<1>(k));
}

/// Where one head's keys and values of one sequence are.
template <class Table>
struct CachedHead {
  AnyTensor<typename Table::ElementT, 1> pages;
  Index head;
  Index length;

  /// A gather. Rows past the end may hold anything, so they are read from outside the cache, as zeros.
  template <class Cache, class Target>
  void load_rows(const Cache& cache, const Index& first, const Target& target) const {
    const Index page = extent_of<1>(cache);
    for (auto [i, j] : Parallel(extent_of<0>(target), dim_of(cache)))
      target(i, j) = cache(pages((first + i) / page), select(first + i < length, (first + i) % page, -1), head, j);
  }

  /// A copy for each `run` rows, which lie in one page. If they are `clipped`, those past the end are zeros.
  template <class Cache, class Target>
  void load_runs(const Cache& cache, const Index& first, const Index& run, bool clipped, const Target& target) const {
    const Index page = extent_of<1>(cache);
    for (auto part : Unroll(extent_of<0>(target) / run)) {
      const Index key = first + part * run;
      const Index found = pages(key / page);
      const Index row = select(run == page, 0, key % page);
      const auto source = clipped ? window<1>(cache, 0, length - (key - row)) : cache(All, All, All, All);
      copy(source(found, Slice(row, run), head, All), target(Slice(part * run, run), All));
    }
  }
};

/// A number of rows that divides both a page and a tile.
inline Index common_run(const Index& page, const Index& keys) {
  return select(keys % page == 0, page, select(page % keys == 0, keys, min(page & -page, keys & -keys)));
}

/// Weighs each split's result by its share of the sum of exponentials.
template <class Parts, class LogSums, class O>
void combine_splits(const Parts& parts, const LogSums& log_sums, const O& o) {
  const Index splits = extent_of<2>(parts);
  for (auto [h, b] : Kernel(extent_of<1>(o), select(splits > 1, extent_of<0>(o), 0), threads(64), dependent_launch)) {
    for (auto j : Parallel(extent_of<2>(o))) {
      Var<float> peak = -infinity<float>;
      for (auto split : Unroll(splits)) peak = max(peak, log_sums(b, h, split));
      Var<float> total = 0;
      Var<float> sum = 0;
      for (auto split : Unroll(splits)) {
        const auto weight = fast_exp2(log_sums(b, h, split) - peak);
        total += weight;
        sum += weight * parts(b, h, split, j);
      }
      o(b, h, j) = sum / total;
    }
  }
}

}  // namespace detail::flash

/// Attention for the last tokens of each sequence, whose keys and values are already in the cache: chunked prefill.
template <detail::flash::Sequences Q, TensorOfRank<4> K, TensorOfRank<4> V, TensorOfRank<2> Table,
          TensorOfRank<1> Lengths, TensorOfRank<Q::rank> O>
void paged_attention(const Q& q, const K& k, const V& v, const Table& table, const Lengths& lengths, const O& o,
                     const AttentionOptions& options = {}, SourceLocation where = SourceLocation::here()) {
  using namespace detail::flash;
  if (options.keys) tile::detail::fail(where, "a paged cache has its own lengths. Leave the option `keys` out");
  const auto queries = batch_of(q, options.queries, where);
  const AttentionTiles tiles = forward_tiles(options, dim_of(v));
  const Value<float> scale = checked_scale(options, queries.dim, where);
  const Index page = extent_of<1>(k);
  const Index run = common_run(page, tiles.keys);
  const Index group_size = queries.heads / extent_of<2>(k);
  require_cache_fits(k, v, table, lengths, queries.count, queries.heads, queries.dim, where);
  require({dim_of(o) == dim_of(v), where}, "O and V must have the same dim");
  require_same_extents<Q::rank - 1>(q, o, where);
  require_blocks_fit(options, tiles, queries.count, queries.heads, 0, where);

  const auto attend = [&](const auto& asking, const Index& h, const Index& tile) {
    const OnlineAttention<Q, K, V> state(options, scale, tiles.queries, tiles.keys, queries.dim, dim_of(v));
    const CachedHead<Table> cached{table(asking.batch, All), h / group_size, lengths(asking.batch)};
    const Index first = asking.from_end(tile, tiles.queries);
    const QueryTile own{asking.batch, h, first, cached.length - asking.length, cached.length};
    const Steps steps = own.steps(options, tiles, run);
    copy(asking.unclipped(q, h, first), state.q);
    state.start();
    for (auto number : Pipelined(steps.count, stages(tiles.stages))) {
      const Step step = steps.at(number);
      if_wanted(options, own.scores(step.first), [&] {
        // TMA takes boxes of whole swizzles, which have 8 rows.
        If(
            run % 8 == 0,
            [&] {
              cached.load_runs(k, step.first, run, false, state.k);
              cached.load_runs(v, step.first, run, !options.finite_padding, state.v);
            },
            [&] {
              cached.load_rows(k, step.first, state.k);
              cached.load_rows(v, step.first, state.v);
            });
        state.add(step, own.scores(step.first), own.keys);
      });
    }
    state.store(asking.of(o, h), first);
  };
  queries.launch(tiles.queries, attend, threads(2 * tiles.queries));
}

/// Attention for the last token of each sequence. Q and O are [batch, heads, dim]. A block takes the heads that share
/// their keys, and one split of those keys.
template <TensorOfRank<3> Q, TensorOfRank<4> K, TensorOfRank<4> V, TensorOfRank<2> Table, TensorOfRank<1> Lengths,
          TensorOfRank<3> O, TensorOfRank<4> Parts, TensorOfRank<3> LogSums>
void decode_attention(const Q& q, const K& k, const V& v, const Table& table, const Lengths& lengths, const O& o,
                      const Parts& parts, const LogSums& log_sums, const AttentionOptions& options = {},
                      SourceLocation where = SourceLocation::here()) {
  using namespace detail::flash;
  if (options.queries || options.keys || options.blocks || options.filter)
    tile::detail::fail(where, "decode_attention takes no `queries`, `keys`, `blocks` or `filter`. Use paged_attention");
  const Index splits = extent_of<2>(parts);
  const AttentionTiles tiles = decode_tiles(options);
  if (!options.tiles)
    require({splits == decode_splits, where},
            "the workspaces must have decode_splits parts. Declare them as DecodeParts and DecodeLogSums");
  const Value<float> scale = checked_scale(options, dim_of(q), where);
  const Index rows = extent_of<1>(q) / extent_of<2>(k);
  require_cache_fits(k, v, table, lengths, extent_of<0>(q), extent_of<1>(q), dim_of(q), where);
  require({dim_of(o) == dim_of(v) && dim_of(parts) == dim_of(v), where}, "O, V and the parts must have the same dim");
  require_same_extents<2>(q, o, where);
  require_same_extents<2>(q, parts, where);
  require_same_extents<3>(parts, log_sums, where);

  // A warp has registers for the results of 16 heads.
  const Index warps = max(tiles.warps, min(ceildiv(rows, 16), 8));
  for (auto [kv, part, sequence] :
       Kernel(extent_of<2>(k), splits, extent_of<0>(q), threads(32 * warps), dependent_launch)) {
    const Index split = part;
    const Index b = sequence;
    const Index first_head = kv * rows;
    const OnlineAttention<Q, K, V> state(options, scale, rows, tiles.keys, dim_of(q), dim_of(v));
    const CachedHead<Table> cached{table(b, All), kv, lengths(b)};
    const Index length = cached.length;
    const Index start = select(options.window > 0, max(length - options.window, 0) / tiles.keys * tiles.keys, 0);
    const Index each = ceildiv(ceildiv(length - start, tiles.keys), splits) * tiles.keys;
    const Index first = start + split * each;

    copy(q(b, Slice(first_head, rows), All), state.q);
    state.start();
    for (auto number : Pipelined(ceildiv(min(each, length - first), tiles.keys), stages(tiles.stages))) {
      const Step step{first + number * tiles.keys};
      cached.load_rows(k, step.first, state.k);
      cached.load_rows(v, step.first, state.v);
      const auto index = [&](const Index& i, const Index& j) {
        return ScoreTile{b, first_head + i, 0, step.first, length - 1}(0, j);
      };
      state.add(step, index, length);
    }
    If(
        splits == 1, [&] { state.store(o(b, All, All), first_head); },
        [&] {
          state.store(parts(b, All, split, All), first_head);
          state.store_log_sums(log_sums(b, All, split), first_head);
        });
  }
  combine_splits(parts, log_sums, o);
}

}  // namespace tile::kernels

// ---- tile/kernels/attention.hpp
// Attention in all its forms. docs/attention.md is the manual.

// ---- tile/kernels/elementwise.hpp
// Kernels that make each element by itself: conversions, dequantising, activations and embeddings.


namespace tile::kernels {

/// y = x, converted. With a prologue or quantised weights for x, it applies the one or decodes the other.
template <Matrix X, class Result>
void evaluate(const X& x, const Result& y, SourceLocation where = SourceLocation::here()) {
  constexpr int elements = 2048;  // of a block
  const Index rows = detail::rows_of(x);
  const Index columns = detail::columns_of(x);
  const Index width = clamp(columns, 1, elements);
  const Index height = elements / width;
  detail::require_shape(y, rows, columns, where);
  for (auto [across, down] : Kernel(ceildiv(columns, width), ceildiv(rows, height), dependent_launch)) {
    for (auto [i, j] : Parallel(height, width)) {
      const Index row = down * height + i;
      const Index column = across * width + j;
      detail::store(y, row, column, row < rows && column < columns, x(row, column));
    }
  }
}

/// Row i of y is row `ids(i)` of the table, which may be quantised. An id that is no row of it gives zeros.
template <Matrix Table, TensorOfRank<1> Ids, class Result>
void embedding(const Table& table, const Ids& ids, const Result& y, SourceLocation where = SourceLocation::here()) {
  evaluate(gathered(table, ids), y, where);
}

/// y = activation(gate) * up, where each row of x is a gate and then as many elements of up. With silu, that is SwiGLU.
template <Matrix X, std::invocable<Value<float>> Activation, class Result>
void gated_activation(const X& x, const Activation& activation, const Result& y,
                      SourceLocation where = SourceLocation::here()) {
  const Index width = detail::columns_of(x) / 2;
  require({detail::columns_of(x) % 2 == 0, where},
          "each row must be a gate and as many elements of up, but its length is odd");
  const auto product = [&](const Index& i, const Index& j) { return activation(x(i, j)) * x(i, width + j); };
  evaluate(computed<float>(detail::rows_of(x), width, product), y, where);
}

}  // namespace tile::kernels

// ---- tile/kernels/gemm_tiles.hpp
// How a matrix product is cut into tiles, and the candidates among which the compiler chooses.

#include <vector>


namespace tile::kernels {

/// Constants that change only the speed. The defaults suit large products on an H100.
struct GemmTiles {
  Index rows = 128;
  Index columns = 256;  // which several weights share
  Index step = 64;      // along K
  Index warps = 8;
  Index splits = 1;  // blocks that share K out
  Index blocks_per_sm = 1;
  Index cluster_rows = 1;
  Index cluster_columns = 1;
  Index most_stages = 12;
  Index panel = 8;
  Value<bool> alternate = false;  // ping-pong scheduling

  /// A persistent launch that calls `body` with the row and column of each of `down` x `across` tiles.
  template <std::invocable<Index, Index> Body>
  void for_each(const Index& down, const Index& across, const Body& body) const {
    for (auto block : Kernel(sm_count() * blocks_per_sm, threads(32 * warps), cluster(cluster_rows, cluster_columns),
                             ping_pong(alternate), dependent_launch)) {
      annotate_min_blocks_per_sm(blocks_per_sm);
      for (auto [i, j] : Persistent(down, across, group(panel))) body(i, j);
    }
  }

  /// The loop along K. It has as many stages of `stage_bytes` as fit beside the other blocks' sums and the epilogue's
  /// rows.
  auto steps(const Index& count, const Index& stage_bytes) const {
    constexpr int shared_bytes = 227 * 1024;  // of an H100. Where a GPU has less, the compiler takes stages away
    const auto epilogue = min(rows * columns * 2, warps * 4096);
    const auto room = shared_bytes / blocks_per_sm - 2048 - (splits - 1) * rows * columns * 4 - epilogue;
    const Index fit = clamp(room / stage_bytes, 1, most_stages);
    // Where the tensor cores bound it, five stages measure 5% slower than four. Tall tiles also serve few rows, which
    // memory bounds.
    return Pipelined(count, stages(select(fit == 5 && rows >= 128 && columns > rows, 4, fit)), split_reduction(splits));
  }
};

/// Values for the members of GemmTiles that have the same names.
struct GemmCandidate {
  int rows;
  int columns;
  int step;
  int warps;
  int splits = 1;
  int blocks_per_sm = 1;
  int cluster_rows = 1;
  int cluster_columns = 1;
};

/// Tiles for any shape of 16-bit operands, of which the compiler picks a few. The first is the default. The others are
/// those that the choice gained by on an H100, of some 200, and some sizes between them.
inline std::vector<GemmCandidate> gemm_candidates() {
  using Sizes = std::initializer_list<std::pair<int, int>>;
  std::vector<GemmCandidate> all;
  const auto offer = [&](Sizes sizes, int parts, int down, int across) {
    for (const auto& [rows, columns] : sizes) {
      const bool is_small = rows + columns <= 192 && rows % 64 == 0 && (down * across < 8 || columns == 64);
      const int warps = rows == 192 || (columns == 192 && rows % 64 != 0)
                            ? 12
                            : (rows + columns <= 192 || (columns == 64 && rows % 64 != 0) ? 4 : 8);
      all.push_back({rows, columns, is_small ? 128 : 64, warps, parts, 1, down, across});
    }
  };
  // Many sizes, so that some fills the last wave and pads few rows. The blocks of a cluster share one operand's copies.
  offer({{128, 256}, {128, 224}, {128, 192}, {128, 160}, {128, 128}, {128, 96}}, 1, 2, 1);
  offer({{208, 128}, {160, 128}, {144, 128}, {96, 128}, {80, 128}, {64, 128}, {96, 64}, {80, 64}, {64, 64}}, 1, 2, 1);
  offer({{232, 128}, {168, 128}, {120, 128}, {104, 128}, {72, 128}, {112, 64}, {72, 64}}, 1, 2, 1);
  offer({{128, 256}, {128, 192}, {128, 160}, {128, 128}, {256, 160}, {192, 160}, {192, 96}, {96, 64}}, 1, 1, 2);
  offer({{352, 128}, {224, 128}, {144, 128}}, 1, 1, 2);
  offer({{256, 128}, {208, 128}, {176, 128}, {160, 128}, {112, 128}, {96, 128}, {80, 128}}, 1, 1, 2);
  offer({{192, 192}, {192, 128}, {128, 192}, {128, 128}, {128, 96}, {64, 256}, {64, 128}, {64, 96}, {64, 64}}, 1, 1, 1);
  offer({{136, 192}, {168, 256}, {192, 160}, {136, 128}, {88, 128}}, 1, 2, 1);
  offer({{112, 256}, {72, 64}}, 1, 1, 1);
  // Small tiles are bound by the cache, unless more blocks share their copies.
  offer({{64, 128}}, 1, 4, 1);
  offer({{64, 64}, {88, 64}}, 1, 2, 2);
  offer({{64, 32}, {64, 64}, {96, 64}, {128, 96}}, 1, 1, 4);
  offer({{64, 128}, {64, 96}}, 1, 4, 2);
  offer({{112, 64}}, 1, 2, 4);
  // Few tiles share K out.
  offer({{128, 128}, {128, 96}, {160, 64}, {96, 64}, {80, 64}, {64, 128}, {64, 96}, {64, 64}, {64, 32}}, 2, 1, 1);
  offer({{144, 64}, {112, 64}}, 2, 1, 1);
  offer({{64, 64}}, 3, 1, 1);
  offer({{64, 64}, {64, 32}}, 4, 1, 1);
  // Few rows only stream B, most with room left for the next launch to start.
  for (const auto& [rows, parts] : Sizes{{8, 1}, {8, 2}, {8, 3}, {8, 8}, {16, 1}, {16, 2}, {16, 3}, {32, 1}, {32, 2}})
    all.push_back({rows, 64, 128, 4, parts, 2});
  for (const int parts : {2, 4}) all.push_back({16, 64, 256, 4, parts});
  return all;
}

/// Lets the compiler choose among the candidates for each call. The other arguments are the Consts that take the
/// values.
GemmTiles choose_tiles(const std::vector<GemmCandidate>& candidates, const auto& rows, const auto& columns,
                       const auto& step, const auto& warps, const auto& splits, const auto& blocks_per_sm,
                       const auto& cluster_rows, const auto& cluster_columns) {
  std::vector<std::vector<Keyword>> all;
  all.reserve(candidates.size());
  for (const GemmCandidate& one : candidates) {
    all.push_back({rows = one.rows, columns = one.columns, step = one.step, warps = one.warps, splits = one.splits,
                   blocks_per_sm = one.blocks_per_sm, cluster_rows = one.cluster_rows,
                   cluster_columns = one.cluster_columns});
  }
  annotate_candidates(all);
  return {rows, columns, step, warps, splits, blocks_per_sm, cluster_rows, cluster_columns};
}

}  // namespace tile::kernels

// ---- tile/kernels/gemm.hpp
// Matrix products in tiles, alone and in batches. Both operands are taken as rows along K: y = x * w^T.

#include <algorithm>
#include <optional>


namespace tile::kernels {
namespace detail {

template <Matrix W>
std::tuple<W> as_tuple(const W& w) {
  return std::tuple<W>(w);
}
template <Matrix... W>
std::tuple<W...> as_tuple(const std::tuple<W...>& w) {
  return w;
}

/// The tuple of `function` of each, called in order.
template <class... Items>
auto transformed(const std::tuple<Items...>& items, const auto& function) {
  return std::apply([&](const auto&... one) { return std::tuple<decltype(function(one))...>{function(one)...}; },
                    items);
}

}  // namespace detail

/// A matrix, or a std::tuple of several of one shape, each of which gives a sum for the epilogue to join.
template <class W>
concept Weights = requires(const W& w) { detail::as_tuple(w); };

namespace detail {

/// The type of X's tiles, beside those of Other. The language's gemm takes two types only if one has 8 bits or fewer.
template <Matrix X, Matrix Other>
constexpr auto factor_type() {
  using Own = typename HeldAs<X>::type;
  using Its = typename HeldAs<Other>::type;
  if constexpr (!Typed<X>) {
    return std::conditional_t<sizeof(Its) == 1, bfloat16, Its>{};
  } else if constexpr (!Typed<Other> || std::same_as<Own, Its> || sizeof(Own) == 1 || sizeof(Its) == 1) {
    return Own{};
  } else {
    return std::conditional_t < sizeof(Own) == sizeof(double) || sizeof(Its) == sizeof(double), double, float > {};
  }
}
template <Matrix X, Matrix Other>
using FactorType = decltype(factor_type<X, Other>());

template <Matrix X, Matrix W, class A = FactorType<X, W>, class B = FactorType<W, X>>
using SumType =
    std::conditional_t<is_integer<A> && is_integer<B>, int32_t,
                       std::conditional_t<std::same_as<A, double> || std::same_as<B, double>, double, float>>;

template <Matrix X, Matrix W, Matrix... Others, class Result>
void require_product(const X& x, const std::tuple<W, Others...>& weights, const Result& y, SourceLocation where) {
  const Index columns = rows_of(std::get<0>(weights));
  const auto keep_apart = [&, result = tensor_of(y)](const auto& operand) {
    if (const auto read = tensor_of(operand);
        read.trace != 0 && read.trace == result.trace && read.index == result.index)
      tile::detail::fail(where, "a product cannot overwrite its own operand. Give it another tensor for the result");
  };
  keep_apart(x);
  std::apply([&](const auto&... w) { (keep_apart(w), ...); }, weights);
  const char* unequal = "the operands must have the same K, and several weights the same shape";
  std::apply([&](const auto&... w) { (require_shape(w, columns, columns_of(x), where, unequal), ...); }, weights);
  require_shape(y, rows_of(x), columns, where);
}

template <Matrix... W>
void require_step(const GemmTiles& tiles, const std::tuple<W...>& /*w*/, SourceLocation where) {
  if constexpr ((OwnTiles<W> || ...)) require({tiles.step == 128, where}, "mma_packed weights need a step of 128");
}

/// The tiles that were given, or else those that the compiler chooses. Weights may have candidates of their own.
template <Matrix X, Matrix W, Matrix... Others>
GemmTiles tiles_for(const std::optional<GemmTiles>& given, const X& /*x*/, const std::tuple<W, Others...>& /*w*/) {
  if (given) return *given;
  if constexpr (OwnTiles<W>) {
    return W::template tiles<1 + sizeof...(Others)>();
  } else {
    const GemmTiles t =
        choose_tiles(gemm_candidates(), Const<"gemm_rows">(), Const<"gemm_columns">(), Const<"gemm_step">(),
                     Const<"gemm_warps">(), Const<"gemm_splits">(), Const<"gemm_blocks_per_sm">(),
                     Const<"gemm_cluster_rows">(), Const<"gemm_cluster_columns">());
    // A step takes as many bytes of every type.
    const Index step = t.step * 2 / static_cast<int>(std::max(sizeof(FactorType<X, W>), sizeof(FactorType<W, X>)));
    return {t.rows, t.columns, step, t.warps, t.splits, t.blocks_per_sm, t.cluster_rows, t.cluster_columns};
  }
}

template <Matrix X, Matrix W>
void multiply_add(const auto& a, const auto& b, const auto& sums) {
  if constexpr (TransposedTiles<X> && TransposedTiles<W>) gemm(a, b, sums, transpose_a);
  if constexpr (TransposedTiles<X> && !TransposedTiles<W>) gemm(a, b, sums, transpose_a, transpose_b);
  if constexpr (!TransposedTiles<X> && TransposedTiles<W>) gemm(a, b, sums);
  if constexpr (!TransposedTiles<X> && !TransposedTiles<W>) gemm(a, b, sums, transpose_b);
}

/// For each of the weights, a fragment with the tile of the product that starts at `row` and `column`.
template <Matrix X, Matrix... W>
auto multiply_tile(const GemmTiles& tiles, const X& x, const std::tuple<W...>& weights, const Index& row,
                   const Index& column) {
  using First = std::tuple_element_t<0, std::tuple<W...>>;
  const Index width = tiles.columns / static_cast<int>(sizeof...(W));
  std::tuple sums{fragment_of<SumType<X, W>>("sums", tiles.rows, width)...};
  [&]<size_t... each>(std::index_sequence<each...>) {
    const Index bytes =
        (tile_bytes(x, tiles.rows, tiles.step) + ... + tile_bytes(std::get<each>(weights), width, tiles.step));
    (clear(std::get<each>(sums)), ...);
    for (auto step : tiles.steps(ceildiv(columns_of(x), tiles.step), bytes)) {
      const Index k = step * tiles.step;
      const auto a = load_tile<FactorType<X, First>>("a", x, row, k, tiles.rows, tiles.step);
      const std::tuple b{load_tile<FactorType<W, X>>("b", std::get<each>(weights), column, k, width, tiles.step)...};
      (multiply_add<X, W>(a, std::get<each>(b), std::get<each>(sums)), ...);
    }
  }(std::index_sequence_for<W...>());
  return sums;
}

/// Hands those fragments to a result of `rows` x `columns`.
template <class Result, class First, class... Others>
void store_tile(const Result& y, const Index& rows, const Index& columns, const Index& row, const Index& column,
                const std::tuple<First, Others...>& sums) {
  const First& first = std::get<0>(sums);
  if constexpr (TensorOfRank<Result, 2> && sizeof...(Others) == 0) {
    copy(first, y(row, column));
  } else {
    for (auto at : Parallel(extent_of<0>(first), extent_of<1>(first))) {
      const Index m = row + at[0];
      const Index n = column + at[1];
      std::apply([&](const auto&... one) { store(y, m, n, m < rows && n < columns, one(at[0], at[1])...); }, sums);
    }
  }
}

/// What a batch has at place `b`: a lambda's answer, a matrix of a tensor of rank 3, or else the same for every b.
template <class Batch>
auto member_of(const Batch& batch, const Index& b) {
  if constexpr (TensorOfRank<Batch, 3>) {
    return batch(b, All, All);
  } else if constexpr (requires { std::tuple_size<Batch>::value; }) {
    return transformed(batch, [&](const auto& one) { return member_of(one, b); });
  } else if constexpr (Matrix<Batch> || requires { batch.epilogue; }) {
    return batch;
  } else {
    return batch(b);
  }
}

template <class Batch>
void require_members(const Batch& batch, const Index& count, SourceLocation where) {
  if constexpr (TensorOfRank<Batch, 3>)
    require({extent_of<0>(batch) == count, where},
            "each tensor of rank 3 must have one matrix for each product or expert");
  if constexpr (requires { std::tuple_size<Batch>::value; })
    std::apply([&](const auto&... one) { (require_members(one, count, where), ...); }, batch);
}

}  // namespace detail

/// y = x * w^T, for x of [M, K] and w of [N, K]. y is a tensor, a with_epilogue, or a lambda that takes a row, a column
/// and their sums, and stores them where it likes.
template <Matrix X, Weights W, class Result>
void linear(const X& x, const W& w, const Result& y, const std::optional<GemmTiles>& given = {},
            SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(w);
  require_product(x, weights, y, where);
  const GemmTiles tiles = tiles_for(given, x, weights);
  require_step(tiles, weights, where);
  const Index width = tiles.columns / static_cast<int>(std::tuple_size_v<decltype(weights)>);
  const Index rows = rows_of(x);
  const Index columns = rows_of(std::get<0>(weights));
  tiles.for_each(ceildiv(rows, tiles.rows), ceildiv(columns, width), [&](const Index& i, const Index& j) {
    const Index row = i * tiles.rows;
    store_tile(y, rows, columns, row, j * width, multiply_tile(tiles, x, weights, row, j * width));
  });
}

/// c = a * b, for a of [M, K] and b of [K, N].
template <Matrix A, Weights B, class Result>
void matmul(const A& a, const B& b, const Result& c, const std::optional<GemmTiles>& tiles = {},
            SourceLocation where = SourceLocation::here()) {
  linear(a, detail::transformed(detail::as_tuple(b), [](const auto& one) { return transposed(one); }), c, tiles, where);
}

/// `count` products of one shape. Each argument is a tensor of rank 3, or a lambda that gives linear's argument for an
/// index. x or w may also be one matrix for all.
template <class Xs, class Ws, class Results>
void batched_linear(const Index& count, const Xs& x, const Ws& w, const Results& y,
                    const std::optional<GemmTiles>& given = {}, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  static_assert(!Matrix<Results>, "tile: each product of a batch needs a result of its own. Give a tensor of rank 3");
  const auto weights = as_tuple(member_of(w, 0));
  require_members(std::tuple{x, w, y}, count, where);
  require_product(member_of(x, 0), weights, member_of(y, 0), where);
  const GemmTiles tiles = tiles_for(given, member_of(x, 0), weights);
  require_step(tiles, weights, where);
  const Index width = tiles.columns / static_cast<int>(std::tuple_size_v<decltype(weights)>);
  const Index rows = rows_of(member_of(x, 0));
  const Index columns = rows_of(std::get<0>(weights));
  const Index each = ceildiv(rows, tiles.rows);
  tiles.for_each(count * each, ceildiv(columns, width), [&](const Index& i, const Index& j) {
    const Index b = i / each;
    const Index row = i % each * tiles.rows;
    const auto sums = multiply_tile(tiles, member_of(x, b), as_tuple(member_of(w, b)), row, j * width);
    store_tile(member_of(y, b), rows, columns, row, j * width, sums);
  });
}

}  // namespace tile::kernels

// ---- tile/kernels/experts.hpp
// A mixture of experts, with no help from the host: choosing experts, sorting tokens by expert, the experts' products,
// and their weighted sum.
//
// Each choice of a token gets a slot. Expert e has the slots from starts(e) up to starts(e + 1), which may be none.


namespace tile::kernels {

/// What the softmax of a router's logits runs over.
enum class RouterSoftmax : uint8_t { OfChosen, OfAll };

/// For logits of [tokens, experts], `chosen` and `weights` of [tokens, top] get the largest, in order, and their
/// softmax.
template <Matrix Logits, TensorOfRank<2> Chosen, TensorOfRank<2> Shares>
void choose_experts(const Logits& logits, const Chosen& chosen, const Shares& weights,
                    RouterSoftmax softmax = RouterSoftmax::OfChosen, SourceLocation where = SourceLocation::here()) {
  constexpr int lines = 4;
  const Index experts = detail::columns_of(logits);
  const Index top = extent_of<1>(chosen);
  require({top <= experts && extent_of<0>(chosen) == detail::rows_of(logits), where},
          "each token must have a row of choices, and no more of them than there are experts");
  detail::require_shape(weights, extent_of<0>(chosen), top, where);
  for (auto block : Kernel(ceildiv(extent_of<0>(chosen), lines), dependent_launch)) {
    const Index first = block * lines;
    const auto all = shared_of<float>("logits", lines, experts);
    const auto best = shared_of<float>("best", lines, top);
    const auto& summed = softmax == RouterSoftmax::OfAll ? all : best;
    const auto terms = fragment_of<float>("terms", lines, extent_of<1>(summed));
    const auto totals = fragment_of<float>("totals", lines);
    for (auto [i, e] : Parallel(lines, experts)) all(i, e) = logits(first + i, e);
    reduce_topk<1>(all, best, chosen(Slice(first, lines), All));
    for (auto [i, e] : Parallel(lines, extent_of<1>(summed))) terms(i, e) = exp(summed(i, e) - best(i, 0));
    reduce_sum<1>(terms, totals);
    for (auto [i, c] : Parallel(lines, top)) weights(first + i, c) = exp(best(i, c) - best(i, 0)) / totals(i);
  }
}

/// Deals out the slots, in the tokens' order within each expert. `token_of` has one element for each of `chosen`, and
/// `slot_of` its shape. A choice that is no expert, such as -1, gets the slot -1.
template <TensorOfRank<2> Chosen, TensorOfRank<1> Starts, TensorOfRank<1> Tokens, TensorOfRank<2> Slots>
void sort_by_expert(const Chosen& chosen, const Starts& starts, const Tokens& token_of, const Slots& slot_of,
                    SourceLocation where = SourceLocation::here()) {
  constexpr int chunk = 1024;
  const Index experts = extent_of<0>(starts) - 1;
  const Index top = extent_of<1>(chosen);
  const Index count = extent_of<0>(chosen) * top;
  require({extent_of<0>(token_of) == count, where}, "there must be a slot for each choice of each token");
  detail::require_shape(slot_of, extent_of<0>(chosen), top, where);
  // The last block takes the choices that are no expert.
  for (auto e : Kernel(experts + 1, threads(256), dependent_launch)) {
    const Fragment<int32_t, chunk> marks{"marks"};
    const Fragment<int32_t, chunk> ranks{"ranks"};
    const auto owner = [&](const Index& at) {
      const Index choice = chosen(at / top, at % top);
      return select(at >= count, experts + 1, select(choice >= 0 && choice < experts, choice, experts));
    };
    Var<int32_t> next = 0;
    for (auto first : Serial(0, count, chunk)) {
      for (auto i : Parallel(chunk)) marks(i) = owner(first + i) < e;
      next += reduce_sum(marks);
    }
    starts(e) = next;
    for (auto first : Serial(0, count, chunk)) {
      const Value<int32_t> before = next;
      for (auto i : Parallel(chunk)) marks(i) = owner(first + i) == e;
      cumsum<0>(marks, ranks);
      for (auto i : Parallel(chunk)) {
        const Index at = first + i;
        If(marks(i) != 0, [&] {
          token_of(before + ranks(i) - 1) = at / top;
          slot_of(at / top, at % top) = select(e < experts, before + ranks(i) - 1, -1);
        });
      }
      next += reduce_sum(marks);
    }
  }
}

/// y(token) is the sum over its choices of their weight times their slot's row of `results`, in a fixed order.
template <Matrix Results, TensorOfRank<2> Slots, TensorOfRank<2> Shares, class Result>
void combine_experts(const Results& results, const Slots& slot_of, const Shares& weights, const Result& y,
                     SourceLocation where = SourceLocation::here()) {
  detail::require_shape(weights, extent_of<0>(slot_of), extent_of<1>(slot_of), where,
                        "the shares must have the shape of the slots");
  const auto weighted = [&](const Index& token, const Index& j) {
    Var<float> sum = 0;
    for (auto c : Unroll(extent_of<1>(slot_of))) sum += weights(token, c) * results(slot_of(token, c), j);
    return Value<float>(sum);
  };
  evaluate(computed<float>(extent_of<0>(slot_of), detail::columns_of(results), weighted), y, where);
}

namespace detail {

inline constexpr int fewest_grouped_rows = 16;

/// The columns of grouped_linear's table, which has a row for each tile of slots. A panel is the tiles of one expert
/// that run together, and share its weights in L2. The last row has the number of tiles.
enum TableColumn : uint8_t { ExpertOf, FirstSlot, SlotCount, PanelStart, PanelSize, TableColumns };

void list_tiles(const auto& starts, const auto& table, const GemmTiles& tiles) {
  const Index last = extent_of<0>(table) - 1;
  for (auto block : Kernel(ceildiv(last, 128), dependent_launch)) {
    for (auto i : Parallel(128)) {
      const Index tile = block * 128 + i;
      const auto entry = [&](int column) { return table(tile, column); };
      Var<int64_t> left = tile;
      for (auto expert : Serial(extent_of<0>(starts) - 1)) {
        const Index count = starts(expert + 1) - starts(expert);
        If(left >= 0 && left * tiles.rows < count, [&] {
          entry(ExpertOf) = expert;
          entry(FirstSlot) = starts(expert) + left * tiles.rows;
          entry(SlotCount) = min(count - left * tiles.rows, tiles.rows);
          entry(PanelStart) = tile - left % tiles.panel;
          entry(PanelSize) = min(ceildiv(count, tiles.rows) - left / tiles.panel * tiles.panel, tiles.panel);
        });
        left -= ceildiv(count, tiles.rows);
      }
      If(tile == 0, [&] { table(last, 0) = -left; });
    }
  }
}

template <Matrix X, Matrix W, Matrix... Others>
GemmTiles grouped_tiles(const X& /*x*/, const std::tuple<W, Others...>& /*w*/) {
  constexpr int step = OwnTiles<W> ? 128 : 64;
  constexpr Const<"grouped_rows"> rows{128};
  annotate_candidates(rows, {fewest_grouped_rows, 64, 128});
  return {.rows = rows,
          .columns = select(rows == 128 && step == 64, 256, 128),
          .step = step,
          .warps = select(rows == 128, 8, 4),
          .most_stages = 4,
          .panel = 18};
}

}  // namespace detail

/// The workspace of grouped_linear.
template <auto slots, auto experts, auto rows = detail::fewest_grouped_rows>
using GroupTable = Workspace<int32_t, slots / rows + experts + 1, int{detail::TableColumns}>;

/// y(slot) = x(slot) * w(expert)^T. x is often gathered(tokens, token_of). w is as for batched_linear.
template <Matrix X, class Ws, TensorOfRank<1> Starts, class Result, TensorOfRank<2> Table>
void grouped_linear(const X& x, const Ws& w, const Starts& starts, const Result& y, const Table& table,
                    const std::optional<GemmTiles>& given = {}, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(member_of(w, 0));
  const GemmTiles tiles = given ? *given : grouped_tiles(x, weights);
  const Index experts = extent_of<0>(starts) - 1;
  const Index width = tiles.columns / static_cast<int>(std::tuple_size_v<decltype(weights)>);
  const Index columns = rows_of(std::get<0>(weights));
  const Index across = ceildiv(columns, width);
  require_members(w, experts, where);
  require_product(x, weights, y, where);
  require_step(tiles, weights, where);
  require({extent_of<0>(table) > rows_of(x) / (given ? tiles.rows : fewest_grouped_rows) + experts, where},
          "the table is too short. Declare it as a GroupTable of the slots and experts");
  require({extent_of<1>(table) == int{TableColumns}, where}, "the table must be declared as a GroupTable");
  annotate_typical_value(table, rows_of(x) / tiles.rows + min(rows_of(x), experts));

  list_tiles(starts, table, tiles);
  for (auto block : Kernel(sm_count(), threads(32 * tiles.warps))) {
    for (auto [turn, step] : Persistent(table(extent_of<0>(table) - 1, 0), across, group(across))) {
      const auto entry = [&](const Index& tile, int column) -> Index { return table(tile, column); };
      const Index panel_start = entry(turn, PanelStart);
      const Index panel_size = max(entry(turn, PanelSize), 1);
      const Index within = (turn - panel_start) * across + step;
      const Index tile = panel_start + within % panel_size;
      const Index column = within / panel_size * width;
      const Index first = entry(tile, FirstSlot);
      const Index count = entry(tile, SlotCount);
      const auto own = as_tuple(member_of(w, entry(tile, ExpertOf)));
      const auto sums = [&] {
        if constexpr (requires { x.ids; }) {
          return multiply_tile(tiles, gathered(x.source, window<0>(x.ids, first, count)), own, 0, column);
        } else {
          return multiply_tile(tiles, x, own, first, column);
        }
      }();
      if constexpr (TensorOfRank<Result, 2>) {
        store_tile(window<0>(y, first, count), count, columns, 0, column, sums);
      } else if constexpr (requires { y.epilogue; }) {
        const auto shifted = [&](const Index& i, const Index& n, auto... values) {
          // The rows after these are other blocks' to write.
          return y.epilogue(select(i < count, first + i, -1), n, values...);
        };
        store_tile(with_epilogue(window<0>(y.target, first, count), shifted), count, columns, 0, column, sums);
      } else {
        store_tile(y, first + count, columns, first, column, sums);
      }
    }
  }
}

}  // namespace tile::kernels

// ---- tile/kernels/weight_formats.hpp
// Quantised weights of [N, K], read as their files store them.
//
// In all but MXFP4, a row comes in groups. Weight k of row n is `integer(n, k) * scale(n, g) - offset(n, g)`, where
// g = k / group, and the integer is signed and has `width` bits.

#include <functional>


namespace tile::kernels {

/// Weights in groups of integers, which can be repacked.
template <class W>
concept GroupedWeights = Matrix<W> && requires(const W& w, Index i) {
  { w.integer(i, i) } -> std::same_as<Value<int32_t>>;
  { w.scale(i, i) } -> std::same_as<Value<float>>;
  { w.offset(i, i) } -> std::same_as<Value<float>>;
  Index(w.group);
  int{W::width};
  bool{W::has_offsets};
};

namespace detail {

template <class T>
concept TensorOfWords = TensorOfRank<T, 2> && std::integral<typename T::ElementT> && sizeof(typename T::ElementT) == 4;

/// `count` bits of `word`, from bit `first`.
inline Value<int32_t> bits_at(const auto& word, const Index& first, int count) {
  return cast<int32_t>(cast<uint32_t>(word) >> cast<uint32_t>(first) & ((1U << count) - 1));
}

/// One block of a GGUF tensor.
struct GgufBlock {
  std::function<Value<uint8_t>(const Index&)> byte;
  std::function<Value<float>(const Index&)> half_at;  // by the byte that it starts at

  Value<int32_t> signed_byte(const Index& at) const { return bit_cast<int8_t>(byte(at)); }
};

/// A half, and 32 signed bytes.
struct Q8Layout {
  static constexpr int weights = 32, bytes = 34, group = 32, width = 8;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) { return block.signed_byte(2 + k); }
  static Value<float> scale(const GgufBlock& block, const Index& /*g*/) { return block.half_at(0); }
};

/// A half and 16 bytes. Their low nibbles come first and then their high ones, each 8 too large.
struct Q4Layout {
  static constexpr int weights = 32, bytes = 18, group = 32, width = 4;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) {
    return bits_at(block.byte(2 + k % 16), k / 16 * 4, 4) - 8;
  }
  static Value<float> scale(const GgufBlock& block, const Index& /*g*/) { return block.half_at(0); }
};

/// Two halves, 12 bytes with a 6-bit factor and minimum for each of 8 groups, and 32 bytes for each two groups. A
/// weight is the first half * factor * nibble - the second half * minimum.
struct Q4KLayout {
  static constexpr int weights = 256, bytes = 144, group = 32, width = 4;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) {
    return bits_at(block.byte(16 + k / 64 * 32 + k % 32), k / 32 % 2 * 4, 4) - 8;
  }
  static Value<float> scale(const GgufBlock& block, const Index& g) { return block.half_at(0) * six_bits(block, g, 0); }
  static Value<float> offset(const GgufBlock& block, const Index& g) {
    return block.half_at(2) * six_bits(block, g, 1) - 8 * scale(block, g);
  }

  /// The last four groups have their low bits in the last four bytes, and their top two above those of the first four.
  static Value<int32_t> six_bits(const GgufBlock& block, const Index& g, int which) {
    const Value<uint8_t> own = block.byte(4 + which * 4 + g % 4);
    return select(g < 4, own & 63, bits_at(block.byte(12 + g % 4), which * 4, 4) | (own >> 6 << 4));
  }
};

/// 128 bytes of low nibbles, 64 of the top two bits, a signed factor for each of 16 groups, and a half. In each 128
/// weights, the nibbles are two runs of 64 and the top bits four runs of 32. The six bits are 32 too large.
struct Q6KLayout {
  static constexpr int weights = 256, bytes = 210, group = 16, width = 6;

  static Value<int32_t> integer(const GgufBlock& block, const Index& k) {
    const auto low = bits_at(block.byte(k / 128 * 64 + k % 64), k / 64 % 2 * 4, 4);
    const auto high = bits_at(block.byte(128 + k / 128 * 32 + k % 32), k / 32 % 4 * 2, 2);
    return (low | high << 4) - 32;
  }
  static Value<float> scale(const GgufBlock& block, const Index& g) {
    return block.half_at(208) * block.signed_byte(192 + g);
  }
};

template <class Layout, TensorOfRank<2> Bytes>
struct GgufWeights {
  static_assert(std::same_as<typename Bytes::ElementT, uint8_t>,
                "tile: GGUF's blocks are read as bytes. Use a tensor of uint8_t");

  static constexpr int width = Layout::width;
  static constexpr int group = Layout::group;
  static constexpr bool has_offsets = requires { &Layout::offset; };

  GgufWeights(Bytes file, SourceLocation where) : bytes(std::move(file)) {
    require({extent_of<1>(bytes) % Layout::bytes == 0, where},
            "a row's bytes are not a whole number of this format's blocks");
  }

  Value<int32_t> integer(const Index& n, const Index& k) const {
    return Layout::integer(block(n, k / Layout::weights), k % Layout::weights);
  }
  Value<float> scale(const Index& n, const Index& g) const { return Layout::scale(block(n, g / groups), g % groups); }
  Value<float> offset(const Index& n, const Index& g) const {
    if constexpr (has_offsets) return Layout::offset(block(n, g / groups), g % groups);
    return 0;
  }
  Value<float> operator()(const Index& n, const Index& k) const {
    return integer(n, k) * scale(n, k / group) - offset(n, k / group);
  }

  GgufBlock block(const Index& n, const Index& b) const {
    return {
        [=, this](const Index& at) -> Value<uint8_t> { return bytes(n, b * Layout::bytes + at); },
        [=, this](const Index& at) -> Value<float> { return view<half>(bytes)(n, b * (Layout::bytes / 2) + at / 2); }};
  }

  static constexpr int groups = Layout::weights / group;  // of a block
  Bytes bytes;
  Index rows = extent_of<0>(bytes);
  Index columns = extent_of<1>(bytes) / Layout::bytes * Layout::weights;
};

/// AWQ's and GPTQ's weights: (nibble - zero point) * scale.
struct ZeroPointWeights {
  static constexpr int width = 4;
  static constexpr bool has_offsets = true;
  using Field = std::function<Value<int32_t>(const Index&, const Index&)>;

  Index rows;
  Index columns;
  Index group;
  Field nibble;  // of a row and column
  Field zero;    // of a row and group, as is the next
  std::function<Value<float>(const Index&, const Index&)> scale;

  Value<int32_t> integer(const Index& n, const Index& k) const { return nibble(n, k) - 8; }
  Value<float> offset(const Index& n, const Index& g) const { return (zero(n, g) - 8) * scale(n, g); }
  Value<float> in_group(const Index& n, const Index& k, const Index& g) const {
    return (nibble(n, k) - zero(n, g)) * scale(n, g);
  }
  Value<float> operator()(const Index& n, const Index& k) const { return in_group(n, k, k / group); }
};

template <TensorOfRank<1> Groups>
struct ReorderedWeights {
  ZeroPointWeights source;
  Groups group_of;
  Index rows = source.rows;
  Index columns = source.columns;

  Value<float> operator()(const Index& n, const Index& k) const { return source.in_group(n, k, group_of(k)); }
};

template <TensorOfRank<2> Elements, TensorOfRank<2> Scales>
struct Mxfp4Weights {
  static constexpr int group = 32;

  Elements elements;
  Scales scales;
  Index rows = extent_of<0>(elements);
  Index columns = extent_of<1>(elements);

  Value<float> operator()(const Index& n, const Index& k) const { return elements(n, k) * scales(n, k / group); }
  static Index bits() { return 4; }
  template <class T>
  auto tile(const char* name, const Index& n, const Index& k, const Index& height, const Index& width) const {
    const auto codes = load_tile<float4_e2m1>("codes", elements, n, k, height, width);
    auto operand = shared_of<T>(name, height, width);
    for (auto [i, j] : Parallel(height, width)) operand(i, j) = codes(i, j) * scales(n + i, (k + j) / group);
    return operand;
  }
};

template <class Zeros, class Scales>
void require_groups(const Zeros& zeros, const Scales& scales, const Index& n, const Index& k, const Index& group,
                    SourceLocation where) {
  require({group > 0, where}, "the group must be positive. Where a checkpoint says -1, give K");
  const Index groups = ceildiv(k, max(group, 1));
  require_shape(scales, groups, n, where, "the scales must be [ceildiv(K, group), N]");
  require_shape(zeros, groups, ceildiv(n, 8), where, "the zero points must be [ceildiv(K, group), N / 8]");
}

}  // namespace detail

// GGUF's types. The tensor has a row of bytes for each row of weights.

template <TensorOfRank<2> Bytes>
auto gguf_q8_0(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q8Layout, Bytes>(bytes, where);
}
template <TensorOfRank<2> Bytes>
auto gguf_q4_0(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q4Layout, Bytes>(bytes, where);
}
template <TensorOfRank<2> Bytes>
auto gguf_q4_k(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q4KLayout, Bytes>(bytes, where);
}
template <TensorOfRank<2> Bytes>
auto gguf_q6_k(const Bytes& bytes, SourceLocation where = SourceLocation::here()) {
  return detail::GgufWeights<detail::Q6KLayout, Bytes>(bytes, where);
}

/// AWQ's 4-bit GEMM format: qweight of [K, N / 8], qzeros of [K / group, N / 8] and scales of [K / group, N].
template <detail::TensorOfWords Words, detail::TensorOfWords Zeros, TensorOfRank<2> Scales>
auto awq(const Words& qweight, const Zeros& qzeros, const Scales& scales, const Index& group,
         SourceLocation where = SourceLocation::here()) {
  // A word has its four even rows, and then its four odd ones.
  const auto field = [](const auto& words) {
    return [words](const Index& n, const Index& at) {
      return detail::bits_at(words(at, n / 8), n % 8 / 2 * 4 + n % 2 * 16, 4);
    };
  };
  const Index rows = extent_of<1>(qweight) * 8;
  detail::require_groups(qzeros, scales, rows, extent_of<0>(qweight), group, where);
  return detail::ZeroPointWeights{
      rows,          extent_of<0>(qweight),
      group,         field(qweight),
      field(qzeros), [scales](const Index& n, const Index& g) -> Value<float> { return scales(g, n); }};
}

/// What a checkpoint's `checkpoint_format` calls gptq stores each zero point less one, and gptq_v2 as it is.
enum class GptqFormat : uint8_t { V1, V2 };

/// GPTQ's 4-bit format: qweight of [K / 8, N], qzeros of [K / group, N / 8] and scales of [K / group, N].
template <detail::TensorOfWords Words, detail::TensorOfWords Zeros, TensorOfRank<2> Scales>
auto gptq(const Words& qweight, const Zeros& qzeros, const Scales& scales, const Index& group,
          GptqFormat format = GptqFormat::V1, SourceLocation where = SourceLocation::here()) {
  const int missing = format == GptqFormat::V1 ? 1 : 0;
  const Index columns = extent_of<0>(qweight) * 8;
  detail::require_groups(qzeros, scales, extent_of<1>(qweight), columns, group, where);
  return detail::ZeroPointWeights{
      extent_of<1>(qweight),
      columns,
      group,
      [qweight](const Index& n, const Index& k) { return detail::bits_at(qweight(k / 8, n), k % 8 * 4, 4); },
      [=](const Index& n, const Index& g) { return detail::bits_at(qzeros(g, n / 8), n % 8 * 4, 4) + missing; },
      [scales](const Index& n, const Index& g) -> Value<float> { return scales(g, n); }};
}

/// GPTQ's weights with `desc_act`, where column k is in group `g_idx(k)`.
template <TensorOfRank<1> Groups>
auto with_groups(const detail::ZeroPointWeights& weights, const Groups& g_idx,
                 SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(g_idx) == weights.columns, where}, "g_idx must have a group for each column");
  return detail::ReorderedWeights<Groups>{weights, g_idx};
}

/// float4_e2m1 elements of [N, K], and float8_e8m0 scales of [N, K / 32].
template <TensorOfRank<2> Elements, TensorOfRank<2> Scales>
auto mxfp4(const Elements& elements, const Scales& scales, SourceLocation where = SourceLocation::here()) {
  static_assert(
      std::same_as<typename Elements::ElementT, float4_e2m1> && std::same_as<typename Scales::ElementT, float8_e8m0>,
      "tile: mxfp4 takes float4_e2m1 and float8_e8m0. Use view<T> on tensors of bytes");
  require({extent_of<1>(elements) % 32 == 0, where}, "the columns of MXFP4 weights must be a multiple of 32");
  detail::require_shape(scales, extent_of<0>(elements), extent_of<1>(elements) / 32, where,
                        "the scales must be [N, K / 32]");
  return detail::Mxfp4Weights<Elements, Scales>{elements, scales};
}

}  // namespace tile::kernels

// ---- tile/kernels/packed_weights.hpp
// Quantised weights in the orders that are fast: one for a GPU's tensor cores, and one for a CPU's vectors. Every
// grouped format is repacked into these once, when it is loaded.
//
// Both hold integers of 4 or 8 bits in words, and a scale for each group. Where the scales' tensor has two parts, the
// second is the group's offset. The tensors' shapes say which it is, so one kernel serves all formats.


namespace tile::kernels {
namespace detail {

/// What the two orders have in common. `Order` says where a weight is, and which weight a word's field is.
template <class Order, TensorOfRank<3> Words, TensorOfRank<4> Scales>
struct Packed {
  Words words;
  Scales scales;
  Index rows;
  Index columns;
  Index field_bits;
  Index group;

  Index bits() const { return field_bits; }
  Index parts() const { return extent_of<2>(scales); }

  Value<float> operator()(const Index& n, const Index& k) const {
    const auto part = [&](int which) -> Value<float> { return Order::scale(scales, n, k / group, which); };
    const auto word = Order::word(words, n, Order::word_of(k, field_bits), field_bits);
    return integer_in(word, k, field_bits) * part(0) - part(1);
  }

  /// A field is half of its range too large.
  static Value<int32_t> integer_in(const Value<uint32_t>& word, const Index& k, const auto& bits) {
    const auto field = word >> cast<uint32_t>(Order::shift_of(k, bits)) & Value<uint32_t>((1 << bits) - 1);
    return cast<int32_t>(field) - Value<int32_t>(1 << (bits - 1));
  }
};

/// A thread of the tensor cores finds all its weights in whole words, with each two neighbours placed so that they are
/// widened together. A block's rows lie together, for each 128 columns.
struct MmaOrder {
  static constexpr int step = 128;

  // These two also take the host's integers. Neighbours are 16 bits apart if they have 4, and otherwise 8.
  static auto word_of(const auto& k, const auto& bits) { return k / (128 / bits) * 4 + k % 8 / 2; }
  static auto shift_of(const auto& k, const auto& bits) {
    return k / 8 % (16 / bits) * (bits * bits / 4) + k % 2 * (64 / bits);
  }
  static Index column_of(const Index& word, const Index& field, const Index& bits) {
    return word / 4 * (128 / bits) + word % 4 * 2 + field / 2 * 8 + field % 2;
  }
  static auto word(const auto& words, const Index& n, const Index& at, const Index& bits) {
    return words(at / (4 * bits), n, at % (4 * bits));
  }
  static auto scale(const auto& scales, const Index& n, const Index& g, const Index& part) {
    return scales(g / extent_of<1>(scales), g % extent_of<1>(scales), part, n);
  }
};

/// A lane of a vector is a row, and a word's bytes are neighbours along K. With 4 bits, the low nibbles come first.
struct LaneOrder {
  static constexpr int panel = 32;

  static Index word_of(const Index& k, const Index& bits) { return k / (32 / bits); }
  static Index shift_of(const Index& k, const Index& bits) { return k % 4 * 8 + select(bits == 4, k / 4 % 2 * 4, 0); }
  static Index column_of(const Index& word, const Index& field, const Index& bits) {
    return word * (32 / bits) + field;
  }
  static auto word(const auto& words, const Index& n, const Index& at, const Index& /*bits*/) {
    return words(n / panel, at, n % panel);
  }
  static auto scale(const auto& scales, const Index& n, const Index& g, const Index& part) {
    return scales(n / panel, g, part, n % panel);
  }
};

/// The weights are the tensor cores' left operand, so the tokens take the side that has any width.
inline std::vector<GemmCandidate> packed_candidates(int matrices) {
  std::vector<GemmCandidate> all{{128, 128, MmaOrder::step, 8 / matrices}};
  const auto offer = [&](int tokens, int lines, int parts, int blocks) {
    all.push_back({tokens, lines * matrices, MmaOrder::step, lines / 16, parts, blocks});
  };
  for (const int parts : {1, 2, 4, 8}) {
    for (const int few : {8, 16, 32}) {
      offer(few, 64, parts, (few < 32 ? 4 : 3) - matrices + 1);
      offer(few, 128, parts, 2 / matrices);
    }
    offer(64, 64, parts, 2);
    offer(64, 128, parts, 1);
  }
  offer(192 / matrices, 128, 1, 1);
  return all;
}

template <class Words, class Scales>
struct MmaPacked : Packed<MmaOrder, Words, Scales> {
  template <int matrices>
  static GemmTiles tiles() {
    return choose_tiles(packed_candidates(std::min(matrices, 2)), Const<"packed_rows">(), Const<"packed_columns">(),
                        Const<"packed_step">(), Const<"packed_warps">(), Const<"packed_splits">(),
                        Const<"packed_blocks_per_sm">(), Const<"packed_cluster_rows">(),
                        Const<"packed_cluster_columns">());
  }

  template <class T>
  auto tile(const char* name, const Index& n, const Index& k, const Index& height, const Index& width) const {
    const auto codes = shared_of<uint32_t>("words", height, 4 * this->bits());
    const auto factors = shared_of<typename Scales::ElementT>("scales", width / this->group, this->parts(), height);
    auto operand = shared_of<T>(name, height, width);
    // Each case is spelled by itself, which is how the compiler knows to widen and scale two at a time.
    const auto widen = [&](int bits, bool has_offsets) {
      for (auto [i, j] : Parallel(height, width)) {
        const Index g = j / this->group;
        const Value<float> scaled = this->integer_in(codes(i, MmaOrder::word_of(j, bits)), j, bits) * factors(g, 0, i);
        operand(i, j) = has_offsets ? scaled - factors(g, 1, i) : scaled;
      }
    };
    copy(this->words(k / width, Slice(n, height), All), codes, evict_first);
    copy(this->scales(k / width, All, All, Slice(n, height)), factors);
    const auto of_bits = [&](int bits) {
      If(
          this->parts() > 1, [&] { widen(bits, true); }, [&] { widen(bits, false); });
    };
    If(
        this->bits() == 4, [&] { of_bits(4); }, [&] { of_bits(8); });
    return operand;
  }
};

template <class Words, class Scales>
using LanePacked = Packed<LaneOrder, Words, Scales>;

template <class Words, class Scales>
void require_packed(const Words& /*words*/, const Scales& scales, const Index& bits, SourceLocation where) {
  static_assert(std::same_as<typename Words::ElementT, uint32_t>, "tile: packed weights are words. Use uint32_t");
  static_assert(!is_integer<typename Scales::ElementT>, "tile: scales are floats. Use half, bfloat16 or float");
  require({(bits == 4 || bits == 8) && (extent_of<2>(scales) == 1 || extent_of<2>(scales) == 2), where},
          "packed weights must have 4 or 8 bits, and their scales 1 or 2 parts");
}

}  // namespace detail

/// Weights of [N, `depth`] for linear on a GPU: words of [ceildiv(depth, 128), N, 4 * bits], and scales of
/// [ceildiv(depth, 128), 128 / group, parts, N]. They are widened fastest if the scales have the activations' type.
template <TensorOfRank<3> Words, TensorOfRank<4> Scales>
auto mma_packed(const Words& words, const Scales& scales, const Index& depth,
                SourceLocation where = SourceLocation::here()) {
  constexpr int step = detail::MmaOrder::step;
  const Index bits = extent_of<2>(words) / 4;
  detail::require_packed(words, scales, bits, where);
  require({extent_of<0>(words) == ceildiv(depth, step) && extent_of<2>(words) % 4 == 0, where},
          "the words must be [ceildiv(K, 128), N, 4 * bits]");
  require({extent_of<0>(scales) == extent_of<0>(words) && extent_of<3>(scales) == extent_of<1>(words), where},
          "the scales must be [ceildiv(K, 128), 128 / group, parts, N]");
  require({step % extent_of<1>(scales) == 0, where}, "the groups must divide 128");
  return detail::MmaPacked<Words, Scales>{
      {words, scales, extent_of<1>(words), depth, bits, step / extent_of<1>(scales)}};
}

/// Weights of [`rows`, `depth`] for integer_linear on a CPU: words of [ceildiv(rows, 32), depth * bits / 32, 32], and
/// scales of [ceildiv(rows, 32), depth / group, parts, 32]. A group is 32, or with 8 bits and no offsets may be 16.
template <TensorOfRank<3> Words, TensorOfRank<4> Scales>
auto lane_packed(const Words& words, const Scales& scales, const Index& rows, const Index& depth,
                 SourceLocation where = SourceLocation::here()) {
  constexpr int panel = detail::LaneOrder::panel;
  const Index bits = extent_of<1>(words) * 32 / depth;
  const Index group = depth / extent_of<1>(scales);
  detail::require_packed(words, scales, bits, where);
  require({depth % 32 == 0 && extent_of<1>(words) * 32 == depth * bits && extent_of<1>(scales) * group == depth, where},
          "K must be a multiple of 32, which the words and the scales' groups fill exactly");
  require({extent_of<0>(words) == ceildiv(rows, panel) && extent_of<0>(scales) == extent_of<0>(words), where},
          "the words and the scales must have ceildiv(N, 32) panels");
  require({extent_of<2>(words) == panel && extent_of<3>(scales) == panel, where},
          "the last extent of the words and of the scales must be 32");
  require({group == 32 || (group == 16 && bits == 8 && extent_of<2>(scales) == 1), where},
          "a group must be 32, or 16 with 8 bits and 1 part");
  return detail::LanePacked<Words, Scales>{words, scales, rows, depth, bits, group};
}

/// Fills the tensors of an mma_packed or a lane_packed. The integers are kept, and scales and offsets are rounded to
/// their tensor's type. The target may have more bits than the source, and smaller groups.
template <GroupedWeights Source, class Order, class Words, class Scales>
void repack(const Source& source, const detail::Packed<Order, Words, Scales>& target,
            SourceLocation where = SourceLocation::here()) {
  constexpr int lines = detail::LaneOrder::panel;
  const Index bits = target.field_bits;
  const Index depth = ceildiv(target.columns, detail::MmaOrder::step) * detail::MmaOrder::step;
  detail::require_shape(source, target.rows, target.columns, where,
                        "the source and the target must have the same N and K");
  require({bits >= Source::width && source.group % target.group == 0, where},
          "the target must have at least the source's bits, and groups that divide the source's");
  if constexpr (Source::has_offsets)
    require({target.parts() == 2, where}, "this format has offsets, so the target's scales must have 2 parts");
  for (auto block : Kernel(ceildiv(target.rows, lines))) {
    for (auto [i, word] : Parallel(lines, depth * bits / 32)) {
      const Index n = block * lines + i;
      Var<uint32_t> fields = 0;
      for (auto field : Unroll(32 / bits)) {
        const Index k = Order::column_of(word, field, bits);
        fields |= cast<uint32_t>(source.integer(n, k) + (1 << (bits - 1))) << cast<uint32_t>(Order::shift_of(k, bits));
      }
      Order::word(target.words, n, word, bits) = fields;
    }
    for (auto [i, g] : Parallel(lines, depth / target.group)) {
      const Index n = block * lines + i;
      const Index own = g * target.group / source.group;
      Order::scale(target.scales, n, g, 0) = source.scale(n, own);
      Order::scale(target.scales, n, g, 1) = source.offset(n, own);
    }
  }
}

template <Matrix Source, class Target>
  requires(!GroupedWeights<Source>)
void repack(const Source& /*source*/, const Target& /*target*/) {
  static_assert(GroupedWeights<Source>,
                "tile: only GGUF's, AWQ's and GPTQ's weights are repacked. Use others as they are");
}

}  // namespace tile::kernels

// ---- tile/kernels/rows.hpp
// Norms, softmax and cross-entropy. Each reads a row once and keeps it in registers, for widths up to 262,144.

#include <numbers>


namespace tile::kernels {

/// Constants that change only the speed. Narrow rows share a block, and wide ones spread over up to eight
/// multiprocessors.
struct RowTiles {
  Index held = 32;  // elements per thread, while there are threads enough
  Index warps = 8;

  Index capacity() const { return held * 32 * warps; }
  /// The rows of one block. Each also has a few sums, which count as some elements.
  Index rows(const Index& width) const { return max(capacity() / max(width, 8), 1); }

  /// A launch that calls `body` with each block's first row. Rows that are still too wide first put `stretch` times as
  /// much in each thread, and then take more threads.
  template <std::invocable<Index> Body>
  void for_each(const Index& count, const Index& width, const Body& body, int stretch = 2) const {
    const Index parts = min(ceildiv(width, capacity()), 8);
    const Index block_threads = min(ceildiv(width, stretch * capacity() * parts) * 32 * warps, 1024);
    for (auto block : Kernel(ceildiv(count, rows(width)), threads(block_threads), spread(parts), dependent_launch)) {
      annotate_min_blocks_per_sm(max(512 * stretch / block_threads, 1));
      body(block * rows(width));
    }
  }
};

namespace detail {

/// Rows are held as they are stored, or as the floats that they are computed in if that takes less room.
template <class X, class Own = typename HeldAs<X>::type>
using HeldType = std::conditional_t<(sizeof(Own) > sizeof(float)), float, Own>;

/// How many of them go in the register of one float, for RowTiles::for_each.
template <class X>
inline constexpr int stretch_of = sizeof(HeldType<X>) < sizeof(float) ? 2 : 1;

/// The rows of x that one block holds.
template <Matrix X>
class HeldRows {
 public:
  HeldRows(const X& x, const Index& first, const RowTiles& tiles)
      : first_(first), count_(rows_of(x)), height_(tiles.rows(columns_of(x))), width_(columns_of(x)) {
    for (auto [i, j] : Parallel(height_, width_)) x_(i, j) = x(first + i, j);
  }

  Value<float> operator()(const Index& i, const Index& j) const { return x_(i, j); }

  /// For each row, `finish` of the sum of `term(i, j)`.
  auto sums(const auto& term, const auto& finish) const {
    const auto terms = fragment_of<float>("terms", height_, width_);
    auto totals = fragment_of<float>("totals", height_);
    for (auto [i, j] : Parallel(height_, width_)) terms(i, j) = term(i, j);
    reduce_sum<1>(terms, totals);
    for (auto i : Parallel(height_)) totals(i) = finish(totals(i));
    return totals;
  }

  /// One over the root mean square of `term(i, j)`.
  auto inverse_rms(const auto& term, const Value<float>& epsilon) const {
    return sums([&](const Index& i, const Index& j) { return term(i, j) * term(i, j); },
                [&](const Value<float>& sum) { return rsqrt(sum / cast<float>(width_) + epsilon); });
  }

  auto peaks() const {
    auto largest = fragment_of<float>("peaks", height_);
    reduce_max<1>(x_, largest);
    return largest;
  }

  /// exp(x - peak) as a function. Computing it twice leaves room for twice the rows in registers.
  auto weights(const auto& peaks) const {
    return [this, peaks](const Index& i, const Index& j) {
      return fast_exp2((x_(i, j) - peaks(i)) * std::numbers::log2e_v<float>);
    };
  }

  void store_to(const auto& y, const auto& value) const {
    for (auto [i, j] : Parallel(height_, width_)) store(y, first_ + i, j, first_ + i < count_, value(i, j));
  }

 private:
  using Held = HeldType<X>;

  Index first_;
  Index count_;
  Index height_;
  Index width_;
  decltype(fragment_of<Held>("x", 1, 1)) x_ = fragment_of<Held>("x", height_, width_);
};

template <Matrix X, class Result>
void for_held_rows(const X& x, const Result& y, const RowTiles& tiles, SourceLocation where, const auto& body) {
  require_constant_row(columns_of(x), where);
  require_shape(y, rows_of(x), columns_of(x), where);
  tiles.for_each(
      rows_of(x), columns_of(x), [&](const Index& first) { body(HeldRows(x, first, tiles), first); }, stretch_of<X>);
}

template <Matrix X, TensorOfRank<1> Scales>
struct RmsNormalized {
  X source;
  Scales weights;
  Value<float> epsilon;
};

/// A row's factor is known only once all of it is read. So a kernel works on the rest, and multiplies at its end.
template <Matrix X>
const X& without_factors(const X& x) {
  return x;
}
template <class X, class Scales>
auto without_factors(const RmsNormalized<X, Scales>& x) {
  return with_prologue<float>(x.source, [x](const Index&, const Index& k, auto value) { return value * x.weights(k); });
}

template <Matrix X>
Value<float> factor_of(const X& /*x*/, const Index& /*row*/) {
  return 1;
}
template <class X, class Scales>
Value<float> factor_of(const RmsNormalized<X, Scales>& x, const Index& row) {
  const Index width = columns_of(x.source);
  const auto squares = fragment_of<float>("squares", width);
  for (auto k : Parallel(width)) squares(k) = x.source(row, k) * x.source(row, k);
  return rsqrt(reduce_sum(squares) / cast<float>(width) + x.epsilon);
}

}  // namespace detail

/// A matrix, or an rms_normalized one.
template <class X>
concept Rows = requires(const X& x) { detail::without_factors(x); };

/// rms_norm's result as an operand of gemv or quantize, which then need no launch for it.
template <Matrix X, TensorOfRank<1> Scales>
auto rms_normalized(const X& x, const Scales& weights, const Value<float>& epsilon,
                    SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(weights) == detail::columns_of(x), where}, "the weights must be as long as a row");
  return detail::RmsNormalized<X, Scales>{x, weights, epsilon};
}

/// y = x / sqrt(mean(x^2) + epsilon) * weights, for each row.
template <Matrix X, TensorOfRank<1> Scales, class Result>
void rms_norm(const X& x, const Scales& weights, const Value<float>& epsilon, const Result& y,
              const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(weights) == detail::columns_of(x), where}, "the weights must be as long as a row");
  detail::for_held_rows(x, y, tiles, where, [&](const auto& held, const Index&) {
    const auto factors = held.inverse_rms(held, epsilon);
    held.store_to(y, [&](const Index& i, const Index& j) { return held(i, j) * factors(i) * weights(j); });
  });
}

/// residual += x, in place, and y is the rms_norm of that.
template <Matrix X, TensorOfRank<2> Residual, TensorOfRank<1> Scales, class Result>
void add_rms_norm(const X& x, const Residual& residual, const Scales& weights, const Value<float>& epsilon,
                  const Result& y, const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  require({extent_of<0>(weights) == detail::columns_of(x), where}, "the weights must be as long as a row");
  detail::require_shape(x, extent_of<0>(residual), extent_of<1>(residual), where,
                        "x and the residual must have the same shape");
  const auto sum = with_prologue(residual, [&](const Index& i, const Index& j, auto old) { return old + x(i, j); });
  detail::for_held_rows(sum, y, tiles, where, [&](const auto& held, const Index&) {
    const auto factors = held.inverse_rms(held, epsilon);
    held.store_to(residual, held);
    held.store_to(y, [&](const Index& i, const Index& j) { return held(i, j) * factors(i) * weights(j); });
  });
}

/// y = (x - mean) / sqrt(variance + epsilon) * weights + biases, for each row.
template <Matrix X, TensorOfRank<1> Scales, TensorOfRank<1> Biases, class Result>
void layer_norm(const X& x, const Scales& weights, const Biases& biases, const Value<float>& epsilon, const Result& y,
                const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  const Index width = detail::columns_of(x);
  require({extent_of<0>(weights) == width && extent_of<0>(biases) == width, where},
          "the weights and the biases must be as long as a row");
  detail::for_held_rows(x, y, tiles, where, [&](const auto& held, const Index&) {
    const auto means = held.sums(held, [&](const Value<float>& sum) { return sum / cast<float>(width); });
    const auto centred = [&](const Index& i, const Index& j) { return held(i, j) - means(i); };
    const auto factors = held.inverse_rms(centred, epsilon);
    held.store_to(y,
                  [&](const Index& i, const Index& j) { return centred(i, j) * factors(i) * weights(j) + biases(j); });
  });
}

template <Matrix X, class Result>
void softmax(const X& x, const Result& y, const RowTiles& tiles = {}, SourceLocation where = SourceLocation::here()) {
  detail::for_held_rows(x, y, tiles, where, [&](const auto& held, const Index&) {
    const auto weight = held.weights(held.peaks());
    const auto factors = held.sums(weight, [](const Value<float>& sum) { return 1 / sum; });
    held.store_to(y, [&](const Index& i, const Index& j) { return weight(i, j) * factors(i); });
  });
}

/// losses(i) = -log(softmax(logits)(i, labels(i))). A label that is no column, such as -100, has a loss of 0.
template <Matrix X, TensorOfRank<1> Labels, TensorOfRank<1> Losses>
void cross_entropy(const X& logits, const Labels& labels, const Losses& losses, const RowTiles& tiles = {},
                   SourceLocation where = SourceLocation::here()) {
  const Index width = detail::columns_of(logits);
  detail::require_constant_row(width, where);
  require({extent_of<0>(labels) == detail::rows_of(logits) && extent_of<0>(losses) == extent_of<0>(labels), where},
          "each row must have a label and a loss");
  const auto of_rows = [&](const Index& first) {
    const detail::HeldRows held(logits, first, tiles);
    const auto peaks = held.peaks();
    const auto logs = held.sums(held.weights(peaks), [](const Value<float>& sum) { return log(sum); });
    for (auto i : Parallel(tiles.rows(width))) {
      const Index label = labels(first + i);
      losses(first + i) = select(label >= 0 && label < width, logs(i) + (peaks(i) - logits(first + i, label)), 0);
    }
  };
  tiles.for_each(detail::rows_of(logits), width, of_rows, detail::stretch_of<X>);
}

}  // namespace tile::kernels

// ---- tile/kernels/gemv.hpp
// The product of one row, or a few, with a matrix. It is bound by reading the weights, and uses no tensor cores.


namespace tile::kernels {
namespace detail {

/// How a block takes its lines of any matrix. A thread has the same run of columns of every line, so it reads x once
/// for them all.
struct PlainLines {
  Index depth;
  // Small blocks end a launch evenly. In a short line the runs are shorter, if whole warps then cover it exactly.
  Index lines = select(depth >= 2048, 2, select(depth > 1024, 4, 8));
  Index run = select(depth > 1024 || depth % 256 == 0, 8, select(depth % 128 == 0, 4, 2));
  Index steps = max(ceildiv(depth, select(depth >= 4096, 4096, 2048)), 1);
  Index workers = max(ceildiv(depth, steps* run * 32), 1) * 32;

  /// For each of the weights, a fragment with the dot products of `x(k)` and the lines from `first`. It also runs
  /// `other_work` once, where that delays the loads least.
  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first, const auto& other_work) const {
    const auto owner = [&](const Index& j, const Index& i) { return std::pair(i / run, j * run + i % run); };
    const auto all = transformed(weights, [&](const auto& matrix) {
      const auto totals = fragment_of<float>("sums", lines);
      clear(totals);
      return std::pair(matrix, totals);
    });
    for (auto step : Unroll(steps)) {
      const auto add = [&](const auto& matrix, const auto& totals) {
        const auto products = fragment_of<float>("products", lines, workers * run);
        annotate_layout(products, fragment_layout(owner));
        for (auto [j, i] : Parallel(lines, workers * run)) {
          const Index k = step * workers * run + i;
          products(j, i) = select(k < depth, cast<float>(matrix(first + j, k)) * x(k), 0);
        }
        reduce_sum<1>(products, totals, accumulate);
      };
      std::apply([&](const auto&... one) { (add(one.first, one.second), ...); }, all);
    }
    other_work();
    return transformed(all, [](const auto& one) { return one.second; });
  }
};

/// The packed matrix that has some weights' lines from `first`, and where it has them.
template <class Words, class Scales>
auto packed_lines(const MmaPacked<Words, Scales>& w, const Index& first) {
  return std::pair(w, first);
}
template <class Words, class Scales>
auto packed_lines(const HalfRows<MmaPacked<Words, Scales>>& w, const Index& first) {
  return std::pair(w.source, w.row_at(first));
}

template <class W>
concept HasPackedLines = requires(const W& w) { packed_lines(w, 0); };

/// The same as PlainLines for mma_packed weights, which are multiplied as integers: widening them would take longer
/// than reading them. A run is the columns of four words. For each, x is rounded to two signed bytes, times a power of
/// two.
struct PackedLines {
  static constexpr int most_lines = 16;
  static constexpr int sharers = 4;  // threads that have the same run, each in a quarter of the lines

  Index depth;
  Index bits;
  Index lines;
  Index run = 128 / bits;
  Index workers = select(depth > 8192, 256, 128);
  Index runs = workers / sharers;  // of a round
  Index rounds = ceildiv(depth, runs* run);
  Index held_rounds = min(rounds, 16384 / (runs * run));  // for which x is rounded at once

  /// Rounds the held runs of x, from column `first`. Each of the two digits lies as the weights' fields do, with a
  /// plane of words for each field of a byte.
  void round_runs(const auto& x, const Index& first, const auto& digits, const auto& units, const auto& totals) const {
    constexpr float rounder = 0x1.8p23F + 128;  // leaves an integer in the low bits, with its low byte unsigned
    const Index count = held_rounds * runs;
    const Index fields = run / 4;
    const auto terms = fragment_of<float>("terms", count, 4, fields);
    const auto of_words = fragment_of<float>("of_words", count, 4);
    const auto unit = fragment_of<float>("unit", count);
    annotate_layout(terms, fragment_layout([&](const Index& r, const Index& word, const Index& field) {
                      return std::pair(r % runs * 4 + word, r / runs * fields + field);
                    }));
    for (auto [r, word, field] : Parallel(count, 4, fields)) {
      const Index k = first + r * run + MmaOrder::column_of(word, field, bits);
      terms(r, word, field) = select(k < depth, x(k), 0);
    }
    reduce_absmax<2>(terms, of_words);
    reduce_max<1>(of_words, unit);
    // With this margin, the high digit has room for the low one's carry.
    for (auto r : Parallel(count))
      unit(r) = bit_cast<float>(bit_cast<uint32_t>(max(unit(r), 0x1p-100F) * 0x1.02p-14F) & 0x7f800000U);
    for (auto [r, word] : Parallel(count, 4)) {
      const Local<uint32_t, 2, 2> own{"own"};
      clear(own);
      of_words(r, word) = 0;
      for (auto field : Unroll(fields)) {
        const Value<float> rounded = terms(r, word, field) * fast_reciprocal(unit(r)) + rounder;
        const Index shift = MmaOrder::shift_of(MmaOrder::column_of(0, field, bits), bits);
        for (const unsigned digit : {0U, 1U})
          own(digit, shift % 8 / 4) |= (bit_cast<uint32_t>(rounded) >> (8 * digit) & 255U)
                                       << cast<uint32_t>(shift / 8 * 8);
        of_words(r, word) += rounded - rounder;
      }
      for (auto plane : Unroll(8 / bits)) {
        digits(0, plane, r, word) = cast<int32_t>(own(0, plane) ^ 0x80808080U);
        digits(1, plane, r, word) = cast<int32_t>(own(1, plane));
      }
    }
    copy(unit, units);
    reduce_sum<1>(of_words, totals);
  }

  /// Of a run's words and digits. Fields of 8 bits are taken as signed, and those of 4 are left 8 too large.
  Value<float> dot(const auto& word, const auto& digits, const Index& r) const {
    Var<int32_t> sum = 0;
    for (const int digit : {1, 0}) {
      sum *= 256;
      for (auto plane : Unroll(8 / bits)) {
        for (auto i : Unroll(4)) {
          const auto fields =
              select(bits == 4, word(i) >> cast<uint32_t>(4 * plane) & 0x0f0f0f0fU, word(i) ^ 0x80808080U);
          sum = dp4a(cast<int32_t>(fields), digits(digit, plane, r, i), sum);
        }
      }
    }
    return cast<float>(sum);
  }

  template <class... W>
  auto sums(const auto& x, const std::tuple<W...>& weights, const Index& first, const auto& other_work) const {
    const Index steps = runs / bits;  // of the order, in a round
    const auto digits = shared_of<int32_t>("digits", 2, 8 / bits, held_rounds * runs, 4);
    const auto units = shared_of<float>("units", held_rounds * runs);
    const auto totals = shared_of<float>("totals", held_rounds * runs);
    const auto all = transformed(weights, [&](const auto& w) {
      const auto partials = fragment_of<float>("partials", lines, runs);
      annotate_layout(partials, fragment_layout([](const Index& j, const Index& r) {
                        return std::pair((r / 4 * sharers + j % sharers) * 4 + r % 4, j / sharers);
                      }));
      clear(partials);
      return std::pair(packed_lines(w, first), partials);
    });
    other_work();
    for (auto round : Pipelined(rounds, stages(sizeof...(W) == 1 ? 3 : 2))) {
      // Inside the loop, so that the first weights are on their way meanwhile.
      If(round % held_rounds == 0, [&] { round_runs(x, round * runs * run, digits, units, totals); });
      const auto tiles = transformed(all, [&](const auto& one) {
        const auto& [w, line] = one.first;
        using Scale = typename decltype(w.scales)::ElementT;
        const auto words = shared_of<uint32_t>("words", steps, lines, 4 * bits);
        const auto scales = shared_of<Scale>("scales", steps, MmaOrder::step / w.group, w.parts(), lines);
        copy(w.words(round * steps, line, 0), words, evict_first);
        copy(w.scales(round * steps, 0, 0, line), scales);
        return std::tuple(words, scales, one.second, w.group);
      });
      const auto add = [&](const auto& words, const auto& scales, const auto& partials, const Index& group) {
        for (auto at : Parallel(lines, runs)) {
          const Index j = at[0];
          const Index r = at[1];
          const Index held = round % held_rounds * runs + r;
          const auto part = [&](int which) -> Value<float> {
            return scales(r / bits, r % bits * run / group, which, j);
          };
          const auto word = [&](const Index& i) -> Value<uint32_t> { return words(r / bits, j, r % bits * 4 + i); };
          // A product with 0 keeps a NaN of x.
          Var<float> sum = (dot(word, digits, held) - totals(held) * select(bits == 4, 8.0F, 0.0F)) * part(0);
          If(extent_of<2>(scales) > 1, [&] { sum -= totals(held) * part(1); });
          partials(j, r) += sum * units(held);
        }
      };
      std::apply([&](const auto&... one) { (std::apply(add, one), ...); }, tiles);
    }
    return transformed(all, [&](const auto& one) {
      auto sums = fragment_of<float>("sums", lines);
      reduce_sum<1>(one.second, sums);
      return sums;
    });
  }
};

template <class... W>
auto lines_for(const std::tuple<W...>& weights, SourceLocation where) {
  const auto& first = std::get<0>(weights);
  if constexpr ((HasPackedLines<W> && ...)) {
    const Index bits = packed_lines(first, 0).first.bits();
    const auto check = [&](const auto& w) {
      const auto packed = packed_lines(w, 0).first;
      require({packed.bits() == bits && packed.group * bits >= 128, where},
              "gemv needs packed weights to have the same bits, in groups of 16 bytes or more. Use linear");
      if constexpr (requires { w.half; })
        require({w.half % PackedLines::most_lines == 0, where},
                "gemv needs row_halves of packed weights in multiples of 32 rows");
    };
    std::apply([&](const auto&... w) { (check(w), ...); }, weights);
    // Several short matrices would leave multiprocessors idle.
    constexpr int most = PackedLines::most_lines;
    const bool may_halve = sizeof...(W) > 1 && !tile::detail::recorder().uses_dynamic_extent(first.rows.expr());
    const Index lines = may_halve ? Index(select(first.rows < 8192, most / 2, most)) : Index(most);
    return PackedLines{first.columns, bits, lines};
  } else {
    return PlainLines{columns_of(first)};
  }
}

}  // namespace detail

/// linear for so few rows that each may read all the weights. x may be rms_normalized.
template <Rows X, Weights W, class Result>
void gemv(const X& x, const W& w, const Result& y, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(w);
  const auto terms = without_factors(x);
  require_product(terms, weights, y, where);
  require_constant_row(columns_of(std::get<0>(weights)), where);
  const auto plan = lines_for(weights, where);
  const Index columns = rows_of(std::get<0>(weights));
  for (auto block : Kernel(ceildiv(columns, plan.lines), rows_of(terms), threads(plan.workers), dependent_launch)) {
    const Index first = block[0] * plan.lines;
    const Index m = block[1];
    const auto term = [&](const Index& k) { return cast<float>(terms(m, k)); };
    Var<float> factor = 1;
    const auto sums = plan.sums(term, weights, first, [&] { factor = factor_of(x, m); });
    for (auto j : Parallel(plan.lines))
      std::apply([&](const auto&... one) { store(y, m, first + j, first + j < columns, one(j) * factor...); }, sums);
  }
}

template <Rows X, Weights W, class Result>
  requires(!Matrix<X>)
void linear(const X& /*x*/, const W& /*w*/, const Result& /*y*/) {
  static_assert(Matrix<X>, "tile: rms_normalized is for gemv and quantize. Before linear, call rms_norm");
}

}  // namespace tile::kernels

// ---- tile/kernels/integer_gemm.hpp
// Products of activations that were rounded to bytes with lane_packed weights. A group's dot product is then one of
// integers, of which a CPU makes four times as many at once as of floats.

#include <array>
#include <deque>


namespace tile::kernels {
namespace detail {

inline constexpr int byte_group = 32;
inline constexpr int half_panel = LaneOrder::panel / 2;

/// A register tile: `height` rows of `quads`, `scales` and `sums` times one panel of the weights. An iteration has one
/// column from each half of the panel, so a row's word serves two vectors.
void multiply_panel(const auto& quads, const auto& scales, const auto& sums, const auto& w, const Index& panel,
                    int height, const auto& target) {
  constexpr uint32_t nibbles = 0x0f0f0f0f;
  constexpr uint32_t signs = 0x80808080;
  const Index words = w.group * w.bits() / 32;  // of a group
  const auto for_sums = [&](const auto& body) {
    for (int i = 0; i < 2 * height; ++i) body(i, i / 2, i % 2);
  };
  const auto add_group = [&](const Index& g, const Index& j, std::deque<Var<float>>& totals) {
    std::deque<Var<int32_t>> dots;
    for_sums([&](auto...) { dots.emplace_back(0); });
    for (auto step : Serial(words)) {
      const Index word = g * words + step;
      const std::array<Value<uint32_t>, 2> fields{w.words(panel, word, j), w.words(panel, word, half_panel + j)};
      const auto add = [&](const Index& quad, const auto& bytes_of) {
        for_sums([&](int i, int row, int side) {
          dots[i] = dp4a(quads(row, quad), cast<int32_t>(bytes_of(fields[side])), dots[i]);
        });
      };
      const auto add_nibbles = [&] {
        add(2 * word, [&](const auto& both) { return both & nibbles; });
        add(2 * word + 1, [&](const auto& both) { return both >> 4U & nibbles; });
      };
      If(w.bits() == 4, add_nibbles, [&] { add(word, [&](const auto& bytes) { return bytes ^ signs; }); });
    }
    // Nibbles were taken 8 too large, which is one more offset.
    for_sums([&](int i, int row, int side) {
      const Value<float> scale = w.scales(panel, g, 0, side * half_panel + j);
      const Value<float> stored = w.scales(panel, g, 1, side * half_panel + j);
      const auto offset = select(w.bits() == 4, select(w.parts() > 1, 8 * scale + stored, 8 * scale), stored);
      const Index own = g * w.group / byte_group;
      totals[i] += cast<float>(dots[i]) * (scale * scales(row, own));
      If(w.bits() == 4 || w.parts() > 1, [&] { totals[i] -= offset * sums(row, own); });
    });
  };
  const auto with_totals = [&](const Index& j, const auto& start, const auto& body) {
    std::deque<Var<float>> totals;
    for_sums([&](int /*i*/, int row, int side) { totals.emplace_back(start(row, side * half_panel + j)); });
    body(totals);
    for_sums([&](int i, int row, int side) { target(row, side * half_panel + j) = totals[i]; });
  };
  if (height == 1) {
    // One row waits for memory. Vectors that are narrower than half a panel must not each make a pass over it, and
    // a core fetches several long runs at once faster than one.
    constexpr int shortest_run = 128;  // words of each row
    const Index groups = w.columns / w.group;
    const Index runs = select(groups % 4 == 0 && groups * words >= 4 * shortest_run, 4, 1);
    clear(target);
    for (auto g : Serial(groups / runs)) {
      for (auto run : Serial(runs)) {
        for (auto j : Parallel(half_panel))
          with_totals(j, target, [&](auto& totals) { add_group(run * (groups / runs) + g, j, totals); });
      }
    }
    return;
  }
  for (auto j : Parallel(half_panel)) {
    with_totals(
        j, [](auto...) { return 0; },
        [&](auto& totals) {
          for (auto g : Serial(w.columns / w.group)) add_group(g, j, totals);
        });
  }
}

}  // namespace detail

/// linear, where x is what quantize gave for groups of 32, and w is lane_packed, or a std::tuple of such.
template <TensorOfRank<2> Q, TensorOfRank<2> Scales, TensorOfRank<2> Sums, Weights W, class Result>
  requires std::same_as<typename Q::ElementT, int8_t>
void integer_linear(const Q& q, const Scales& scales, const Sums& sums, const W& w, const Result& y,
                    SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  constexpr int tile_rows = 4;
  constexpr int block_rows = 128;  // whose bytes stay in the second-level cache from panel to panel
  const auto weights = as_tuple(w);
  const Index rows = extent_of<0>(q);
  const Index columns = rows_of(std::get<0>(weights));
  require_product(q, weights, y, where);
  require_shape(scales, rows, extent_of<1>(q) / byte_group, where, "the scales must be [M, K / 32]");
  require_shape(sums, rows, extent_of<1>(q) / byte_group, where, "the sums must be [M, K / 32]");
  const auto multiply = [&](const Index& panel, const Index& first, int height) {
    const auto quads = load_tile<int32_t>("quads", view<int32_t>(q), first, 0, height, extent_of<1>(q) / 4);
    const auto own_scales = load_tile<float>("scales", scales, first, 0, height, extent_of<1>(scales));
    const auto own_sums = load_tile<float>("sums", sums, first, 0, height, extent_of<1>(sums));
    const auto tiles = transformed(weights, [&](const auto& matrix) {
      auto target = shared_of<float>("products", height, LaneOrder::panel);
      multiply_panel(quads, own_scales, own_sums, matrix, panel, height, target);
      return target;
    });
    store_tile(y, rows, columns, first, panel * LaneOrder::panel, tiles);
  };
  for (auto block : Kernel(ceildiv(columns, LaneOrder::panel), ceildiv(rows, block_rows), threads(32))) {
    const auto in_tiles = [&] {
      for (auto first : Serial(block[1] * block_rows, min((block[1] + 1) * block_rows, rows), tile_rows))
        multiply(block[0], first, tile_rows);
    };
    If(
        rows == 1, [&] { multiply(block[0], 0, 1); }, in_tiles);
  }
}

}  // namespace tile::kernels

// ---- tile/kernels/quantize.hpp
// Rounds rows to 8 or 4 bits, with a scale for each group of their elements.


namespace tile::kernels {
namespace detail {

template <class T>
constexpr float largest_of() {
  if constexpr (std::same_as<T, int8_t>) return 127;
  if constexpr (std::same_as<T, int4_t>) return 7;
  if constexpr (std::same_as<T, float8_e4m3>) return 448;
  if constexpr (std::same_as<T, float8_e5m2>) return 57344;
  if constexpr (std::same_as<T, float4_e2m1>) return 6;
  return 0;
}

/// The scale that takes `peak` to the top of Q's range, as an S holds it. A power of two is the OCP's microscaling
/// formats': it takes the peak to the top binade, where it may saturate.
template <class Q, class S>
Value<float> scale_for(const Value<float>& peak) {
  const auto binade = [](const Value<float>& x) { return bit_cast<float>(bit_cast<uint32_t>(x) & 0x7f800000U); };
  if constexpr (std::same_as<S, float8_e8m0>) return cast<S>(binade(peak) / binade(largest_of<Q>()));
  return cast<S>(peak / largest_of<Q>());
}

template <Rows X, class Q, class Scales, class Sums>
void quantize_rows(const X& x, const Q& q, const Scales& scales, const Sums& sums, SourceLocation where) {
  using Code = typename Q::ElementT;
  constexpr float largest = largest_of<Code>();
  static_assert(largest > 0, "tile: quantize gives int8_t, int4_t or floats of 8 or 4 bits. Convert with evaluate");
  static_assert(!is_integer<typename Scales::ElementT>, "tile: scales are floats. For bytes of e8m0, take a view");
  const auto terms = without_factors(x);
  const Index width = columns_of(terms);
  const Index groups = extent_of<1>(scales);
  const Index size = width / groups;
  require_constant_row(width, where);
  require_shape(q, rows_of(terms), width, where);
  require({extent_of<0>(scales) == rows_of(terms) && size * groups == width, where},
          "the scales must have x's rows, and a number of groups that divides its columns");
  const Index parts = min(ceildiv(width, 32 * 1024), 8);
  const Index workers = min(ceildiv(width, 1024 * parts) * 32, 1024);
  for (auto m : Kernel(rows_of(terms), threads(workers), spread(parts), dependent_launch)) {
    const auto values = fragment_of<float>("values", groups, size);
    const auto steps = fragment_of<float>("steps", groups);
    const auto inverses = fragment_of<float>("inverses", groups);
    const Value<float> factor = factor_of(x, m);
    for (auto [g, k] : Parallel(groups, size)) values(g, k) = terms(m, g * size + k) * factor;
    reduce_absmax<1>(values, steps);
    for (auto g : Parallel(groups)) {
      steps(g) = scale_for<Code, typename Scales::ElementT>(steps(g));
      inverses(g) = select(steps(g) > 0x1p-128F, 1 / steps(g), 0);
      scales(m, g) = steps(g);
    }
    for (auto [g, k] : Parallel(groups, size)) {
      const auto scaled = values(g, k) * inverses(g);
      values(g, k) = is_integer<Code> ? Value<float>(clamp(rint(scaled), -largest, largest)) : scaled;
      q(m, g * size + k) = values(g, k);
    }
    if constexpr (TensorOfRank<Sums, 2>) {
      reduce_sum<1>(values, inverses);
      for (auto g : Parallel(groups)) sums(m, g) = inverses(g) * steps(g);
    }
  }
}

}  // namespace detail

/// x is about q * scales, for q of [M, K] and scales of [M, groups]. q is int8_t, int4_t or a float of 8 or 4 bits.
/// With float8_e8m0 scales for each 32, it is MXFP8 or MXFP4. x may be rms_normalized.
template <Rows X, TensorOfRank<2> Q, TensorOfRank<2> Scales>
void quantize(const X& x, const Q& q, const Scales& scales, SourceLocation where = SourceLocation::here()) {
  detail::quantize_rows(x, q, scales, std::ignore, where);
}

/// The same to int8_t, with the sum of each group of q * scales, as integer_linear takes it.
template <Rows X, TensorOfRank<2> Q, TensorOfRank<2> Scales, TensorOfRank<2> Sums>
  requires std::same_as<typename Q::ElementT, int8_t>
void quantize(const X& x, const Q& q, const Scales& scales, const Sums& sums,
              SourceLocation where = SourceLocation::here()) {
  detail::require_shape(sums, extent_of<0>(scales), extent_of<1>(scales), where);
  detail::quantize_rows(x, q, scales, sums, where);
}

}  // namespace tile::kernels

// ---- tile/kernels/rope.hpp
// Rotary position embeddings, alone and as keys and values join a paged cache.


namespace tile::kernels {

/// Which two elements of a head turn together: i and i + pairs, as in transformers, or 2i and 2i + 1, as in GGUF.
enum class RopeStyle : uint8_t { Halves, Neighbours };

/// Fills a table of [positions, 2, pairs] with the cosine and the sine of each position times `frequency(pair)`, which
/// is a tensor or a lambda.
template <std::invocable<Index> Frequency, TensorOfRank<3> Table>
void rope_table(const Frequency& frequency, const Table& table, SourceLocation where = SourceLocation::here()) {
  constexpr int lines = 16;
  require({extent_of<1>(table) == 2, where}, "the table must be [positions, 2, pairs]");
  for (auto block : Kernel(ceildiv(extent_of<0>(table), lines))) {
    for (auto [i, pair] : Parallel(lines, extent_of<2>(table))) {
      const Index position = block * lines + i;
      const auto angle = cast<float>(position) * frequency(pair);
      table(position, 0, pair) = cos(angle);
      table(position, 1, pair) = sin(angle);
    }
  }
}

/// One pair, turned by the table's angle.
template <TensorOfRank<3> Table>
std::pair<Value<float>, Value<float>> rotated(const Value<float>& first, const Value<float>& second, const Table& table,
                                              const Index& position, const Index& pair) {
  const Value<float> cosine = table(position, 0, pair);
  const Value<float> sine = table(position, 1, pair);
  return {first * cosine - second * sine, first * sine + second * cosine};
}

namespace detail {

/// The start of each head of `source`, [heads, dim], turned into `target`.
void rotate_heads(const auto& source, const auto& target, const auto& table, const Index& position, RopeStyle style) {
  const Index pairs = extent_of<2>(table);
  for (auto [head, pair] : Parallel(extent_of<0>(source), pairs)) {
    const Index one = style == RopeStyle::Halves ? pair : 2 * pair;
    const Index other = style == RopeStyle::Halves ? pair + pairs : 2 * pair + 1;
    const auto [first, second] = rotated(source(head, one), source(head, other), table, position, pair);
    target(head, one) = first;
    target(head, other) = second;
  }
}

void require_rope(const auto& x, const auto& positions, const auto& table, SourceLocation where) {
  require({extent_of<0>(x) == extent_of<0>(positions), where}, "each token must have a position");
  require({extent_of<1>(table) == 2 && 2 * extent_of<2>(table) <= extent_of<2>(x), where},
          "the table must be [positions, 2, pairs], with at most dim / 2 pairs");
}

}  // namespace detail

/// Turns x, [tokens, heads, dim], in place. Elements beyond twice the table's pairs stay as they are.
template <TensorOfRank<3> X, TensorOfRank<1> Positions, TensorOfRank<3> Table>
void rope(const X& x, const Positions& positions, const Table& table, RopeStyle style = RopeStyle::Halves,
          SourceLocation where = SourceLocation::here()) {
  detail::require_rope(x, positions, table, where);
  for (auto token : Kernel(extent_of<0>(x), dependent_launch))
    detail::rotate_heads(x(token, All, All), x(token, All, All), table, positions(token), style);
}

/// Turns q in place, and puts the turned k and v in caches of [pages, page, kv_heads, dim]. A token goes to row
/// slot % page of page slot / page, or with a negative slot nowhere.
template <TensorOfRank<3> Q, TensorOfRank<3> K, TensorOfRank<3> V, TensorOfRank<1> Positions, TensorOfRank<3> Table,
          TensorOfRank<1> Slots, TensorOfRank<4> Keys, TensorOfRank<4> Values>
void rope_append(const Q& q, const K& k, const V& v, const Positions& positions, const Table& table, const Slots& slots,
                 const Keys& keys, const Values& values, RopeStyle style = RopeStyle::Halves,
                 SourceLocation where = SourceLocation::here()) {
  const Index page = extent_of<1>(keys);
  const Index turned = 2 * extent_of<2>(table);
  detail::require_rope(q, positions, table, where);
  detail::require_rope(k, positions, table, where);
  require({extent_of<0>(v) == extent_of<0>(k) && extent_of<0>(slots) == extent_of<0>(k), where},
          "k, v and the slots must have the same tokens");
  require({extent_of<2>(keys) == extent_of<1>(k) && extent_of<3>(keys) == extent_of<2>(k), where},
          "the keys' cache must have k's heads and dim");
  require({extent_of<2>(values) == extent_of<1>(v) && extent_of<3>(values) == extent_of<2>(v), where},
          "the values' cache must have v's heads and dim");
  require({extent_of<0>(values) == extent_of<0>(keys) && extent_of<1>(values) == page, where},
          "both caches must have the same pages");
  for (auto token : Kernel(extent_of<0>(q), dependent_launch)) {
    const Index slot = slots(token);
    const auto key = keys(floordiv(slot, page), floormod(slot, page), All, All);
    detail::rotate_heads(q(token, All, All), q(token, All, All), table, positions(token), style);
    detail::rotate_heads(k(token, All, All), key, table, positions(token), style);
    for (auto [head, i] : Parallel(extent_of<1>(k), extent_of<2>(k) - turned))
      key(head, turned + i) = k(token, head, turned + i);
    copy(v(token, All, All), values(floordiv(slot, page), floormod(slot, page), All, All));
  }
}

}  // namespace tile::kernels

// ---- tile/kernels/sampling.hpp
// Draws a token from each row of logits. Nothing is sorted: a row stays in registers, and top-k and top-p each search
// for the least value that they keep, one bit at a time.


namespace tile::kernels {

/// As in transformers, the temperature comes first, then top-k, and then top-p of what is left. Tokens that tie with
/// the last one kept are kept too.
struct Sampling {
  Value<float> temperature = 0;  // 0 takes the first of the likeliest tokens
  Index top_k = 0;               // 0 keeps all
  Value<float> top_p = 1;
  Value<uint64_t> seed = 0;
  Value<uint64_t> step = 0;  // draws that differ in it, or in their row, are independent
};

namespace detail {

/// A fragment of `term(j)`.
template <class T>
auto terms_of(const Index& count, const auto& term) {
  auto terms = fragment_of<T>("terms", count);
  for (auto j : Parallel(count)) terms(j) = term(j);
  return terms;
}

/// The largest value such that the weights of the elements that reach it add up to `wanted`.
Value<float> threshold(const auto& x, const auto& weight, const Value<float>& wanted) {
  constexpr uint32_t sign = 0x80000000;
  // Keys are in the order of their floats.
  const auto float_of = [&](const Value<uint32_t>& key) {
    return bit_cast<float>(select(key >= sign, key ^ sign, ~key));
  };
  Var<uint32_t> key = 0;
  for (auto bit : Serial(32)) {
    const Value<uint32_t> trial = key | sign >> cast<uint32_t>(bit);
    const Value<float> least = float_of(trial);
    const auto kept =
        terms_of<float>(extent_of<0>(x), [&](const Index& j) { return select(x(j) >= least, weight(j), 0.0F); });
    key = select(reduce_sum(kept) >= wanted, trial, key);
  }
  return max(float_of(key), -infinity<float>);
}

/// Turns logits into scores, of which each is the largest with its token's probability.
void add_chance(const auto& x, const Value<float>& peak, const Sampling& options, const Index& row) {
  const Index count = extent_of<0>(x);
  const auto drop_below = [&](const Value<float>& least, float dropped) {
    for (auto j : Parallel(count)) x(j) = select(x(j) >= least, x(j), dropped);
  };
  If(options.top_k > 0 && options.top_k < count, [&] {
    drop_below(threshold(
                   x, [](const Index&) { return 1.0F; }, options.top_k),
               -infinity<float>);
  });
  for (auto j : Parallel(count)) x(j) = select(x(j) > -infinity<float>, exp((x(j) - peak) / options.temperature), 0);
  // The likeliest token has a weight of 1, and always stays.
  If(options.top_p < 1, [&] { drop_below(threshold(x, x, max(options.top_p * reduce_sum(x), 1)), 0); });
  // The exponential race: a token arrives after a random time, at the rate of its weight, and the first wins.
  for (auto j : Parallel(count))
    x(j) /= -log(max(random_uniform(options.seed, row * count + j, options.step), 0x1p-25F));
}

}  // namespace detail

/// tokens(i) is drawn from row i of the logits. `options` is a Sampling, or a lambda that gives one for a row. A NaN
/// counts as minus infinity.
template <Matrix Logits, TensorOfRank<1> Tokens, class Options = Sampling>
void sample(const Logits& logits, const Tokens& tokens, const Options& options = {},
            SourceLocation where = SourceLocation::here()) {
  const Index count = detail::columns_of(logits);
  detail::require_constant_row(count, where);
  const Index parts = min(ceildiv(count, 8192), 8);
  const Index warps = min(ceildiv(count, parts * 32 * 32 * 4) * 4, 32);  // with up to 32 elements in a thread
  require({extent_of<0>(tokens) == detail::rows_of(logits), where}, "each row of the logits must have a token");
  using Token = typename Tokens::ElementT;
  static_assert(std::integral<Token> && sizeof(Token) >= 4,
                "tile: a token may not fit that type. Use int32_t or int64_t");
  for (auto row : Kernel(detail::rows_of(logits), threads(32 * warps), spread(parts), dependent_launch)) {
    const Sampling own = [&] {
      if constexpr (std::invocable<Options, Index>) {
        return options(row);
      } else {
        return options;
      }
    }();
    const auto x =
        detail::terms_of<float>(count, [&](const Index& j) { return max(logits(row, j), -infinity<float>); });
    Var<float> peak = reduce_max(x);
    If(own.temperature > 0 && isfinite(peak), [&] {
      detail::add_chance(x, peak, own, row);
      peak = reduce_max(x);
    });
    const Value<float> best = peak;
    tokens(row) =
        reduce_min(detail::terms_of<int32_t>(count, [&](const Index& j) { return select(x(j) == best, j, count); }));
  }
}

}  // namespace tile::kernels

// ---- tile/kernels.hpp
// Ready-made kernels, written in the language alone. Each is a function to call in a TILE_KERNEL's body.
