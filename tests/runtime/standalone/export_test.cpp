// Kernels exported for the CPU.
#include "exported.hpp"
#include "kernels.hpp"

using namespace tile;
using namespace tile::testing;
using namespace tile::testing::standalone;

namespace {

constexpr Dyn<"pitch"> pitch;

TILE_KERNEL(widened, Tensor<int4_t, M> X, StridedTensor<int32_t, Shape<M - 1>, Strides<pitch>> Y) {
  for (auto block : Kernel(1))
    for (auto i : Parallel(M - 1)) Y(i) = cast<int32_t>(X(i));
}

TILE_KERNEL(scaled, Tensor<float, N> X, Output<float, N> Y) {
  for (auto block : Kernel(N)) Y(block) = X(block) * step;
}
TILE_KERNEL(scaled_back, Tensor<float, N> dY, Output<float, N> dX) {
  for (auto block : Kernel(N)) dX(block) = dY(block) * step;
}

constexpr Dyn<"x_step"> x_step;
constexpr Dyn<"y_pitch"> y_pitch;
constexpr Dyn<"y_step"> y_step;

TILE_KERNEL(strided, StridedTensor<int16_t, Shape<3, 4>, Strides<pitch, x_step>> X,
            StridedTensor<int32_t, Shape<3, 4>, Strides<y_pitch, y_step>> Y, Scalar<int4_t> more) {
  for (auto block : Kernel(1))
    for (auto [i, j] : Parallel(3, 4)) Y(i, j) = X(i, j) + cast<int32_t>(more);
}

}  // namespace

TEST_CASE("an export refuses the strided overlaps and the scalars that a call does") {
  const ExportedLibrary library({strided}, {"--target=c"});
  const Executable exe = compile(strided, "c");
  std::vector<int32_t> memory(256);
  detail::Random random(1);
  int disagreements = 0;
  int refusals = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const auto stride = [&] { return random.between(1, 44); };
    const View x(reinterpret_cast<int16_t*>(memory.data()) + random.between(0, 60), {3, 4}, {stride(), stride()});
    const View y(memory.data() + random.between(0, 30), {3, 4}, {stride(), stride()});
    const std::string exported_outcome = library.call("strided_run", x.data(), y.data(), 0, x.strides()[0],
                                                      x.strides()[1], y.strides()[0], y.strides()[1]);
    const std::string outcome = error_of([&] { exe(x, y, 0); });
    disagreements += outcome.starts_with(exported_outcome == "success" ? "no error" : exported_outcome) ? 0 : 1;
    refusals += outcome == "no error" ? 0 : 1;
  }
  CHECK(disagreements == 0);
  CHECK(refusals > 400);
  CHECK(refusals < 1600);
  const auto call = [&](int more, int64_t apart) {
    return library.call("strided_run", memory.data(), memory.data() + 64, more, apart, int64_t{1}, int64_t{4},
                        int64_t{1});
  };
  CHECK(call(7, 4) == "success");
  check_contains(call(8, 4), {"`more` is of type int4"});
}

TEST_CASE("an export for the CPU picks the specialisation, provides workspaces, and refuses what a call does") {
  const ExportedLibrary library({stepped, mirrored, widened},
                                {"--target=c", "--target=c -march=native", "--const=step=2,0.5"});
  check_contains(library.header,
                 {"int32_t stepped_run(void* X, int64_t M, float step);", "// Built for step = float(0.5).",
                  "int32_t mirrored_run(const void* X, void* Y, void* W, int64_t chunk, int64_t M);",
                  "// W: float[M]; scratch", "// Y: int32[M - 1], with strides [pitch]"});
  std::vector<float> x(300);
  CHECK(library.call("stepped_run", x.data(), int64_t{300}, 2.0F) == "success");
  CHECK(library.call("stepped_run", x.data() + 1, int64_t{298}, 0.5F) == "success");
  CHECK(library.call("stepped_run", x.data(), int64_t{300}, 1.0F) ==
        "kernel `stepped`: it was exported only for step = float(2); step = float(0.5)");
  CHECK(std::count(x.begin(), x.end(), 2.5F) == 298);
  CHECK(x[0] + x[299] == 4);

  std::vector<float> y(3);
  const auto reverse = [&](const void* from, void* to, int64_t chunk, int64_t count) {
    return library.call("mirrored_run", from, to, nullptr, chunk, count);
  };
  check_contains(reverse(x.data(), y.data(), 5, 3), {"breaks require(chunk != 5)"});
  check_contains(reverse(x.data(), y.data(), 0, 3), {"divides by zero"});
  check_contains(reverse(x.data(), y.data(), 2, -1), {"`M` is negative"});
  check_contains(reverse(nullptr, y.data(), 2, 3), {"`X` is a null pointer"});
  check_contains(reverse(address(4097), y.data(), 2, 3), {"`X` is not aligned"});
  check_contains(reverse(x.data(), x.data() + 2, 2, 3), {"`X` and `Y` overlap"});
  CHECK(reverse(nullptr, nullptr, 2, 0) == "success");
  CHECK(y == std::vector<float>(3));
  CHECK(reverse(x.data(), x.data() + 3, 2, 3) == "success");
  CHECK(reverse(x.data(), y.data(), 2, 3) == "success");
  CHECK(y == std::vector{2.5F, 2.5F, 2.0F});

  const uint8_t nibbles[] = {0xf3, 0x05};
  std::vector<int32_t> wide(5);
  const auto widen = [&](int64_t count, int64_t apart) {
    return library.call("widened_run", &nibbles, wide.data(), count, apart);
  };
  check_contains(widen(0, 1), {"`Y` has a negative extent"});
  check_contains(widen(4, 0), {"a stride of 0"});
  CHECK(widen(4, 2) == "success");
  CHECK(wide == std::vector{3, 0, -1, 0, 5});
}

