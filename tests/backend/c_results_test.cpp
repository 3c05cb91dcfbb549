// The same kernels on each instruction set and with each compiler, held to the interpreter's result.
#include <functional>

#include "c_kernels.hpp"
#include "c_standalone.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::c_kernels;

namespace {

using Runner = std::function<void(const Module&, const Arguments&)>;

template <class... Args>
void check_kernel(const Runner& run, const PrimFunc& kernel, Args&&... args) {
  INFO(kernel.name());
  const Arguments expected = Arguments::of(args...);
  const detail::HostData actual(expected);
  const Module module(kernel, expected);
  run(module, actual.arguments());
  detail::interpret_function(detail::ir_of(module), expected);
  CHECK(detail::first_difference(detail::ir_of(module), expected, actual.arguments(), [](DType) { return 0.0; }) == "");
}

/// On tensors that end inside the last tile of every axis.
template <class T, class Sum, ProductForm form>
void check_product(const Runner& run) {
  INFO(detail::name_of(dtype_of<T>) << " " << form.rows << " x " << form.columns << " x " << form.depth);
  const int64_t m = form.rows + form.rows / 4;
  const int64_t n = form.columns + form.columns / 8;
  const int64_t k = form.trips * form.depth - 3;
  Array<Sum> c({m, n});
  check_kernel(run, prim_func("product", product<T, Sum, form>, {"A", "B", "C"}),
               small_integers<T>(form.transposes_a ? Dims{k, m} : Dims{m, k}, 1),
               small_integers<T>(form.transposes_b ? Dims{n, k} : Dims{k, n}, 2), c);
}

template <Trips trips>
void check_shallow_products(const Runner& run) {
  Array<float> c({32, 32});
  check_kernel(run, prim_func("shallow", shallow_products<trips>, {"A", "B", "C"}), small_integers<float>({32, 80}, 1),
               small_integers<float>({80, 32}, 2), c);
}

template <class Nibble>
void check_quantized_product(const Runner& run) {
  Array<float> c({20, 24});
  check_kernel(run, prim_func("quantized", quantized_product<Nibble>, {"A", "W", "scales", "C"}),
               small_integers<half>({20, 64}, 1), array_of<uint8_t>({24, 32}, [](int64_t i) { return i * 37 % 256; }),
               small_integers<half>({24, 2}, 2), c);
}

template <class T>
void check_edges(const Runner& run, int64_t limit) {
  Array<T> y({4, 75});
  Array<float> z(y.shape());
  auto flags = array_of<bool>(y.shape(), [](int64_t i) { return i % 3 == 0; });
  check_kernel(run, prim_func("edges", edges<T>, {"X", "ids", "Y", "Z", "flags", "limit"}),
               small_integers<T>(y.shape(), 1), small_integers<int32_t>({75}, 2), y, z, flags, limit);
}

template <class T>
void check_integers(const Runner& run) {
  Array<T> out({8, 83});
  check_kernel(run, prim_func("integers", integers<T>, {"a", "b", "out"}), counting<T>({83}, -40),
               small_integers<T>({83}, 1), out);
}

template <class T, class Sum>
void check_reductions(const Runner& run) {
  Array<T> x = small_integers<T>({5, 300}, 1);
  if constexpr (std::floating_point<Sum>) {
    std::fill_n(&x[300], 300, NAN);
    x[0] = x[899] = NAN;
  }
  Array<Sum> rows({3, 5});
  Array<Sum> columns({2, 300});
  check_kernel(run, prim_func("reductions", reductions<T, Sum>, {"X", "rows", "columns"}), x, rows, columns);
}

/// Masks whose lanes that are not chosen would shift too far, and tiles whose last loop may or may not skip its stores.
void masks_and_last_stores(Tensor<float, 3, 72> X, Tensor<uint8_t, 9, 4> Bytes, Tensor<float, 3, 3, 72> Y,
                           Scalar<int64_t> limit) {
  const auto words = view<uint32_t>(Bytes);
  for (auto block : Kernel(1)) {
    Fragment<float, 72> fresh;
    Fragment<float, 72> carried;
    copy(X(0, All), carried);
    for (auto round : Serial(3)) {
      copy(X(round, All), fresh);
      for (auto i : Parallel(72)) fresh(i) = select(round * 7 + i < limit, fresh(i), -100);
      const Value<float> peak = reduce_max(fresh);
      for (auto i : Parallel(72)) {
        fresh(i) -= peak;
        carried(i) += fresh(i);
        const auto field = select(i % 8 < 4, words(i / 8, 0) >> (i % 8 * 8), words(i / 8, 0) >> (i % 8 * 8 - 32));
        Y(round, 0, i) = fresh(i);
        Y(round, 1, i) = carried(i);
        Y(round, 2, i) = field & 255U;
      }
    }
  }
}

void check_masks(const Runner& run) {
  Array<float> y({3, 3, 72});
  check_kernel(run, prim_func("masks", masks_and_last_stores, {"X", "Bytes", "Y", "limit"}),
               small_integers<float>({3, 72}, 1), array_of<uint8_t>({9, 4}, [](int64_t i) { return i * 37 % 256; }), y,
               41);
}

/// Every 16-bit pattern, with low bits at and beside the ties of each narrow type.
void check_conversions(const Runner& run) {
  constexpr uint32_t low[] = {0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff, 0};
  const auto in = array_of<uint32_t>({1 << 16}, [&](uint32_t i) { return i << 16U | low[i % std::size(low)]; });
  Array<uint32_t> out({8, in.size()});
  check_kernel(run, prim_func("conversions", conversions, {"in", "out"}), in, out);
}

/// Floats evenly spread over all bit patterns, and the special ones. Gives the results.
Array<float> check_math(const Runner& run, int64_t count) {
  auto x = array_of<float>({count},
                           [&](int64_t i) { return std::bit_cast<float>(static_cast<uint32_t>((i << 32) / count)); });
  const float special[] = {0.0F,      -0.0F,     1.0F,      -1.0F,      INFINITY, -INFINITY, NAN,
                           0x1p-149F, 88.72283F, 88.72284F, 127.99999F, 128.0F,   -149.0F,   -103.9F};
  std::copy(std::begin(special), std::end(special), x.begin());
  Array<float> y({7, count});
  const Arguments arguments = Arguments::of(x, y);
  run(Module(prim_func("math", math, {"x", "y"}), arguments), arguments);
  for (int64_t row = 0; row < 7; ++row) {
    double worst = 0;
    float culprit = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double exact = exact_math(row, x[i]);
      const auto rounded = static_cast<float>(exact);
      const float got = y[row * count + i];
      const double unit = std::ldexp(1.0, std::max(std::ilogb(rounded), -126) % 1000 - 23);
      const bool same_kind =
          std::isnan(rounded) ? std::isnan(got) : !std::isnan(got) && std::signbit(got) == std::signbit(rounded);
      const double error = !same_kind               ? INFINITY
                           : std::isfinite(rounded) ? std::abs(got - exact) / unit
                           : std::isfinite(got)     ? INFINITY
                                                    : 0;
      if (error > worst) worst = error, culprit = x[i];
    }
    INFO("row " << row << " at " << culprit);
    CHECK(worst <= 4);
  }
  return y;
}

