// Kernels of scalar operations on every type, under guards that tell the compiler their ranges.
//
// The generator knows all the data, so it computes each value for every iteration as it goes. It can then use any
// operands, however close to a type's limits, and keep only the operations that the language defines for them.
#include "kernel_writer.hpp"
#include "scalar_rules.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/op_table.hpp"

namespace tile::testing {
namespace {

class ScalarGenerator : KernelWriter {
 public:
  explicit ScalarGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    blocks_ = random_.pick({1, 1, 2});
    launch(blocks_, random_.pick({64, 128, 128}), [&](const Index& block) {
      for (const Theme theme : {Indices, Integers, Floats}) {
        theme_ = theme;
        length_ = random_.pick({7, 32, 48, 64, 64, 100, 128});
        each(length_, [&](const Index& i) { loop_body(block, i); });
      }
    });
    return finish();
  }

 private:
  enum Theme : uint8_t { Indices, Integers, Floats };

  /// A value of the kernel, and what it is in each iteration of each block.
  struct Known {
    ExprRef expr;
    DType type;
    List<Bits> values;
    int64_t size = 1;  // of its expression
    Certainty certainty = Certainty::Exact;
  };

  Known tabulated(ExprRef expr, DType type, FunctionRef<Bits(size_t)> value) const {
    Known known{expr, type, {}};
    for (size_t n = 0; n < active_.size(); ++n) known.values.push_back(value(n));
    return known;
  }
  Known constant(DType type, Bits bits) {
    return tabulated(tracer_.literal(type, bits), type, [&](size_t) { return bits; });
  }
  Known integer(DType type, int64_t value) { return constant(type, convert(index_type, type, to_bits(value))); }

  Bits any_float(DType type, bool extreme) {
    constexpr double inf = std::numeric_limits<double>::infinity();
    double value = static_cast<double>(random_.between(-24, 24)) / 4;
    if (extreme && random_.chance(50)) {
      const auto digits = static_cast<double>(random_.between(-(1 << 24), 1 << 24));
      value = std::ldexp(digits, static_cast<int>(random_.between(-30, random_.chance(80) ? -18 : 40)));
    } else if (extreme && random_.chance(50)) {
      value = random_.pick({std::nan(""), inf, -inf, -0.0, 0.0, 0x1p-140, 0x1p-25, 0x1p127, 464.0, 65520.0, 0x1p31,
                            -0x1p31, 0x1p63, 0x1.fffffep-2, 8388609.0});
    }
    return convert(DType::Double, type, to_bits(value));
  }
  Bits any_bits(DType type, bool extreme) {
    if (type == DType::Bool) return random_.next() % 2;
    if (is_float(type)) return any_float(type, extreme);
    const Bits near_zero = to_bits(random_.between(is_signed(type) || extreme ? -9 : 0, 9));
    if (!extreme) return wrap(type, near_zero);
    if (random_.chance(40)) return wrap(type, random_.next());
    const auto power = random_.pick<int64_t>({0, 7, 15, 31, 32, bits_of(type) - 1});
    return wrap(type, (Bits{1} << power) + to_bits(as_integer(near_zero) / 4));
  }

  /// This iteration's element of a new tensor.
  RegionRef element_with(DType type, const List<Bits>& values) {
    return at(tensor_of(type, {blocks_, length_}, values), Index(block_), Index(i_));
  }
  Known input(DType type, bool extreme) {
    Known known = tabulated({}, held_as(type), [&](size_t) { return any_bits(type, extreme); });
    known.expr = loaded(element_with(type, known.values));
    return known;
  }
  void show(const Known& value) {
    tracer_.store(element_with(value.type, List<Bits>(active_.size())), value.expr, here());
  }

