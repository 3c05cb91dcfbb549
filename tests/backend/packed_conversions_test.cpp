// Integers of 4 and 8 bits that become a gemm's 16-bit operand two at a time, in any spelling.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

using Word = Value<uint32_t>;
using Integer = Value<int32_t>;

Integer field(const Word& word, const Index& shift, uint32_t mask) {
  return cast<int32_t>(word >> cast<uint32_t>(shift) & mask);
}

/// Multiplying by the identity shows the operand itself.
template <class T, class Stored, int columns, auto formula>
void widened(Tensor<Stored, 64, columns> W, Tensor<T, 64, 2> S, Output<float, 64, 32> Y) {
  for (auto block : Kernel(1)) {
    Shared<Stored, 64, columns> w;
    Shared<T, 64, 2> scales;
    Shared<T, 32, 32> identity;
    Fragment<T, 64, 32> operand;
    Fragment<float, 64, 32> acc;
    copy(W, w);
    copy(S, scales);
    for (auto [i, j] : Parallel(32, 32)) identity(i, j) = select(i == j, 1.0F, 0.0F);
    for (auto [i, k] : Parallel(64, 32)) operand(i, k) = formula(w, scales(i, k % 2), i, k);
    gemm(operand, identity, acc, clear_accum);
    copy(acc, Y);
  }
}

/// The interpreter gives the meaning. Each byte has all its values somewhere.
template <class T, class Stored, int columns, auto formula>
void check_type(const char* spelling, bool packed) {
  INFO(spelling << " as " << detail::name_of(dtype_of<T>));
  const PrimFunc kernel = prim_func("widened", widened<T, Stored, columns, formula>, {"W", "S", "Y"});
  Array<Stored> w({64, columns});
  auto* bytes = reinterpret_cast<uint8_t*>(w.data());
  for (int64_t i = 0; i < detail::bytes_for(dtype_of<Stored>, w.size()); ++i)
    bytes[i] = static_cast<uint8_t>(i * 37 + i / 256);
  const Array<T> scales = normal<T>({64, 2}, 1);
  const Array<float> meant = run({Way::Interpreter}, kernel, w, scales);
  on_every_way(
      [&](const Way& way) { check_elements<float>(run(way, kernel, w, scales), [&](int64_t i) { return meant[i]; }); });
  CHECK((occurrences(lower(specialize(kernel), "cuda -arch=sm_90").report(), "widen_pair") > 0) == packed);
}

template <class Stored, int columns, auto formula>
void check_spelling(const char* spelling, bool packed = true) {
  check_type<half, Stored, columns, formula>(spelling, packed);
  check_type<bfloat16, Stored, columns, formula>(spelling, packed);
}

constexpr auto plain = [](const auto& w, const auto&, Index i, Index k) { return cast<float>(w(i, k)); };
constexpr auto scaled = [](const auto& w, const auto& s, Index i, Index k) { return s * cast<float>(w(i, k)); };
constexpr auto centred = [](const auto& w, const auto&, Index i, Index k) { return cast<float>(w(i, k)) - 128.0F; };
constexpr auto shifted = [](const auto& w, const auto&, Index i, Index k) { return cast<float>(w(i, k)) - 0.5F; };
constexpr auto in_order = [](const auto& w, const auto&, Index i, Index k) {
  return field(w(i, k / 8), k % 8 * 4, 15) - 8;
};
constexpr auto interleaved = [](const auto& w, const auto&, Index i, Index k) {
  return (field(w(i, k % 8 / 2), k / 8 * 4 + k % 2 * 16, 15) - 8) * 0.375F;
};
constexpr auto two_words = [](const auto& w, const auto& s, Index i, Index k) {
  return (field(w(i, k % 4), k / 4 * 4, 15) - 3) * s;
};
constexpr auto word_bytes = [](const auto& w, const auto&, Index i, Index k) {
  return field(w(i, k / 4), k % 4 * 8, 255);
};
constexpr auto less_a_byte = [](const auto& w, const auto& s, Index i, Index k) {
  return (((w(i, k / 2) >> k % 2 * 4) & 15) - w(i, 0)) * s;
};
constexpr auto byte_less_byte = [](const auto& w, const auto& s, Index i, Index k) {
  return (cast<float>(w(i, k)) - w(i, 1)) * s;
};
constexpr auto inexact = [](const auto& w, const auto&, Index i, Index k) {
  return (field(w(i, k / 8), k % 8 * 4, 15) - 8) * 0.37F;
};

}  // namespace

TEST_CASE("bytes become 16-bit floats in pairs", "[ways]") {
  check_spelling<int8_t, 32, plain>("signed");
  check_spelling<uint8_t, 32, scaled>("unsigned and scaled");
  check_spelling<uint8_t, 32, centred>("less 128");
  check_spelling<uint32_t, 8, word_bytes>("in words");
  check_spelling<int8_t, 32, byte_less_byte>("less a zero point");
  check_spelling<float8_e4m3, 32, plain>("8-bit floats");
  check_spelling<float8_e4m3, 32, scaled>("scaled 8-bit floats");
  check_spelling<uint8_t, 32, shifted>("less a fraction", false);
}

TEST_CASE("nibbles become 16-bit floats in pairs", "[ways]") {
  check_spelling<uint4_t, 32, plain>("a 4-bit type");
  check_spelling<int4_t, 32, scaled>("signed and scaled");
  check_spelling<uint32_t, 4, in_order>("neighbours in a word");
  check_spelling<uint32_t, 4, interleaved>("16 bits apart, times a constant");
  check_spelling<uint32_t, 4, two_words>("from two words");
  check_spelling<uint8_t, 16, less_a_byte>("less a byte");
  check_spelling<uint32_t, 4, inexact>("times a constant of more bits");
}
