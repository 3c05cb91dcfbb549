// The vector form of expressions and of the loads in them.
#pragma once

#include <bit>

#include "tile/backend/c/print/math_functions.hpp"
#include "tile/backend/c/vectorize/byte_words.hpp"
#include "tile/backend/c/vectorize/gather_by_pieces.hpp"
#include "tile/backend/c/vectorize/lane_indices.hpp"

namespace tile::detail::cpu {

/// Rewrites the expressions of one iteration, over flat buffers, as those of `lanes` neighbouring iterations.
///
/// Code may run under a mask of the lanes that count. Whatever could fault then runs only if one of them does, and
/// touches memory only for those. What has no vector form is computed lane by lane, as it was written.
class ValueWidener {
 public:
  /// The bytes of the widest lane that was needed.
  int64_t widest() const { return widest_; }
  /// Whether enough was done on vectors to make up for what went lane by lane.
  bool pays() const { return vector_work_ >= 8 * lane_loops_; }

 protected:
  ValueWidener(Analyzer& analyzer, Variable lane, int lanes, BufferSet written)
      : analyzer(analyzer), lane(std::move(lane)), lanes(lanes), written(std::move(written)) {}

  bool is_uniform(const Expr& value) const {
    if (value->variable) return value->variable != lane && !vectors.contains(value->variable);
    return !(value->buffer && overlaps(written, value->buffer)) &&
           all_of(value->args, [&](const Expr& arg) { return is_uniform(arg); });
  }

  Expr vector_of(const Expr& value) {
    return widened(LaneIndexNarrower(analyzer, [&](const Expr& part) { return is_uniform(part); }).rewritten(value));
  }

  /// What `build` emits, with `lanes_that_count` as the mask.
  Block nested(Expr lanes_that_count, FunctionRef<void()> build) {
    Block block;
    std::swap(block, out);
    std::swap(lanes_that_count, mask);
    build();
    std::swap(lanes_that_count, mask);
    std::swap(block, out);
    return block;
  }

  /// Emits what `build` does for the lanes where `condition` holds too, to run if there are any.
  void where(const Expr& condition, FunctionRef<void()> build) {
    const Expr active = add_let(out, "active", mask.defined() ? both(mask, condition) : condition);
    const Variable any = make_variable("any", DType::Bool);
    const Block body = nested(active, build);
    append(out, {AnyLane{any, active}, Branch{any, body}});
  }

  /// The access at lane 0, if each next lane has the next element.
  Optional<Access> contiguous(const Access& access) const {
    if (step_of(access.indices[0], lane) != 1) return std::nullopt;
    const Expr start = to_expr(to_linear(access.indices[0]).add(lane, -1));
    if (!is_uniform(start)) return std::nullopt;
    return Access{access.buffer, {start}};
  }

  /// Emits a loop that makes `store`, which is scalar code, in each lane that counts.
  void for_each_lane(Store store) {
    Bindings spills;
    store.target.indices[0] = in_one_lane(store.target.indices[0], spills);
    store.value = in_one_lane(store.value, spills);
    const Expr counts = mask.defined() ? spilled(mask) : truth(true);
    out.emplace_back(For{lane, lanes, only_if(counts, {store})});
    ++lane_loops_;
  }

  /// One lane of a vector, through memory.
  Expr spilled(const Expr& vector) {
    const Buffer array = make_tile("lanes", vector->type, Scope::Local, {lanes});
    append(out, {Allocate{array}, Store{{array, {0}}, vector}});
    return load(array, {lane});
  }

  Analyzer& analyzer;
  Variable lane;
  int lanes;
  BufferSet written;
  Bindings vectors;     // for each variable that differs between lanes
  BufferMap registers;  // for each mutable scalar of the iteration
  Expr mask;            // undefined if every lane counts
  Block out;

