// Kernels whose elements meet: computed indices into fragments, scans, folds of long computed rows, batches of
// products, depths that need padding, narrow atomics, and tensors with very short rows.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

/// Every tensor holds small integers, so that all sums are exact.
class ExchangeGenerator : KernelWriter {
 public:
  explicit ExchangeGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    threads_ = random_.pick({16, 32, 96, 128, 128, 128, 256});
    launch(2, threads_, [&](const Index& block) {
      for (int64_t count = 2; count > 0; --count) {
        switch (random_.between(0, 7)) {
          case 0:
          case 1: neighbours(block); break;
          case 2: scans(block); break;
          case 3: long_fold(block); break;
          case 4: batch(block); break;
          case 5: padded_product(block); break;
          default: short_rows(block);
        }
      }
    });
    return finish();
  }

 private:
  using Int = Value<int32_t>;

  RegionRef filled(DType type, Scope scope, const Index& block, const Sizes& shape) {
    const RegionRef made = tile(type, scope, shape);
    copy(new_row(type, 2, block, shape, 3), made);
    return made;
  }
  void keep(RegionRef source, DType type, const Index& block, const Sizes& shape) {
    copy(source, new_row(type, 2, block, shape, 1));
  }

  /// It may lie outside the axis.
  Index neighbour(const Index& own, int64_t extent, const Index& step) {
    const int64_t distance = random_.pick({1, 1, 2, 3, 4, 8, 16, 32, 64});
    switch (random_.between(0, 8)) {
      case 0: return own ^ distance;
      case 1: return own - distance;
      case 2: return own + distance;
      case 3: return (own + distance) % extent;
      case 4: return extent - 1 - own;
      case 5: return own / distance * distance;
      case 6: return own ^ (Index(1) << step);
      case 7: return own + step - 1;
      default: return own;
    }
  }

  /// Also of an accumulator, and with the counter of a loop around the Parallel one or inside it.
  void neighbours(const Index& block) {
    const bool of_product = random_.chance(25);
    const Sizes shape = of_product ? Sizes{64, random_.pick({16, 40})}
                                   : Sizes{random_.pick({1, 4, 7, 16}), random_.pick({8, 30, 64, 128, 256})};
    const DType type = of_product ? DType::Float : random_.pick({DType::Float, DType::Half, DType::Int8, DType::Int64});
    const RegionRef source = filled(type, Scope::Fragment, block, shape);
    if (of_product) {
      const RegionRef a = filled(DType::Half, Scope::Shared, block, {64, 16});
      tracer_.gemm(a, filled(DType::Half, Scope::Shared, block, {shape[1], 16}), source, {.transpose_b = true}, here());
    }
    const RegionRef sums = random_.chance(50) ? filled(DType::Int32, Scope::Fragment, block, shape)
                                              : new_row(DType::Int32, 2, block, shape, 3);
    const auto add = [&](const Index& i, const Index& j, const Index& step) {
      const Index row = random_.chance(25) ? neighbour(i, shape[0], step) : i;
      const Index column = neighbour(j, shape[1], step);
      const auto inside = row >= 0 && row < shape[0] && column >= 0 && column < shape[1];
      const Int term = select(inside, read<int32_t>(at(source, row, column)), 0);
      write(at(sums, i, j), read<int32_t>(at(sums, i, j)) * 2 + term);
    };
    const int64_t steps = random_.pick({1, 1, 3});
    if (random_.chance(50)) {
      loop(Construct::Serial, steps,
           [&](const Index& step) { each(shape, [&](const Index& i, const Index& j) { add(i, j, step); }); });
    } else {
      each(shape, [&](const Index& i, const Index& j) {
        loop(Construct::Unrolled, steps, [&](const Index& step) { add(i, j, step); });
      });
    }
    keep(sums, DType::Int32, block, shape);
  }

  void scan(RegionRef source, RegionRef target, int axis) {
    const Op op = random_.pick({Op::Add, Op::Add, Op::Max, Op::Min});
    const bool reverse = random_.chance(40);
    tracer_.scan(op, source, target, axis, reverse, here());
  }

  void scans(const Index& block) {
    const Sizes shape{random_.pick({1, 2, 5, 16}), random_.pick({3, 32, 100, 384})};
    const DType type = random_.pick({DType::Float, DType::Int32, DType::Int64});
    const RegionRef terms = filled(type, random_.pick({Scope::Fragment, Scope::Shared}), block, shape);
    scan(terms, terms, static_cast<int>(random_.between(0, 1)));
    keep(terms, type, block, shape);
  }

  /// The fragment is too large to hold.
  void long_fold(const Index& block) {
    const int64_t rows = random_.pick({1, 3});
    const Sizes shape{rows, threads_ * 66 / rows + random_.pick({0, 1, 7})};
    const RegionRef source = new_row(DType::Int16, 2, block, shape, 8);
    const RegionRef terms = tile(DType::Int32, Scope::Fragment, shape);
    each(shape, [&](const Index& i, const Index& j) {
      write(at(terms, i, j), read<int32_t>(at(source, i, j)) * 2 + cast<int32_t>(j % 3));
    });
    if (random_.chance(50)) {
      scan(terms, terms, 1);
      return copy(terms, random_.chance(50) ? source : new_row(DType::Int32, 2, block, shape, 1));
    }
    const Fold fold = random_.pick({Fold::Values, Fold::Magnitudes, Fold::Position});
    const RegionRef target = new_row(DType::Int32, 2, block, {rows}, 1);
    tracer_.reduce(fold == Fold::Position ? Op::Max : Op::Add, fold, terms, target, 1, false, here());
  }

  /// Of tiles with `leading` extents before their matrices.
  void product(const Index& block, const Sizes& leading, const Sizes& sizes) {
    const DType type = random_.pick({DType::Half, DType::BFloat16, DType::Int8, DType::Float});
    const DType sum = type == DType::Int8 ? DType::Int32 : DType::Float;
    GemmOptions options;
    options.transpose_a = random_.chance(25);
    options.transpose_b = random_.chance(50);
    options.tf32 = type == DType::Float && random_.chance(50);
    const auto shaped = [&](int64_t rows, int64_t columns, bool transposed) {
      Sizes shape = leading;
      shape.push_back(transposed ? columns : rows);
      shape.push_back(transposed ? rows : columns);
      return shape;
    };
    const Sizes shape = shaped(sizes[0], sizes[1], false);
    const RegionRef sums = filled(sum, Scope::Fragment, block, shape);
    const Sizes left = shaped(sizes[0], sizes[2], options.transpose_a);
    const Sizes right = shaped(sizes[2], sizes[1], options.transpose_b);
    const RegionRef a = filled(type, Scope::Shared, block, left);
    if (leading.empty() && random_.chance(40))
      each(left, [&](const Index& i, const Index& j) { write(at(a, i, j), -read<int32_t>(at(a, i, j))); });
    const RegionRef b = tile(type, Scope::Shared, right);
    loop(
        Construct::Pipelined, 2,
        [&](const Index& step) {
          copy(new_row(type, 2, step, right, 1), b);
          tracer_.gemm(a, b, sums, options, here());
        },
        pipeline());
    if (sum != DType::Float || random_.chance(60)) return keep(sums, sum, block, shape);
    tracer_.atomic_update(Op::Add, tensor_between(-1, 1, DType::Half, shape), sums, here());
  }
  LoopOptions pipeline() {
    LoopOptions options;
    options.amount = index(2);
    return options;
  }
  void batch(const Index& block) {
    const int64_t count = random_.between(1, 3);
    product(block, {count}, {random_.pick({5, 16, 64}), random_.pick({8, 16, 20}), random_.pick({7, 16, 32})});
  }
  void padded_product(const Index& block) {
    product(block, {}, {random_.pick({16, 64, 64}), random_.pick({24, 40, 64}), random_.pick({20, 24, 32, 64, 72})});
  }

  /// Pixels or pairs, of which one side may be planar, with some beyond the tensors' ends.
  void short_rows(const Index& block) {
    const int64_t width = random_.pick({2, 2, 3, 3, 4});
    const int64_t count = threads_ * random_.pick({4, 8, 16});
    const DType type = random_.pick({DType::Int8, DType::Half, DType::Float});
    const auto pixels = [&](bool planar) {
      const int64_t length = 2 * count - random_.pick({0, 0, 3, 16});
      return tensor_between(-8, 8, type, planar ? Sizes{width, length} : Sizes{length, width}, 15);
    };
    const bool planar = random_.chance(30);
    const RegionRef source = pixels(false);
    const RegionRef target = random_.chance(20) && !planar ? source : pixels(planar);
    const int64_t shift = target.index == source.index ? 0 : random_.pick({0, 0, 0, 1, -16});
    const auto move = [&](const Index& i, const Index& c, const Index& from) {
      const Index pixel = block * count + i;
      write(planar ? at(target, c, pixel) : at(target, pixel, c),
            read<int32_t>(at(source, pixel + shift, from)) + cast<int32_t>(c));
    };
    if (random_.chance(50)) return each({count, width}, [&](const Index& i, const Index& c) { move(i, c, c); });
    each(count, [&](const Index& i) {
      for (int64_t c = 0; c < width; ++c) move(i, c, width - 1 - c + random_.pick({0, 0, 0, 0, 1}));
    });
  }

  int64_t threads_ = 0;
};

}  // namespace

Case generate_with_exchanges(uint64_t seed) { return ExchangeGenerator(seed).result(); }

}  // namespace tile::testing
