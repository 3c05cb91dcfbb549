// Kernels for what only sm_90 does: producers and rings, clusters, ping-pong, spread blocks and dependent launches.
#include "traced_kernel.hpp"

namespace tile::testing {
namespace {

using Number = Value<float>;
using Work = FunctionRef<void()>;
using WorkAt = FunctionRef<void(const Index&)>;
using Formula = FunctionRef<Number(const Index&, const Index&)>;

/// Operands are integers from -2 to 2, so that all sums are exact, even those of 8-bit floats.
class PipelineGenerator : TracedKernel {
 public:
  explicit PipelineGenerator(uint64_t seed)
      : TracedKernel(seed),
        merges_(seed / family_period % 4 == 0 && seed % family_period > 8),
        uneven_(seed / family_period % 5 == 2) {}

  Case result() {
    !merges_&& random_.chance(15) ? launch_rows() : launch_products();
    return finish();
  }

 private:
  /// A tile's row and column in the grid of tiles.
  struct Place {
    Index row;
    Index column;
  };
  /// Where a tile starts on one axis of a tensor, and about how long that axis is.
  struct Span {
    Index first;
    int64_t length;
    int64_t total;
  };

  RegionRef at(RegionRef whole, const Index& i) { return part(whole, {{i.expr(), {}}}); }
  RegionRef at(RegionRef whole, const Index& i, const Index& j) {
    return part(whole, {{i.expr(), {}}, {j.expr(), {}}});
  }
  Number number_at(RegionRef point) { return Number(tracer_.cast(DType::Float, tracer_.load(point, here()))); }
  Index index_at(RegionRef point) { return Index(tracer_.cast(index_type, tracer_.load(point, here()))); }
  static Number small(const Number& value) { return floormod(cast<int64_t>(value), 5) - 2; }
  void copy(RegionRef source, RegionRef target, ExprRef pad = {}) { tracer_.copy(source, target, pad, {}, here()); }
  void clear(RegionRef target) { tracer_.fill(target, index(0), here()); }

  void loop(Construct kind, const Index& trips, ExprRef stages, WorkAt body) {
    body(Index(tracer_.open_loop(kind, {{trips.expr()}, 1}, {stages}, here()).items[0]));
    tracer_.close();
  }
  void each_element(const Sizes& shape, FunctionRef<void(const Index&, const Index&)> body) {
    const Extents place = tracer_.open_loop(Construct::Parallel, list(shape), {}, here());
    body(Index(place.items[0]), Index(place.items[1]));
    tracer_.close();
  }
  void assign(RegionRef matrix, const Sizes& shape, Formula value) {
    each_element(shape,
                 [&](const Index& i, const Index& j) { tracer_.store(at(matrix, i, j), value(i, j).expr(), here()); });
  }

  /// One of the indices in scope.
  Index counter() { return Index(random_.pick(counters_)); }
  void with_counter(const Index& value, Work body) {
    counters_.push_back(value.expr());
    body();
    counters_.pop_back();
  }
  /// A number that only the data tells. It is often the same for all tiles, as a cluster needs.
  Index looked_up(int64_t lowest, int64_t highest) {
    const Index place = random_.chance(merges_ ? 85 : 40) ? Index(0) : floormod(counter(), 5);
    return index_at(at(tensor_between(lowest, highest, DType::Int32, {5}), place));
  }
  Value<bool> mostly_true() {
    return random_.chance(merges_ ? 85 : 50) ? looked_up(0, 3) != 0 : floormod(counter(), 3) != 1;
  }
  Index trips_up_to(int64_t most) {
    if (merges_) return index_at(at(tensor_between(random_.chance(90) ? 1 : 0, most, DType::Int32, {1}), 0));
    if (random_.chance(45)) return random_.between(0, most);
    return random_.chance(70) ? looked_up(-1, most) : floormod(counter() + 1, most + 1);
  }
  void sometimes_in_branch(int percent, Work body) { random_.chance(percent) ? If(mostly_true(), body) : body(); }
  void sometimes_leave(int percent) {
    if (merges_ || !random_.chance(percent)) return;
    const bool breaks = loops_ > 0 && random_.chance(70);
    If(!mostly_true(), [&] { breaks ? Break(here()) : Return(here()); });
  }

