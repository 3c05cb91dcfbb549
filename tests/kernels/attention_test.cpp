// The library's forward attention against a float64 reference.
#include "attention_variants.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::attending;

namespace {

template <class Variant, class T = bfloat16>
void even(Tensor<T, batch, queries, heads, dim> Q, Tensor<T, batch, keys, kv_heads, dim> K,
          Tensor<T, batch, keys, kv_heads, value_dim> V, Tensor<T, batch, queries, heads, value_dim> O,
          Tensor<float, batch, queries, heads> LogSums, Lists lists) {
  const AttentionOptions options = options_of<Variant>(lists);
  if (options.blocks) kernels::find_blocks(*options.blocks, queries, keys, options);
  kernels::attention(Q, K, V, O, LogSums, options);
}

template <class Variant>
void ragged(Tensor<bfloat16, queries, heads, dim> Q, Tensor<bfloat16, keys, kv_heads, dim> K,
            Tensor<bfloat16, keys, kv_heads, value_dim> V, Tensor<bfloat16, queries, heads, value_dim> O,
            Tensor<float, queries, heads> LogSums, Lists lists, Starts QueryStarts, Starts KeyStarts,
            Scalar<int32_t> longest) {
  AttentionOptions options = options_of<Variant>(lists);
  options.queries.emplace(QueryStarts, longest);
  options.keys.emplace(KeyStarts, longest);
  if (options.blocks) kernels::find_blocks(*options.blocks, *options.queries, *options.keys, options);
  kernels::attention(Q, K, V, O, LogSums, options);
}

/// Hides keys by adding to their scores, as models that pad on the left do.
struct Biased {
  static AttentionOptions options() {
    return {.causal = causal, .window = reach, .score = [](const Score& x, const ScoreIndex& at) {
              return x + select(at.key < 16, -infinity<float>, select(at.key < 40, -1.234e20F, 0.0F));
            }};
  }
  static void apply_to(Problem& p) {
    p.mask = [](const ScorePlace& at) { return at.key >= 40; };
  }
};

/// Two heads of Q, then one of K and one of V, each with its rows together.
void fused(StridedTensor<bfloat16, Shape<1, 20, 4, 16>, Strides<1280, 16, 320, 1>> X,
           Tensor<bfloat16, 1, 20, 2, 16> O) {
  kernels::attention(window<2>(X, 0, 2), window<2>(X, 2, 1), window<2>(X, 3, 1), O);
}

using Table = Tensor<int32_t, batch, pages_each>;
template <auto width, class T = bfloat16>
using Cache = Tensor<T, pages, page, kv_heads, width>;

template <class Variant>
void prefill(Tensor<bfloat16, queries, heads, dim> Q, Cache<dim> K, Cache<value_dim> V, Table table,
             Tensor<int32_t, batch> lengths, Tensor<bfloat16, queries, heads, value_dim> O, Lists lists,
             Starts starts) {
  AttentionOptions options = options_of<Variant>(lists);
  options.queries.emplace(starts, 64);
  if (options.blocks) kernels::find_blocks(*options.blocks, *options.queries, lengths, options);
  kernels::paged_attention(Q, K, V, table, lengths, O, options);
}

template <class Variant, class Stored = bfloat16>
void decode(Tensor<bfloat16, batch, heads, dim> Q, Cache<dim, Stored> K, Cache<value_dim, Stored> V, Table table,
            Tensor<int32_t, batch> lengths, Tensor<bfloat16, batch, heads, value_dim> O,
            kernels::DecodeParts<batch, heads, value_dim> parts, kernels::DecodeLogSums<batch, heads> log_sums) {
  kernels::decode_attention(Q, K, V, table, lengths, O, parts, log_sums, Variant::options());
}

void check_log_sums(Array<float>& actual, const Array<double>& expected) {
  for (float& sum : actual) sum = sum < -1e20F ? -INFINITY : sum;  // of a row that sees nothing
  check_elements(
      actual, [&](int64_t i) { return expected[i]; }, 1e-6, 1e-4);
}

template <class Variant, class T>
void check_even(AttentionProblem<T> p, const Arguments& tiles) {
  Variant::apply_to(p);
  const auto expected = p.forward();
  const PrimFunc kernel = kernel_from(even<Variant, T>);
  on_every_way([&](const Way& way) {
    auto o = filled<T>(expected.o.shape(), NAN);
    auto log_sums = filled<float>(expected.log_sums.shape(), NAN);
    auto lists = lists_for(p);
    run(way, kernel, p.batched(p.q.view()), p.batched(p.k.view()), p.batched(p.v.view()), p.batched(o.view()),
        p.batched(log_sums.view()), lists, band_of(p), tiles);
    check_attended(o, expected.o);
    check_log_sums(log_sums, expected.log_sums);
  });
}

template <class Variant>
void check_ragged(Problem p, int32_t longest) {
  Variant::apply_to(p);
  const auto expected = p.forward();
  const PrimFunc kernel = kernel_from(ragged<Variant>);
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(expected.o.shape(), NAN);
    auto log_sums = filled<float>(expected.log_sums.shape(), NAN);
    auto lists = lists_for(p);
    run(way, kernel, p.q, p.k, p.v, o, log_sums, lists, p.query_starts, p.key_starts, longest, band_of(p),
        tiles_of(64, 32));
    check_attended(o, expected.o);
    check_log_sums(log_sums, expected.log_sums);
  });
}

