// The library's kinds of operand and result, in each other's company and at the ends of their sizes.
#include <tile/kernels.hpp>

#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"N"> N;
constexpr int slots = 9;
constexpr int experts = 3;

kernels::GemmTiles small(int step) { return {.rows = 16, .columns = 64, .step = step, .warps = 4}; }

/// Q4_0's blocks with a scale of 1, and what they decode to.
struct Nibbles {
  explicit Nibbles(int64_t rows)
      : file(array_of<uint8_t>({rows, 72},
                               [](int64_t i) { return i % 18 < 2 ? i % 18 * 0x3c : (i * i + i / 5) % 256; })),
        numbers(array_of<half>({rows, 128}, [&](int64_t i) {
          return static_cast<float>((file[i / 32 * 18 + 2 + i % 16] >> (i % 32 / 16 * 4) & 15) - 8);
        })) {}

  Array<uint8_t> file;
  Array<half> numbers;
};

TILE_KERNEL(quantised_experts, Tensor<half, slots, 128> X, Tensor<uint8_t, experts, 8, 72> W,
            Tensor<int32_t, experts + 1> Starts, Tensor<float, 2, slots, 8> Y,
            Workspace<uint32_t, experts, 1, 8, 16> Words, Workspace<half, experts, 1, 4, 1, 8> Scales,
            kernels::GroupTable<slots, experts> Table) {
  using namespace kernels;
  const auto stored = [&](Index e) { return gguf_q4_0(W(e, All, All)); };
  const auto packed = [&](Index e) { return mma_packed(Words(e, All, All, All), Scales(e, All, All, All, All), 128); };
  const auto added_to = [&](int which) {
    return with_epilogue(Y(which, All, All),
                         [&, which](Index m, Index n, Value<float> sum) { return Y(which, m, n) + sum; });
  };
  for (int e = 0; e < experts; ++e) repack(stored(e), packed(e));
  grouped_linear(X, stored, Starts, added_to(0), Table, small(64));
  grouped_linear(X, packed, Starts, added_to(1), Table, small(128));
}

template <int step>
void packed_prologue(Tensor<half, 3, 128> X, Tensor<uint8_t, 8, 72> W, Tensor<float, 3, 8> Y,
                     Workspace<uint32_t, 1, 8, 16> Words, Workspace<half, 1, 4, 1, 8> Scales) {
  using namespace kernels;
  repack(gguf_q4_0(W), mma_packed(Words, Scales, 128));
  linear(X, with_prologue<half>(mma_packed(Words, Scales, 128), [](Index, Index, auto w) { return 2 * w; }), Y,
         step == 0 ? std::nullopt : std::optional(small(step)));
}

TILE_KERNEL(right_operands, Tensor<half, 3, 20> A, Tensor<uint8_t, 20, 72> File, Tensor<half, 20, 128> B,
            Tensor<float, 3, 3, 128> C) {
  using namespace kernels;
  const auto by_row = with_prologue(B, [](Index k, Index, auto b) { return b + k % 2; });
  matmul(A, gguf_q4_0(File), C(0, All, All), small(32));
  matmul(A, by_row, C(1, All, All), small(32));
  matmul(A, std::tuple(B, by_row), with_epilogue(C(2, All, All), [](Index, Index, auto a, auto b) { return b - a; }),
         small(32));
}

TILE_KERNEL(shifted_embedding, Tensor<half, 5, 8> Table, Tensor<int32_t, 3> Ids, Tensor<float, 3, 8> Y) {
  kernels::embedding(kernels::with_prologue(Table, [](Index, Index, auto e) { return e + 1; }), Ids, Y);
}

template <class T>
void softmax_of(Tensor<T, 1, N> X, Tensor<float, 1, N> Y) {
  kernels::softmax(X, Y);
}

template <class T>
void check_softmax(int64_t width) {
  const auto x = normal<T>({1, width}, 1);
  double total = 0;
  for (const T one : x) total += std::exp(double{one});
  on_every_way([&](const Way& way) {
    if (width > 4096 && way.target.architecture() != "sm_90") return;
    auto y = filled<float>({1, width}, NAN);
    run(way, prim_func("softmax_of", softmax_of<T>, {"X", "Y"}), x, y);
    check_elements(
        y, [&](int64_t i) { return std::exp(double{x[i]}) / total; }, 1e-4);
  });
}