  /// Runs `body` once, or in loops and branches that may end early.
  void nested(int depth, Work body) {
    if (depth == 0 || random_.chance(65)) return body();
    const auto inside = [&] {
      sometimes_leave(25);
      if (random_.chance(30)) resident_ = loaded({0, m_, m_}, {counter() * k_, k_, 2 * k_}, {});
      nested(depth - 1, body);
    };
    if (random_.chance(40)) return If(mostly_true(), inside);
    const Index trips = trips_up_to(3);
    ++loops_;
    if (random_.chance(25)) {
      const RegionRef done = tracer_.declare_var(index_type, index(0), here());
      While([&] { return index_at(done) < trips; },
            [&] {
              tracer_.store(done, (index_at(done) + 1).expr(), here());
              inside();
            });
    } else {
      loop(random_.pick({Construct::Serial, Construct::Pipelined}), trips, {},
           [&](const Index& trip) { with_counter(trip, inside); });
    }
    --loops_;
  }

  /// An extent near `total`. Few are odd, since those rows go by neither TMA nor cp.async.
  int64_t ragged(int64_t total) {
    if (uneven_) return std::max<int64_t>(total + random_.pick({0, 0, 0, -2, -4}), 1);
    return random_.chance(60) ? total : std::max<int64_t>(total + random_.pick({-16, -16, -8, -8, -2, -1, 16}), 1);
  }

  /// A new matrix, which may be one of two in a tensor.
  RegionRef batched(DType type, const Sizes& shape, const Index& batch) {
    const int dynamic = uneven_ ? 80 : 10;
    if (random_.chance(85)) return tensor_between(-2, 2, type, shape, dynamic);
    const AxisPart one{batch.expr(), {}};
    if (random_.chance(50)) return part(tensor_between(-2, 2, type, {2, shape[0], shape[1]}, dynamic), {one, {}, {}});
    return part(tensor_between(-2, 2, type, {shape[0], 2, shape[1]}, dynamic), {{}, one, {}});
  }
  RegionRef windowed(RegionRef matrix, const Sizes& shape) {
    const size_t axis = random_.chance(75) ? 0 : 1;
    const Index count = looked_up(0, shape[axis]);
    return tracer_.window(matrix, axis, index(random_.pick({0, 0, 16, 1, -16})), count.expr(), here());
  }

  /// The part of a new tensor that a tile takes, perhaps in a batch, a window or at gathered rows.
  RegionRef source(DType type, const Span& rows, const Span& columns) {
    const Sizes shape{ragged(rows.total), ragged(columns.total)};
    RegionRef whole = batched(type, shape, floormod(counter(), 3));
    if (random_.chance(15)) whole = windowed(whole, shape);
    AxisPart down{(rows.first + (random_.chance(10) ? -3 : 0)).expr(), index(rows.length)};
    if (random_.chance(12)) down = {{}, {}, part(tensor_between(-1, shape[0], DType::Int32, {rows.total}), {down})};
    return part(whole, {down, {columns.first.expr(), index(columns.length)}});
  }
  /// By a copy, by one for each part of the rows, or by a loop that may have a mask.
  void fill_from(RegionRef from, RegionRef into, const Sizes& shape) {
    const int64_t kind = random_.between(0, 11);
    const int64_t parts = random_.pick({2, 2, 4});
    if (kind == 0 && shape[0] % parts == 0) {
      return loop(Construct::Unrolled, parts, {}, [&](const Index& number) {
        const AxisPart rows{((parts - 1 - number) * (shape[0] / parts)).expr(), index(shape[0] / parts)};
        const RegionRef some = part(from, {rows, {}});
        copy(some, part(into, {rows, {}}));
      });
    }
    if (kind != 1 && kind != 2) return copy(from, into, random_.chance(10) ? index(1) : ExprRef());
    const Index limit = looked_up(0, shape[0]);
    const int64_t mask = kind == 1 ? 0 : random_.between(1, 4);
    each_element(shape, [&](const Index& i, const Index& j) {
      const RegionRef element = at(into, i, j);
      const auto load = [&] { tracer_.store(element, tracer_.load(at(from, i, j), here()), here()); };
      if (mask == 0) return load();
      const Value<bool> kept = mask == 1   ? i < limit
                               : mask == 2 ? j >= limit && i <= limit
                               : mask == 3 ? i != limit
                                           : i + j < limit;
      If(kept, load, [&] { tracer_.store(element, index(0), here()); });
    });
  }
  RegionRef loaded(const Span& rows, const Span& columns, RegionRef into) {
    if (into.trace == 0) {
      into = tile(type_, Scope::Shared, {rows.length, columns.length});
      const bool swizzles = columns.length * bytes_of(type_) % 32 == 0 && random_.chance(50);
      if (random_.chance(10))
        tracer_.set_layout(into, swizzles ? LayoutKind::Swizzled : LayoutKind::Padded,
                           {index(swizzles ? 32 : random_.pick({1, 2, 8}))}, here());
    }
    const RegionRef from = source(random_.chance(3) ? DType::Int16 : type_, rows, columns);
    fill_from(from, into, {rows.length, columns.length});
    if (random_.chance(3))
      assign(into, {rows.length, columns.length},
             [&](const Index& i, const Index& j) { return -number_at(at(into, i, j)); });
    return into;
  }

