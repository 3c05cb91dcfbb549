// Kernels that go through the tracer: tile operations between chains of views, on annotated tiles and 4-bit types.
#include "traced_kernel.hpp"

namespace tile::testing {
namespace {

class ViewGenerator : TracedKernel {
 public:
  explicit ViewGenerator(uint64_t seed) : TracedKernel(seed) {}

  Case result() {
    threads_ = random_.pick({1, 32, 48, 64, 128, 128, 128, 256});
    tracer_.open_loop(Construct::Kernel, list({1}), {index(threads_)}, here());
    for (int64_t count = random_.between(2, 4); count > 0; --count) {
      const bool looped = random_.chance(30);
      counter_ = looped ? tracer_.open_loop(Construct::Pipelined, list({3}), {}, here()).items[0] : index(0);
      (this->*random_.pick({&ViewGenerator::copy, &ViewGenerator::copy, &ViewGenerator::copy, &ViewGenerator::fill,
                            &ViewGenerator::reduce, &ViewGenerator::reduce, &ViewGenerator::scan,
                            &ViewGenerator::atomics, &ViewGenerator::product, &ViewGenerator::prefetch,
                            &ViewGenerator::prefetch}))();
      for (const Written& tile : std::exchange(written_, {}))
        tracer_.copy(tile.region, tensor(tile.type, tile.shape), {}, {}, here());
      if (looped) tracer_.close();
    }
    tracer_.close();
    return finish();
  }

 private:
  /// What an operand must be.
  struct Wanted {
    DType type;
    Scope scope;
    bool is_target;
    bool may_reinterpret = false;  // its values may then be any integers
  };
  struct Written {
    RegionRef region;
    DType type;
    Sizes shape;
  };

  ExprRef apply(Op op, ExprRef a, ExprRef b) { return tracer_.apply(op, index_type, {a, b}); }
  ExprRef small_number() { return index(random_.between(-4, 4)); }

  Sizes any_shape() {
    Sizes shape;
    for (int64_t rank = random_.pick({1, 2, 2, 2, 3}); rank > 0; --rank)
      shape.push_back(detail::product(shape) > 64 ? random_.between(1, 3)
                                                  : random_.pick({1, 3, 4, 8, 8, 16, 17, 32, 40}));
    return shape;
  }
  Scope any_scope(const Sizes& shape) {
    if (detail::product(shape) <= 32 && random_.chance(15)) return Scope::Local;
    return random_.pick({Scope::Global, Scope::Global, Scope::Shared, Scope::Fragment});
  }
  Scope on_chip() { return random_.pick({Scope::Shared, Scope::Fragment}); }
  DType integer_type() { return random_.pick({DType::Int4, DType::Int8, DType::Int16, DType::Int32, DType::Int64}); }
  DType signed_type() {
    return random_.chance(50) ? integer_type() : random_.pick({DType::Float, DType::Half, DType::BFloat16});
  }
  DType any_type() { return random_.chance(10) ? random_.pick({DType::UInt4, DType::UInt8}) : signed_type(); }

  RegionRef tensor(DType type, const Sizes& shape, int percent_dynamic = 0) {
    return tensor_between(is_unsigned(held_as(type)) ? 0 : -7, 7, type, shape, percent_dynamic);
  }

  /// A region of a tensor that may reach past its edges.
  RegionRef in_tensor(const Wanted& wanted, const Sizes& shape) {
    Sizes extents;
    List<AxisPart> parts;
    for (const int64_t extent : shape) {
      extents.push_back(random_.chance(60) ? extent : std::max<int64_t>(extent + random_.pick({-3, -1, 2, 8}), 1));
      const ExprRef first = random_.chance(75) ? index(0) : apply(Op::Add, counter_, index(random_.pick({-2, 0, 1})));
      parts.push_back({first, index(extent)});
    }
    RegionRef whole = tensor(wanted.type, extents, 25);
    if (!wanted.is_target && random_.chance(25)) tracer_.set_safe_value(whole, index(random_.between(1, 5)), here());
    if (random_.chance(12)) whole = tracer_.window(whole, 0, counter_, index(random_.between(0, shape[0])), here());
    return part(whole, parts);
  }

