#include "operands.hpp"
#include "tile/ops/operations.hpp"

namespace tile::testing {
namespace {

using Shape = List<int64_t>;

class Generator : OperandMaker {
 public:
  explicit Generator(uint64_t seed) : OperandMaker(seed) {}

  Case result() {
    made.function.name = "fuzz";
    for (int64_t launches = random.chance(8) ? 2 : 1; launches > 0; --launches)
      made.function.body.push_back(located(launch()));
    return std::move(made);
  }

 private:
  /// Each statement gets a line of its own, so that reports tell them apart.
  Stmt located(const Stmt& stmt) { return detail::located({stmt}, {"generated", ++line_})[0]; }
  void emit(const Stmt& stmt) { out_->push_back(located(stmt)); }

  Stmt launch() {
    threads_ = random.pick({1, 7, 32, 48, 64, 96, 100, 128, 128, 128, 128, 128, 256, 256, 256, 384, 512});
    if (random.chance(1)) threads_ = 1024;
    sizes_.clear();
    while (sizes_.size() < 3) sizes_.push_back(random.pick({1, 2, 3, 5, 8, 12, 16, 16, 17, 24, 32, 32, 33, 48, 64}));
    Launch result{{}, {}, thread_ = make_variable("thread"), threads_};
    counters.clear();
    block = 0;
    blocks = 1;
    for (int64_t axes = random.pick({1, 1, 2, 3}); axes > 0; --axes) {
      const int64_t extent = random.between(1, blocks > 1 ? 2 : 3);
      result.grid.push_back(blocks < 4 ? extent_of(extent) : 1);
      counters.emplace_back(result.blocks.emplace_back(make_variable("b")));
      block = block + counters.back() * blocks;
      if (blocks < 4) blocks *= extent;
    }
    if (random.chance(25)) result.panel = random.between(1, 3);
    result.column_panels = random.chance(50);
    meets_grid_ = random.chance(6);
    result.body = scope([&] { actions(random.between(2, 6)); });
    if (meets_grid_) append(result.body, scope([&] { exchange_between_blocks(); }));
    return result;
  }

  /// `value`, as a literal or as the dynamic extent of a tensor that exists only to have it.
  Expr extent_of(int64_t value) {
    if (random.chance(55)) return value;
    const Expr extent = literal_or_dynamic(value + 1, 100);
    made.data.add_tensor(DType::Float, {value + 1}, {}, [] { return 0.0; });
    made.function.parameters.push_back({make_buffer({"sizes", DType::Float, Scope::Global, {extent}})});
    return extent - 1;
  }

  /// A block whose tiles are written out at its end, so that every result is seen.
  Block scope(FunctionRef<void()> body) {
    Block block_body;
    Block* outer = std::exchange(out_, &block_body);
    const size_t places = places_.size();
    const size_t known = counters.size();
    body();
    for (; places_.size() > places; places_.pop_back()) {
      if (places_.back().buffer->scope != Scope::Global) write_out(places_.back());
    }
    counters.resize(known);
    out_ = outer;
    return block_body;
  }

  void actions(int64_t count) {
    using Action = void (Generator::*)();
    for (; count > 0; --count) {
      if (places_.empty()) new_place();
      const bool may_nest = depth_ < 2;
      const auto action = random.pick<Action>({&Generator::new_place,
                                               &Generator::new_place,
                                               &Generator::copy_part,
                                               &Generator::copy_part,
                                               &Generator::elementwise,
                                               &Generator::elementwise,
                                               &Generator::elementwise,
                                               &Generator::reduction,
                                               &Generator::reduction,
                                               &Generator::product,
                                               &Generator::product,
                                               &Generator::scalars,
                                               &Generator::atomics,
                                               &Generator::thread_code,
                                               &Generator::scan,
                                               may_nest ? &Generator::running_total : &Generator::scan,
                                               may_nest ? &Generator::loop : &Generator::copy_part,
                                               may_nest ? &Generator::pipelined_loop : &Generator::elementwise,
                                               may_nest ? &Generator::branch : &Generator::reduction,
                                               may_nest ? &Generator::while_loop : &Generator::scalars});
      (this->*action)();
    }
  }