/// One kernel for each path that depends on the instruction set or the compiler.
void check_main_paths(const Runner& run) {
  check_product<float, float, ProductForm{.rows = 25, .columns = 151, .depth = 37, .transposes_b = true}>(run);
  check_product<half, float, ProductForm{.rows = 16, .columns = 64, .depth = 9}>(run);
  check_edges<bfloat16>(run, INT64_MAX);
  check_integers<int8_t>(run);
  check_reductions<float, float>(run);
  check_masks(run);
  check_conversions(run);
  check_math(run, 100'003);
}

Runner in_process(const Target& target) {
  return [=](const Module& module, const Arguments& arguments) { Executable(module, target)(arguments); };
}

Runner standalone(const Target& target, const Command& compiler, const Command& launcher = {}) {
  return [=](const Module& module, const Arguments& arguments) {
    Command command = compiler;
    if (target.architecture() != "generic")
      command.push_back(fmt::format("-march={}", detail::cpu_of(target).compiler_march()));
    run_standalone(lower(module, target), arguments, command, launcher);
  };
}

}  // namespace

TEST_CASE("vector code is right on each instruction set that this processor has", "[c]") {
  for (const detail::CpuArchitecture& cpu : detail::cpu_architectures) {
    INFO(cpu.name);
    if (detail::runs_on_host(cpu)) check_main_paths(in_process(fmt::format("c -march={}", cpu.name)));
  }
}

TEST_CASE("vector code is right for every width of element", "[c]") {
  const Runner run = in_process("c");
  check_edges<float>(run, 50);
  check_edges<double>(run, INT64_MIN);
  check_edges<int8_t>(run, 0);
  check_integers<int32_t>(run);
  check_integers<uint32_t>(run);
  check_integers<int64_t>(run);
  check_reductions<half, double>(run);
  check_reductions<int8_t, int32_t>(run);
  Array<float> out({6, 4200});
  check_kernel(run, prim_func("chains", conversion_chains, {"in", "out"}), counting<int32_t>({4200}, -50), out);
}