  /// The first product's part in a trip's arithmetic: masks, scaling and running totals of rows.
  void work_on(RegionRef scores, RegionRef totals, const Place& place, const Index& trip) {
    for (int64_t count = random_.between(0, 2); count > 0; --count) {
      sometimes_in_branch(15, [&] {
        const int64_t kind = random_.between(0, 4);
        if (kind == 0) return tracer_.reduce(Op::Max, Fold::Values, scores, totals, 1, true, here());
        const Index limit = looked_up(0, 3 * n_);
        const int64_t height = random_.pick({1, 3, 8, 12, 16});
        const RegionRef bias = kind == 4 ? loaded({trip * height, height, 32}, {0, n_, n_}, {}) : RegionRef();
        assign(scores, {m_, n_}, [&](const Index& i, const Index& j) -> Number {
          const Number old = number_at(at(scores, i, j));
          if (kind == 1) return small(old - number_at(at(totals, i)));
          if (kind == 4) return old + number_at(at(bias, i % height, j));
          if (kind == 2) return select(trip * n_ + j < limit, old, 1.0F);
          if (kind == 3 && height > 8) return select(trip * n_ + j > limit + i, 2.0F, -old);
          return select(trip * n_ + j <= place.row * m_ + i && j - i < limit, old, -1.0F);
        });
      });
    }
  }

  /// The tile of a new tensor that is this place's alone.
  RegionRef destination(DType type, const Place& place, int64_t width) {
    const Sizes shape{ragged(rows_ * m_), ragged(columns_ * width)};
    const bool turned = random_.chance(8);
    RegionRef whole = batched(type, turned ? Sizes{shape[1], shape[0]} : shape, floormod(counter(), 3));
    if (turned) whole = tracer_.transposed(whole);
    if (!turned && random_.chance(20)) whole = windowed(whole, shape);
    const Index first = place.row * m_ + (random_.chance(10) ? -3 : 0);
    return part(whole, {{first.expr(), index(m_)}, {(place.column * width).expr(), index(width)}});
  }

  void write_out(RegionRef sums, const Place& place, int64_t width) {
    const int64_t kind = random_.between(0, 8);
    if (kind == 0) return tracer_.atomic_update(Op::Add, destination(DType::Float, place, width), sums, here());
    if (kind == 1) {
      const RegionRef total = tensor_between(-2, 2, DType::Float, {m_, width});
      return tracer_.atomic_update(Op::Add, total, sums, here());
    }
    if (kind == 2) {
      const RegionRef staged = tile(DType::Float, Scope::Shared, {m_, width});
      copy(sums, staged);
      sums = staged;
    }
    if (kind == 3 && persistent_) {  // the block's own scratch, which each of its tiles uses in turn
      const RegionRef all = tensor_between(-2, 2, DType::Half, {4, m_, width});
      const RegionRef scratch = part(all, {{block_, {}}, {}, {}});
      copy(sums, scratch);
      if (random_.chance(50)) sums = scratch;
    }
    const RegionRef target = destination(random_.pick({DType::Half, DType::BFloat16, DType::Float}), place, width);
    if (kind < 6) return copy(sums, target);
    const RegionRef bias = tensor_between(-2, 2, DType::Float, {width});
    assign(target, {random_.chance(15) ? m_ - 24 : m_, random_.chance(15) ? width - 8 : width},
           [&](const Index& i, const Index& j) {
             const RegionRef term = kind == 6                             ? at(target, i, j)
                                    : kind == 7 && tiles_done_.trace != 0 ? tiles_done_
                                                                          : at(bias, j);
             return number_at(at(sums, i, j)) + number_at(term);
           });
  }