  Block nested(const Expr& counter, FunctionRef<void()> body) {
    ++depth_;
    Block inner = scope([&] {
      if (counter.defined()) counters.push_back(counter);
      body();
    });
    --depth_;
    return inner;
  }

  static Shape extents(const Region& region) { return integers_of(shape_of(region)); }
  Scope on_chip() { return random.chance(60) ? Scope::Fragment : Scope::Shared; }

  Shape any_shape() {
    Shape shape;
    for (int64_t rank = random.pick({1, 2, 2, 2, 3}); rank > 0; --rank)
      shape.push_back(product_of(shape) > 128 ? random.between(1, 3) : random.pick(sizes_));
    if (shape.size() == 1 && random.chance(30)) shape[0] = random.pick({100, 192, 229, 257, 1024, 2000});
    return shape;
  }
  static int64_t product_of(const Shape& shape) { return detail::product(shape); }

  Region tile(DType type, Scope where, const Shape& shape) {
    const Buffer buffer = make_tile(where == Scope::Shared ? "s" : "f", type, where, to_exprs(shape));
    emit(Allocate{buffer});
    return whole(buffer);
  }

  /// Large values are rounded, or wrap, in the same way everywhere.
  void write_out(const Region& source) {
    const DType type = random.chance(50) ? source.buffer->type
                                         : random.pick({DType::Float, DType::BFloat16, DType::Half, DType::Double});
    emit(Copy{source, output(type, extents(source))});
  }

  void load_into(const Region& target) {
    const Region source = input(random.chance(85) ? target.buffer->type : any_type(), extents(target));
    emit(Copy{source, target,
              random.chance(10) ? number(target.buffer->type, static_cast<double>(random.between(-2, 2))) : Expr()});
  }

  void new_place() {
    const Shape shape = any_shape();
    const DType type = any_type();
    const Region place = random.chance(15) ? output(type, shape) : tile(type, on_chip(), shape);
    if (random.chance(15)) {
      emit(Fill{place, cast_to(type, small(index({}, 1)))});
    } else if (random.chance(75)) {
      load_into(place);
    } else {
      emit(assignment(place, false));
    }
    places_.push_back(place);
  }

  void copy_part() {
    const Region target = random.pick(places_);
    const Region source = random.pick(places_);
    Shape shape = extents(target);
    const bool same_rank = shape.size() == extents(source).size();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (same_rank) shape[axis] = std::min(shape[axis], extents(source)[axis]);
      if (random.chance(20)) shape[axis] = random.between(1, shape[axis]);
    }
    const Region part = slice(target, shape);
    if (!same_rank) return random.chance(50) ? load_into(part) : emit(Fill{part, number(part.buffer->type, 3)});
    emit(Copy{slice(source, shape), part});
  }

  /// An element of `place` for the iteration `at`: along the loop's axes where the extents allow, and else anywhere.
  Expr read(const Region& place, const Exprs& at, const Shape& loop) {
    Exprs coordinate;
    List<bool> used(at.size());
    for (const int64_t extent : extents(place)) {
      size_t axis = 0;
      while (axis < at.size() && (used[axis] || loop[axis] != extent || random.chance(12))) ++axis;
      if (axis < at.size()) used[axis] = true;
      coordinate.push_back(axis < at.size()    ? at[axis]
                           : random.chance(40) ? Expr(random.between(0, extent - 1))
                                               : floor_mod(index(at, 2), extent));
    }
    return cast_to(DType::Float, load(element_of(place, coordinate)));
  }

  Expr value(const Region& target, bool may_read_target, const Exprs& at, int depth) {
    const Shape loop = extents(target);
    if (depth > 0 && random.chance(60)) {
      const Expr a = value(target, may_read_target, at, depth - 1);
      const Expr b = value(target, may_read_target, at, depth - 1);
      if (random.chance(25)) return choose(random.chance(50) ? condition(at) : less(a, b), b, a);
      if (random.chance(50)) return binary(random.pick({Op::Min, Op::Max}), a, b);
      const Expr wide = binary(random.pick({Op::Add, Op::Sub, Op::Mul}), a, b);
      return random.chance(50) ? cast_to(DType::Float, small(wide))
                               : maximum(minimum(wide, number(DType::Float, 8)), number(DType::Float, -8));
    }
    if (random.chance(10)) return cast_to(DType::Float, small(index(at, 3)));
    const Region place = places_.empty() || random.chance(12) ? input(any_type(), loop) : random.pick(places_);
    if (place.buffer != target.buffer) return read(place, at, loop);
    return may_read_target ? cast_to(DType::Float, load(element_of(target, at))) : number(DType::Float, 1);
  }