TILE_KERNEL(quantize_wide, Tensor<half, 1, N> X, Tensor<int8_t, 1, N> Q, Tensor<float, 1, 2> Scales) {
  kernels::quantize(X, Q, Scales);
}

}  // namespace

TEST_CASE("experts' weights may be quantised, and their epilogue may read the result", "[ways]") {
  const Nibbles w(experts * 8);
  const auto x = small_integers<half>({slots, 128}, 1);
  on_every_way([&](const Way& way) {
    auto y = counting<float>({2, slots, 8});
    run(way, quantised_experts, x, View(w.file.data(), {experts, 8, 72}), std::vector<int32_t>{0, 2, 5, slots}, y);
    check_elements(y, [&](int64_t i) {
      const int64_t slot = i / 8 % slots;
      const int64_t expert = slot < 2 ? 0 : (slot < 5 ? 1 : 2);
      return static_cast<double>(i) + product_element(x, w.numbers, (slot * experts + expert) * 8 + i % 8);
    });
  });
}

TEST_CASE("packed weights keep their step under a prologue, and refuse another", "[ways]") {
  const Nibbles w(8);
  const auto x = small_integers<half>({3, 128}, 1);
  on_every_way([&](const Way& way) {
    auto y = filled<float>({3, 8}, NAN);
    run(way, prim_func("packed", packed_prologue<0>, {"X", "W", "Y", "Words", "Scales"}), x, w.file, y,
        set<"packed_rows">(8), set<"packed_columns">(64), set<"packed_warps">(4));
    check_elements(y, [&](int64_t i) { return 2 * product_element(x, w.numbers, i); });
  });
  check_contains(error_of([] {
                   specialize(prim_func("packed", packed_prologue<64>, {"X", "W", "Y", "Words", "Scales"}));
                 }),
                 {"need a step of 128"});
}

TEST_CASE("matmul's right operand may be quantised, have a prologue, or be several", "[ways]") {
  const Nibbles b(20);
  const auto a = small_integers<half>({3, 20}, 1);
  on_every_way([&](const Way& way) {
    auto c = filled<float>({3, 3, 128}, NAN);
    run(way, right_operands, a, b.file, b.numbers, c);
    check_elements(c, [&](int64_t i) {
      const int64_t kind = i / 384;
      double sum = 0;
      for (int k = 0; k < 20; ++k) {
        const double right = (kind < 2 ? double{b.numbers[k * 128 + i % 128]} : 0) + (kind > 0 ? k % 2 : 0);
        sum += a[i / 128 % 3 * 20 + k] * right;
      }
      return sum;
    });
  });
}

TEST_CASE("an id outside a computed table gives zeros", "[ways]") {
  on_every_way([&](const Way& way) {
    auto y = filled<float>({3, 8}, NAN);
    run(way, shifted_embedding, filled<half>({5, 8}, 2), std::vector<int32_t>{-1, 4, 5}, y);
    check_elements(y, [](int64_t i) { return i / 8 == 1 ? 3 : 0; });
  });
}

TEST_CASE("rows of any type fit the registers, from one element to 262,144", "[ways]") {
  check_softmax<float>(1);
  check_softmax<double>(4096);
  check_softmax<float>(262144);

  constexpr int64_t width = 65536;
  const auto x = array_of<half>(
      {1, width}, [](int64_t i) { return static_cast<float>((i % 255 - 127) * (i < width / 2 ? 1 : 2)); });
  on_every_way([&](const Way& way) {
    if (way.target.architecture() != "sm_90") return;
    Array<int8_t> q({1, width});
    Array<float> scales({1, 2});
    run(way, quantize_wide, x, q, scales);
    check_elements(q, [](int64_t i) { return i % 255 - 127; });
    check_elements(scales, [](int64_t i) { return i + 1; });
  });
}

TEST_CASE("a product in place, and a group that is not positive, are refused") {
  const auto refusal = [](auto body) { return error_of([&] { specialize(prim_func("refused", body, {"X", "W"})); }); };
  check_contains(refusal(+[](Tensor<float, 3, 8> X, Tensor<float, 8, 8> W) { kernels::linear(X, W, X); }),
                 {"cannot overwrite its own operand"});
  check_contains(
      refusal(+[](Tensor<int32_t, 1, 8> X, Tensor<half, 1, 8> W) { kernels::evaluate(kernels::gptq(X, X, W, -1), W); }),
      {"the group must be positive"});
}