  void lay_out(RegionRef matrix, const Wanted& wanted, const Sizes& shape) {
    if (wanted.scope == Scope::Shared && random_.chance(60)) {
      const bool swizzles = shape[1] * bytes_of(held_as(wanted.type)) % 32 == 0 && random_.chance(50);
      return tracer_.set_layout(matrix, swizzles ? LayoutKind::Swizzled : LayoutKind::Padded,
                                {index(swizzles ? 0 : random_.pick({1, 8, 16}))}, here());
    }
    if (wanted.scope == Scope::Fragment && (threads_ % 32 != 0 || threads_ % shape[0] != 0)) return;
    const Extents at = tracer_.open_loop(Construct::Parallel, list(shape), {}, here());
    const RegionRef element = part(matrix, {{at.items[0], {}}, {at.items[1], {}}});
    if (wanted.scope == Scope::Fragment) {
      tracer_.set_layout(element, LayoutKind::Owners, {at.items[0], at.items[1]}, here());
    } else {
      const ExprRef by_columns = apply(Op::Add, at.items[0], apply(Op::Mul, at.items[1], index(shape[0] + 1)));
      tracer_.set_layout(element, LayoutKind::Offsets, {by_columns}, here());
    }
    tracer_.close();
  }

  RegionRef in_tile(const Wanted& wanted, const Sizes& shape) {
    const RegionRef whole = tile(wanted.type, wanted.scope, shape);
    if (shape.size() == 2 && wanted.scope != Scope::Local && random_.chance(25)) lay_out(whole, wanted, shape);
    tracer_.copy(in_tensor({wanted.type, Scope::Global, false}, shape), whole, {}, {}, here());
    if (wanted.is_target) written_.push_back({whole, wanted.type, shape});
    return whole;
  }

  /// Different indices, backwards from somewhere. Those of a tensor may be outside it.
  RegionRef gathered(const Wanted& wanted, const Sizes& shape, int depth) {
    const auto axis = static_cast<size_t>(random_.between(0, std::ssize(shape) - 1));
    Sizes whole = shape;
    whole[axis] += random_.between(0, 3);
    const RegionRef ids = tile(random_.pick({DType::Int16, DType::Int32, DType::Int64}), on_chip(), {shape[axis]});
    const ExprRef i = tracer_.open_loop(Construct::Parallel, list({shape[axis]}), {}, here()).items[0];
    const ExprRef place = apply(Op::FloorMod, apply(Op::Sub, counter_, i), index(whole[axis]));
    const bool leaves = wanted.scope == Scope::Global && depth == 0;
    tracer_.store(part(ids, {{i, {}}}), leaves ? apply(Op::Add, place, small_number()) : place, here());
    tracer_.close();
    List<AxisPart> parts(shape.size());
    parts[axis].gathered = ids;
    return part(operand(wanted, whole, depth), parts);
  }

  RegionRef reshaped(const Wanted& wanted, const Sizes& shape, int depth) {
    const int64_t count = detail::product(shape);
    int64_t columns = random_.between(1, 24);
    while (count % columns != 0) --columns;
    const RegionRef source =
        operand(wanted, random_.chance(30) ? Sizes{count} : Sizes{count / columns, columns}, depth);
    return in_braces(indices(shape), [&](ExprRefs all) { return tracer_.reshaped(source, all, here()); });
  }

  RegionRef reinterpreted(const Wanted& wanted, const Sizes& shape, int depth) {
    Wanted base = wanted;
    base.type = integer_type();
    const int64_t bits = shape.back() * bits_of(wanted.type);
    const bool narrows = bits_of(wanted.type) < bits_of(base.type);
    if (bits % bits_of(base.type) != 0 || (narrows && wanted.is_target) || bits > 64 * bits_of(base.type))
      return operand(wanted, shape, depth);
    Sizes whole = shape;
    whole.back() = bits / bits_of(base.type);
    return tracer_.reinterpreted(operand(base, whole, depth), wanted.type, here());
  }

