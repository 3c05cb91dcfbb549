// What a caller says about attention: how scores are changed, which keys a query sees, and how the work is cut up.
#pragma once

#include <functional>
#include <optional>

#include "tile/kernels/attention/score.hpp"
#include "tile/kernels/operands.hpp"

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
