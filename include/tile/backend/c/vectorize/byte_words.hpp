// Words that are put together from neighbouring narrow elements, as bit views and byte dot products have them.
#pragma once

#include <bit>

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/reorderable.hpp"

namespace tile::detail::cpu {

/// The load whose bits `value` has, with zeros above them. Undefined if there is none.
inline Expr zero_extended_load(const Expr& value) {
  if (value->op != Op::Cast || !is_unsigned(value->args[0]->type) ||
      bytes_of(value->args[0]->type) >= bytes_of(value->type))
    return {};
  Expr bits = value->args[0];
  const bool keeps_bits = bits->op == Op::BitCast || (bits->op == Op::Cast && is_integer(bits->args[0]->type));
  if (keeps_bits && bytes_of(bits->args[0]->type) == bytes_of(bits->type)) bits = Expr(bits->args[0]);
  return bits->op == Op::Load && bits->args.size() == 1 ? bits : Expr();
}

/// The loads that `word` joins, if it is x[i] | x[i + 1] << bits | ... over a flat buffer. Otherwise none.
inline Exprs joined_loads(const Expr& word) {
  if (word->op != Op::BitOr) {
    const Expr first = zero_extended_load(word);
    return first.defined() ? Exprs{first} : Exprs();
  }
  Exprs loads = joined_loads(word->args[0]);
  const Expr& shifted = word->args[1];
  if (loads.empty() || shifted->op != Op::ShiftLeft) return {};
  const Expr next = zero_extended_load(shifted->args[0]);
  const int64_t place = std::ssize(loads);
  if (!next.defined() || next->buffer != loads[0]->buffer ||
      !is_literal(shifted->args[1], place * bits_of(next->type)) ||
      !same_element(next->args, {loads[0]->args[0] + place})) {
    return {};
  }
  loads.push_back(next);
  return loads;
}

/// The most that any byte of a 32-bit word can be, taken as unsigned.
inline int64_t largest_byte(const Expr& word) {
  const Exprs& args = word->args;
  if (word->op == Op::Cast && is_integer(args[0]->type) && bytes_of(args[0]->type) == 4) return largest_byte(args[0]);
  if (word->op == Op::BitAnd) return std::min(largest_byte(args[0]), largest_byte(args[1]));
  if (word->op == Op::BitOr)
    return as_integer(std::bit_ceil(to_bits(std::max(largest_byte(args[0]), largest_byte(args[1])) + 1))) - 1;
  if (!is_literal(word)) return UINT8_MAX;
  return as_integer((word->bits | word->bits >> 8U | word->bits >> 16U | word->bits >> 24U) & 0xffU);
}

/// A bound on the magnitude of a 32-bit sum of Dot4s. It is beyond 32 bits for any other value.
inline int64_t largest_dot(const Expr& value) {
  constexpr int64_t unbounded = int64_t{1} << 32;
  const Exprs& args = value->args;
  if (!is_integer(value->type) || bytes_of(value->type) != 4) return unbounded;
  if (value->op == Op::Cast) return largest_dot(args[0]);
  if (value->op == Op::Add || value->op == Op::Sub) return largest_dot(args[0]) + largest_dot(args[1]);
  if (value->op != Op::Dot4) return unbounded;
  const int64_t most = is_signed(value->type) ? -INT8_MIN : UINT8_MAX;
  return 4 * std::min(largest_byte(args[0]), most) * std::min(largest_byte(args[1]), most);
}

/// Rewrites four iterations of a sum of products of bytes as one, on words that hold a byte of each.
///
///   s += ((q[i] & 15) - 8) * x[i]      ->      s += dot4(word(q, 4i) & 0x0f0f0f0f, word(x, 4i))
///                                                   - dot4(0x08080808, word(x, 4i))
class DotsOfFour {
 public:
  /// `word` counts the new iterations, each of which is four of `counter`'s. With a `half`, it also does the four that
  /// are so much later.
  DotsOfFour(Analyzer& analyzer, Variable counter, Variable word, int64_t half)
      : analyzer_(analyzer), counter_(std::move(counter)), word_(std::move(word)), half_(half) {}