/// The problem's keys and values in shuffled pages. All else is NaN, and the table's unused entries lead there.
template <class Stored = bfloat16>
struct PagedCopy {
  const Problem& p;
  int64_t rows;
  int64_t each = (*std::max_element(p.keys.begin(), p.keys.end()) + rows - 1) / rows + 1;
  Array<int32_t> table =
      array_of<int32_t>({p.batch, each}, [&](int64_t i) { return (i % each) * p.batch + p.batch - 1 - i / each; });
  Array<Stored> k = scattered(p.k);
  Array<Stored> v = scattered(p.v);

  Array<Stored> scattered(const Array<bfloat16>& source) const {
    auto cache = filled<Stored>({p.batch * each, rows, p.kv_heads, source.shape()[2]}, NAN);
    const int64_t width = p.kv_heads * source.shape()[2];
    for (int64_t b = 0; b < p.batch; ++b) {
      for (int64_t i = 0; i < p.keys[b] * width; ++i) {
        const int64_t key = i / width;
        cache[(table[b * each + key / rows] * rows + key % rows) * width + i % width] =
            Stored(float{source[p.key_starts[b] * width + i]});
      }
    }
    return cache;
  }
};

template <class Variant>
void check_prefill(Problem p, int64_t page_rows) {
  INFO("pages of " << page_rows);
  Variant::apply_to(p);
  const auto expected = p.forward().o;
  const PagedCopy<> cache{p, page_rows};
  const PrimFunc kernel = kernel_from(prefill<Variant>);
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(expected.shape(), NAN);
    auto lists = lists_for(p);
    run(way, kernel, p.q, cache.k, cache.v, cache.table, p.keys, o, lists, p.query_starts, band_of(p),
        tiles_of(64, 32));
    check_attended(o, expected);
  });
}

template <class Variant, class Stored = bfloat16>
void check_decode(Problem p, int64_t page_rows, const Arguments& splits) {
  Variant::apply_to(p);
  for (Array<bfloat16>* values : {&p.k, &p.v}) {
    for (bfloat16& value : *values) value = bfloat16(float{Stored(float{value})});
  }
  const auto expected = p.forward().o;
  const PagedCopy<Stored> cache{p, page_rows};
  const PrimFunc kernel = kernel_from(decode<Variant, Stored>);
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(expected.shape(), NAN);
    run(way, kernel, p.q, cache.k, cache.v, cache.table, p.keys, o, band_of(p), splits);
    check_attended(o, expected);
  });
}

}  // namespace

TEST_CASE("attention takes unequal lengths and head sizes, with the compiler's tiles", "[ways]") {
  check_even<Plain>(Problem{.queries = {21, 21}, .keys = {75, 75}, .heads = 3, .value_dim = 32, .causal = true}, {});
}

TEST_CASE("a causal query that stands before the first key gives zeros", "[ways]") {
  check_even<Plain>(Problem{.queries = {100}, .keys = {25}, .heads = 1, .causal = true, .window = 9}, tiles_of(64, 16));
}

TEST_CASE("attention keeps the precision of float", "[ways]") {
  check_even<Plain>(AttentionProblem<float>{.queries = {19}, .keys = {45}, .window = 7}, tiles_of(16, 16));
}