  /// `op` on operands of one type. Where the iteration is not active, the result is of no account.
  Known applied(Op op, DType type, const Known& a, const Known& b) {
    const bool unary = info(op).arity == 1;
    const ExprRef expr = op == Op::Cast ? tracer_.cast(type, a.expr)
                         : unary        ? tracer_.apply(op, type, {a.expr})
                                        : tracer_.apply(op, type, {a.expr, b.expr});
    const DType to = is_comparison(op) ? DType::Bool : type;
    Certainty worst = std::max(a.certainty, b.certainty) == Certainty::Exact ? Certainty::Exact : Certainty::Undefined;
    Known result = tabulated(expr, held_as(to), [&](size_t n) {
      if (active_[n]) worst = std::max(worst, certainty_of(op, to, a.type, a.values[n], b.values[n]));
      return apply_op(op, to, a.type, a.values[n], b.values[n]).value_or(0);
    });
    result.size = 1 + a.size + (unary ? 0 : b.size);
    result.certainty = worst;
    return result;
  }
  Known converted(DType type, const Known& a) { return a.type == type ? a : applied(Op::Cast, type, a, a); }
  Known with(Op op, const Known& a, int64_t b) { return applied(op, a.type, a, integer(a.type, b)); }
  Known chosen(const Known& test, const Known& yes, const Known& no) {
    Known result = tabulated(tracer_.apply(Op::Select, yes.type, {test.expr, yes.expr, no.expr}), yes.type,
                             [&](size_t n) { return (test.values[n] != 0 ? yes : no).values[n]; });
    result.size = 1 + test.size + yes.size + no.size;
    result.certainty = std::max({test.certainty, yes.certainty, no.certainty});
    return result;
  }
  Known is_between(const Known& value, int64_t low, int64_t high) {
    const Known above = applied(Op::LessEqual, value.type, integer(value.type, low), value);
    return applied(Op::And, DType::Bool, above, with(Op::LessEqual, value, high));
  }

  /// Runs `body` for the iterations in which `test` holds.
  void assuming(const Known& test, Body body) {
    const List<bool> outer = active_;
    for (size_t n = 0; n < active_.size(); ++n) active_[n] = active_[n] && test.values[n] != 0;
    body();
    active_ = outer;
  }

  /// A value of a promoted type brought into `low` .. `high`, in a way that range analysis can follow.
  Known bounded(const Known& value, int64_t low, int64_t high) {
    if (is_unsigned(value.type)) low = std::max<int64_t>(low, 0);
    const int64_t way = random_.between(is_float(value.type) ? 2 : 0, 3);
    if (way == 0) return with(Op::Add, with(Op::FloorMod, value, high - low + 1), low);
    if (way == 1) {
      const auto mask = static_cast<int64_t>(std::bit_floor(to_bits(high - low + 1))) - 1;
      return with(Op::Add, with(Op::BitAnd, value, mask), low);
    }
    if (way == 3) return chosen(is_between(value, low, high), value, integer(value.type, high));
    const Known clamped = with(Op::Min, with(Op::Max, value, low), high);
    return clamped.certainty == Certainty::Exact ? clamped : integer(value.type, high);
  }

  /// One of the values in scope, or now and then a literal.
  Known operand(DType type, int percent_literal) {
    if (random_.chance(percent_literal)) return constant(type, any_bits(type, random_.chance(25)));
    Known found = random_.pick(pool_);
    for (int tries = 0; tries < 2 && found.type != type; ++tries) found = random_.pick(pool_);
    const Known direct = converted(type, found);
    return direct.certainty == Certainty::Exact
               ? direct
               : converted(type, bounded(converted(promoted(found.type), found), 0, 99));
  }

  Known comparison() {
    const DType type = promoted(random_.pick(pool_).type);
    const Known a = operand(type, 0);
    const Known b = operand(type, 60);
    return applied(random_.pick({Op::Less, Op::LessEqual, Op::Equal, Op::NotEqual}), type, a, b);
  }

  Known conversion(Op op, DType type) {
    if (op == Op::Cast) {
      const Known from = random_.pick(pool_);
      if (is_nibble(type)) return converted(type, operand(DType::Int32, 0));
      const Known direct = converted(type, from);
      return direct.certainty == Certainty::Exact ? direct : operand(type, 0);
    }
    List<DType> sources = types_of(op);
    sources.erase_if([&](DType other) { return other == type || bytes_of(other) != bytes_of(type); });
    const Known from = operand(random_.pick(sources), 0);
    return applied(op, type, from, from);
  }

