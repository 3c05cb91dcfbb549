// The library's gradients of attention against a float64 reference.
#include "attention_variants.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::attending;
using kernels::WithGradient;

namespace {

/// Every operation of a Score. It is NaN for a key after the query, which only the causal mask hides.
struct Arithmetic {
  static AttentionOptions options() {
    const auto score = [](const Score& x, const ScoreIndex& at) {
      const Score wave = x.through([](const Value<float>& y) { return std::pair(sin(y), cos(y)); });
      const Score smooth = log(1 + exp(x)) * rsqrt(cast<float>(at.distance) + 0.5F) - x * x / (4 + abs(x));
      return select(at.key % 2 == 0, -wave + smooth, max(min(x, 0.75F), 0.25F * x));
    };
    return {.causal = true, .score = score};
  }
  static void apply_to(auto& p) {
    p.causal = true;
    p.score = [](double x, const ScorePlace& at) {
      const double smooth =
          std::log(1 + std::exp(x)) / std::sqrt(static_cast<double>(at.distance) + 0.5) - x * x / (4 + std::abs(x));
      return at.key % 2 == 0 ? smooth - std::sin(x) : std::max(std::min(x, 0.75), 0.25 * x);
    };
  }
};

/// Blocks of 32 queries by 64 keys, as on a chessboard.
struct Filtered {
  static AttentionOptions options() {
    return {
        .filter = {{32, 64, [](const kernels::BlockIndex& at) { return (at.queries + at.keys + at.head) % 2 == 0; }}}};
  }
  static void apply_to(auto& p) {
    p.mask = [](const ScorePlace& at) { return (at.query / 32 + at.key / 64 + at.head) % 2 == 0; };
  }
};

template <class T, auto width>
using Asking = Tensor<T, batch, queries, heads, width>;
template <class T, auto width>
using Asked = Tensor<T, batch, keys, kv_heads, width>;

template <class Variant, class T>
void even(Asking<T, dim> Q, Asked<T, dim> K, Asked<T, value_dim> V, Asking<T, value_dim> O, Asking<T, value_dim> dO,
          Tensor<float, batch, queries, heads> LogSums, Asking<T, dim> dQ, Asked<T, dim> dK, Asked<T, value_dim> dV,
          Lists lists, kernels::GradientRows<batch, queries, heads> rows,
          kernels::GradientSums<batch, queries, heads, dim> sums) {
  const AttentionOptions options = options_of<Variant>(lists);
  if (options.blocks) kernels::find_blocks(*options.blocks, queries, keys, options);
  kernels::attention_gradients(WithGradient(Q, dQ), WithGradient(K, dK), WithGradient(V, dV), WithGradient(O, dO),
                               LogSums, rows, sums, options);
}

template <auto width>
using AllQueries = Tensor<bfloat16, queries, heads, width>;
template <auto width>
using AllKeys = Tensor<bfloat16, keys, kv_heads, width>;

template <class Variant>
void ragged(AllQueries<dim> Q, AllKeys<dim> K, AllKeys<value_dim> V, AllQueries<value_dim> O, AllQueries<value_dim> dO,
            Tensor<float, queries, heads> LogSums, AllQueries<dim> dQ, AllKeys<dim> dK, AllKeys<value_dim> dV,
            Lists lists, Starts QueryStarts, Starts KeyStarts, kernels::GradientRows<1, queries, heads, bounds> rows,
            kernels::GradientSums<1, queries, heads, dim, bounds> sums) {
  AttentionOptions options = options_of<Variant>(lists);
  options.queries.emplace(QueryStarts, 20);
  options.keys.emplace(KeyStarts, 20);
  if (options.blocks) kernels::find_blocks(*options.blocks, *options.queries, *options.keys, options);
  kernels::attention_gradients(WithGradient(Q, dQ), WithGradient(K, dK), WithGradient(V, dV), WithGradient(O, dO),
                               LogSums, rows, sums, options);
}

Arguments gradient_tiles(int64_t query_rows, int64_t key_rows) {
  return Arguments::of(set<"gradient_queries">(query_rows), set<"gradient_keys">(key_rows));
}

template <class Variant, bool is_ragged = false, class T>
void check_gradients(AttentionProblem<T> p, const Arguments& tiles) {
  Variant::apply_to(p);
  const auto forward = p.forward();
  const auto o = array_of<T>(forward.o.shape(), [&](int64_t i) { return forward.o[i]; });
  const auto log_sums =
      array_of<float>(forward.log_sums.shape(), [&](int64_t i) { return std::max(forward.log_sums[i], -1e29); });
  const auto d_out = normal<T>(o.shape(), 4);
  const auto expected = p.gradients(o, d_out);
  on_every_way([&](const Way& way) {
    std::array got{filled<T>(p.q.shape(), NAN), filled<T>(p.k.shape(), NAN), filled<T>(p.v.shape(), NAN)};
    auto lists = lists_for(p);
    Arguments arguments;
    for (const View& view : {std::as_const(p.q).view(), p.k.view(), p.v.view(), o.view(), d_out.view(), log_sums.view(),
                             got[0].view(), got[1].view(), got[2].view()})
      arguments.add(is_ragged ? view : p.batched(view));
    const Arguments constants =
        std::same_as<Variant, Plain> || std::same_as<Variant, Flexible> || std::same_as<Variant, Documents>
            ? band_of(p)
            : Arguments();
    if constexpr (is_ragged) {
      run(way, kernel_from(ragged<Variant>), arguments, lists, p.query_starts, p.key_starts, constants, tiles);
    } else {
      run(way, kernel_from(even<Variant, T>), arguments, lists, constants, tiles);
    }
    for (size_t which = 0; which < got.size(); ++which) {
      INFO("gradient " << which);
      check_attended(got[which], expected[which]);
    }
  });
}

}  // namespace

TEST_CASE("attention's gradients take unequal lengths and head sizes, with the compiler's tiles", "[ways]") {
  check_gradients<Plain>(Problem{.queries = {21, 21}, .keys = {40, 40}, .value_dim = 32, .causal = true}, {});
}

TEST_CASE("attention's gradients take heads that need two warps for each 16 keys", "[ways]") {
  check_gradients<Plain>(Problem{.queries = {10}, .keys = {18}, .heads = 1, .dim = 192, .value_dim = 128},
                         gradient_tiles(16, 16));
}

TEST_CASE("attention's gradients follow a window, where some queries see nothing", "[ways]") {
  check_gradients<Plain>(Problem{.queries = {140}, .keys = {90}, .heads = 1, .causal = true, .window = 34},
                         gradient_tiles(32, 64));
}

TEST_CASE("attention's gradients go through each operation of the user's score", "[ways]") {
  check_gradients<Arithmetic>(AttentionProblem<float>{.queries = {20}, .keys = {27}, .heads = 1},
                              gradient_tiles(16, 16));
}

TEST_CASE("attention's gradients take ragged batches, with the user's score and mask", "[ways]") {
  check_gradients<Flexible, true>(Problem{.queries = {5, 0, 40, 9}, .keys = {33, 4, 70, 0}}, gradient_tiles(32, 64));
}

TEST_CASE("attention's gradients skip what the lists or a filter leave out", "[ways]") {
  check_gradients<Documents, true>(Problem{.queries = {70, 10}, .keys = {130, 20}}, gradient_tiles(32, 64));
  check_gradients<Filtered>(Problem{.queries = {40}, .keys = {70}}, gradient_tiles(32, 64));
}