TEST_CASE("attention applies the user's score and mask", "[ways]") {
  check_even<Flexible>(Problem{.queries = {30, 30}, .keys = {50, 50}}, tiles_of(64, 32));
}

TEST_CASE("a huge negative bias on whole tiles hides them", "[ways]") {
  check_even<Biased>(Problem{.queries = {9}, .keys = {48}, .heads = 1}, tiles_of(64, 16));
}

TEST_CASE("attention takes windows of a strided tensor", "[ways]") {
  const Problem p{.queries = {20}, .keys = {20}};
  const auto x = array_of<bfloat16>({4, 20, 16}, [&](int64_t i) {
    const int64_t head = i / 320;
    return head < 2 ? p.q[(i / 16 % 20 * 2 + head) * 16 + i % 16] : (head == 2 ? p.k : p.v)[i % 320];
  });
  const auto expected = p.forward().o;
  on_every_way([&](const Way& way) {
    auto o = filled<bfloat16>(expected.shape(), NAN);
    run(way, kernel_from(fused), View(x.data(), {1, 20, 4, 16}, {1280, 16, 320, 1}), p.batched(o.view()),
        tiles_of(64, 32));
    check_attended(o, expected);
  });
}

TEST_CASE("attention visits the squares that find_blocks lists", "[ways]") {
  check_even<Documents>(Problem{.queries = {140}, .keys = {140}}, tiles_of(64, 32));
  check_ragged<Documents>({.queries = {70, 30}, .keys = {130, 100}, .heads = 1, .causal = true}, 70);
}

TEST_CASE("ragged attention takes empty sequences, and ones that are longer than it was told", "[ways]") {
  check_ragged<Flexible>({.queries = {5, 0, 140, 9}, .keys = {33, 4, 40, 0}, .heads = 1}, 0);
}

TEST_CASE("a NaN in a ragged batch stays in its own sequence", "[ways]") {
  Problem p{.queries = {7, 3}, .keys = {9, 3}, .heads = 1};
  for (Array<bfloat16>* values : {&p.q, &p.k, &p.v}) std::fill(values->end() - 48, values->end(), bfloat16(NAN));
  const auto expected = p.forward().o;
  on_every_way([&](const Way& way) {
    Array<bfloat16> o(expected.shape());
    Array<float> log_sums({10, 1});
    auto lists = lists_for(p);
    run(way, kernel_from(ragged<Plain>), p.q, p.k, p.v, o, log_sums, lists, p.query_starts, p.key_starts, 9,
        tiles_of(64, 32));
    check_attended(o, expected);
  });
}

TEST_CASE("chunked prefill takes pages of any size, whatever their unused rows hold", "[ways]") {
  check_prefill<Plain>({.queries = {70, 1}, .keys = {107, 20}, .heads = 1, .causal = true, .window = 30}, 16);
  check_prefill<Flexible>({.queries = {9, 4}, .keys = {107, 20}}, 96);
  check_prefill<Documents>({.queries = {9}, .keys = {140}, .heads = 1}, 24);
  check_prefill<Plain>({.queries = {9, 4}, .keys = {47, 0}, .heads = 1}, 3);
}

TEST_CASE("decoding takes a sequence's keys in any number of splits", "[ways]") {
  const std::vector<int32_t> lengths{77, 0, 32};
  check_decode<Plain>({{1, 1, 1}, lengths, 9, 3, 64}, 16, {});
  check_decode<Flexible>({{1, 1, 1}, lengths, 4, 2, 16, 32}, 5, Arguments::of(kernels::decode_splits = 1));
  check_decode<Plain, float8_e4m3>({.queries = {1, 1}, .keys = {150, 3}, .heads = 20, .dim = 32, .window = 70}, 8,
                                   Arguments::of(kernels::decode_splits = 4));
}

