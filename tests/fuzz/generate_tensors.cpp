// Kernels whose threads and statements talk through tensors, so that only barriers order them. The same few places are
// read again and again, which tempts the next compiler to keep them in registers.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

/// Tensors that are read hold integers from -8 to 8, which all types represent.
class TensorGenerator : KernelWriter {
 public:
  explicit TensorGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    kind_ = random_.pick({Plain, Plain, Plain, Specialised, Spread});
    blocks_ = random_.pick({1, 1, 2, 3});
    threads_ = kind_ == Specialised ? 128 : random_.pick({64, 96, 128, 128, 256});
    LoopOptions options{index(threads_)};
    const int64_t spread = kind_ == Spread ? random_.pick({2, 2, 4}) : 1;
    if (kind_ == Spread) options.spread = index(spread);
    length_ = threads_ * spread;
    if (random_.chance(35)) length_ = random_.pick<int64_t>({40, length_ - 3, length_ + 32, 2 * length_});
    shift_ = random_.pick<int64_t>({1, 32, 33, length_ / 2});
    loop(
        Construct::Kernel, blocks_, [&](const Index& block) { body(block); }, options);
    return finish();
  }

 private:
  using Small = Value<int32_t>;
  enum Kind : uint8_t { Plain, Specialised, Spread };
  static constexpr int64_t most_trips = 4;

  void body(const Index& block) {
    block_ = block.expr();
    trip_ = index(0);
    cells_ = own(random_.pick({DType::Float, DType::Int32, DType::Int64, DType::Double}), {2});
    for (RegionRef& vector : vectors_) vector = own(any_type(), {length_});
    write_only_ = own(any_type(), {length_});
    if (kind_ == Specialised) return around_product();
    if (random_.chance(40)) steps(1);
    const int64_t count = random_.between(2, 3);
    random_.chance(70)
        ? repeated(random_.pick({Construct::Serial, Construct::Serial, Construct::Unrolled}), [&] { steps(count); })
        : steps(count + 1);
    if (random_.chance(40)) steps(1);
  }

  DType any_type() {
    return random_.pick({DType::Float, DType::Float, DType::Float, DType::Int32, DType::Int32, DType::Half,
                         DType::BFloat16, DType::Int8, DType::Int64, DType::Double});
  }
  RegionRef own(DType type, const Sizes& shape) { return new_row(type, blocks_, Index(block_), shape, 8); }
  /// A row of a new tensor that is this trip's alone.
  RegionRef of_trip() { return row_of(own(any_type(), {most_trips, length_}), 2, Index(trip_)); }
  RegionRef any_vector() { return vectors_[random_.between(0, 1)]; }
  RegionRef any_cell() { return at(cells_, random_.chance(80) ? 0 : 1); }
  Small get(RegionRef point) { return read<int32_t>(point); }
  static Small small(const Small& value) { return (value & 15) - 8; }

  /// Another iteration's place, and a different one for each.
  Index partner(const Index& i) const { return shift_ == 1 ? length_ - 1 - i : (i + shift_) % length_; }

  void repeated(Construct kind, Body trip) {
    const int64_t trips = random_.between(2, most_trips);
    const bool looks_up = kind != Construct::Unrolled && random_.chance(25);
    loop(kind, looks_up ? read<int64_t>(at(tensor_between(trips, trips, DType::Int32, {1}), 0)) : Index(trips),
         [&](const Index& k) {
           trip_ = k.expr();
           trip();
         });
    trip_ = index(0);
  }

  void steps(int64_t count) {
    using Step = void (TensorGenerator::*)();
    for (; count > 0; --count) {
      const Step by_threads = kind_ == Plain ? &TensorGenerator::thread_code : &TensorGenerator::sweep;
      const auto step =
          random_.pick<Step>({&TensorGenerator::share_cell, &TensorGenerator::share_cell, &TensorGenerator::read_again,
                              &TensorGenerator::sweep, &TensorGenerator::write_twice, &TensorGenerator::through_tile,
                              &TensorGenerator::count_in_cell, by_threads});
      if (random_.chance(88)) {
        (this->*step)();
      } else {
        only_where((get(any_cell()) < 4).expr(), [&] { (this->*step)(); });
      }
    }
  }

  void show_cell(RegionRef cell) {
    const RegionRef seen = of_trip();
    const RegionRef terms = random_.chance(70) ? of_trip() : any_vector();
    each(length_, [&](const Index& i) { write(at(seen, i), get(at(terms, i)) + get(cell)); });
  }

  /// All read a cell, and one updates it.
  void share_cell() {
    const RegionRef cell = any_cell();
    show_cell(cell);
    const RegionRef terms = random_.chance(50) ? of_trip() : any_vector();
    const int64_t place = random_.between(0, length_ - 1);
    if (random_.chance(65)) {
      write(cell, small(get(cell) + get(at(terms, place))));
    } else {
      each(length_, [&](const Index& i) {
        only_where((i == place).expr(), [&] { write(cell, small(get(cell) + get(at(terms, i)))); });
      });
    }
    if (random_.chance(60)) show_cell(cell);
  }

  /// Each reads its partner's element, updates its own, and reads its partner's again.
  void read_again() {
    const RegionRef vector = any_vector();
    const auto show = [&] {
      const RegionRef seen = of_trip();
      each(length_, [&](const Index& i) { write(at(seen, i), get(at(vector, partner(i)))); });
    };
    show();
    each(length_, [&](const Index& i) { write(at(vector, i), small(get(at(vector, i)) + 3)); });
    show();
  }

  /// A stencil from one vector to the other, and back. At either end it reads outside the tensor.
  void sweep() {
    const bool neighbours = random_.chance(60);
    for (const size_t from : {0, 1}) {
      const RegionRef source = vectors_[from];
      each(length_, [&](const Index& i) {
        const Small first = get(at(source, neighbours ? i - shift_ : i));
        const Small second = get(at(source, neighbours ? i + shift_ : partner(i)));
        write(at(vectors_[1 - from], i), small(first + 2 * second + 1));
      });
    }
  }

  /// The later of two stores by different threads must stay, though nothing reads either.
  void write_twice() {
    const RegionRef terms = of_trip();
    each(length_, [&](const Index& i) { write(at(write_only_, i), get(at(terms, i))); });
    const auto count = random_.pick<int64_t>({1, length_ / 2, length_});
    if (count == 1) return write(at(write_only_, length_ - 1), cast<int32_t>(Index(trip_)) + 9);
    each(count, [&](const Index& i) { write(at(write_only_, partner(i)), cast<int32_t>(i & 7) + 9); });
  }

  /// Tile operations that read what a loop wrote, and write what the next reads.
  void through_tile() {
    const RegionRef source = any_vector();
    const RegionRef target = any_vector();
    const bool shared = kind_ != Spread && random_.chance(40);
    const RegionRef held = tile(any_type(), shared ? Scope::Shared : Scope::Fragment, {length_});
    copy(source, held);
    each(length_, [&](const Index& i) { write(at(target, partner(i)), small(get(at(held, i)) + 5)); });
    if (random_.chance(50)) return copy(target, of_trip());
    const RegionRef cell = any_cell();
    const Small sum(tracer_.cast(DType::Int32, tracer_.reduce_all(Op::Add, Fold::Values, target, here())));
    write(cell, small(sum));
    show_cell(cell);
  }

  /// Atomics between plain accesses.
  void count_in_cell() {
    const RegionRef cell = any_cell();
    const RegionRef terms = any_vector();
    show_cell(cell);
    each(length_, [&](const Index& i) { tracer_.atomic(Op::Add, cell, get(at(terms, i)).expr(), false, here()); });
    write(cell, small(get(cell)));
    show_cell(cell);
  }

  /// The author's own barriers.
  void thread_code() {
    const RegionRef ring = own(any_type(), {threads_});
    const RegionRef seen = own(DType::Int32, {2, threads_});
    const Index thread(tracer_.open_loop(Construct::Threads, {}, {}, here()).items[0]);
    for (const int64_t round : {0, 1}) {
      const Small other = get(at(ring, (thread + shift_) % threads_));
      write(at(seen, round, thread), other);
      tracer_.sync_threads(here());
      write(at(ring, thread), small(other + 1));
      tracer_.sync_threads(here());
    }
    tracer_.close();
  }

  /// On sm_90 the steps fall to the consumers, which meet at a named barrier.
  void around_product() {
    constexpr int64_t rows = 64;
    constexpr int64_t columns = 16;
    constexpr int64_t depth = 32;
    const RegionRef left = own(DType::Half, {most_trips, rows, depth});
    const RegionRef right = own(DType::Half, {most_trips, columns, depth});
    const RegionRef a = tile(DType::Half, Scope::Shared, {rows, depth});
    const RegionRef b = tile(DType::Half, Scope::Shared, {columns, depth});
    const RegionRef sums = tile(DType::Float, Scope::Fragment, {rows, columns});
    clear(sums);
    if (random_.chance(50)) steps(1);
    if (random_.chance(25)) {  // the loop then loads what this launch stored
      const RegionRef first = row_of(right, 3, 0);
      each({columns, depth},
           [&](const Index& i, const Index& j) { write(at(first, i, j), get(at(vectors_[0], i + j))); });
    }
    repeated(Construct::Pipelined, [&] {
      copy(row_of(left, 3, Index(trip_)), a);
      copy(row_of(right, 3, Index(trip_)), b);
      tracer_.gemm(a, b, sums, {.transpose_b = true}, here());
      if (random_.chance(60)) steps(1);
    });
    const RegionRef product = own(DType::Float, {rows, columns});
    copy(sums, product);
    if (random_.chance(50))
      each(length_, [&](const Index& i) { write(at(vectors_[0], i), small(get(at(product, i % rows, i % 7)))); });
    steps(1);
  }

  Kind kind_ = Plain;
  int64_t blocks_ = 1;
  int64_t threads_ = 1;
  int64_t length_ = 1;  // of the vectors
  int64_t shift_ = 1;
  ExprRef block_;
  ExprRef trip_;
  RegionRef cells_;
  RegionRef vectors_[2];
  RegionRef write_only_;
};

}  // namespace

Case generate_with_tensors(uint64_t seed) { return TensorGenerator(seed).result(); }

}  // namespace tile::testing