  RegionRef patches(const Wanted& wanted, const Sizes& shape) {
    const RegionRef images =
        in_tensor(wanted, {2, random_.between(2, 6), random_.between(2, 6), random_.pick({1, 3, 8})});
    const auto between = [&](int64_t low, int64_t high) { return index(random_.between(low, high)); };
    const RegionRef matrix =
        tracer_.patches(images, {between(1, 3), between(1, 3), between(1, 2), between(0, 2), between(1, 2)}, here());
    return part(matrix, {{counter_, index(shape[0])}, {index(0), index(shape[1])}});
  }

  /// A tile operand of that shape, behind at most `depth` views.
  RegionRef operand(const Wanted& wanted, const Sizes& shape, int depth = 2) {
    const int64_t kind = depth > 0 ? random_.between(0, 8) : -1;
    if (kind == 0) return gathered(wanted, shape, depth - 1);
    if (kind == 1) return reshaped(wanted, shape, depth - 1);
    if (kind == 2 && shape.size() == 2) return tracer_.transposed(operand(wanted, {shape[1], shape[0]}, depth - 1));
    if (kind == 3 && shape.size() == 2 && wanted.scope == Scope::Global && !wanted.is_target)
      return patches(wanted, shape);
    if ((kind == 4 || kind == 5) && wanted.may_reinterpret && !is_float(wanted.type))
      return reinterpreted(wanted, shape, depth - 1);
    return wanted.scope == Scope::Global ? in_tensor(wanted, shape) : in_tile(wanted, shape);
  }

  void copy() {
    const Sizes shape = any_shape();
    const RegionRef source = operand({any_type(), any_scope(shape), false, true}, shape);
    const RegionRef target = operand({signed_type(), any_scope(shape), true, true}, shape);
    tracer_.copy(source, target, random_.chance(20) ? small_number() : ExprRef(), {}, here());
  }

  void fill() {
    const Sizes shape = any_shape();
    const RegionRef target = operand({signed_type(), any_scope(shape), true, true}, shape);
    tracer_.fill(target, apply(Op::Add, counter_, small_number()), here());
  }

  void reduce() {
    Sizes shape = any_shape();
    const DType type = any_type();
    const RegionRef source = operand({type, any_scope(shape), false}, shape);
    const Fold fold = random_.pick({Fold::Values, Fold::Magnitudes, Fold::Position});
    const bool bitwise = fold == Fold::Values && !is_float(type) && random_.chance(60);
    const Op op = bitwise                  ? random_.pick({Op::BitAnd, Op::BitOr, Op::BitXor})
                  : fold == Fold::Position ? random_.pick({Op::Max, Op::Min})
                                           : random_.pick({Op::Add, Op::Max});
    if (random_.chance(25) && (fold != Fold::Position || shape.size() == 1)) {
      const ExprRef total = tracer_.reduce_all(op, fold, source, here());
      return tracer_.fill(tensor(DType::Double, {2}), total, here());
    }
    const auto axis = static_cast<int>(random_.between(0, std::ssize(shape) - 1));
    shape.erase(shape.begin() + axis);
    const DType result = bitwise || fold == Fold::Position ? DType::Int32 : random_.pick({DType::Float, DType::Int64});
    const RegionRef target = operand({result, any_scope(shape), true}, shape.empty() ? Sizes{1} : shape);
    tracer_.reduce(op, fold, source, target, axis, fold != Fold::Position && random_.chance(30), here());
  }

  void scan() {
    const Sizes shape = any_shape();
    const RegionRef source = operand({any_type(), any_scope(shape), false}, shape);
    const RegionRef target = operand({random_.pick({DType::Float, DType::Int32}), any_scope(shape), true}, shape);
    const Op op = random_.pick({Op::Add, Op::Max, Op::Min});
    const auto axis = static_cast<int>(random_.between(0, std::ssize(shape) - 1));
    tracer_.scan(op, source, target, axis, random_.chance(50), here());
  }