TEST_CASE("find_blocks lists the squares that are not empty, and marks those that need the mask") {
  const Problem p{.queries = {140}, .keys = {140}};
  Array<bfloat16> o(p.q.shape());
  Array<float> log_sums({140, 2});
  auto lists = lists_for(p);
  interpret(kernel_from(even<Documents>), p.batched(p.q.view()), p.batched(p.k.view()), p.batched(p.v.view()),
            p.batched(o.view()), p.batched(log_sums.view()), lists, causal = true, tiles_of(64, 64));
  const auto list = [&](int64_t head, int64_t kind, int64_t line) {
    const int32_t* first = lists.data() + ((head * 2 + kind) * 3 + line) * 4;
    return std::vector(first + 1, first + 1 + *first);
  };
  // Head 0's second document starts with square 1, and head 1's inside that.
  CHECK(list(0, 0, 0) == std::vector{0});
  CHECK(list(0, 0, 2) == std::vector{2, 4});
  CHECK(list(0, 1, 0) == std::vector{0});
  CHECK(list(1, 0, 1) == std::vector{1, 3});
  CHECK(list(1, 0, 2) == std::vector{3, 4});
  CHECK(list(1, 1, 1) == std::vector{3, 5});
}

TEST_CASE("the cost model does not wait for each page's look-up") {
  const auto seconds = [](int64_t rows) {
    return estimate(kernel_from(prefill<Plain>), "cuda -arch=sm_90", page = rows, heads = 32, kv_heads = 8, dim = 128,
                    value_dim = 128, set<"batch">(1), set<"bounds">(2), set<"queries">(4096), set<"pages">(4096 / rows),
                    set<"pages_each">(4096 / rows), set<"listed_batch">(1), set<"listed_heads">(1), tiles_of(128, 128))
        .seconds;
  };
  CHECK(seconds(16) < 1.1 * seconds(128));
}

TEST_CASE("the cost model takes ragged sequences to be as long as the longest") {
  const auto seconds = [](int32_t longest) {
    return estimate(kernel_from(ragged<Plain>), "cuda -arch=sm_90", heads = 32, kv_heads = 8, dim = 128,
                    value_dim = 128, set<"bounds">(9), set<"queries">(1 << 16), set<"keys">(1 << 16),
                    set<"listed_batch">(1), set<"listed_heads">(1), set<"p8">(longest), tiles_of(128, 128))
        .seconds;
  };
  CHECK(std::abs(seconds(8192) / seconds(4096) - 4) < 0.5);
}

TEST_CASE("attention refuses what does not fit, at the caller's line") {
  const auto error_with = [](const Problem& p, const PrimFunc& kernel, Array<int32_t> lists,
                             const Arguments& constants) {
    Array<bfloat16> o(p.q.shape());
    Array<float> log_sums({p.q.shape()[0], p.heads});
    return error_of([&] {
      interpret(kernel, p.batched(p.q.view()), p.batched(p.k.view()), p.batched(p.v.view()), p.batched(o.view()),
                p.batched(log_sums.view()), lists, constants);
    });
  };
  const PrimFunc plain = kernel_from(even<Plain>);
  const PrimFunc listed = kernel_from(even<Documents>);
  const Problem small{.queries = {4}, .keys = {4}};
  const auto lists = [](int64_t count) { return Array<int32_t>({count, 1, 2, 3, 4}); };
  check_contains(error_with({{4}, {4}, 3, 2}, plain, lists(1), {}), {"attention_test.cpp:", "heads % kv_heads == 0"});
  check_contains(error_with(small, plain, lists(1), Arguments::of(reach = -1)), {"attention_test.cpp:", "reach"});
  check_contains(error_with({{4}, {200}}, listed, lists(1), tiles_of(64, 64)),
                 {"attention_test.cpp:", "keys <= 3 * 64"});
  check_contains(error_with(small, listed, lists(2), tiles_of(64, 64)), {"attention_test.cpp:", "listed_batch"});
  check_contains(error_with(small, listed, lists(1), tiles_of(64, 48)), {"attention_test.cpp:", "attention_keys"});

  const Problem p{.queries = {2}, .keys = {200}};
  Array<bfloat16> o(p.q.shape());
  Array<float> log_sums({2, 2});
  auto short_lists = lists(1);
  check_contains(error_of([&] {
                   interpret(kernel_from(ragged<Documents>), p.q, p.k, p.v, o, log_sums, short_lists, p.query_starts,
                             p.key_starts, 2, tiles_of(64, 64));
                 }),
                 {"too long for the block lists"});

  const auto no_starts = +[](Tensor<half, 8, 1, 16> X, Tensor<half, 8, 1, 16> Y) { kernels::attention(X, X, X, Y); };
  check_contains(error_of([&] { specialize(kernel_from(no_starts)); }), {"with the option `queries`"});
}