  /// Half of the counter's `extent`, if the body chooses a value by which half it is in. Otherwise 0.
  static int64_t half_that_chooses(const Block& body, const Variable& counter, const Expr& extent) {
    if (!is_literal(extent) || integer_of(extent) % 8 != 0) return 0;
    const int64_t half = integer_of(extent) / 2;
    Analyzer analyzer;
    analyzer.bind_range(counter, half);
    bool chooses = false;
    const auto visit = [&](const Expr& node) {
      if (node->op != Op::Select) return;
      const Expr first = analyzer.simplify(node->args[0]);
      const Expr second = analyzer.simplify(substitute(node->args[0], {{counter, counter + half}}));
      chooses = chooses || (is_literal(first) && is_literal(second) && first->bits != second->bits);
    };
    walk(body, [&](const Stmt& stmt) { for_own_exprs(stmt, [&](const Expr& value) { walk(value, visit); }); });
    return chooses ? half : 0;
  }

  /// Nothing unless such sums are all that the body does.
  Optional<Block> of(const Block& body) const {
    constexpr int largest_term = 256;
    const BufferSet written = effects_of(body).written;
    Bindings named;
    Block result;
    for (const Stmt& original : body) {
      const Stmt stmt = substitute(Block{original}, named)[0];
      if (const auto* let = stmt.as<Let>(); let != nullptr && let->value->size <= largest_term) {
        named[let->variable] = let->value;
      } else if (stmt.is<Prefetch>()) {
        append(result, substitute(Block{stmt}, {{counter_, word_ * 4}}));
      } else {
        const auto* fold = stmt.as<Fold>();
        const bool sums = fold != nullptr && fold->op == Op::Add && fold->value->type == DType::Int32 &&
                          !uses(fold->target.indices[0], counter_) && !overlaps(written, buffers_read_by(fold->value));
        const Expr dots = sums ? sum_of_four(of_both_halves(fold->value)) : Expr();
        if (!dots.defined()) return std::nullopt;
        result.emplace_back(Fold{Op::Add, fold->target, dots}, stmt.location());
      }
    }
    return contains<Fold>(result) ? Optional(std::move(result)) : std::nullopt;
  }

 private:
  static Expr in_each_byte(Bits byte) { return literal(DType::UInt32, (byte & 0xffU) * 0x01010101U); }
  Expr of_both_halves(const Expr& term) const {
    if (half_ == 0) return term;
    return binary(Op::Add, analyzer_.simplify(term),
                  analyzer_.simplify(substitute(term, {{counter_, counter_ + half_}})));
  }
  Expr in_iteration(const Expr& value, int64_t place) const {
    return analyzer_.simplify(substitute(value, {{counter_, word_ * 4 + place}}));
  }
  /// Whether `index` grows by `step` from each of the four iterations to the next.
  bool steps_by(const Expr& index, int64_t step) const {
    return all_of(List{1, 2, 3}, [&](int place) {
      return index->type == index_type
                 ? same_element({in_iteration(index, place)}, {in_iteration(index, 0) + place * step})
                 : step == 0 && same(in_iteration(index, place), in_iteration(index, 0));
    });
  }
  bool within(const Expr& value, int64_t low, int64_t high) const {
    return analyzer_.range(without_shifts(value)).within({low, high});
  }
  /// The analyzer has closer bounds for quotients and products.
  static Expr without_shifts(const Expr& value) {
    Expr plain = value->buffer ? value : map_args(value, without_shifts);
    if ((plain->op != Op::ShiftLeft && plain->op != Op::ShiftRight) || !is_literal(plain->args[1]) ||
        plain->args[1]->bits >= 8)
      return plain;
    return binary(plain->op == Op::ShiftLeft ? Op::Mul : Op::FloorDiv, plain->args[0],
                  literal(plain->type, Bits{1} << plain->args[1]->bits));
  }