 private:
  Expr widened(const Expr& value) {
    if (value->op == Op::Cast && value->args[0]->variable == lane) return lane_numbers(value->type);
    widest_ = std::max(widest_, bytes_of(value->type));
    if (is_uniform(value)) return broadcast(value, lanes);
    if (value->variable) return value->variable == lane ? lane_numbers(index_type) : vectors.at(value->variable);
    if (value->op == Op::Load) return loaded(value, value->type);
    if (is_lazy(value->op)) return chosen(value);
    if (value->op == Op::Cast) {
      const Expr integer = unchanged_integer(value);
      if (!integer.defined() || is_narrow_float(value->type)) return converted(value);
      return integer->type == value->type ? widened(integer) : converted(cast_to(value->type, integer));
    }
    if (Expr words = value->op == Op::BitOr ? loaded_as_words(value, value->type) : Expr(); words.defined())
      return words;
    if (!has_vector_form(value)) return by_lane(value);

    vector_work_ += is_math_function(value->op) ? 16 : 1;
    Exprs args;
    for (const Expr& arg : value->args) args.push_back(widened(arg));
    if (value->op == Op::FloorDiv || value->op == Op::FloorMod)
      return rounded_down(value->op, args[0], integer_of(value->args[1]));
    // A lane that does not count may hold any distance.
    if ((value->op == Op::ShiftLeft || value->op == Op::ShiftRight) && !is_literal(value->args[1]))
      args[1] = binary(Op::BitAnd, args[1], constant(value->type, 8 * bytes_of(value->type) - 1));
    return make_op(value->op, value->type, std::move(args));
  }

  static bool has_vector_form(const Expr& value) {
    switch (value->op) {
      case Op::Add:
      case Op::Sub:
      case Op::Mul:
      case Op::Min:
      case Op::Max:
      case Op::Neg:
      case Op::Abs:
      case Op::Not:
      case Op::BitAnd:
      case Op::BitOr:
      case Op::BitXor:
      case Op::BitNot:
      case Op::Dot4:
      case Op::ShiftLeft:
      case Op::ShiftRight:
      case Op::Equal:
      case Op::NotEqual:
      case Op::Less:
      case Op::LessEqual: return true;
      case Op::BitCast: return value->type != DType::Bool && value->args[0]->type != DType::Bool;
      case Op::Div:
      case Op::Mod:
      case Op::FloorDiv:
      case Op::FloorMod: return is_float(value->type) || (is_literal(value->args[1]) && integer_of(value->args[1]) > 0);
      default: return has_vector_math(value->op, value->type);
    }
  }

  Expr constant(DType type, int64_t value) const { return broadcast(cast_to(type, value), lanes); }

  Expr lane_numbers(DType type) {
    widest_ = std::max(widest_, bytes_of(type));
    VectorOf numbers{make_variable("lane", type, lanes), {}};
    for (int64_t number = 0; number < lanes; ++number) numbers.lanes.push_back(cast_to(type, number));
    out.emplace_back(numbers);
    return numbers.result;
  }

  Expr rounded_down(Op op, const Expr& numerator, int64_t divisor) {
    const DType type = numerator->type;
    const bool quotient = op == Op::FloorDiv;
    if (std::has_single_bit(to_bits(divisor))) {
      return binary(quotient ? Op::ShiftRight : Op::BitAnd, numerator,
                    constant(type, quotient ? std::countr_zero(to_bits(divisor)) : divisor - 1));
    }
    const Expr by = constant(type, divisor);
    if (is_unsigned(type)) return binary(quotient ? Op::Div : Op::Mod, numerator, by);
    const Expr whole = add_let(out, "numerator", numerator);
    const Expr rest = add_let(out, "rest", binary(Op::Mod, whole, by));
    const Expr borrow = binary(Op::ShiftRight, rest, constant(type, 8 * bytes_of(type) - 1));
    return quotient ? binary(Op::Add, binary(Op::Div, whole, by), borrow)
                    : binary(Op::Add, rest, binary(Op::BitAnd, borrow, by));
  }

