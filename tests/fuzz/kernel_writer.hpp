// Shorthand for generators that write a kernel statement by statement.
//
// C++ leaves open the order in which arguments and operands are evaluated. So that a seed gives the same kernel under
// every compiler, at most one of them may draw a random number, make a tensor or emit a statement.
#pragma once

#include "traced_kernel.hpp"

namespace tile::testing {

class KernelWriter : protected TracedKernel {
 protected:
  using Body = FunctionRef<void()>;
  using BodyAt = FunctionRef<void(const Index&)>;
  using BodyAtPair = FunctionRef<void(const Index&, const Index&)>;

  explicit KernelWriter(uint64_t seed) : TracedKernel(seed) {}

  RegionRef at(RegionRef whole, const Index& i) { return part(whole, {{i.expr(), {}}}); }
  RegionRef at(RegionRef whole, const Index& i, const Index& j) {
    return part(whole, {{i.expr(), {}}, {j.expr(), {}}});
  }
  /// Takes no line of its own, so that several may stand in one expression.
  ExprRef loaded(RegionRef point) { return tracer_.load(point, {"generated", line_}); }
  template <ElementType T>
  Value<T> read(RegionRef point) {
    return Value<T>(tracer_.cast(dtype_of<T>, loaded(point)));
  }
  template <ElementType T>
  void write(RegionRef point, const Value<T>& value) {
    tracer_.store(point, value.expr(), here());
  }
  void copy(RegionRef source, RegionRef target) { tracer_.copy(source, target, {}, {}, here()); }
  void clear(RegionRef target) { tracer_.fill(target, index(0), here()); }

  void loop(Construct kind, const Index& trips, BodyAt body, const LoopOptions& options = {}) {
    body(Index(tracer_.open_loop(kind, {{trips.expr()}, 1}, options, here()).items[0]));
    tracer_.close();
  }
  void launch(int64_t blocks, int64_t threads, BodyAt body) { loop(Construct::Kernel, blocks, body, {index(threads)}); }
  void each(int64_t count, BodyAt body) { loop(Construct::Parallel, count, body); }
  void each(const Sizes& shape, BodyAtPair body) {
    const Extents place = tracer_.open_loop(Construct::Parallel, list(shape), {}, here());
    body(Index(place.items[0]), Index(place.items[1]));
    tracer_.close();
  }
  void only_where(ExprRef condition, Body body) {
    tracer_.open_branch(condition, here());
    body();
    tracer_.close();
  }

  /// Row `row` of the first axis of a tensor of rank `rank`.
  RegionRef row_of(RegionRef tensor, size_t rank, const Index& row) {
    List<AxisPart> parts(rank);
    parts[0].first = row.expr();
    return part(tensor, parts);
  }
  /// Row `row` of a new tensor with `rows` rows of that shape, which holds integers from -`most` to `most`.
  RegionRef new_row(DType type, int64_t rows, const Index& row, Sizes shape, int64_t most) {
    shape.insert(shape.begin(), rows);
    return row_of(tensor_between(-most, most, type, shape), shape.size(), row);
  }
};

}  // namespace tile::testing