  void multiply(RegionRef a, RegionRef b, RegionRef sums, GemmOptions options) {
    options.tf32 = type_ == DType::Float && !exact_;
    options.fast_accum = type_ == DType::Float8E4M3 && random_.chance(30);
    if (random_.chance(10)) options.split = WarpSplit::Columns;
    tracer_.gemm(a, b, sums, options, here());
  }

  /// A loop of one product, or of two as in attention. Trips declare the operands' tiles that are absent here.
  struct ProductLoop {
    Place place;
    int64_t stages;
    bool chained;
    bool works = false;  // on the first product, in each trip
    bool transpose_a = false;
    bool transpose_b = false;
    int64_t width = 0;
    RegionRef steady{};  // a left operand for all trips
    RegionRef a{};
    RegionRef b{};
    RegionRef scores{};
    RegionRef sums{};
    RegionRef totals{};
    RegionRef cursor{};  // a Var that stands for the trip's number
  };

  Span rows_at(const Place& place) const { return {place.row * m_, m_, rows_ * m_}; }
  RegionRef perhaps_declared(const Sizes& shape) {
    return random_.chance(60) ? tile(type_, Scope::Shared, shape) : RegionRef();
  }

  ProductLoop prepared_loop(const Place& place) {
    const bool sixteen_bits = bytes_of(type_) == 2;
    ProductLoop own{place, random_.pick({1, 2, 2, 2, 3, 3, 4, 5}),
                    random_.chance(sixteen_bits ? 45 : 10) && type_ != DType::Int8 && !merges_};
    own.works = own.chained || (random_.chance(20) && !merges_);
    own.width = own.chained ? random_.pick({16, 32}) : n_;
    own.steady = std::exchange(resident_, {});
    if (own.steady.trace == 0 && random_.chance(own.chained ? 70 : 15))
      own.steady = loaded(rows_at(place), {0, k_, k_}, {});
    if (own.steady.trace != 0 && random_.chance(25)) own.steady = negated_in_registers(own.steady);
    own.transpose_a = own.steady.trace == 0 && random_.chance(15);
    own.transpose_b = random_.chance(60);
    own.a = perhaps_declared(own.transpose_a ? Sizes{k_, m_} : Sizes{m_, k_});
    own.b = perhaps_declared(own.transpose_b ? Sizes{n_, k_} : Sizes{k_, n_});

    const DType float_sums = random_.chance(5) ? DType::Half : DType::Float;
    own.sums = tile(type_ == DType::Int8 ? DType::Int32 : float_sums, Scope::Fragment, {m_, own.width});
    own.scores = own.chained ? tile(DType::Float, Scope::Fragment, {m_, n_}) : own.sums;
    own.totals = tile(DType::Float, Scope::Fragment, {m_});
    if (own.works) clear(own.totals);
    random_.chance(85) ? clear(own.sums) : copy(tensor_between(-2, 2, DType::Float, {m_, own.width}), own.sums);
    if (random_.chance(15)) own.cursor = tracer_.declare_var(index_type, index(0), here());
    return own;
  }

  RegionRef negated(RegionRef operand, Scope where, const Sizes& shape) {
    const RegionRef held = tile(type_, where, shape);
    assign(held, shape, [&](const Index& i, const Index& j) { return -number_at(at(operand, i, j)); });
    return held;
  }
  RegionRef negated_in_registers(RegionRef left) { return negated(left, Scope::Fragment, {m_, k_}); }

  /// The same product again, of one half of the depth.
  void multiply_half(RegionRef a, RegionRef b, RegionRef sums, const GemmOptions& options) {
    const AxisPart half{(floormod(counter(), 2) * (k_ / 2)).expr(), index(k_ / 2)};
    multiply(options.transpose_a ? part(a, {half, {}}) : part(a, {{}, half}),
             options.transpose_b ? part(b, {{}, half}) : part(b, {half, {}}), sums, options);
  }