  /// The integer at the end of a chain of conversions, if none of them changes it. A 4-bit weight comes that way.
  Expr unchanged_integer(const Expr& value) const {
    Interval held{-(1 << 24), 1 << 24};
    Expr found;
    for (Expr step = value; step->op == Op::Cast && step->type != DType::Bool; step = step->args[0]) {
      if (step->type == DType::Float8E8M0) break;  // it holds no run of integers
      const int64_t limit = is_narrow_float(step->type) ? int64_t{2} << format_of(step->type).mantissa_bits
                            : is_float(step->type) || bytes_of(step->type) >= 4
                                ? held.high
                                : as_integer(largest_integer(step->type));
      held = {std::max(held.low, is_unsigned(step->type) ? 0 : -limit), std::min(held.high, limit)};
      const Expr& source = step->args[0];
      if (is_integer(source->type) && bytes_of(source->type) <= 4 && analyzer.range(source).within(held))
        found = source;
    }
    return found;
  }

  Expr converted(const Expr& value) {
    const Expr& source = value->args[0];
    vector_work_ += is_narrow_float(value->type) || is_narrow_float(source->type) ? 8 : 1;
    if (source->type == DType::Bool) return choose(widened(source), constant(value->type, 1), constant(value->type, 0));
    if (value->type == DType::Bool) {
      const DType type = promoted(source->type);
      return binary(Op::NotEqual, cast_to(type, widened(source)), constant(type, 0));
    }
    if (Expr words =
            source->op == Op::BitOr && is_unsigned(value->type) ? loaded_as_words(source, value->type) : Expr();
        words.defined())
      return words;
    if (source->op != Op::Load || bytes_of(source->type) >= 4) {
      const Expr wide = widened(source);
      const bool undoes = wide->op == Op::Cast && wide->args[0]->type == value->type && is_integer(value->type) &&
                          is_integer(wide->type) && bytes_of(wide->type) >= bytes_of(value->type);
      return undoes ? wide->args[0] : cast_to(value->type, wide);
    }
    return cast_to(value->type, loaded(source, promoted(source->type)));
  }

  /// Whether `value` can be computed in lanes that do not ask for it. A vector can be shifted by any distance.
  bool is_harmless(const Expr& value, bool may_be_vector = true) const {
    const bool is_vector = may_be_vector && (value->op == Op::Cast || has_vector_form(value)) && !is_uniform(value);
    if (value->op == Op::Load && !value->args.empty()) {
      Expr size = 1;
      for (const Expr& extent : value->buffer->shape) size = size * extent;
      const Expr& offset = value->args[0];
      if (value->buffer->addressed || !value->buffer->strides.empty() ||
          !analyzer.proves(both(less_equal(0, offset), less(offset, size))))
        return false;
    } else if (is_integer(value->type) && !value->args.empty()) {
      const bool is_shift = value->op == Op::ShiftLeft || value->op == Op::ShiftRight;
      const bool needs_bound = is_shift && (!is_vector || is_literal(value->args[1]));
      if (needs_bound && !analyzer.range(value->args[1]).within({0, bits_of(value->type) - 1})) return false;
      if (is_division(value->op) && (!is_literal(value->args[1]) || integer_of(value->args[1]) <= 0)) return false;
      // Vectors wrap, but a scalar must not overflow.
      const bool is_exact = is_unsigned(value->type) || value->type == index_type;
      const bool may_overflow = !is_exact || is_float(value->args[0]->type);
      if (may_overflow && is_uniform(value) &&
          analyzer.range(value).high >= as_integer(largest_integer(value->type) >> 1U))
        return false;
    }
    return all_of(value->args, [&](const Expr& arg) { return is_harmless(arg, is_vector); });
  }

  bool is_gather(const Expr& value) const {
    if (value->op != Op::Load || value->args.empty()) return false;
    return !is_uniform(substitute(value->args[0], {{lane, 0}}));
  }

