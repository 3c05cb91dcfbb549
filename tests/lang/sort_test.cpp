// sort and reduce_topk, against std::stable_sort.
#include "misuse.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Const<"lines"> lines;
constexpr Const<"n"> n;
constexpr Const<"k"> k;
constexpr Dyn<"length"> length;
constexpr Const<"workers"> workers{64};

template <class T, SortOrder order, auto size>
void first_of(Tensor<T, lines, size> X, Tensor<T, lines, k> Values, Tensor<int32_t, lines, k> Indices) {
  for (auto block : Kernel(1, threads(workers))) reduce_topk<1>(X, Values, Indices, order);
}

/// Along the first axis of a fragment, and in place.
template <class T, SortOrder order>
void in_tiles(Tensor<T, lines, n> X, Tensor<T, lines, k> Values, Tensor<int32_t, lines, k> Indices) {
  for (auto block : Kernel(1, threads(workers))) {
    Fragment<T, n, lines> x;
    Shared<int64_t, k, lines> places;
    transpose(X, x);
    reduce_topk<0>(x, std::ignore, places, order);
    transpose(places, Indices);
    sort<0>(x, x, order);
    transpose(x(Slice(0, k), All), Values);
  }
}

template <class T, SortOrder order>
void by_each_thread(Tensor<T, lines, n> X, Tensor<T, lines, k> Values, Tensor<int32_t, lines, k> Indices) {
  for (auto block : Kernel(1, threads(workers))) {
    for (auto line : Parallel(lines)) {
      Local<T, n> values;
      Local<int32_t, n> places;
      sort<0>(X(line, All), values, places, order);
      for (auto i : Serial(k)) Values(line, i) = values(i), Indices(line, i) = places(i);
    }
  }
}

/// With many ties, both ends of the type, and for floats both zeros and NaNs of both signs.
template <class T>
Array<T> awkward(int64_t rows, int64_t columns, int64_t spread) {
  detail::Random random(columns);
  return array_of<T>({rows, columns}, [&](int64_t) {
    if (!random.chance(spread < 100 ? 20 : 1))
      return static_cast<T>(random.between(std::is_unsigned_v<T> ? 0 : -spread, spread));
    if constexpr (std::integral<T>) return random.pick({std::numeric_limits<T>::min(), std::numeric_limits<T>::max()});
    return static_cast<T>(random.pick({0.0F, -0.0F, INFINITY, -INFINITY, NAN, -NAN, 1e-40F}));
  });
}

template <class T, SortOrder order, class Function>
void check_order(Function function, int64_t rows, int64_t columns, int64_t wanted, int threads = 64,
                 int64_t spread = 50) {
  INFO(wanted << " of " << rows << " x " << columns << " " << detail::name_of(dtype_of<T>) << " on " << threads
              << " threads");
  const Array<T> x = awkward<T>(rows, columns, spread);
  std::vector<int64_t> meant;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<int64_t> places(columns);
    std::iota(places.begin(), places.end(), 0);
    std::stable_sort(places.begin(), places.end(), [&](int64_t i, int64_t j) {
      const T a = x[row * columns + i];
      const T b = x[row * columns + j];
      if (std::isnan(static_cast<float>(b))) return !std::isnan(static_cast<float>(a));
      return order == SortOrder::Ascending ? a < b : b < a;
    });
    places.resize(wanted, -1);
    meant.insert(meant.end(), places.begin(), places.end());
  }
  const auto bits = [](T value) {
    return std::isnan(static_cast<float>(value)) ? ~detail::Bits{0} : detail::to_bits(value);
  };
  on_every_way([&](const Way& way) {
    Array<T> values({rows, wanted});
    Array<int32_t> indices({rows, wanted});
    run(way, prim_func("sorting", function, {"X", "Values", "Indices"}), x, values, indices, workers = threads);
    check_elements(indices, [&](int64_t i) { return meant[i]; });
    const auto is_right = [&](int64_t i) {
      return bits(values[i]) == bits(meant[i] < 0 ? T() : x[i / wanted * columns + meant[i]]);
    };
    check_elements(array_of<bool>(values.shape(), is_right), [](int64_t) { return true; });
  });
}

constexpr SortOrder up = SortOrder::Ascending;
constexpr SortOrder down = SortOrder::Descending;

template <class T, SortOrder order, auto size = n>
void check_tensor(int64_t rows, int64_t columns, int64_t wanted, int threads = 64, int64_t spread = 50) {
  check_order<T, order>(first_of<T, order, size>, rows, columns, wanted, threads, spread);
}

}  // namespace

TEST_CASE("sorting is stable and puts NaNs last, for every kind of element", "[ways][nvrtc][sort]") {
  check_tensor<float, up>(1, 1000, 1000);
  check_tensor<bfloat16, down>(3, 129, 129, 40);
  check_tensor<double, down>(2, 100, 100);
  check_tensor<int64_t, up>(1, 70, 70);
  check_tensor<uint32_t, down>(5, 1, 1);
  check_tensor<int8_t, down>(40, 6, 6, 32);
  check_tensor<float8_e5m2, up>(1, 64, 64);
}

TEST_CASE("top-k gives the start of the sorted line, however long that is", "[ways][nvrtc][sort]") {
  check_tensor<float, down>(1, 9001, 10, 64, 3000);
  check_tensor<float, up>(2, 2000, 50, 128, 2);
  check_tensor<half, down>(1, 5003, 1, 32, 1000);
  check_tensor<double, up>(3, 700, 5, 64, 300);
  check_tensor<int32_t, down>(16, 64, 8);
  for (const int64_t columns : {0, 3, 21, 3002}) check_tensor<float, down, length>(2, columns, 7, 64, 500);
}

TEST_CASE("sorting takes fragments, any axis, and a thread's own Local", "[ways][nvrtc][sort]") {
  check_order<float, down>(in_tiles<float, down>, 2, 300, 4);
  check_order<half, up>(by_each_thread<half, up>, 20, 11, 11);
}

TEST_CASE("sorting into the wrong shape is an error", "[sort]") {
  check_contains(misuse([](const Row& x) { sort<0>(x, x(Slice(0, 4))); }), {line(0), "the extents disagree"});
  check_contains(misuse([](const Row& x) { reduce_topk<0>(x(Slice(0, 4)), x, std::ignore); }),
                 {line(-1), "the extents disagree"});
  const std::string script =
      specialize(prim_func("sorting", in_tiles<float, up>, {"X", "V", "I"}), lines = 2, n = 8, k = 2).script();
  CHECK(parse_script(script).script() == script);
}