  ParallelFor assignment(const Region& target, bool initialised) {
    ParallelFor loop = make_parallel(shape_of(target), [&](const Exprs& at) {
      const Variable named = make_variable("t", DType::Float);
      Block body{Let{named, value(target, initialised, at, 2)},
                 Store{element_of(target, at), cast_to(target.buffer->type, named)}};
      if (initialised && random.chance(20)) body = only_if(condition(at), body);
      if (random.chance(15)) {
        // A second result, of which each element is also read.
        const Access other = element_of(output(DType::Float, extents(target)), at);
        body.emplace_back(Store{other, maximum(load(other), cast_to(DType::Float, load(element_of(target, at))))});
      }
      return body;
    });
    if (initialised && random.chance(15)) loop.extents.back() = extent_of(random.between(0, extents(target).back()));
    if (random.chance(10)) {
      std::swap(loop.extents.front(), loop.extents.back());
      std::swap(loop.variables.front(), loop.variables.back());
    }
    return loop;
  }

  void elementwise() { emit(assignment(random.pick(places_), true)); }

  /// Shows `wide`, whose values may be large, and goes on with them made small.
  Region settle(const Region& wide, DType type) {
    if (random.chance(60)) write_out(wide);
    Region next = tile(type, random.chance(80) ? Scope::Fragment : Scope::Shared, extents(wide));
    emit(make_parallel(shape_of(wide), [&](const Exprs& at) -> Block {
      return {Store{element_of(next, at), cast_to(type, small(load(element_of(wide, at))))}};
    }));
    return next;
  }

  void reduce(const Region& source) {
    const bool bitwise = !is_float(source.buffer->type) && random.chance(40);
    const Op op =
        bitwise ? random.pick({Op::BitAnd, Op::BitOr, Op::BitXor}) : random.pick({Op::Add, Op::Add, Op::Max, Op::Min});
    Reduce reduction{
        op, source, {}, static_cast<int>(random.between(0, std::ssize(extents(source)) - 1)), random.chance(30)};
    const DType type = bitwise ? random.pick({DType::Int32, DType::Int64})
                               : random.pick({DType::Float, DType::Float, DType::Int32, DType::Double, DType::Int64});
    reduction.target = tile(type, on_chip(), integers_of(reduction.kept_shape()));
    if (reduction.accumulates) load_into(reduction.target);
    emit(reduction);
    places_.push_back(settle(reduction.target, any_type()));
  }

  void reduction() {
    const Region source = random.pick(places_);
    Shape shape = extents(source);
    if (random.chance(15)) shape[0] = random.between(1, shape[0]);
    reduce(slice(source, shape));
  }

  void scan() {
    const Region source = random.pick(places_);
    const Op op = random.pick({Op::Add, Op::Max, Op::Min});
    const int64_t axis = random.between(0, std::ssize(extents(source)) - 1);
    if (op != Op::Add && random.chance(40)) return emit(Scan{op, source, source, axis, random.chance(50)});
    const DType type = random.pick({DType::Float, DType::Int32, DType::Int64});
    const Region target = tile(type, on_chip(), extents(source));
    emit(Scan{op, source, target, axis, random.chance(50)});
    places_.push_back(settle(target, any_type()));
  }

