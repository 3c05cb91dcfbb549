#include "tile/ir/call_expr.hpp"

#include "../testing.hpp"
#include "tile/ir/build.hpp"

using namespace tile;
using namespace tile::testing;

TEST_CASE("a prepared expression has its value in each call") {
  using namespace detail;
  const Variable rows = make_variable("rows");
  const Variable shift = make_variable("shift");
  const Function function{.name = "sizes", .parameters = {{nullptr, shift}}, .dynamic = {rows}};
  const auto value = [&](const Expr& expr, int64_t rows_value, int64_t shift_value = 0) {
    Call call;
    call.values.push_back(to_bits(shift_value));
    call.values.push_back(to_bits(rows_value));
    return CallExpr(function, expr)(call);
  };
  const auto narrow = [](const Expr& expr) { return make_op(Op::Cast, DType::Int32, {expr}); };
  const Expr side = binary(Op::Add, binary(Op::FloorMod, binary(Op::Sub, rows, 1), 128), 1);
  CHECK(value(side, 0) == 128);
  CHECK(value(side, 129) == 1);
  CHECK(value(side, 256) == 128);
  CHECK(value(7, 1) == 7);
  CHECK(value(binary(Op::FloorDiv, shift, 4), 1, -5) == -2);
  CHECK(value(binary(Op::FloorDiv, shift, -4), 1, 5) == -2);
  CHECK(value(binary(Op::FloorDiv, shift, -1), 1, INT64_MIN) == INT64_MIN);
  CHECK(value(binary(Op::Sub, 10, rows), 3) == 7);
  CHECK(value(binary(Op::CeilDiv, binary(Op::Mul, rows, shift), 4), 3, 3) == 3);
  CHECK(value(narrow(rows), (int64_t{1} << 32) - 1) == -1);
  CHECK(value(binary(Op::Sub, narrow(shift), number(DType::Int32, 1)), 1, INT32_MIN) == INT32_MAX);
  CHECK(value(make_op(Op::Cast, DType::UInt8, {rows}), 511) == 255);

  const Expr share = binary(Op::FloorDiv, rows, shift);
  const Expr guarded = binary(Op::Add, choose(less(0, shift), share, -1), 1);
  CHECK(value(guarded, 6, 2) == 4);
  CHECK(value(guarded, 6, 0) == 0);
  CHECK_THROWS_WITH(value(share, 6, 0), Catch::Contains("divides by zero"));
  CHECK_THROWS_WITH(value(binary(Op::FloorMod, rows, 0), 6), Catch::Contains("divides by zero"));
}
