// Words that are put together from neighbouring narrow elements, as bit views and byte dot products have them.
#pragma once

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

/// The type of the bytes that `value` widens, if they follow each other along `counter`. They may be guarded.
inline std::optional<DType> widened_bytes(const Expr& value, const Variable& counter) {
  if (value->op != Op::Cast) return std::nullopt;
  const Expr& byte = value->args[0];
  const Expr& read = byte->op == Op::Select ? byte->args[1] : byte;
  const bool follows = read->op == Op::Load && read->args.size() == 1 && step_of(read->args[0], counter) == 1;
  return follows && is_integer(byte->type) && bytes_of(byte->type) == 1 ? std::optional(byte->type) : std::nullopt;
}

/// A body that does the work of four iterations by one Dot4 for each sum, if all that it does is to sum products of
/// bytes.
///
///   s += int32(a[i]) * int32(b[i])      ->      s += dot4(word(a, 4i), word(b, 4i))
inline Optional<Block> in_dots_of_four(const Block& body, const Variable& counter) {
  constexpr int largest_term = 128;
  const auto word = [&](const Expr& wide, DType type) {
    Expr joined;
    for (int64_t place = 0; place < 4; ++place) {
      const Expr bits =
          cast_to(DType::UInt32, cast_to(DType::UInt8, substitute(wide->args[0], {{counter, counter * 4 + place}})));
      joined = place == 0
                   ? bits
                   : binary(Op::BitOr, joined, binary(Op::ShiftLeft, bits, literal(DType::UInt32, to_bits(8 * place))));
    }
    return cast_to(type, joined);
  };
  const BufferSet written = effects_of(body).written;
  Bindings named;
  Block result;
  for (const Stmt& original : body) {
    const Stmt stmt = substitute(Block{original}, named)[0];
    if (const auto* let = stmt.as<Let>(); let != nullptr && let->value->size <= largest_term) {
      named[let->variable] = let->value;
      continue;
    }
    if (stmt.is<Prefetch>()) {
      append(result, substitute(Block{stmt}, {{counter, counter * 4}}));
      continue;
    }
    const auto* fold = stmt.as<Fold>();
    if (fold == nullptr || fold->op != Op::Add || fold->value->type != DType::Int32 || fold->value->op != Op::Mul ||
        uses(fold->target.indices[0], counter) || overlaps(written, buffers_read_by(fold->value))) {
      return std::nullopt;
    }
    const Exprs& factors = fold->value->args;
    const std::optional<DType> bytes = widened_bytes(factors[0], counter);
    if (!bytes || bytes != widened_bytes(factors[1], counter)) return std::nullopt;
    const DType type = is_signed(*bytes) ? DType::Int32 : DType::UInt32;
    const Expr dot = binary(Op::Dot4, word(factors[0], type), word(factors[1], type));
    result.emplace_back(Fold{Op::Add, fold->target, cast_to(DType::Int32, dot)}, stmt.location());
  }
  return contains<Fold>(result) ? Optional(std::move(result)) : std::nullopt;
}

}  // namespace tile::detail::cpu