  Expr sum_of_four(const Expr& value) const {
    const Exprs& args = value->args;
    if (value->op == Op::Add || value->op == Op::Sub) {
      const Expr first = sum_of_four(args[0]);
      const Expr second = sum_of_four(args[1]);
      return first.defined() && second.defined() ? binary(value->op, first, second) : Expr();
    }
    const Exprs factors = value->op == Op::Mul ? args : Exprs{value, number(DType::Int32, 1)};
    const bool are_signed = within(factors[0], INT8_MIN, INT8_MAX) && within(factors[1], INT8_MIN, INT8_MAX);
    if (!are_signed && !(within(factors[0], 0, UINT8_MAX) && within(factors[1], 0, UINT8_MAX)))
      return with_mixed_signs(factors);
    // x86 multiplies unsigned bytes by signed ones, so a small factor's offset is cheaper as a product of its own.
    for (const size_t side : {0, 1}) {
      const Expr& factor = factors[side];
      if (!are_signed || factor->op != Op::Sub || !is_literal(factor->args[1]) ||
          !within(factor->args[0], 0, INT8_MAX) || !within(factor->args[1], 0, INT8_MAX)) {
        continue;
      }
      return sum_of_four(binary(Op::Sub, binary(Op::Mul, factor->args[0], factors[1 - side]),
                                binary(Op::Mul, factor->args[1], factors[1 - side])));
    }
    const Expr a = low_bytes(factors[0]);
    const Expr b = low_bytes(factors[1]);
    if (!a.defined() || !b.defined()) return {};
    const DType type = are_signed ? DType::Int32 : DType::UInt32;
    return cast_to(DType::Int32, binary(Op::Dot4, cast_to(type, a), cast_to(type, b)));
  }

  /// An unsigned byte times a signed one. The first is its low seven bits, and twice half of its top one.
  Expr with_mixed_signs(Exprs factors) const {
    if (!within(factors[0], 0, UINT8_MAX)) std::swap(factors[0], factors[1]);
    if (!within(factors[0], 0, UINT8_MAX) || !within(factors[1], INT8_MIN, INT8_MAX)) return {};
    const Expr a = low_bytes(factors[0]);
    const Expr b = low_bytes(factors[1]);
    if (!a.defined() || !b.defined()) return {};
    const auto dot = [&](const Expr& bits, Bits mask) {
      return binary(Op::Dot4, cast_to(DType::Int32, binary(Op::BitAnd, bits, in_each_byte(mask))),
                    cast_to(DType::Int32, b));
    };
    const Expr half = dot(binary(Op::ShiftRight, a, literal(DType::UInt32, 1)), 0x40);
    return binary(Op::Add, binary(Op::Mul, half, number(DType::Int32, 2)), dot(a, 0x7f));
  }

  /// low_bytes of `byte >> by`, where two iterations share each byte, as 4-bit elements do.
  Expr by_halves(Expr byte, const Expr& by) const {
    while (byte->op == Op::Cast && is_integer(byte->type) && bytes_of(byte->type) > 1) byte = Expr(byte->args[0]);
    const Expr& read = byte->op == Op::Select ? byte->args[1] : byte;
    if (byte->type != DType::UInt8 || read->op != Op::Load || read->args.size() != 1) return {};
    const auto at = [&](int64_t place) { return cast_to(DType::UInt32, in_iteration(byte, place)); };
    if (!same(at(0), at(1)) || !same(at(2), at(3)) ||
        !same_element({in_iteration(read->args[0], 2)}, {in_iteration(read->args[0], 0) + 1}) ||
        !all_of(List{0, 1, 2, 3}, [&](int place) { return is_literal(in_iteration(by, place), place % 2 * 4); })) {
      return {};
    }
    const auto with = [](Op op, const Expr& word, Bits bits) { return binary(op, word, literal(DType::UInt32, bits)); };
    const Expr pair = binary(Op::BitOr, at(0), with(Op::ShiftLeft, at(2), 8));
    const Expr even = with(Op::BitAnd, binary(Op::BitOr, with(Op::ShiftLeft, pair, 8), pair), 0x00ff00ff);
    return binary(Op::BitOr, even, with(Op::BitAnd, with(Op::ShiftLeft, even, 4), 0x0f000f00));
  }