TEST_CASE("every form of gemm is right through C", "[c]") {
  const Runner run = in_process("c");
  check_product<float, float, ProductForm{.rows = 40, .columns = 128, .depth = 32}>(run);
  check_product<bfloat16, float,
                ProductForm{.rows = 23, .columns = 40, .depth = 19, .transposes_a = true, .transposes_b = true}>(run);
  check_product<double, double, ProductForm{.rows = 20, .columns = 19, .depth = 17, .transposes_b = true}>(run);
  check_product<int8_t, int32_t, ProductForm{.rows = 20, .columns = 32, .depth = 16, .transposes_a = true}>(run);
  check_product<half, float, ProductForm{.rows = 2, .columns = 24, .depth = 70, .transposes_b = true}>(run);
  check_product<float, float, ProductForm{.rows = 30, .columns = 1, .depth = 64}>(run);
  check_product<float, float, ProductForm{.rows = 1, .columns = 70, .depth = 5}>(run);
  check_product<float, float, ProductForm{.rows = 32, .columns = 35, .depth = 33, .trips = 10}>(run);
  check_product<float, float,
                ProductForm{.rows = 33, .columns = 32, .depth = 5, .transposes_a = true, .transposes_b = true}>(run);
  check_shallow_products<Trips::Skipping>(run);
  check_shallow_products<Trips::Scaled>(run);
  check_shallow_products<Trips::Repeating>(run);
  check_quantized_product<int4_t>(run);
  check_quantized_product<uint4_t>(run);
  for (const int trips : {0, 2}) {
    auto a = small_integers<float>({24, 24}, 1);
    auto b = small_integers<float>({24, 24}, 2);
    Array<float> c({24, 24});
    check_kernel(run, prim_func("hazards", products_with_hazards, {"A", "B", "C", "trips"}), a, b, c, trips);
  }
}

TEST_CASE("without allow_vectorize the code changes and the result does not", "[c]") {
  PassContext context;
  context.allow_vectorize = false;
  const Target scalar("c", context);
  for (const char* name : {"cpu_add", "matmul_float"}) {
    const Module module = name[0] == 'c' ? specialize(find_kernel(name), set<"N">(64))
                                         : specialize(find_kernel(name), set<"N">(64), set<"K">(64));
    CHECK(occurrences(print_source(lower(module, scalar)), "vector_size") == 0);
    CHECK(occurrences(print_source(lower(module, "c")), "vector_size") > 0);
  }
  check_product<float, float, ProductForm{.rows = 25, .columns = 151, .depth = 37, .transposes_b = true}>(
      in_process(scalar));
  check_edges<float>(in_process(scalar), 50);
  const Array<float> by_vector = check_math(in_process("c"), 100'003);
  check_elements(check_math(in_process(scalar), 100'003), [&](int64_t i) { return by_vector[i]; });
}

TEST_CASE("printed C11 is clean under the address and undefined-behaviour sanitizers", "[.standalone]") {
  // Portable code has no assembly, so the sanitizers see its every access.
  check_main_paths(standalone(
      "c", {"cc", "-std=c11", "-O1", "-fopenmp", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"},
      {"env", "ASAN_OPTIONS=detect_leaks=0"}));
}

TEST_CASE("printed C is right as C++ without OpenMP", "[.standalone]") {
  check_main_paths(standalone("c -march=native", {TILE_CXX, "-x", "c++", "-std=c++11", "-O2"}));
}

TEST_CASE("Clang builds printed C for each instruction set, and runs it for this one", "[.clang]") {
  const char* clang = detail::run_process({"clang-16", "--version"}).succeeded() ? "clang-16" : "clang";
  if (!has_programs({clang})) return;
  check_main_paths([&](const Module& module, const Arguments& arguments) {
    standalone("c -march=native", {clang, "-std=c11", "-O2", "-fopenmp"})(module, arguments);
    if (!detail::host_cpu().is_x86()) return;
    const detail::TemporaryFolder folder;
    detail::write_file(folder.file("kernel.c"), print_source(lower(module, "c -march=x86-64-v4")));
    require_success({clang, "-x", "c++", "-std=c++11", "-O1", "-fopenmp", "-march=x86-64-v4", "-Wall", "-Wextra",
                     "-Wpedantic", "-Werror", "-c", folder.file("kernel.c"), "-o", folder.file("kernel.o")});
  });
}

TEST_CASE("NEON code is right under emulation", "[.neon]") {
  if (!has_programs({"aarch64-linux-gnu-gcc", "qemu-aarch64"})) return;
  check_main_paths(standalone("c -march=armv8-a",
                              {"aarch64-linux-gnu-gcc", "-std=c11", "-O2", "-ffp-contract=fast", "-static"},
                              {"qemu-aarch64"}));
}

TEST_CASE("math functions are within their bound on one float in 127", "[.math]") {
  check_math(in_process("c"), (int64_t{1} << 32) / 127);
}