  /// The same again, into one half of the columns, which it may overwrite.
  void multiply_columns(RegionRef a, RegionRef b, RegionRef sums, GemmOptions options) {
    const AxisPart half{index(random_.pick<int64_t>({0, n_ / 2, n_ / 4})), index(n_ / 2)};
    options.clears = random_.chance(25);
    multiply(a, options.transpose_b ? part(b, {half, {}}) : part(b, {{}, half}), part(sums, {{}, half}), options);
  }

  void sometimes_advance(RegionRef cursor) {
    if (cursor.trace != 0 && random_.chance(60)) tracer_.store(cursor, (index_at(cursor) + 1).expr(), here());
  }

  void product_trip(const ProductLoop& own, const Index& trip) {
    sometimes_advance(own.cursor);
    sometimes_leave(4);
    const int64_t most = own.stages + 1;
    const Index in_order = own.cursor.trace != 0 ? index_at(own.cursor) : trip;
    const Index step = random_.chance(10) ? looked_up(0, most) : in_order;
    const Span along_m = rows_at(own.place);
    const Span along_n{own.place.column * n_, n_, columns_ * n_};
    const Span along_k{step * k_, k_, most * k_};
    RegionRef a = own.steady;
    if (a.trace == 0) a = own.transpose_a ? loaded(along_k, along_m, own.a) : loaded(along_m, along_k, own.a);
    RegionRef b = own.transpose_b ? loaded(along_n, along_k, own.b) : loaded(along_k, along_n, own.b);
    if (random_.chance(12))
      b = negated(b, random_.pick({Scope::Shared, Scope::Fragment}), own.transpose_b ? Sizes{n_, k_} : Sizes{k_, n_});
    const auto values = [&] { return loaded({step * n_, n_, most * n_}, {0, own.width, own.width}, {}); };
    const RegionRef early_values = own.chained && random_.chance(50) ? values() : RegionRef();
    if (!own.transpose_a && random_.chance(10)) a = negated_in_registers(a);

    const GemmOptions options{own.transpose_a, own.transpose_b, own.chained && random_.chance(75)};
    if (own.chained && !options.clears) {
      random_.chance(50) ? clear(own.scores) : assign(own.scores, {m_, n_}, [&](const Index& i, const Index& j) {
        return Number(select(trip * n_ + j <= i, 0.0F, 1.0F));
      });
    }
    sometimes_in_branch(options.clears ? 0 : 12, [&] { multiply(a, b, own.scores, options); });
    if (!own.chained && random_.chance(10)) multiply_columns(a, b, own.sums, options);
    if (!own.chained && random_.chance(25))
      random_.chance(50) ? multiply(a, b, own.sums, options) : multiply_half(a, b, own.sums, options);
    sometimes_advance(own.cursor);
    if (own.works) work_on(own.scores, own.totals, own.place, trip);
    if (!own.chained) return;
    const RegionRef weights = weights_from(own);
    multiply(weights, early_values.trace != 0 ? early_values : values(), own.sums, {});
    if (random_.chance(20)) multiply(weights, values(), own.sums, {});
    if (own.works && random_.chance(30)) tracer_.reduce(Op::Max, Fold::Values, own.scores, own.totals, 1, true, here());
  }

  /// The second product's left operand, and other work just before that product.
  RegionRef weights_from(const ProductLoop& own) {
    const RegionRef weights = tile(type_, random_.chance(75) ? Scope::Fragment : Scope::Shared, {m_, n_});
    assign(weights, {m_, n_}, [&](const Index& i, const Index& j) { return small(number_at(at(own.scores, i, j))); });
    if (random_.chance(50))
      assign(own.sums, {m_, own.width}, [&](const Index& i, const Index& j) { return -number_at(at(own.sums, i, j)); });
    if (random_.chance(10)) write_out(own.scores, own.place, n_);
    return weights;
  }