TEST_CASE("each kernel of an export may have constants of its own, which its gradient shares") {
  const auto header = [](const Command& words) {
    return exported({stepped, multiplied, scaled, scaled_back}, "header", words);
  };
  const auto built = [&](const Command& words) {
    std::string lines;
    const std::string text = header(words);
    for (const std::string_view line : detail::split_text(text, "\n")) {
      if (line.starts_with("// Built for ")) lines += std::string(line.substr(13)) + " ";
    }
    return lines;
  };
  CHECK(built({"--const=N=8", "--const=multiplied.N=16,32", "--const=stepped.step=2"}) ==
        "step = float(2). N = 16. N = 32. N = 8, step = float(1). N = 8, step = float(1). ");
  CHECK(built({"--const=N=8", "--const=scaled.N:step=2:3,4:5", "--const=scaled_back.step=7",
               "--gradient=scaled=scaled_back"}) ==
        "step = float(1). N = 8. N = 2, step = float(3). N = 4, step = float(5). N = 2, step = float(7). "
        "N = 4, step = float(7). ");
  check_contains(error_of([&] { header({"--const=stepped.N=8"}); }), {"kernel `stepped` has no constant `N`"});
  check_contains(error_of([&] { header({"--const=steped.N=8"}); }), {"no exported kernel is named `steped`"});
}

TEST_CASE("names beyond ASCII stay distinct, and one that was distinct without them keeps its short form too") {
  const auto fills = [](const char* name) {
    const auto body = [](Tensor<float, 1> X, Scalar<float> a, Scalar<float> b) {
      for (auto block : Kernel(1)) X(0) = a - b;
    };
    return prim_func(name, +body, {"甲", "α", "𝛽"});
  };
  const ExportedLibrary library({fills("α"), fills("β"), fills("größe")}, {});
  check_contains(library.header, {"int32_t u03b1_run(void* u7532, float u03b1, float u1d6fd);"});
  CHECK(occurrences(library.header, " v_run") == 0);
  float x = 0;
  for (const char* name : {"u03b1_run", "u03b2_run", "gr_u00f6_u00df_e_run", "gr_e_run"})
    CHECK(library.call(name, &x, x, -1.0F) == "success");
  CHECK(x == 4);
}

TEST_CASE("an operator's schema follows from its kernel, and a gradient that does not fit is named") {
  const auto operators = [](const std::vector<PrimFunc>& kernels, const Command& words) {
    return exported(kernels, "torch:layers", words);
  };
  check_contains(operators({stepped, mirrored, scaled, scaled_back}, {"--const=N=8,16", "--const=scaled.step=1,2"}),
                 {"\"(Tensor(a0!) X) -> ()\"", "\"(Tensor X, Tensor(a1!) Y, SymInt chunk) -> ()\"",
                  "\"(Tensor X, *, float step) -> Tensor\""});
  const auto mistake = [&](const char* pair) {
    return error_of([&] {
      operators({stepped, scaled, scaled_back}, {"--const=N=8", std::string("--gradient=") + pair});
    });
  };
  CHECK(mistake("scaled=scaled_back") == "no error");
  check_contains(mistake("scaled_back=scaled"), {"nothing there stands for its `X`"});
  check_contains(mistake("scaled=scaled"), {"it takes no gradient"});
  check_contains(mistake("stepped=scaled_back"), {"write only what they declare as Outputs"});
  check_contains(mistake("scaled=other"), {"no exported kernel is named `other`"});
  check_contains(error_of([] { exported({stepped}, "torch:my-ops", {}); }), {"cannot be the operators' namespace"});
}

TEST_CASE("an export's constants combine, or change together, and mistakes in them are named") {
  const auto header = [](const Command& words) { return exported({stepped, multiplied}, "header", words); };
  CHECK(occurrences(header({"--const=N=8,16,8", "--const=step=1,2,3"}), "// Built for") == 5);
  CHECK(occurrences(header({"--const=N:step=8:1,16:2"}), "// Built for") == 4);
  check_contains(header({"--const=N=8", "--target=cuda"}),
                 {"int32_t multiplied_launch(const void* A, const void* B, void* C, int64_t M, void* stream);"});
  const std::pair<Command, const char*> mistakes[] = {{{}, "Cannot find value for constexpr variable `N`"},
                                                      {{"--const=N=8", "--const=Q=1"}, "no exported kernel has"},
                                                      {{"--const=N:step=8"}, "one value for each name"},
                                                      {{"--const=N=,"}, "give a value"},
                                                      {{"--const=N=8,x"}, "must be a number"},
                                                      {{"--const=N=8", "--verify"}, "apart from the export"}};
  for (const auto& mistake : mistakes) check_contains(error_of([&] { header(mistake.first); }), {mistake.second});
  check_contains(error_of([] { exported({stepped}, "launcher", {}); }), {"use --emit object"});
  check_contains(error_of([] { exported({stepped, stepped}, "header", {}); }), {"would both be `stepped`"});
}
