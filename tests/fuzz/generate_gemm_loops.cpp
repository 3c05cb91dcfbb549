// Loops of gemms in the shapes that a CPU's K re-tiling must tell apart.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

/// Operands are small integers, so that sums are exact in any order.
class GemmLoopGenerator : KernelWriter {
 public:
  GemmLoopGenerator(uint64_t seed, DType type) : KernelWriter(seed), type_(type) {}

  Case result() {
    const int64_t height = random_.pick({int64_t{1}, rows_ + 2, rows_ + 17, 2 * rows_});
    launch(2, 128, [&](const Index& number) {
      block_ = number.expr();
      for (int64_t count = random_.between(1, 2); count > 0; --count) {
        sums_.push_back(tile(sum_type(), Scope::Fragment, {rows_, columns_}));
        tracer_.fill(sums_.back(), index(random_.pick({0, 0, 3})), here());
      }
      for (int64_t count = random_.pick({1, 1, 2, 3}); count > 0; --count) products_.push_back(new_product());
      some_loop([&](const Index& k) { iteration(k); });
      for (const RegionRef& sums : sums_)
        copy(sums,
             at(tensor_between(0, 0, sum_type(), {height, columns_ - random_.pick({0, 3})}, 50), block() * rows_, 0));
    });
    return finish();
  }

 private:
  struct Operand {
    RegionRef tile;
    int64_t lines;
    bool k_is_row;
  };
  struct Factors {
    Operand a;
    Operand b;
    int64_t depth;
  };

  Index block() const { return Index(block_); }
  DType sum_type() const { return is_float(type_) ? DType::Float : DType::Int32; }
  static Sizes shape_of(const Operand& operand, int64_t lines, int64_t depth) {
    return operand.k_is_row ? Sizes{depth, lines} : Sizes{lines, depth};
  }

  Factors new_product() {
    Factors made{{{}, rows_, false}, {{}, columns_, false}, random_.pick({4, 8, 8, 12, 16, 16, 32, 64})};
    made.a.k_is_row = random_.chance(25);
    made.b.k_is_row = random_.chance(50);
    for (Operand* operand : {&made.a, &made.b}) {
      const Sizes shape = shape_of(*operand, operand->lines, made.depth);
      operand->tile = tile(type_, Scope::Shared, shape);
      copy(tensor_between(-2, 2, type_, shape), operand->tile);
    }
    return made;
  }

  /// A number for each iteration that only the data tells.
  Index looked_up(const Index& k, int64_t lowest, int64_t highest) {
    const RegionRef table = tensor_between(lowest, highest, DType::Int32, {2, count_});
    return read<int64_t>(at(table, random_.chance(50) ? block() : Index(0), k));
  }

  void some_loop(BodyAt body) {
    const int64_t kind = random_.between(0, 9);
    if (kind < 4) return loop(random_.pick({Construct::Serial, Construct::Pipelined}), count_, body);
    if (kind < 7) return loop(Construct::Serial, looked_up(0, random_.chance(20) ? -1 : count_ / 2, count_), body);
    if (kind < 9) {
      const int64_t inner = random_.pick({2, 3});
      const int64_t outer = ceil_div(count_, inner);
      return loop(Construct::Serial, outer, [&](const Index& i) {
        loop(Construct::Serial, inner, [&](const Index& j) { body(kind == 7 ? i * inner + j : j * outer + i); });
      });
    }
    const RegionRef done = tracer_.declare_var(index_type, index(0), here());
    While([&] { return read<int64_t>(done) < count_; },
          [&] {
            const RegionRef now = tracer_.declare_var(index_type, loaded(done), here());
            write(done, read<int64_t>(now) + 1);
            body(read<int64_t>(now));
          });
  }