  /// Where `op` is undefined for some iteration, its operands are bounded, or a select passes it by.
  Known operation(Op op, DType type) {
    if (kind_of(op) == OpKind::Conversion) return conversion(op, type);
    const Known a = operand(type, info(op).arity == 1 ? 0 : 12);
    const Known b = info(op).arity == 1 ? a : operand(type, 40);
    if (op == Op::Select) return chosen(comparison(), a, b);
    Known result = applied(op, type, a, b);
    if (result.certainty != Certainty::Undefined) return result;
    const bool shifts = op == Op::ShiftLeft || op == Op::ShiftRight;
    if (!shifts && !is_division(op)) {
      const Known left = bounded(a, -40000, 40000);
      return applied(op, type, left, info(op).arity == 1 ? left : bounded(b, -50000, 50000));
    }
    const int64_t most = shifts ? random_.pick<int64_t>({3, 31, bits_of(type) - 1}) : 9;
    if (random_.chance(50)) return applied(op, type, a, bounded(b, shifts ? 0 : 1, most));
    const Known test = shifts ? is_between(b, 0, most) : with(Op::NotEqual, b, 0);
    assuming(test, [&] { result = applied(op, type, a, b); });
    return chosen(test, result, a);
  }

  /// Stores the lower bound for any result that the manual allows, and otherwise the result itself.
  void inexact(Op op, DType type) {
    const auto argument = [&] { return random_.chance(50) ? input(type, true) : operand(type, 0); };
    const Known a = argument();
    const Known b = info(op).arity == 1 ? a : argument();
    const Known result = applied(op, type, a, b);
    if (result.certainty != Certainty::Exact) return;
    List<Bits> lows;
    List<Bits> highs;
    for (size_t n = 0; n < active_.size(); ++n) {
      const auto [low, high] = bounds_of(op, type, a.values[n], b.values[n]);
      lows.push_back(low);
      highs.push_back(high);
    }
    const Known low{loaded(element_with(type, lows)), type, lows};
    const Known high{loaded(element_with(type, highs)), type, highs};
    const Known above = applied(Op::LessEqual, type, low, result);
    show(chosen(applied(Op::And, DType::Bool, above, applied(Op::LessEqual, type, result, high)), low, result));
  }

  /// Counts into, or reads from, a tensor that holds most of the values that an integer takes.
  void use_as_index(const Known& value) {
    const Known place = converted(index_type, value);
    List<int64_t> taken;
    for (size_t n = 0; n < active_.size(); ++n) {
      if (active_[n]) taken.push_back(as_integer(place.values[n]));
    }
    if (taken.empty()) return;
    const auto [low, high] = std::ranges::minmax(taken);
    if (low < -(int64_t{1} << 40) || high > int64_t{1} << 40) return;
    const int64_t size = std::clamp<int64_t>(high - low + random_.between(0, 1), 1, 200);
    const Index offset = random_.chance(50) ? Index(place.expr) - low : high - Index(place.expr);
    const RegionRef element = at(tensor_between(1, 99, DType::Int32, {size}), offset);
    if (random_.chance(40)) return void(tracer_.atomic(Op::Add, element, index(1), false, here()));
    show({loaded(element), DType::Int32, {}});
  }

  /// An operation of the loop's theme, and a type for it.
  std::pair<Op, DType> any_operation() {
    const bool wants_inexact = theme_ == Floats && random_.chance(30);
    for (;;) {
      const auto op = static_cast<Op>(random_.next() % std::size(op_table));
      const OpKind kind = kind_of(op);
      if (kind == OpKind::NotScalar || (kind == OpKind::Inexact) != wants_inexact) continue;
      const List<DType> types = types_of(op);
      const DType type =
          theme_ == Indices && std::ranges::count(types, index_type) > 0 ? index_type : random_.pick(types);
      if (kind == OpKind::Conversion || kind == OpKind::Logic || is_float(type) == (theme_ == Floats))
        return {op, type};
    }
  }

  void step() {
    const auto [op, type] = theme_ != Indices && random_.chance(12)
                                ? std::pair(Op::Cast, random_.pick(types_of(Op::Cast)))
                                : any_operation();
    if (kind_of(op) == OpKind::Inexact) return inexact(op, type);
    const Known value = operation(op, type);
    if (value.certainty != Certainty::Undefined) use(value);
  }