  Expr chosen(const Expr& value) {
    const Exprs& args = value->args;
    if (value->op == Op::Select && is_gather(args[1])) return by_lane(value);  // with its guard
    const Expr yes = value->op == Op::Or ? truth(true) : args[1];
    const Expr no = value->op == Op::And ? truth(false) : args.back();
    ++vector_work_;
    if (is_uniform(args[0])) {
      const Access result = add_register(out, "chosen", value->type, lanes);
      const auto side = [&](const Expr& operand) {
        return nested(mask, [&] { out.emplace_back(Store{result, widened(operand)}); });
      };
      out.emplace_back(Branch{args[0], side(yes), side(no)});
      return load(result);
    }
    const Expr condition = add_let(out, "holds", widened(args[0]));
    const auto side = [&](const Expr& operand, const Expr& taken) {
      if (is_harmless(operand)) return widened(operand);
      const Access result = add_register(out, "chosen", value->type, lanes);
      where(taken, [&] { out.emplace_back(Store{result, widened(operand)}); });
      return load(result);
    };
    if (value->op == Op::And) return binary(Op::And, condition, side(yes, condition));
    if (value->op == Op::Or) return binary(Op::Or, condition, side(no, negation(condition)));
    const Expr first = side(yes, condition);
    return choose(condition, first, side(no, negation(condition)));
  }

  /// A load as `type`. Converting before any permutation keeps that to lanes which the processor moves cheaply.
  Expr loaded(const Expr& value, DType type) {
    if (is_uniform(value)) return broadcast(cast_to(type, value), lanes);
    if (registers.contains(value->buffer)) return cast_to(type, load(registers.at(value->buffer), {}));
    const Access access{value->buffer, value->args};
    if (access.indices.empty()) return cast_to(type, by_lane(value));
    const bool whole = !mask.defined() || is_harmless(value);
    if (const Optional<Access> start = contiguous(access)) {
      if (whole) return cast_to(type, vector_load(*start, lanes));
      const Variable part = make_variable("part", value->type, lanes);
      out.emplace_back(MaskedLoad{part, *start, mask});
      return cast_to(type, part);
    }
    const Expr permuted = whole && type != DType::Bool ? GatherByPieces(pieces(), access, 1).as(type) : Expr();
    return permuted.defined() ? permuted : cast_to(type, by_lane(value));
  }

  /// One load for words that are joined from neighbouring elements and follow each other. Undefined for any others.
  Expr loaded_as_words(const Expr& value, DType type) {
    const Exprs loads = joined_loads(value);
    if (loads.empty() || (mask.defined() && !all_of(loads, [&](const Expr& one) { return is_harmless(one); })))
      return {};
    const int count = static_cast<int>(loads.size());
    const int64_t bytes = count * bytes_of(loads[0]->type);
    if (!std::has_single_bit(to_bits(bytes)) || bytes > std::min(bytes_of(value->type), bytes_of(type))) return {};
    return GatherByPieces(pieces(), {loads[0]->buffer, loads[0]->args}, count).as(type);
  }

  GatherByPieces::Context pieces() {
    return {analyzer, out, lane, lanes, [this](const Expr& part) { return is_uniform(part); }};
  }

  Expr by_lane(const Expr& value) {
    const Buffer array = make_tile("lanes", value->type, Scope::Local, {lanes});
    out.emplace_back(Allocate{array});
    for_each_lane({{array, {lane}}, value});
    return vector_load({array, {0}}, lanes);
  }

  Expr in_one_lane(const Expr& value, Bindings& spills) {
    if (value->variable && vectors.contains(value->variable)) {
      if (!spills.contains(value->variable)) spills[value->variable] = spilled(vectors.at(value->variable));
      return spills.at(value->variable);
    }
    if (value->buffer && registers.contains(value->buffer)) return spilled(load(registers.at(value->buffer), {}));
    return map_args(value, [&](const Expr& arg) { return in_one_lane(arg, spills); });
  }

  int64_t widest_ = 4;
  int64_t vector_work_ = 0;
  int64_t lane_loops_ = 0;
};

}  // namespace tile::detail::cpu