  /// A loop that reduces into one fragment, so that threads may keep partial results unless it also looks at them.
  void running_total() {
    const Region terms = random.pick(places_);
    Reduce step{
        random.pick({Op::Add, Op::Add, Op::Max}), terms, {}, random.between(0, std::ssize(extents(terms)) - 1), true};
    BufferNode node{"total", DType::Float, Scope::Fragment, step.kept_shape()};
    node.reducer = random.chance(70);
    step.target = whole(make_buffer(std::move(node)));
    emit(Allocate{step.target.buffer});
    load_into(step.target);
    counted_loop(random.pick({LoopKind::Serial, LoopKind::Pipelined}), [&] {
      if (random.chance(60)) load_into(terms);
      if (random.chance(50)) {
        emit(make_parallel(step.target.extents, [&](const Exprs& at) -> Block {
          const Expr factor = cast_to(DType::Float, floor_mod(index(at, 1), 4) - 1);
          return {Store{{step.target.buffer, at}, binary(Op::Mul, load(step.target.buffer, at), factor)}};
        }));
      }
      emit(random.chance(20) ? Stmt(Branch{condition({}), {step}}) : Stmt(step));
      if (random.chance(15)) write_out(step.target);
      if (random.chance(15)) emit(Branch{condition({}), {BreakLoop{}}});
    });
    places_.push_back(settle(step.target, any_type()));
  }

  void exchange_between_blocks() {
    const Shape shape = any_shape();
    Region passed = output(any_type(), shape);
    load_into(passed);
    emit(GridBarrier{});
    passed.indices[0] = floor_mod(block + 1, blocks);
    write_out(passed);
  }

  /// A tile for an operand of `shape`. It may be larger, or hold two matrices.
  Region operand(DType type, Scope where, Shape shape) {
    for (int64_t& extent : shape) extent += random.chance(15) ? random.pick<int64_t>({8, 16, 32, extent}) : 0;
    if (where == Scope::Shared && random.chance(10)) shape.insert(shape.begin(), 2);
    return tile(type, where, shape);
  }

  /// Most slices start at a multiple of some power of two, since the instructions can read those in place.
  Region matrix_in(Region region, const Shape& shape) {
    if (region.indices.size() == 3) {
      region.indices[0] = floor_mod(index({}, 1), 2);
      region.extents[0] = {};
    }
    region = slice(region, shape);
    for (size_t axis = region.indices.size() - 2; axis < region.indices.size(); ++axis) {
      const int64_t step = random.pick({1, 8, 8, 16, 16, 32, 64});
      region.indices[axis] = floor_div(region.indices[axis], step) * step;
    }
    return region;
  }

  Shape product_sizes(bool tensor_cores, DType type) {
    // sm_80 multiplies 8-bit floats one by one, which is slow to simulate.
    if (tensor_cores && bytes_of(type) == 1)
      return {random.pick({8, 24, 64, 64}), random.pick({8, 16, 64, is_float(type) ? 24 : 48}),
              random.pick({32, 32, 64, 48, 20})};
    const bool warpgroups = tensor_cores && threads_ % 128 == 0 && random.chance(50);
    const int64_t m = warpgroups     ? random.pick({64, 64, 128})
                      : tensor_cores ? random.pick({1, 8, 16, 24, 32, 64, 64, 64, 64, 128, 128})
                                     : random.pick({1, 2, 5, 13, 16, 32, 44});
    const int64_t n = tensor_cores ? random.pick({8, 16, 24, 32, 32, 48, 64, 64, m > 64 ? 32 : 104, m > 64 ? 64 : 128})
                                   : random.pick({1, 4, 7, 16, 37, 64});
    const int64_t k =
        tensor_cores ? random.pick({16, 16, 32, 48, 64, 8, 24, 13, m * n > 2048 ? 32 : 128}) : random.pick({1, 3, 8});
    return {m, n, k};
  }

