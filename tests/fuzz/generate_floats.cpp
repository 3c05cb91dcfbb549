// Kernels that take NaN, infinities and signed zeros through tile operations.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

/// Finite terms are small integers, so that a sum is the same in any order: with infinities of both signs it is NaN.
/// Nothing looks at the sign of a zero, which min and max leave open.
class FloatGenerator : KernelWriter {
 public:
  explicit FloatGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    blocks_ = random_.between(1, 2);
    rows_ = random_.pick({1, 2, 4, 5, 8});
    columns_ = random_.pick({3, 16, 32, 33, 64, rows_ > 2 ? 48 : 200});
    launch(blocks_, random_.pick({32, 64, 128, 128}), [&](const Index& block) {
      block_ = block.expr();
      matrix_ = new_tile(any_type(), shape());
      copy(input(any_type(), shape()), matrix_);
      using Step = void (FloatGenerator::*)();
      for (int64_t count = random_.between(4, 6); count > 0; --count) {
        (this->*random_.pick<Step>({&FloatGenerator::elementwise, &FloatGenerator::reduction,
                                    &FloatGenerator::reduction, &FloatGenerator::scan, &FloatGenerator::atomics,
                                    &FloatGenerator::conversions, &FloatGenerator::running_total}))();
      }
    });
    return finish();
  }

 private:
  using Real = Value<float>;
  static constexpr double inf = std::numeric_limits<double>::infinity();

  Sizes shape() const { return {rows_, columns_}; }
  RegionRef new_tile(DType type, const Sizes& sizes) {
    return tile(type, random_.chance(70) ? Scope::Fragment : Scope::Shared, sizes);
  }
  DType any_type() { return random_.pick({DType::Float, DType::Float, DType::Double, DType::Half, DType::BFloat16}); }
  Op any_fold() { return random_.pick({Op::Add, Op::Max, Op::Min}); }
  /// A narrow target would round a sum at steps that depend on its order.
  DType type_for(Op op) {
    return op == Op::Add ? random_.pick({DType::Float, DType::Float, DType::Double}) : any_type();
  }
  Real get(RegionRef point) { return read<float>(point); }

  /// The block's part of a new tensor.
  RegionRef own(DType type, Sizes sizes, FunctionRef<double(int64_t)> value) {
    sizes.insert(sizes.begin(), blocks_);
    List<Bits> elements;
    for (int64_t n = 0; n < product(sizes); ++n) elements.push_back(convert(DType::Double, type, to_bits(value(n))));
    return row_of(tensor_of(type, sizes, elements), sizes.size(), Index(block_));
  }
  RegionRef output(DType type, const Sizes& sizes) { return new_row(type, blocks_, Index(block_), sizes, 0); }
  void show(RegionRef source, const Sizes& sizes) { copy(source, output(DType::Float, sizes)); }

  /// Some rows have no special value, some a few, and some nothing else.
  RegionRef input(DType type, const Sizes& sizes) {
    int percent = 0;
    List<double> specials;
    return own(type, sizes, [&](int64_t n) {
      if (n % sizes.back() == 0) {
        percent = random_.pick({0, 4, 30, 90, 100});
        specials = random_.pick<List<double>>({{NAN}, {NAN}, {inf}, {-inf, NAN}, {0.0, -0.0}, {NAN, inf, -inf, -0.0}});
      }
      return random_.chance(percent) ? random_.pick(specials) : static_cast<double>(random_.between(-8, 8));
    });
  }

  // NOLINTBEGIN(misc-redundant-expression): for NaN and infinities they are not
  static Real combined(int64_t kind, const Real& a, const Real& b) {
    switch (kind) {
      case 0: return min(a, b);
      case 1: return max(a, b);
      case 2: return select(a < b, a, b);
      case 3: return select(!(a <= b), a, b);
      case 4: return select(isnan(a) || a == b, b, -a);
      case 5: return select(isinf(b), a - a, b * 0);
      case 6: return clamp(a, -abs(b), infinity<float>);
      case 7: return max(a, std::numeric_limits<float>::quiet_NaN()) + select(a != a || b >= a, 0.0F, b - b);
      default: return select(isfinite(a * b), clamp(a * b, -8, 8), a * b);
    }
  }
  // NOLINTEND(misc-redundant-expression)

  void elementwise() {
    const RegionRef other = input(any_type(), shape());
    const RegionRef next = new_tile(any_type(), shape());
    const int64_t kind = random_.between(0, 8);
    each(shape(), [&](const Index& i, const Index& j) {
      const Real a = get(at(matrix_, i, j));
      const Real b = get(at(other, i, j));
      write(at(next, i, j), combined(kind, a, b));
    });
    show(next, shape());
    if (random_.chance(50)) matrix_ = next;
  }

  void reduction() {
    const Op op = any_fold();
    const Fold fold = random_.pick({Fold::Values, Fold::Values, Fold::Magnitudes, Fold::Position});
    const bool finds = fold == Fold::Position && op != Op::Add;
    if (!finds && random_.chance(20)) {
      const ExprRef all = tracer_.reduce_all(op, Fold::Values, matrix_, here());
      return tracer_.store(at(output(DType::Double, {1}), 0), all, here());
    }
    const int axis = random_.chance(70) ? 1 : 0;
    const Sizes kept{shape()[1 - axis]};
    const DType type = finds ? DType::Int32 : type_for(op);
    const RegionRef folded = new_tile(type, kept);
    const bool accumulates = !finds && random_.chance(35);
    if (accumulates) copy(input(type, kept), folded);
    const bool by_size = fold == Fold::Magnitudes && op != Op::Min;
    tracer_.reduce(op, finds || by_size ? fold : Fold::Values, matrix_, folded, axis, accumulates, here());
    show(folded, kept);
  }

  void scan() {
    const Op op = any_fold();
    const DType type = type_for(op);
    const RegionRef scanned = new_tile(type, shape());
    const int axis = random_.chance(70) ? 1 : 0;
    const bool reverse = random_.chance(50);
    tracer_.scan(op, matrix_, scanned, axis, reverse, here());
    show(scanned, shape());
  }

  /// At most 16 terms meet in an element, so that their sums are exact in 16 bits too.
  void atomics() {
    const Op op = any_fold();
    const DType type = any_type();
    if (random_.chance(35)) return tracer_.atomic_update(op, input(type, shape()), matrix_, here());
    const RegionRef first = input(type, {columns_});
    const bool shared = random_.chance(50);
    const RegionRef totals = shared ? tile(type, Scope::Shared, {columns_}) : first;
    if (shared) copy(first, totals);
    each(shape(), [&](const Index& i, const Index& j) {
      tracer_.atomic(op, at(totals, j), loaded(at(matrix_, i, j)), false, here());
    });
    if (shared) show(totals, {columns_});
  }

  /// Values at the edges of the narrow floats: ties, the largest, the first to overflow, and subnormals.
  void conversions() {
    const auto narrow = [&] {
      return random_.pick({DType::Half, DType::BFloat16, DType::Float8E4M3, DType::Float8E5M2});
    };
    const RegionRef edges = own(random_.chance(70) ? any_type() : narrow(), shape(), [&](int64_t) {
      const int half_step = random_.pick({3, 4, 8, 11});
      const double size =
          random_.chance(50)
              ? random_.pick<double>({NAN,     inf,     0,       448,       464,        465,        57344,
                                      61440,   65504,   65519,   65520,     0x1.fep127, 0x1.ffp127, 1e300,
                                      0x1p-10, 0x1p-17, 0x1p-25, 0x1.8p-24, 0x1p-134,   0x1p-149})
              : 1 + std::ldexp(random_.pick({1.0, 3.0, 1 + 0x1p-10, 1 + 0x1p-30}), -half_step);
      return random_.chance(50) ? size : -size;
    });
    const DType type = narrow();
    const RegionRef held = new_tile(type, shape());
    copy(edges, held);
    copy(held, output(random_.chance(50) ? type : any_type(), shape()));
  }

  /// A loop that reduces into a fragment, and may scale it in between.
  void running_total() {
    const Op op = random_.pick({Op::Add, Op::Add, Op::Max, Op::Min});
    const bool reducer = random_.chance(70);
    const RegionRef total = tracer_.allocate("total", DType::Float, Scope::Fragment, {index(rows_)}, reducer, here());
    copy(input(DType::Float, {rows_}), total);
    const int64_t trips = random_.between(1, 3);
    const RegionRef all = input(any_type(), {trips, rows_, columns_});
    const RegionRef terms = tile(DType::Float, Scope::Fragment, shape());
    const bool scales = random_.chance(60);
    loop(Construct::Serial, trips, [&](const Index& trip) {
      copy(row_of(all, 3, trip), terms);
      if (scales) {
        const RegionRef factors = own(DType::Float, {trips, rows_}, [&](int64_t) {
          return random_.pick<double>({1, 2, 2, -1, -1, 0, -0.0, NAN, inf, -inf});
        });
        each(rows_, [&](const Index& i) {
          const ExprRef factor = loaded(at(factors, trip, i));
          tracer_.update(Op::Mul, at(total, i), factor, false, here());
        });
      }
      tracer_.reduce(op, Fold::Values, terms, total, 1, true, here());
    });
    show(total, {rows_});
  }

  int64_t blocks_ = 1;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  ExprRef block_;
  RegionRef matrix_;
};

}  // namespace

Case generate_with_floats(uint64_t seed) { return FloatGenerator(seed).result(); }

}  // namespace tile::testing