  /// An operation whose value depends on its type's width, on an index that is known to fit in fewer bits.
  void step_on_bits() {
    const Op op = random_.pick({Op::LeadingZeros, Op::PopCount, Op::BitNot, Op::ShiftLeft, Op::ShiftRight});
    const int64_t low = random_.pick({-100, -1, 0, 1});
    const Known any = operand(index_type, 0);
    const Known few_bits = bounded(any, low, random_.pick({7, 1000, INT32_MAX}));
    const Known value = with(op, few_bits, random_.pick({1, 5, 24, 31, 32, 40}));
    if (value.certainty != Certainty::Exact) return;
    // Only a guard tells the compiler that the result is small too.
    if (random_.chance(50)) use_as_index(value);
    const int64_t least = random_.pick({-70, 0});
    const Known test = is_between(value, least, random_.pick({64, 1 << 20}));
    only_where(test.expr, [&] { assuming(test, [&] { show(value); }); });
    use(value);
  }

  void use(const Known& value) {
    show(value);
    if (is_integer(value.type) && random_.chance(theme_ == Indices ? 25 : 5)) use_as_index(value);
    if (value.certainty == Certainty::Exact && value.size <= 12) pool_.push_back(value);
  }

  /// Steps in a branch that bounds a value around one that it takes.
  void guarded_steps() {
    const Known value = operand(theme_ == Indices ? index_type : promoted(random_.pick(pool_).type), 0);
    const double taken = to_double(value.type, random_.pick(value.values));
    const auto middle = std::abs(taken) < 1e9 ? static_cast<int64_t>(taken) : 0;
    const int64_t reach = random_.pick({3, 20, 1000});
    const Known test = is_between(value, is_unsigned(value.type) ? 0 : middle - reach, middle + reach);
    const List<Known> outer = pool_;
    for (int weight = 0; weight < 2; ++weight) pool_.push_back(value);
    only_where(test.expr, [&] {
      assuming(test, [&] {
        for (int64_t count = 3; count > 0; --count) step();
      });
    });
    pool_ = outer;
  }

  void loop_body(const Index& block, const Index& i) {
    block_ = block.expr();
    i_ = i.expr();
    active_ = List<bool>(static_cast<size_t>(blocks_ * length_), true);
    const Known own = tabulated(i_, index_type, [&](size_t n) { return n % to_bits(length_); });
    const Known row = tabulated(block_, index_type, [&](size_t n) { return n / to_bits(length_); });
    pool_ = {with(Op::Sub, applied(Op::Add, index_type, own, row), random_.pick<int64_t>({-1, 3, length_ / 2}))};
    if (theme_ == Indices) {
      // Around the limits of 32 bits, where narrowing must stop.
      const Known scaled = with(Op::Mul, own, random_.pick<int64_t>({-3, 5, 1 << 16, 1 << 24, 1 << 25}));
      const auto base =
          random_.pick<int64_t>({0, 0, INT32_MAX - length_ + 1, INT32_MAX - 9, INT32_MIN, UINT32_MAX - 9});
      for (const Known& known : {own, scaled, with(Op::Add, own, base)}) pool_.push_back(known);
      pool_.push_back(converted(index_type, input(random_.pick({DType::Int8, DType::UInt16, DType::Int32}), true)));
    }
    while (pool_.size() < 4) {
      const DType type = random_.pick(types_of(random_.chance(50) ? Op::Cast : Op::Add));
      if (is_float(type) == (theme_ == Floats)) pool_.push_back(input(type, random_.chance(65)));
    }
    for (int64_t count = theme_ == Indices ? 2 : 0; count > 0; --count) step_on_bits();
    for (int64_t count = theme_ == Indices ? 10 : 8; count > 0; --count) step();
    if (random_.chance(60)) guarded_steps();
  }

  Theme theme_ = Indices;
  int64_t blocks_ = 1;
  int64_t length_ = 1;  // of the loop in hand
  ExprRef block_;
  ExprRef i_;
  List<bool> active_;  // for each iteration of each block, whether it gets here
  List<Known> pool_;
};

}  // namespace

Case generate_with_scalars(uint64_t seed) { return ScalarGenerator(seed).result(); }

}  // namespace tile::testing
