#include "../testing.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/script/script.hpp"

using namespace tile::detail;

namespace {

class RandomExprs {
 public:
  explicit RandomExprs(uint64_t seed) : random(seed) {}

  Expr index(int depth) {
    if (depth == 0) return random.chance(25) ? Expr(random.between(-20, 40)) : Expr(random.pick(variables));
    const Expr a = index(depth - 1);
    if (random.chance(50)) {
      const Op op = random.pick({Op::Mul, Op::Mul, Op::FloorDiv, Op::FloorDiv, Op::FloorMod, Op::FloorMod, Op::Div,
                                 Op::Mod, Op::CeilDiv, Op::BitAnd});
      return binary(op, a, random.pick({1, 2, 3, 4, 7, 8, 16, 32, -4}));
    }
    const Expr b = index(static_cast<int>(random.between(0, depth - 1)));
    switch (random.between(0, 11)) {
      case 0: return choose(condition(depth - 1), a, b);
      case 1: return binary(random.pick({Op::FloorDiv, Op::FloorMod, Op::Div, Op::Mod, Op::CeilDiv}), a, maximum(b, 1));
      case 2: return binary(Op::ShiftRight, a, random.between(0, 4));
      case 3: return make_op(random.pick({Op::Neg, Op::Abs, Op::BitNot}), index_type, {a});
      case 4:
        return cast_to(index_type,
                       cast_to(random.pick({tile::DType::Int8, tile::DType::UInt8, tile::DType::Int32}), a));
      case 5: return floor_div(a, 4) * 4 + floor_mod(random.chance(80) ? a : b, 4);
      default:
        return binary(
            random.pick({Op::Add, Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Min, Op::Max, Op::BitXor, Op::BitOr}), a, b);
    }
  }

  Expr condition(int depth) {
    if (random.chance(15)) return equal(floor_mod(random.pick(variables), random.pick({2, 4, 8})), 0);
    const Expr a = index(depth);
    const Op op = random.pick({Op::Less, Op::Less, Op::LessEqual, Op::Equal, Op::NotEqual});
    Expr test = binary(op, a, index(depth));
    if (random.chance(15)) return negation(test);
    const Op joined = random.pick({Op::And, Op::Or});
    return depth > 0 && random.chance(25) ? binary(joined, test, condition(depth - 1)) : test;
  }

  Random random;
  List<Variable> variables{make_variable("i"), make_variable("j"), make_variable("n")};
};

}  // namespace

TEST_CASE("simplifying keeps every value, and ranges and divisors hold") {
  int64_t points = 0;
  for (uint64_t seed = 0; seed < 6000; ++seed) {
    RandomExprs exprs(seed);
    const List<Variable>& variables = exprs.variables;
    const int64_t extent = exprs.random.pick({1, 4, 8, 50});
    const Expr fact = exprs.random.chance(50) ? exprs.condition(1) : truth(true);
    const Expr value = exprs.random.chance(70) ? exprs.index(4) : exprs.condition(2);
    Analyzer analyzer;
    if (seed % 4 != 0) analyzer.bind_range(variables[2], 1000);
    analyzer.bind_range(variables[0], extent);
    analyzer.bind_range(variables[1], ceil_div(variables[2], 4));
    analyzer.assume(fact);
    const Expr simplified = analyzer.simplify(value);
    const Interval range = analyzer.range(simplified);
    const int64_t divisor = analyzer.divisor(simplified);

    for (int sample = 0; sample < 40; ++sample) {
      const int64_t n = exprs.random.between(1, 70);
      const std::array<int64_t, 3> at{exprs.random.between(0, extent - 1), exprs.random.between(0, ceil_div(n, 4) - 1),
                                      n};
      const auto evaluated = [&](const Expr& expr) {
        return as_integer(evaluate(expr, [&](const Variable& v) {
          return to_bits(at[std::find(variables.begin(), variables.end(), v) - variables.begin()]);
        }));
      };
      if (evaluated(fact) == 0) continue;
      ++points;
      const int64_t expected = evaluated(value);
      if (evaluated(simplified) == expected && Interval{expected, expected}.within(range) &&
          (divisor == 0 ? expected : expected % divisor) == 0)
        continue;
      FAIL(fmt::format("seed {}: given {}, {} became {} at i = {}, j = {}, n = {}", seed, to_script(fact),
                       to_script(value), to_script(simplified), at[0], at[1], n));
    }
  }
  CHECK(points > 100000);
}

TEST_CASE("the simplifier finds what tiling needs") {
  const Variable block = make_variable("block");
  const Variable i = make_variable("i");
  const Variable n = make_variable("n");
  Analyzer analyzer;
  analyzer.bind_range(n, 1 << 30);
  analyzer.bind_range(i, 128);
  analyzer.bind_range(block, ceil_div(n, 128));
  const auto simplified = [&](const Expr& value) { return to_script(analyzer.simplify(value)); };
  const Expr row = block * 128 + i;
  CHECK(simplified(floor_div(row, 128)) == "block");
  CHECK(simplified(floor_mod(row, 8)) == "floormod(i, 8)");
  CHECK(simplified(floor_div(i, 8) * 8 + floor_mod(i, 8)) == "i");
  CHECK(simplified(less(block * 128, n)) == "true");
  CHECK(simplified(less(row, n)) == "block * 128 + i < n");
  {
    const Analyzer::Scope scope(analyzer);
    analyzer.assume(equal(floor_mod(n, 128), 0));
    analyzer.bind_range(block, ceil_div(n, 128));
    CHECK(analyzer.proves(less(row, n)));
  }
  CHECK_FALSE(analyzer.proves(less(row, n)));
}

TEST_CASE("nothing is remembered about memory, and floats are not reassociated") {
  const Expr cell = load(make_tile("cell", index_type, Scope::Local, {}), {});
  Analyzer analyzer;
  analyzer.assume(less(cell, 4));
  CHECK_FALSE(analyzer.proves(less(cell, 4)));
  const Expr x = make_variable("x", tile::DType::Float);
  CHECK(same(analyzer.simplify(binary(Op::Sub, x, x)), binary(Op::Sub, x, x)));
}