  /// A loop of gemms, and sometimes a second gemm on its result, as in attention.
  void product() {
    const bool tensor_cores = threads_ >= 32 && depth_ < 2 && random.chance(75);
    const DType type =
        tensor_cores ? random.pick({DType::Half, DType::Half, DType::Half, DType::BFloat16, DType::BFloat16,
                                    DType::BFloat16, DType::Int8, DType::Float8E4M3, DType::Float8E5M2, DType::Float})
                     : random.pick({DType::Float, DType::Half, DType::Int8, DType::Double, DType::Float8E4M3});
    const Shape sizes = product_sizes(tensor_cores, type);
    const int64_t m = sizes[0];
    const int64_t n = sizes[1];
    const int64_t k = sizes[2];
    const DType sum = type == DType::Int8                       ? DType::Int32
                      : type == DType::Double                   ? type
                      : random.chance(8) && type == DType::Half ? type
                                                                : DType::Float;
    Gemm gemm;
    gemm.transpose_a = random.chance(25);
    gemm.transpose_b = random.chance(50);
    gemm.tf32 = tensor_cores && type == DType::Float;
    gemm.split = random.pick({WarpSplit::Automatic, WarpSplit::Automatic, WarpSplit::Rows, WarpSplit::Columns});
    const Shape left = gemm.transpose_a ? Shape{k, m} : Shape{m, k};
    const Shape right = gemm.transpose_b ? Shape{n, k} : Shape{k, n};
    const Region a = operand(type, random.chance(80) ? Scope::Shared : Scope::Fragment, left);
    const Region b = operand(type, random.chance(92) ? Scope::Shared : Scope::Fragment, right);
    gemm.a = matrix_in(a, left);
    gemm.b = matrix_in(b, right);
    gemm.accumulator = tile(sum, Scope::Fragment, {m, n});
    emit(Fill{gemm.accumulator, number(sum, 1)});
    gemm.clears = random.chance(15);

    const bool a_is_fixed = random.chance(25);
    if (a_is_fixed) load_into(a);
    counted_loop(LoopKind::Pipelined, [&] {
      if (!a_is_fixed) load_into(a);
      load_into(b);
      emit(gemm);
      if (!random.chance(25)) return;
      const Region scores = settle(gemm.accumulator, type);
      if (!tensor_cores || n % 16 != 0 || n > 64 || bytes_of(type) == 1) return write_out(scores);
      Gemm second{
          scores, tile(type, Scope::Shared, {n, 32}), tile(DType::Float, Scope::Fragment, {m, 32}), false, false, true};
      second.tf32 = gemm.tf32;
      second.split = random.pick({WarpSplit::Automatic, WarpSplit::Columns});
      load_into(second.b);
      emit(second);
      write_out(second.accumulator);
    });
    write_out(gemm.accumulator);
    if (random.chance(40)) reduce(gemm.accumulator);
    if (m * n <= 2048 && random.chance(40)) places_.push_back(settle(gemm.accumulator, any_type()));
  }

  void counted_loop(LoopKind kind, FunctionRef<void()> body) {
    const Variable counter = make_variable("k");
    const Expr trips =
        random.chance(15) ? floor_mod(index({}, 1), 5) - 1 : extent_of(random.between(0, depth_ > 0 ? 3 : 5));
    const Expr stages = kind == LoopKind::Pipelined ? random.between(1, 4) : Expr();
    emit(For{counter, trips, nested(counter, body), kind, stages});
  }

  void loop() {
    counted_loop(random.chance(80) ? LoopKind::Serial : LoopKind::Unrolled, [&] {
      actions(random.between(1, 2));
      if (random.chance(20)) emit(Branch{condition({}), {BreakLoop{}}});
    });
  }

  void pipelined_loop() {
    const DType type = any_type();
    const Region staged = tile(type, Scope::Shared, any_shape());
    const Region carried = output(type, extents(staged));
    const bool feeds_back = random.chance(15);
    const bool used_after = random.chance(15);
    if (used_after) emit(Fill{staged, number(type, 2)});
    counted_loop(LoopKind::Pipelined, [&] {
      feeds_back ? emit(Copy{carried, staged}) : load_into(staged);
      emit(make_parallel(shape_of(carried), [&](const Exprs& at) -> Block {
        const Expr sum = cast_to(index_type, load(element_of(carried, at))) * 2 +
                         cast_to(index_type, read(staged, at, extents(carried)));
        return {Store{element_of(carried, at), cast_to(type, small(sum))}};
      }));
      if (random.chance(40)) actions(1);
    });
    if (used_after) places_.push_back(staged);
  }

  void branch() {
    const Expr test =
        random.chance(60) ? condition({}) : less(read(random.pick(places_), {}, {}), number(DType::Float, 1));
    Block then = nested({}, [&] { actions(random.between(1, 2)); });
    if (random.chance(8) && !meets_grid_) then.push_back(located(ExitBlock{}));
    emit(Branch{test, then, random.chance(50) ? Block() : nested({}, [&] { actions(1); })});
  }

