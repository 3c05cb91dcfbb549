// Kernels that sort, fold with a function of their own, multiply with block scales or mixed types, and draw random
// numbers, on operands in any memory, which may reach outside their tensors.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

class NumberGenerator : KernelWriter {
 public:
  explicit NumberGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    threads_ = random_.pick({32, 48, 64, 128, 128});
    launch(1, threads_, [&](const Index&) {
      for (int64_t count = random_.between(1, 2); count > 0; --count) {
        const int64_t kind = random_.between(0, 9);
        kind < 3 ? sort_lines() : kind < 6 ? combine_lines() : kind < 8 ? multiply() : kind < 9 ? draw() : use_warps();
      }
    });
    return finish();
  }

 private:
  using Word = Value<uint32_t>;

  /// A part of a new tensor, or a tile that holds a copy of one.
  RegionRef source(DType type, const Sizes& shape, int64_t lowest, int64_t highest, Scope scope) {
    const int64_t first = random_.pick({0, 0, 0, 8, 1, -2});
    const RegionRef tensor = tensor_between(lowest, highest, type, {shape[0], shape[1] + random_.pick({0, 0, 8})});
    const RegionRef region = part(tensor, {{}, {index(first), index(shape[1])}});
    if (scope == Scope::Global) return region;
    const RegionRef held = tile(type, scope, shape);
    copy(region, held);
    return held;
  }
  Scope any_scope() { return random_.pick({Scope::Global, Scope::Global, Scope::Shared, Scope::Fragment}); }

  /// A tensor, or a tile that `store_results` copies to one.
  RegionRef target(DType type, const Sizes& shape, Scope scope) {
    const RegionRef tensor = tensor_between(1, 1, type, shape);
    if (scope == Scope::Global) return tensor;
    results_.emplace_back(tile(type, scope, shape), tensor);
    copy(tensor, results_.back().first);
    return results_.back().first;
  }
  void store_results() {
    for (const auto& [held, tensor] : std::exchange(results_, {})) copy(held, tensor);
  }

  struct Lines {
    int axis;
    Sizes shape;
    bool dynamic;
  };
  Lines any_lines() {
    const int64_t count = random_.pick({1, 1, 2, 3, 20});
    const int64_t length = std::max<int64_t>(random_.pick({1, 5, 32, 100, 256, 700, 1500}) / count, 1);
    const int axis = random_.chance(75) ? 1 : 0;
    return {axis, axis == 1 ? Sizes{count, length} : Sizes{length, count}, random_.chance(25)};
  }
  /// A length that only a loaded value gives.
  ExprRef unknown(int64_t most) {
    const Index given =
        read<int64_t>(at(tensor_between(random_.pick<int64_t>({-1, most / 2}), most, DType::Int32, {1}), 0));
    return tracer_.extents_of(tracer_.window(tensor_between(0, 0, DType::Int8, {1}), 0, index(0), given.expr(), here()))
        .items[0];
  }
  RegionRef cut(RegionRef region, int axis, ExprRef length) {
    List<AxisPart> parts(2);
    parts[axis] = {index(0), length};
    return part(region, parts);
  }

  void sort_lines() {
    const auto [axis, shape, dynamic] = any_lines();
    const DType type = random_.pick({DType::Float, DType::Float, DType::Half, DType::BFloat16, DType::Int32,
                                     DType::Int8, DType::Double, DType::Int64, DType::Float4E2M1, DType::UInt4});
    const int64_t most = random_.pick({2, 100});
    RegionRef from = source(type, shape, is_unsigned(type) ? 0 : -most, most, dynamic ? Scope::Global : any_scope());
    if (dynamic) from = cut(from, axis, unknown(shape[axis]));
    Sizes kept = shape;
    kept[axis] = std::min<int64_t>(shape[axis], random_.pick({1, 4, 10, 50, dynamic ? 7 : 256}));
    const RegionRef indices = random_.chance(80) ? target(DType::Int32, kept, any_scope()) : RegionRef();
    const RegionRef values = indices.trace == 0 || random_.chance(80) ? target(type, kept, any_scope()) : RegionRef();
    const bool descending = random_.chance(50);
    tracer_.sort(from, values, indices, axis, descending, true, here());
    store_results();
  }

  void combine_lines() {
    const auto [axis, shape, dynamic] = any_lines();
    const Combining kind = random_.pick({Combining::Reduce, Combining::Scan, Combining::ReversedScan});
    const ExprRef length = dynamic ? unknown(shape[axis]) : index(shape[axis]);
    List<CombinedRegion> tiles;
    for (int64_t count = random_.between(1, 2); count > 0; --count) {
      const DType type = random_.pick({DType::UInt32, DType::UInt32, DType::UInt16, DType::UInt8});
      const RegionRef from = cut(source(type, shape, 0, 9, dynamic ? Scope::Global : any_scope()), axis, length);
      RegionRef to;
      if (kind == Combining::Reduce) {
        to = target(DType::UInt32, {shape[1 - axis]}, any_scope());
      } else if (count == 1 || random_.chance(50)) {
        to = cut(target(DType::UInt32, shape, dynamic ? Scope::Global : any_scope()), axis, length);
      }
      tiles.push_back({from, to, DType::UInt32});
    }
    // Neither is commutative: the last that is not 0, and the composition of x -> (2 a + 1) x + b.
    const auto function = [&](const ExprRef* operands, ExprRef* results) {
      const auto word = [&](size_t i) { return Word(operands[i]); };
      if (tiles.size() == 1) return void(results[0] = select(word(1) == 0U, word(0), word(1)).expr());
      results[0] = (word(0) * word(2) * 2U + word(0) + word(2)).expr();
      results[1] = (word(1) * (word(2) * 2U + 1U) + word(3)).expr();
    };
    tracer_.combine(kind, {tiles.data(), tiles.size()}, axis, function, here());
    store_results();
  }

  /// All values are small, so that every product and sum is exact.
  RegionRef scaled_operand(DType wide, const Sizes& shape, size_t k_axis) {
    const DType type =
        random_.pick({DType::Float4E2M1, DType::Float4E2M1, DType::UInt4, DType::Int4, DType::Int8, DType::Float8E4M3});
    ScaledRegion scaled{
        source(type, shape, is_unsigned(type) ? 0 : -6, 6, random_.chance(85) ? Scope::Shared : Scope::Fragment)};
    Sizes blocks = shape;
    blocks[k_axis] /= random_.pick<int64_t>({16, 16, shape[k_axis], 1});
    blocks[1 - k_axis] /= random_.pick({1, 1, 1, 2});
    const DType scale = random_.pick({DType::Float8E8M0, DType::Float8E4M3, wide, DType::Float});
    scaled.scales = tensor_between(1, 4, scale, blocks);
    if (random_.chance(30)) scaled.zeros = source(random_.pick({DType::UInt4, wide}), blocks, 0, 5, any_scope());
    const RegionRef widened = tile(wide, Scope::Shared, shape);
    tracer_.copy_scaled(scaled, widened, here());
    return widened;
  }

  void multiply() {
    const int64_t rows = random_.pick({8, 16, 64});
    const int64_t columns = random_.pick({16, 64});
    const int64_t depth = random_.pick({32, 64});
    GemmOptions options{
        .transpose_a = random_.chance(20), .transpose_b = random_.chance(75), .clears = random_.chance(50)};
    const Sizes left = options.transpose_a ? Sizes{depth, rows} : Sizes{rows, depth};
    const Sizes right = options.transpose_b ? Sizes{columns, depth} : Sizes{depth, columns};
    const DType type = random_.pick({DType::BFloat16, DType::BFloat16, DType::Half, DType::Float, DType::UInt8});
    options.tf32x3 = type == DType::Float;
    // Only one operand has a low part, so the product that tf32x3 leaves out is 0.
    const int64_t most = type == DType::Float ? 5000 : type == DType::UInt8 ? 255 : 4;
    const bool scales_a = is_float16(type) && random_.chance(40);
    const RegionRef a = scales_a ? scaled_operand(type, left, options.transpose_a ? 0 : 1)
                                 : source(type, left, 0, most, random_.chance(80) ? Scope::Shared : Scope::Fragment);
    const RegionRef b = is_float16(type) && (!scales_a || random_.chance(30))
                            ? scaled_operand(type, right, options.transpose_b ? 1 : 0)
                            : source(type == DType::UInt8 ? DType::Int8 : type, right, -9, 9, Scope::Shared);
    const RegionRef sums = target(is_float(type) ? DType::Float : DType::Int32, {rows, columns}, Scope::Fragment);
    tracer_.gemm(a, b, sums, options, here());
    store_results();
  }

  void draw() {
    const int64_t step = random_.pick({1, 4, 8});
    const Index given = read<int64_t>(at(tensor_of(DType::Int32, {1}, {to_bits(step * random_.between(-3, 9))}), 0));
    tracer_.assume((given % step == 0 && given < 100).expr(), here());
    const int64_t count = random_.pick({7, 256, 300});
    const RegionRef drawn = tensor_between(0, 0, random_.chance(50) ? DType::Float : DType::BFloat16, {count + 16});
    const bool is_normal = random_.chance(40);
    const Value<uint64_t> seed = random_.next();
    each(count, [&](const Index& i) {
      write(at(drawn, given + i), is_normal ? random_normal(seed, given + i) : random_uniform(seed, i, given));
    });
  }

  void use_warps() {
    const RegionRef terms = tensor_between(0, 3, DType::UInt32, {threads_});
    const RegionRef totals = tensor_between(0, 0, DType::UInt32, {threads_});
    const Index thread(tracer_.open_loop(Construct::Threads, {}, {}, here()).items[0]);
    const ExprRef expected = index(random_.between(0, 3));
    const Word old(tracer_.compare_exchange(at(terms, thread), expected, thread.expr(), here()));
    const auto last_set = [](const Word& earlier, const Word& later) { return select(later == 0U, earlier, later); };
    const Word total = random_.chance(50) ? warp_reduce_sum(old) : warp_reduce(old, last_set);
    write(at(totals, thread), total);
    tracer_.close();
  }

  int64_t threads_ = 0;
  List<std::pair<RegionRef, RegionRef>> results_;
};

}  // namespace

Case generate_with_numbers(uint64_t seed) { return NumberGenerator(seed).result(); }

}  // namespace tile::testing