  void product_loop(const Place& place) {
    const ProductLoop own = prepared_loop(place);
    const auto iteration = [&](const Index& trip) {
      sometimes_in_branch(15, [&] {
        if (random_.chance(93)) return product_trip(own, trip);
        loop(Construct::Serial, trips_up_to(2), {}, [&](const Index& inner) { product_trip(own, trip + inner); });
      });
      sometimes_leave(8);
    };
    for (int64_t count = random_.chance(12) ? 2 : 1; count > 0; --count) {
      sometimes_in_branch(10, [&] {
        const Index trips = trips_up_to(own.stages + 1);
        ++loops_;
        loop(Construct::Pipelined, trips, index(own.stages),
             [&](const Index& trip) { with_counter(trip, [&] { iteration(trip); }); });
        --loops_;
      });
    }
    for (int64_t count = random_.pick({1, 1, 1, 2}); count > 0; --count)
      sometimes_in_branch(12, [&] { write_out(own.sums, place, own.width); });
    if (!own.works) return;
    const RegionRef all = tensor_between(-2, 2, DType::Float, {columns_, rows_ * m_});
    copy(own.totals, part(all, {{place.column.expr(), {}}, {(place.row * m_).expr(), index(m_)}}));
  }

  void tile_body(const Place& place) {
    counters_ = {place.row.expr(), place.column.expr()};
    sometimes_leave(5);
    for (int64_t count = random_.chance(10) ? 2 : 1; count > 0; --count)
      nested(merges_ ? 0 : 2, [&] { product_loop(place); });
    if (tiles_done_.trace != 0) tracer_.store(tiles_done_, (index_at(tiles_done_) + 1).expr(), here());
  }

  void launch_products() {
    type_ = random_.pick({DType::Half, DType::Half, DType::BFloat16, DType::BFloat16, DType::Float8E4M3});
    if (random_.chance(18)) type_ = random_.pick({DType::Int8, DType::Float, DType::Float});
    persistent_ = !merges_ && random_.chance(60);
    const int64_t sets = persistent_ && random_.chance(45) ? 2 : 1;
    const int64_t groups = random_.pick({1, 1, 2, 2, sets == 1 && !merges_ ? 3 : 1});
    m_ = 64 * (merges_ || random_.chance(80) ? groups : random_.between(1, 2));
    n_ = random_.chance(85) ? random_.pick({16, 16, 32, 32, 48, 64, 64}) : random_.pick({8, 24, 40, 96});
    k_ = random_.pick({32, 32, 32, 64, n_ == 16 ? 96 : 64, n_ == 16 ? 256 : 32}) / bytes_of(type_);
    if (random_.chance(8)) k_ = 40 / bytes_of(type_);      // no instruction's depth
    exact_ = m_ * n_ * k_ <= 32768 && random_.chance(50);  // larger ones are slow to simulate
    rows_ = random_.between(1, m_ > 64 ? 2 : 3);
    columns_ = random_.between(1, 3);
    if (merges_) {
      rows_ = random_.between(2, 3);
      columns_ = 5 - rows_;
    }

    LoopOptions options{index(128 * groups * sets)};
    if (!merges_ && random_.chance(50))
      options.cluster = list(random_.pick<Sizes>({{2}, {2, 1}, {1, 2}, {2, 2}, {4}, {1, 3}}));
    if (sets == 2) options.ping_pong = index(1);
    options.dependent = random_.chance(25);
    const Sizes grid = persistent_ ? Sizes{random_.pick({1, 2, 2, 2, 3, 4})} : Sizes{rows_, columns_};
    const Extents block = tracer_.open_loop(Construct::Kernel, list(grid), options, here());
    block_ = block.items[0];
    if (persistent_) {
      counters_ = {index(0)};
      if (random_.chance(15)) tiles_done_ = tracer_.declare_var(index_type, index(0), here());
      if (random_.chance(10)) resident_ = loaded({0, m_, m_}, {0, k_, k_}, {});
      Extents tiles = list({rows_, columns_});
      if (random_.chance(20)) tiles.items[0] = looked_up(-1, rows_).expr();
      const Extents place = tracer_.open_loop(Construct::Persistent, tiles, {index(random_.between(1, 3))}, here());
      loops_ = 1;
      tile_body({Index(place.items[0]), Index(place.items[1])});
      tracer_.close();
      if (tiles_done_.trace != 0 && random_.chance(30))
        tracer_.store(at(tensor_between(0, 0, DType::Int32, {4}), Index(block_)), index_at(tiles_done_).expr(), here());
    } else {
      if (random_.chance(20)) tracer_.use_swizzle(index(2), random_.chance(50), here());
      tile_body({Index(block.items[0]), Index(block.items[1])});
    }
    tracer_.close();
  }