  void while_loop() {
    const Access left{make_tile("left", index_type, Scope::Local, {})};
    emit(Allocate{left.buffer});
    emit(Store{left, floor_mod(cast_to(index_type, read(random.pick(places_), {}, {})), 3)});
    const Variable now = make_variable("now");
    Block body{Let{now, load(left)}, Branch{less_equal(now, 0), {BreakLoop{}}}, Store{left, now - 1}};
    append(body, nested(now, [&] { actions(1); }));
    emit(Loop{body});
  }

  /// A value read once for the whole block, and a few stores by it.
  void scalars() {
    const Variable seen = make_variable("seen");
    emit(Let{seen, cast_to(index_type, read(random.pick(places_), {}, {}))});
    counters.emplace_back(seen);
    const Region target = random.pick(places_);
    emit(make_loop("e", random.between(1, 3), LoopKind::Serial, [&](const Expr& step) -> Block {
      Exprs at;
      for (const int64_t extent : extents(target)) at.push_back(floor_mod(index({step}, 1), extent));
      return {Store{element_of(target, at), cast_to(target.buffer->type, read(random.pick(places_), {}, {}))}};
    }));
  }

  void atomics() {
    const Region source = random.pick(places_);
    const DType type = random.pick({DType::Float, DType::Int32, DType::Int64, DType::Double});
    const Op op = is_float(type) || random.chance(60) ? random.pick({Op::Add, Op::Add, Op::Max, Op::Min})
                                                      : random.pick({Op::BitAnd, Op::BitOr, Op::BitXor});
    if (random.chance(40)) {
      Region totals = whole(tensor("totals", type, extents(source), false));
      totals.extents = shape_of(source);
      return emit(AtomicUpdate{op, source, totals});
    }
    const Region bins = tile(type, Scope::Shared, {5});
    emit(Fill{bins, number(type, 0)});
    emit(make_parallel(shape_of(source), [&](const Exprs& at) -> Block {
      return {Atomic{op, element_of(bins, {floor_mod(index(at, 2), 5)}), cast_to(type, load(element_of(source, at)))}};
    }));
    const Variable old = make_variable("old", type);
    emit(Atomic{random.pick({Op::Add, Op::Exchange, Op::Keep}), element_of(bins, {2}), number(type, 1), old});
    emit(Fill{output(type, {3}), old});
    write_out(bins);
  }

  /// Each thread passes a value round a shared ring, between barriers of its own.
  void thread_code() {
    const Region ring = tile(DType::Float, Scope::Shared, {threads_});
    const Region results = output(DType::Float, {threads_});
    const Access own{make_tile("own", DType::Float, Scope::Local, {})};
    const Expr thread = thread_;
    const Expr start = read(random.pick(places_), {thread}, {threads_});
    const Stmt rounds = make_loop("round", random.between(1, 3), LoopKind::Serial, [&](const Expr& round) -> Block {
      const Expr other = load(element_of(ring, {floor_mod(index({thread, round}, 2), threads_)}));
      return {Store{element_of(ring, {thread}), load(own)}, Barrier{},
              Branch{condition({thread}), {Store{own, binary(Op::Add, load(own), other)}}}, Barrier{}};
    });
    Block body{Allocate{own.buffer}, Store{own, start}, rounds};
    if (random.chance(20)) append(body, warp_code(own));
    body.emplace_back(Store{element_of(results, {thread}), load(own)});
    emit(PerThread{body});
  }

  Block warp_code(const Access& own) {
    const Expr thread = thread_;
    const Variable other = make_variable("other", DType::Float);
    const Variable votes = make_variable("votes", DType::UInt32);
    const Expr lanes = minimum(threads_ - floor_div(thread, warp_lanes) * warp_lanes, warp_lanes);
    return {Shuffle{other, load(own), cast_to(DType::Int32, floor_mod(index({thread}, 2), lanes)), 0, true},
            Ballot{votes, condition({thread})},
            Store{own, binary(Op::Add, other, cast_to(DType::Float, small(votes)))}};
  }

  Block* out_ = nullptr;
  List<Region> places_;  // what may be read and written: tiles, and the block's own tensors
  Shape sizes_;
  Variable thread_;
  int64_t threads_ = 1;
  bool meets_grid_ = false;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

Case generate_with_tiles(uint64_t seed) { return Generator(seed).result(); }

}  // namespace tile::testing