  void iteration(const Index& k) {
    for (const Factors& product : products_) {
      sometimes_leave(k);
      const auto multiply = [&] {
        refill(product.a, product.depth, block() * rows_, k);
        refill(product.b, product.depth, 0, k);
        GemmOptions options;
        options.transpose_a = product.a.k_is_row;
        options.transpose_b = !product.b.k_is_row;
        tracer_.gemm(product.a.tile, product.b.tile, random_.pick(sums_), options, here());
      };
      switch (random_.between(0, 11)) {
        case 0: If(looked_up(k, 0, 1) != 0, multiply); break;
        case 1: If(looked_up(k, 0, 15) != 0, multiply); break;
        case 2: If(looked_up(0, 0, 2) != 0, multiply); break;
        case 3: If(k % 11 != 3, multiply, multiply); break;
        case 4: If(read<int32_t>(at(product.b.tile, 0, 1)) != 0, multiply); break;
        default: multiply();
      }
    }
    sometimes_leave(k);
    if (random_.chance(10)) device_assert(looked_up(k, 0, 3) >= 0);
    if (random_.chance(10)) copy(sums_[0], new_row(sum_type(), 2, block(), {rows_, columns_}, 0));
  }

  void sometimes_leave(const Index& k) {
    if (!random_.chance(12)) return;
    const bool breaks = random_.chance(85);
    If(looked_up(k, 0, count_) == 0, [&] { breaks ? Break(here()) : Return(here()); });
  }

  RegionRef packed_ahead(int64_t lines, int64_t depth) {
    const int64_t group = 4 / bytes_of(type_);
    const RegionRef words = tensor_between(-2, 2, type_, {lines / packed_lines, depth / group, packed_lines, group});
    return tracer_.unpacked(words, {index(lines), index(depth)});
  }

  /// The part of a new tensor for the `nth` step along K. The tensor may end early.
  RegionRef source(const Operand& operand, int64_t depth, const Index& line, const Index& nth) {
    const int64_t all_lines = 2 * operand.lines - random_.pick({0, 0, 5});
    const Sizes shape = shape_of(operand, all_lines, count_ * depth - random_.pick({0, 0, 3}));
    const RegionRef whole = !operand.k_is_row && random_.chance(15) ? packed_ahead(2 * operand.lines, count_ * depth)
                                                                    : tensor_between(-2, 2, type_, shape, 15);
    const AxisPart lines{line.expr(), index(operand.lines)};
    const AxisPart terms{(nth * depth).expr(), index(depth)};
    return operand.k_is_row ? part(whole, {terms, lines}) : part(whole, {lines, terms});
  }

  void refill(const Operand& operand, int64_t depth, const Index& line, const Index& k) {
    const RegionRef& held = operand.tile;
    const Sizes shape = shape_of(operand, operand.lines, depth);
    const auto negate = [&] {
      each(shape, [&](const Index& i, const Index& j) { write(at(held, i, j), -read<int32_t>(at(held, i, j))); });
    };
    const int64_t kind = random_.between(0, 13);
    if (kind == 0) return;  // it keeps what it had
    if (kind == 1) return negate();
    const Index nth = kind < 5 ? looked_up(k, -1, count_) : kind == 5 ? count_ - 1 - k : k;
    const RegionRef from = source(operand, depth, line, nth);
    if (kind == 6) {
      for (const int64_t half : {1, 0}) {
        const AxisPart rows{index(half * shape[0] / 2), index(shape[0] / 2)};
        copy(part(from, {rows, {}}), part(held, {rows, {}}));
      }
    } else if (kind == 7) {
      // Through a tensor that the next iteration overwrites.
      const RegionRef between = new_row(type_, 2, block(), shape, 2);
      copy(from, held);
      copy(held, between);
      negate();
      copy(between, held);
    } else {
      copy(from, held);
    }
    if (kind == 8 || kind == 2) negate();
  }

  DType type_;
  int64_t rows_ = random_.pick({16, 32, 32, 48});
  int64_t columns_ = random_.pick({32, 32, 48, 64});
  int64_t count_ = random_.pick({2, 3, 8, 13, 17, 20, 34});
  ExprRef block_{};
  List<RegionRef> sums_;
  std::vector<Factors> products_;
};

}  // namespace

Case generate_with_gemm_loops(uint64_t seed, DType type) { return GemmLoopGenerator(seed, type).result(); }

}  // namespace tile::testing