  void atomics() {
    const Sizes shape = any_shape();
    const DType type = random_.pick({DType::Float, DType::Half, DType::BFloat16, DType::Int32, DType::Int64});
    const Op op = is_float(type) || random_.chance(30) ? random_.pick({Op::Add, Op::Max, Op::Min, Op::Exchange})
                                                       : random_.pick({Op::BitAnd, Op::BitOr, Op::BitXor});
    const RegionRef target = operand({type, random_.pick({Scope::Global, Scope::Shared}), true}, shape);
    if (random_.chance(30)) return tracer_.atomic_fill(op, target, small_number(), here());
    const RegionRef source = operand({any_type(), any_scope(shape), false}, shape);
    tracer_.atomic_update(op, target, source, here());
  }

  void product() {
    const DType type = random_.pick({DType::Half, DType::Half, DType::Int8, DType::Int4, DType::UInt8, DType::UInt4});
    const int64_t m = random_.pick({5, 16, 64});
    const int64_t n = random_.pick({8, 24, 32});
    GemmOptions options;
    options.transpose_b = random_.chance(50);
    options.clears = random_.chance(30);
    const RegionRef a = operand({type, on_chip(), false}, {m, 32}, 1);
    const RegionRef b = operand({type, Scope::Shared, false}, options.transpose_b ? Sizes{n, 32} : Sizes{32, n}, 1);
    const RegionRef sums = operand({is_float(type) ? DType::Float : DType::Int32, Scope::Fragment, true}, {m, n}, 1);
    tracer_.gemm(a, b, sums, options, here());
  }

  /// Images with rows of channels that TMA could take, unfolded or flattened.
  RegionRef matrix_of_images(DType type, int64_t channels) {
    const auto side = [&] { return random_.chance(30) ? random_.pick({4, 8, 16}) : random_.between(1, 12); };
    const auto between = [&](int64_t low, int64_t high) { return index(random_.between(low, high)); };
    const Sizes shape{random_.between(1, 3), side(), side(), channels};
    if (random_.chance(30))
      return tracer_.reshaped(tensor(type, shape, 15), {index(shape[0] * shape[1] * shape[2]), index(channels)},
                              here());
    const RegionRef images =
        random_.chance(15) ? in_tensor({type, Scope::Global, false}, shape) : tensor(type, shape, 20);
    const ExprRef stride = index(random_.pick({1, 1, 1, 2, 2, 3, 8, 9}));
    return tracer_.patches(images, {between(1, 3), between(1, 3), stride, between(0, 3), between(1, 3)}, here());
  }

  /// A pipelined loop loads tiles of such a matrix, going across it or down, and perhaps from before it or past it.
  void prefetch() {
    const DType type = random_.pick({DType::Int8, DType::Half, DType::Half, DType::Float, DType::Int64});
    const Sizes shape{random_.pick({8, 16, 24, 64}), random_.pick({32, 64, 128, 256}) / bytes_of(type)};
    const RegionRef matrix = matrix_of_images(type, shape[1] * random_.pick({1, 2, 2, 2, 3, 4}) / 2);
    const RegionRef staged = tile(type, Scope::Shared, shape);
    const int64_t count = random_.between(2, 6);
    const ExprRef step = tracer_.open_loop(Construct::Pipelined, list({count}), {index(2)}, here()).items[0];
    const bool across = random_.chance(60);
    const ExprRef shift = index(random_.chance(60) ? 0 : random_.between(-20, 40));
    const ExprRef row = apply(Op::Add, apply(Op::Mul, across ? counter_ : step, index(shape[0])), shift);
    const ExprRef column = apply(Op::Mul, across ? step : counter_, index(shape[1]));
    tracer_.copy(part(matrix, {{row, index(shape[0])}, {column, index(shape[1])}}), staged, {}, {}, here());
    tracer_.copy(staged, part(tensor(type, {count, shape[0], shape[1]}), {{step, {}}, {}, {}}), {}, {}, here());
    tracer_.close();
  }

  List<Written> written_;  // the tiles behind this operation's target
  ExprRef counter_;
  int64_t threads_ = 1;
};

}  // namespace

Case generate_with_views(uint64_t seed) { return ViewGenerator(seed).result(); }

}  // namespace tile::testing
