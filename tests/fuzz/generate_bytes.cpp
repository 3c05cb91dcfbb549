// Kernels that sum over quantised weights: products of bytes and of their bit fields, dp4a, and words that are views
// of bytes, in rows and blocks that may start or end outside their tensors.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

class ByteGenerator : KernelWriter {
 public:
  explicit ByteGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    launch(2, random_.pick({32, 128}), [&](const Index& block) {
      for (int64_t count = random_.between(2, 3); count > 0; --count) sum_rows(block);
    });
    return finish();
  }

 private:
  using Int = Value<int32_t>;

  /// A new tensor with about that many bytes in a row, which take every value.
  RegionRef bytes(int64_t width, int64_t multiple) {
    const bool is_signed = random_.chance(60);
    const int64_t columns = std::max(width + multiple * random_.pick({0, 0, 1, 2, -1}), multiple);
    return tensor_between(is_signed ? -128 : 0, is_signed ? 127 : 255, is_signed ? DType::Int8 : DType::UInt8,
                          {rows_, columns}, multiple == 1 ? 20 : 0);
  }

  /// It may or may not fit a byte.
  Int field(const Index& row, const Index& k, int depth = 0) {
    const RegionRef source = bytes(columns_, 1);
    const Index place = random_.chance(15) ? Index(k % random_.pick({4, 6, 16})) : k;
    Int byte = read<int32_t>(at(source, row, place + random_.pick({0, 0, 0, 0, 0, 2, -1})));
    const auto shift = static_cast<int32_t>(random_.between(1, 7));
    const int32_t added = random_.pick({-129, -128, -32, -8, 1, 100, 128, 240});
    switch (random_.between(0, depth == 0 ? 13 : 3)) {
      case 0: return byte & 15;
      case 1: return byte >> shift;
      case 2: return (byte & 3) << shift;
      case 3: return byte ^ 0x55;
      case 4: return field(row, k, 1) + added;
      case 5: return (byte & 7) | field(row, k, 1);
      case 6: return (byte & 127) - added;
      case 7: return byte >> cast<int32_t>(row % 3 * 3) & 15;
      case 8: return ((byte & 255) >> cast<int32_t>(k / random_.pick({2, 4, 16}) % 2 * 4) & 15) - 8;
      case 9:
        return read<int32_t>(at(source, row, (k + random_.pick({0, 0, 0, 1, 2})) / 2)) >> cast<int32_t>(k % 2 * 4) &
               random_.pick({15, 15, 63});
      case 10: return select(k < columns_ / random_.pick({2, 2, 2, 4}), byte & 15, field(row, k, 1));
      case 11: {
        const int32_t width = random_.pick({1, 2});
        const Index bit = (k + random_.pick({0, 0, 0, 1, 4})) * width;
        return read<int32_t>(at(source, row, bit / 8)) >> cast<int32_t>(bit % 8) &
               random_.pick({2 * width - 1, 2 * width - 1, 3});
      }
      default: return byte;
    }
  }

  /// An element of a view, in which neighbours may lie apart.
  Int word(DType type, const Index& row, const Index& k) {
    const int64_t step = random_.pick({1, 1, 1, 3, columns_ <= 36 ? 9 : 2});
    const RegionRef source = bytes(columns_ * step * bytes_of(type), bytes_of(type));
    return read<int32_t>(at(tracer_.reinterpreted(source, type, here()), row, k * step));
  }

  Int term(const Index& row, const Index& k) {
    const int64_t kind = random_.between(0, 5);
    if (kind == 0) return word(random_.pick({DType::Int16, DType::UInt16}), row, k);
    Int first = kind == 1 ? word(DType::Int32, row, k) : field(row, k);
    if (kind == 2) return first;
    const Int second = kind == 1 ? word(DType::Int32, row, k) : field(row, k);
    if (kind != 1) return first * second;
    return random_.chance(50) ? dp4a(first, second, 0)
                              : cast<int32_t>(dp4a(cast<uint32_t>(first), cast<uint32_t>(second), 0U));
  }

  void sum_rows(const Index& block) {
    rows_ = random_.pick({1, 3, 8, 16, 16, 35});
    columns_ = random_.pick({2, 4, 8, 16, 32, 32, 64, 70, rows_ > 3 ? 36 : 260});
    const RegionRef terms = tile(DType::Int32, Scope::Fragment, {rows_, columns_});
    const RegionRef sums = tile(DType::Int32, Scope::Fragment, {rows_});
    each({rows_, columns_}, [&](const Index& row, const Index& k) {
      const Int first = term(row, k);
      const Int all = random_.chance(25) ? first - term(row, k) : first;
      write(at(terms, row, k), all);
    });
    tracer_.reduce(random_.chance(85) ? Op::Add : Op::Max, Fold::Values, terms, sums, 1, false, here());
    copy(sums, new_row(DType::Int32, 2, block, {rows_}, 1));
  }

  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

}  // namespace

Case generate_with_bytes(uint64_t seed) { return ByteGenerator(seed).result(); }

}  // namespace tile::testing