  /// low_bytes of `bits >> place & mask`, where the iterations take neighbouring fields of one or two bits.
  Expr spread_fields(const Expr& value) const {
    if (value->op != Op::BitAnd || value->args[0]->op != Op::ShiftRight) return {};
    const int64_t width = is_literal(value->args[1], 1) ? 1 : is_literal(value->args[1], 3) ? 2 : 0;
    const Expr& shifted = value->args[0];
    Expr place = shifted->args[1];
    if (place->op == Op::Cast && place->args[0]->type == index_type) place = Expr(place->args[0]);
    if (width == 0 || bytes_of(shifted->type) != 4 || !steps_by(shifted->args[0], 0) || !steps_by(place, width))
      return {};
    const auto with = [](Op op, const Expr& word, int64_t bits) {
      return binary(op, word, literal(DType::UInt32, to_bits(bits)));
    };
    Expr word = with(Op::BitAnd, cast_to(DType::UInt32, in_iteration(shifted, 0)), (1 << (4 * width)) - 1);
    for (const int64_t bytes : {2, 1}) word = binary(Op::BitOr, word, with(Op::ShiftLeft, word, bytes * (8 - width)));
    return binary(Op::BitAnd, word, in_each_byte(value->args[1]->bits));
  }

  /// The word of the lowest byte that `value` has in each of the four iterations. Undefined if bytes would mix.
  Expr low_bytes(const Expr& value) const {
    if (!is_integer(value->type)) return {};
    if (is_literal(value)) return in_each_byte(value->bits);
    if (bytes_of(value->type) == 1 && (value->op == Op::Load || value->op == Op::Select)) return joined(value);
    const Exprs& args = value->args;
    if (Expr fields = spread_fields(value); fields.defined()) return fields;
    if (Expr halves =
            value->op == Op::ShiftRight && within(args[0], 0, UINT8_MAX) ? by_halves(args[0], args[1]) : Expr();
        halves.defined())
      return halves;
    Expr first = args.empty() || value->op == Op::Load ? Expr() : low_bytes(args[0]);
    if (!first.defined() || value->op == Op::Cast) return first;
    if (value->op == Op::BitAnd || value->op == Op::BitOr || value->op == Op::BitXor) {
      const Expr second = low_bytes(args[1]);
      return second.defined() ? binary(value->op, first, second) : Expr();
    }
    if (value->op == Op::ShiftRight && !is_literal(args[1]) && within(args[0], 0, UINT8_MAX) && within(args[1], 0, 7) &&
        steps_by(args[1], 0)) {
      const Expr by = cast_to(DType::UInt32, in_iteration(args[1], 0));
      const Expr kept = binary(Op::Mul, binary(Op::ShiftRight, literal(DType::UInt32, 0xff), by), in_each_byte(1));
      return binary(Op::BitAnd, binary(Op::ShiftRight, first, by), kept);
    }
    if (args.size() != 2 || !is_literal(args[1])) return {};
    const Bits by = args[1]->bits;
    if (value->op == Op::ShiftLeft && by < 8)
      return binary(Op::BitAnd, binary(Op::ShiftLeft, first, literal(DType::UInt32, by)),
                    in_each_byte(Bits{0xff} << by));
    if (value->op == Op::ShiftRight && by < 8 && within(args[0], 0, UINT8_MAX))
      return binary(Op::BitAnd, binary(Op::ShiftRight, first, literal(DType::UInt32, by)),
                    in_each_byte(Bits{0xff} >> by));
    if ((value->op != Op::Add && value->op != Op::Sub) || !within(args[0], 0, INT8_MAX)) return {};
    // Seven bits and seven bits carry into no other byte, and adding the eighth flips it.
    const Bits added = value->op == Op::Add ? by : 0 - by;
    return binary(Op::BitXor, binary(Op::Add, first, in_each_byte(added & 0x7fU)), in_each_byte(added & 0x80U));
  }

  /// Four bytes that follow each other in memory. They may be guarded.
  Expr joined(const Expr& byte) const {
    const Expr& read = byte->op == Op::Select ? byte->args[1] : byte;
    if (read->op != Op::Load || read->args.size() != 1 || !steps_by(read->args[0], 1)) return {};
    Expr word;
    for (int64_t place = 0; place < 4; ++place) {
      const Expr bits = cast_to(DType::UInt32, cast_to(DType::UInt8, in_iteration(byte, place)));
      word = place == 0
                 ? bits
                 : binary(Op::BitOr, word, binary(Op::ShiftLeft, bits, literal(DType::UInt32, to_bits(8 * place))));
    }
    return word;
  }

  Analyzer& analyzer_;
  Variable counter_;
  Variable word_;
  int64_t half_;
};

}  // namespace tile::detail::cpu
