// An element and its index as unsigned words, whose order is the sort's. No two are equal, so any way to sort them is
// stable.
#pragma once

#include "tile/ir/build.hpp"

namespace tile::detail {

/// The words hold a key, then the index, and last a float's sign, which the key of a zero has lost. That is one word
/// unless the elements have 64 bits.
class SortEntries {
 public:
  SortEntries(DType element, bool descending, const Expr& length)
      : type_(key_type(element)),
        descending_(descending),
        key_word_(bits_of(type_) > 32 ? DType::UInt64 : DType::UInt32) {
    const bool fits_in_32 = bits_of(type_) == 16 && is_literal(length) && integer_of(length) < INT16_MAX;
    words_ =
        bits_of(type_) > 32 ? List{DType::UInt64, DType::UInt32} : List{fits_in_32 ? DType::UInt32 : DType::UInt64};
  }

  const List<DType>& words() const { return words_; }

  /// It comes after every element's entry.
  Exprs padding() const {
    Exprs entry;
    for (const DType word : words_) entry.push_back(literal(word, largest_integer(word)));
    return entry;
  }

  Exprs entry_of(Block& block, const Expr& element, const Expr& index) const {
    const Expr own = cast_to(type_, element);
    const DType plain = integer_type(false, bytes_of(type_));
    const Expr bits = add_let(
        block, "bits", cast_to(key_word_, is_float(type_) ? make_op(Op::BitCast, plain, {own}) : cast_to(plain, own)));
    Expr tag = binary(Op::ShiftLeft, cast_to(DType::UInt32, index), literal(DType::UInt32, 1));
    Expr key = binary(Op::BitXor, bits, constant(integer_flips()));
    if (is_float(type_)) {
      const Expr size = add_let(block, "size", binary(Op::BitAnd, bits, constant(middle() - 1)));
      const Expr is_early = descending_ ? less(bits, constant(middle())) : less_equal(constant(middle()), bits);
      const Expr is_nan = less(constant(number(type_, __builtin_inf())->bits), size);
      key = choose(
          is_nan, constant(all_ones()),
          choose(is_early, binary(Op::Sub, constant(middle()), size), binary(Op::Add, constant(middle()), size)));
      tag = binary(Op::BitOr, tag,
                   cast_to(DType::UInt32, binary(Op::ShiftRight, bits, constant(to_bits(bits_of(type_) - 1)))));
    }
    if (words_.size() > 1) return {add_let(block, "key", key), add_let(block, "tag", tag)};
    const Expr high = binary(Op::ShiftLeft, cast_to(words_[0], key), half_a_word());
    return {add_let(block, "entry", binary(Op::BitOr, high, cast_to(words_[0], tag)))};
  }

  /// -1 for padding.
  Expr index_of(const Exprs& entry, bool may_be_padding) const {
    const Expr index = cast_to(DType::Int32, binary(Op::ShiftRight, tag_of(entry), literal(DType::UInt32, 1)));
    return may_be_padding ? choose(equal(entry.back(), padding().back()), number(DType::Int32, -1), index) : index;
  }

  /// A NaN comes back with its sign, but not its payload.
  Expr element_of(Block& block, const Exprs& entry) const {
    const Expr key =
        add_let(block, "key",
                words_.size() > 1 ? entry[0] : cast_to(key_word_, binary(Op::ShiftRight, entry[0], half_a_word())));
    const DType plain = integer_type(false, bytes_of(type_));
    if (!is_float(type_)) return cast_to(type_, cast_to(plain, binary(Op::BitXor, key, constant(integer_flips()))));
    const Expr size = binary(Op::Sub, maximum(key, constant(middle())), minimum(key, constant(middle())));
    const Expr sign =
        binary(Op::Mul, binary(Op::BitAnd, cast_to(key_word_, tag_of(entry)), constant(1)), constant(middle()));
    return make_op(Op::BitCast, type_, {cast_to(plain, binary(Op::BitOr, size, sign))});
  }

  static Expr comes_before(const Exprs& a, const Exprs& b) {
    if (a.size() == 1) return less(a[0], b[0]);
    return binary(Op::Or, less(a[0], b[0]), both(equal(a[0], b[0]), less(a[1], b[1])));
  }
  static Exprs chosen(const Expr& condition, const Exprs& yes, const Exprs& no) {
    Exprs entry;
    for (size_t i = 0; i < yes.size(); ++i) entry.push_back(choose(condition, yes[i], no[i]));
    return entry;
  }
  static Exprs named(Block& block, const char* name, Exprs entry) {
    for (Expr& word : entry) word = add_let(block, name, word);
    return entry;
  }

 private:
  /// It holds every element, and has 16 bits or more.
  static DType key_type(DType element) {
    return bytes_of(element) > 1 ? element : is_float(element) ? DType::BFloat16 : DType::Int16;
  }

  Expr constant(Bits bits) const { return literal(key_word_, bits); }
  Bits middle() const { return Bits{1} << (bits_of(type_) - 1); }
  Bits all_ones() const { return middle() | (middle() - 1); }
  Bits integer_flips() const { return (is_signed(type_) ? middle() : 0) ^ (descending_ ? all_ones() : 0); }
  Expr half_a_word() const { return literal(words_[0], to_bits(bits_of(words_[0]) / 2)); }
  Expr tag_of(const Exprs& entry) const {
    const bool is_short = words_.size() == 1 && words_[0] == DType::UInt32;
    return is_short ? binary(Op::BitAnd, entry[0], literal(DType::UInt32, 0xffff))
                    : cast_to(DType::UInt32, entry.back());
  }

  DType type_;
  bool descending_;
  DType key_word_;
  List<DType> words_;
};

}  // namespace tile::detail
