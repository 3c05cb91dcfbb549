// Kernels that move rows, for the vectoriser: odd pitches, interleaved and shifted elements, branches, inner loops and
// updates in place. They also fold rows that are long, or whose length is dynamic.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

/// Every tensor holds integers from -8 to 8, which all types represent.
class RowGenerator : KernelWriter {
 public:
  explicit RowGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    blocks_ = random_.pick({1, 2});
    threads_ = random_.pick({32, 32, 64, 128});
    launch(blocks_, threads_, [&](const Index& block) {
      block_ = block.expr();
      for (int64_t count = random_.between(1, 2); count > 0; --count) random_.chance(80) ? move_rows() : fold_rows();
    });
    return finish();
  }

 private:
  using Small = Value<int32_t>;

  DType any_type() {
    return random_.pick({DType::Half, DType::Half, DType::BFloat16, DType::Float, DType::Float, DType::Int8,
                         DType::Int16, DType::Int32, DType::Double});
  }
  RegionRef matrix(DType type, int64_t rows, int64_t columns) {
    return tensor_between(-8, 8, type, {rows, std::max<int64_t>(columns + random_.pick({0, 0, 0, 0, 1, 3, 8, -5}), 1)},
                          20);
  }
  Small get(RegionRef point) { return read<int32_t>(point); }
  static Small small(const Small& value) { return (value & 15) - 8; }
  Index row() const { return Index(block_) * rows_ + Index(i_); }

  /// One of the elements of the target that only this iteration touches.
  RegionRef own(int64_t slot) {
    const Index column = (interleaved_ ? Index(j_) * slots_ + slot : Index(j_) + slot * columns_) + shift_;
    return transposed_ ? at(target_, column, row()) : at(target_, row(), column);
  }

  Small from_source(const Index& step) {
    const Index j(j_);
    const int64_t offset = random_.pick({0, 0, 0, 1, -1, 2, 8, -16});
    const Index column = random_.pick<Index>({j, j, j, j, j * 2, j * 3, j / 2, j % 16, columns_ - 1 - j, j ^ 1,
                                              min(j + 1, columns_ - 1), max(j - 2, 0), j / 32}) +
                         offset + step;
    const int64_t below = random_.pick({0, 0, 0, 1, -1});
    return get(at(sources_[random_.between(0, 1)], row() + below, column));
  }

  /// Only a tile that the loop does not write may be read in other iterations' places.
  Small from_tile() {
    const Index j(j_);
    if (tile_width_ == 1) return get(at(tile_, Index(i_), j));
    const Index column =
        random_.pick<Index>({j * 2, j * 2, j * 2 + 1, (j * 2) ^ 2, j + columns_, j / 4, j % 8, j ^ 1}) % (2 * columns_);
    return get(at(tile_, Index(i_), column));
  }

  Value<bool> condition() {
    const auto edge = random_.pick<int64_t>({16, columns_ - 3, columns_ / 2, 5});
    switch (random_.between(0, 4)) {
      case 0: return Index(j_) < edge;
      case 1: return Index(j_) >= edge;
      case 2: return row() % 3 != 1;
      case 3: return Index(j_) % 2 == 0;
      default: return from_source(0) > 0;
    }
  }

  Small term(int depth = 2) {
    switch (random_.between(0, depth > 0 ? 9 : 5)) {
      case 0: return get(own(random_.between(0, slots_ - 1)));
      case 1: return get(total_);
      case 2:
      case 3: return has_tile_ ? from_tile() : from_source(0);
      case 6: {
        const Value<bool> test = condition();
        const Small yes = term(depth - 1);
        return select(test, yes, term(depth - 1));
      }
      case 7:
      case 8:
      case 9: {
        const Small first = term(depth - 1);
        return small(first * 3 + term(depth - 1));
      }
      default: return from_source(0);
    }
  }

  void assign(RegionRef point) { write(point, term()); }

  void statement(int depth) {
    switch (random_.between(0, depth > 0 ? 6 : 3)) {
      case 0: return assign(total_);
      case 1: return assign(has_tile_ && tile_width_ == 1 ? at(tile_, Index(i_), Index(j_)) : total_);
      case 4:
        tracer_.open_branch(condition().expr(), here());
        statement(depth - 1);
        if (random_.chance(50)) tracer_.open_otherwise(), statement(depth - 1);
        return tracer_.close();
      case 5: {
        const Construct kind = random_.pick({Construct::Serial, Construct::Unrolled});
        return loop(kind, random_.pick({2, 3, 4, 9}), [&](const Index& k) {
          const Small next = from_source(k);
          write(total_, small(get(total_) + next));
          if (random_.chance(40)) statement(depth - 1);
        });
      }
      case 6: {
        const RegionRef sum = at(sums_, random_.chance(50) ? row() : Index(0), Index(j_));
        return void(tracer_.atomic(Op::Add, sum, term().expr(), false, here()));
      }
      default: return assign(own(random_.between(0, slots_ - 1)));
    }
  }

  void iteration(const Index& i, const Index& j, bool is_plain) {
    i_ = i.expr();
    j_ = j.expr();
    total_ = tracer_.allocate("total", DType::Int32, Scope::Local, {}, false, here());
    write(total_, Small(1));
    for (int64_t count = is_plain ? 0 : random_.between(1, 3); count > 0; --count) statement(2);
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (is_plain || random_.chance(80)) assign(own(slot));
    }
  }

  void move_rows() {
    rows_ = random_.pick({1, 2, 4, 5, 8, 16});
    columns_ = rows_ < 8 ? random_.pick({128, 256, 130, 197, 520}) : random_.pick({16, 32, 64, 64, 67, 96});
    slots_ = random_.pick({1, 1, 1, 2, 2, 3});
    shift_ = random_.pick({0, 0, 0, 0, 1, -2, 8});
    interleaved_ = random_.chance(60);
    transposed_ = rows_ >= 8 && random_.chance(35);
    for (RegionRef& source : sources_) {
      const DType type = any_type();
      source = matrix(type, blocks_ * rows_, columns_ * random_.pick({1, 1, 2}));
    }
    target_ = transposed_ ? matrix(any_type(), slots_ * columns_, blocks_ * rows_)
                          : matrix(any_type(), blocks_ * rows_, slots_ * columns_);
    sums_ = matrix(DType::Float, blocks_ * rows_, columns_);
    const bool by_threads = columns_ % 8 == 0 && random_.chance(20);
    has_tile_ = !by_threads && random_.chance(35);
    if (has_tile_) {
      const DType type = any_type();
      tile_width_ = random_.pick({1, 2});
      tile_ =
          tile(type, random_.pick({Scope::Fragment, Scope::Fragment, Scope::Shared}), {rows_, tile_width_ * columns_});
      copy(part(sources_[0],
                {{(Index(block_) * rows_).expr(), index(rows_)}, {index(0), index(tile_width_ * columns_)}}),
           tile_);
    }
    const bool is_plain = random_.chance(40);
    if (!by_threads) return each({rows_, columns_}, [&](const Index& i, const Index& j) { iteration(i, j, is_plain); });

    const int64_t run = random_.pick({4, 8});
    const Index thread(tracer_.open_loop(Construct::Threads, {}, {}, here()).items[0]);
    only_where((thread / (columns_ / run) < rows_).expr(), [&] {
      loop(Construct::Unrolled, run, [&](const Index& k) {
        iteration(thread / (columns_ / run), thread % (columns_ / run) * run + k, is_plain);
      });
    });
    tracer_.close();
  }

  void fold_rows() {
    const int64_t lines = random_.pick({1, 1, 3, 4});
    const int64_t length = random_.pick<int64_t>({1, 100, 64 * threads_ + 77, 96 * threads_}) / lines + 1;
    const int axis = random_.chance(70) ? 1 : 0;
    const Sizes shape = axis == 1 ? Sizes{lines, length} : Sizes{length, lines};
    const RegionRef whole = new_row(any_type(), blocks_, Index(block_), shape, 8);
    List<AxisPart> parts(2);
    if (random_.chance(50)) {
      const RegionRef counts = tensor_between(length / 2, length, DType::Int32, {1});
      parts[axis] = {index(0), read<int64_t>(at(counts, 0)).expr()};
    }
    const RegionRef source = part(whole, parts);
    const Op op = random_.pick({Op::Add, Op::Max, Op::Min});
    if (random_.chance(25)) {
      const RegionRef target = new_row(DType::Float, blocks_, Index(block_), shape, 8);
      const bool reverse = random_.chance(40);
      return tracer_.scan(op, source, part(target, parts), axis, reverse, here());
    }
    const Fold fold =
        op == Op::Add ? random_.pick({Fold::Values, Fold::Magnitudes}) : random_.pick({Fold::Values, Fold::Position});
    const RegionRef target =
        new_row(fold == Fold::Position ? DType::Int32 : DType::Float, blocks_, Index(block_), {lines}, 8);
    const bool accumulates = fold != Fold::Position && random_.chance(30);
    tracer_.reduce(op, fold, source, target, axis, accumulates, here());
  }

  int64_t blocks_ = 1;
  int64_t threads_ = 32;
  ExprRef block_;

  // Of the loop in hand.
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  int64_t slots_ = 1;
  int64_t shift_ = 0;
  int64_t tile_width_ = 1;  // times the loop's
  bool interleaved_ = false;
  bool transposed_ = false;
  bool has_tile_ = false;
  std::array<RegionRef, 2> sources_;
  RegionRef target_;
  RegionRef sums_;
  RegionRef tile_;
  RegionRef total_;
  ExprRef i_;
  ExprRef j_;
};

}  // namespace

Case generate_with_rows(uint64_t seed) { return RowGenerator(seed).result(); }

}  // namespace tile::testing