  /// One step on a block's rows, which stay small integers.
  void row_step(RegionRef rows, RegionRef result) {
    const Sizes shape{m_, n_};
    const int64_t kind = random_.between(0, 6);
    const Op op = random_.pick({Op::Add, Op::Max});
    const DType type = random_.pick({DType::Float, DType::Float, DType::Int32, DType::Double});
    if (kind <= 2) {
      const int axis = kind == 2 ? 0 : 1;
      const RegionRef folded = tile(type, Scope::Fragment, {shape[1 - axis]});
      tracer_.reduce(op, Fold::Values, rows, folded, axis, false, here());
      return assign(rows, shape, [&](const Index& i, const Index& j) {
        return small(number_at(at(rows, i, j)) + number_at(at(folded, axis == 0 ? j : i)));
      });
    }
    if (kind == 6) return tracer_.atomic_update(Op::Add, result, rows, here());
    const RegionRef other = tile(type, Scope::Fragment, shape);
    kind == 3 ? tracer_.scan(op, rows, other, 1, random_.chance(50), here()) : copy(rows, other);
    const Number shift = kind == 4
                             ? number_at(at(other, 0, floormod(counter() * 37, n_)))
                             : Number(tracer_.cast(DType::Float, tracer_.reduce_all(op, Fold::Values, rows, here())));
    const bool mirrors = random_.chance(50);
    assign(rows, shape, [&](const Index& i, const Index& j) {
      return small(number_at(at(other, i, mirrors ? n_ - 1 - j : j)) + shift);
    });
  }

  /// Spread blocks that reduce and scan their rows, and a dependent launch that reads what they wrote.
  void launch_rows() {
    m_ = random_.pick({1, 1, 2, 3, 8});
    n_ = random_.pick({40, 128, 256, 300, 512, 1000});
    type_ = random_.pick({DType::Float, DType::Half, DType::BFloat16});
    RegionRef data = tensor_between(-2, 2, type_, {2 * m_, ragged(n_)}, 15);
    for (int64_t launches = random_.between(1, 2); launches > 0; --launches) {
      const RegionRef input = std::exchange(data, tensor_between(-2, 2, type_, {2 * m_, ragged(n_)}, 15));
      LoopOptions options{index(random_.pick({32, 64, 96, 128}))};
      options.spread = index(random_.pick({2, 2, 3, 4, 8}));
      options.dependent = random_.chance(50);
      const Index block(tracer_.open_loop(Construct::Kernel, list({2}), options, here()).items[0]);
      counters_ = {block.expr()};
      const List<AxisPart> own{{(block * m_).expr(), index(m_)}, {index(0), index(n_)}};
      const RegionRef rows = tile(type_, Scope::Fragment, {m_, n_});
      copy(part(input, own), rows);
      const auto step = [&] {
        sometimes_leave(8);
        sometimes_in_branch(20, [&] { row_step(rows, part(data, own)); });
      };
      for (int64_t count = random_.between(1, 3); count > 0; --count) {
        if (random_.chance(75)) {
          step();
        } else {
          loop(Construct::Serial, trips_up_to(3), {}, [&](const Index& trip) { with_counter(trip, step); });
        }
      }
      copy(rows, part(data, own));
      tracer_.close();
    }
  }

  bool merges_;  // a plain grid of products, such as merge_blocks takes, with enough blocks for that form to run
  bool uneven_;  // rows are mostly dynamic, and many are a few elements short of a multiple of 16 bytes
  DType type_ = DType::Half;
  int64_t m_ = 0;  // the extents of a tile's product
  int64_t n_ = 0;
  int64_t k_ = 0;
  int64_t rows_ = 1;  // of tiles
  int64_t columns_ = 1;
  bool exact_ = false;  // floats are not rounded to tf32
  bool persistent_ = false;
  int loops_ = 0;  // around the statement in hand
  ExprRef block_;
  List<ExprRef> counters_;
  RegionRef tiles_done_;  // a Var that a block keeps from tile to tile
  RegionRef resident_;    // a left operand that an outer scope loaded
};

}  // namespace

Case generate_with_pipelines(uint64_t seed) { return PipelineGenerator(seed).result(); }

}  // namespace tile::testing
