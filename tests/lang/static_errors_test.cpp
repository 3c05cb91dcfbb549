// What the C++ compiler must refuse, and with which message.
#include "../testing.hpp"
#include "tile/support/process.hpp"

using namespace tile::testing;
using namespace tile::detail;

namespace {

/// Compiles kernel bodies. The header is precompiled, since it would take most of each one's time.
class BodyCompiler {
 public:
  explicit BodyCompiler(const std::string& header = "lang") {
    write_file(header_, "#include <tile/" + header + ".hpp>\n");
    REQUIRE(compile({"-x", "c++-header", header_, "-o", header_ + ".gch"}).succeeded());
  }

  ProcessResult operator()(const std::string& body) const {
    write_file(folder_.file("kernel.cpp"),
               "using namespace tile;\nconstexpr Const<\"N\"> N;\n"
               "TILE_KERNEL(k, Tensor<float, 8> A, Tensor<half, 8, 8> B) {\n"
               "for (auto b : Kernel(1)) { Shared<half, 8, 8> s; Fragment<float, 8, 8> f; Fragment<float, 4> v;\n" +
                   body + "\n}}\n");
    return compile({"-fsyntax-only", "-include", header_, folder_.file("kernel.cpp")});
  }

 private:
  static ProcessResult compile(std::vector<std::string> words) {
    words.insert(words.begin(), {TILE_CXX, "-std=c++20"});
    for (const std::string_view folder : split_text(TILE_INCLUDE_PATH, ":"))
      words.push_back("-I" + std::string(folder));
    return run_process(words);
  }

  TemporaryFolder folder_;
  std::string header_ = folder_.file("language.hpp");
};

}  // namespace

TEST_CASE("misuse that types can show is one static_assert that names the remedy", "[tools]") {
  const BodyCompiler compile_body;
  REQUIRE(compile_body("gemm(s, s, f); A(0) = N;").succeeded());
  const std::pair<const char*, const char*> cases[] = {
      {"A(0, 0) = 1;", "tile: wrong rank"},
      {"copy(A(0), s);", "tile: wrong rank. A corner"},
      {"copy(A, v);", "tile: the extents disagree"},
      {"reduce_sum<1>(f, v);", "tile: the extents disagree"},
      {"reduce_sum(f, v);", "tile: this works along an axis"},
      {"sort(A, A);", "tile: this works along an axis"},
      {"sort<0>(A, A, reversed);", "Use SortOrder::Descending"},
      {"A(0) = random_uniform(0.5F, 0);", "tile: a seed must be an integer"},
      {"gemm(s, f, f);", "tile: gemm needs operands of one type"},
      {"gemm(B, s, f);", "tile: gemm reads Shared or Fragment"},
      {"gemm(s, s, f, accumulate);", "tile: unknown option"},
      {"for (auto i : Pipelined(4, stages(2), stages(3))) A(i) = 0;", "tile: repeated option"},
      {"if (A(0) > 0) A(1) = 0;", "Use If, While or select"},
      {"A(0) = b ? 1 : 2;", "Use If, While or select"},
      {"auto t = A(0) + 1; If(b == 0, [&] { t = t + 1; });", "Declare it as a Var"},
      {"A(0) = std::max(A(1), A(2));", "min, max or clamp without std::"},
      {"Var<float> t = 0; swap(t, A(0) + 1);", "Declare it as a Var"},
      {"auto t = A(0); swap(t, A(1));", "pass the tile and its indices"},
      {"auto t = A(0); t = 1;", "Declare it as a Var"},
      {"auto t = A(0); t += 1;", "Declare it as a Var"},
      {"[](auto element) { element = 1; }(A(0));", "or write std::move(name) = value"},
      {"[](const auto& element) { element = 1; }(A(0));", "pass the tile and its indices"},
      {"[](auto&& element) { element += 1; }(A(0));", "or write std::move(name) = value"},
      {"auto sum = N; sum = sum + A(0);", "a copy of a constant is immutable"},
      {"auto sum = N + 1; sum = 3;", "a copy of a constant is immutable"},
      {"A(A(0)) = 1;", "an index or extent must be an integer"},
      {"Fragment<float, 8, 4> g; gemm(s, s, g);", "tile: the extents disagree. gemm"},
      {"gemm(s(0, 0), s(0, 0), f);", "tile: two corners give no shape"},
      {"gemm(s, s, f, tf32);", "tile: tf32 is for float operands"},
      {"for (auto i : Parallel(4, stages(2))) A(i) = 0;", "tile: unknown option"},
      {"reduce_sum<1>(f(0, 0), A);", "tile: a corner does not say how many"},
      {"gemm(s, s, f, tf32x3);", "tile: tf32x3 is for float operands"},
      {"gemm(block_scaled(s, v), s, f);", "tile: wrong rank. Scales"},
      {"gemm(block_scaled(s, s), s(0, 0), f);", "tile: a gemm with block scales takes no corner"},
      {"gemm(Shared<int8_t, 8, 8>(), s, Fragment<int32_t, 8, 8>());", "tile: gemm needs operands of one type"},
      {"scan_with<0>(A, v, [](auto x, auto y) { return x * y; });", "tile: the extents disagree"},
      {"scan_with<0>(A, A, [](auto x) { return x; });", "tile: the function must take"},
      {"reduce_with<0>(std::tie(A, A), v, [](auto x, auto y) { return x; });", "tile: give a target for each source"},
      {"tensor_at<int4_t>(b, 8);", "tile: a 4-bit element has no address"},
      {"sort<1>(A, A);", "tile: wrong rank. The axis"},
      {"sort<0>(A, A, A);", "tile: indices are integers"},
      {"reduce_topk<0>(v, A, std::ignore);", "tile: the extents disagree"},
      {"A(0) = random_uniform(1, A(0));", "an index or extent must be an integer"},
      {"atomic_compare_exchange(Shared<int8_t, 8>()(0), 0, 1);", "tile: atomics take"},
      {"reduce_sum<2>(f, A);", "tile: wrong rank. A reduction"},
      {"reduce_argmax<1>(f, A);", "tile: this reduction gives integers"},
      {"reduce_bitor(f);", "tile: a bitwise reduction needs integers"},
      {"cumsum<0>(A, v);", "tile: the extents disagree"},
      {"reshape<3, 3>(A);", "tile: the extents disagree. A reshape"},
      {"transpose(A, v);", "tile: wrong rank. transpose"},
      {"im2col(B, 3, 3);", "tile: wrong rank. im2col"},
      {"A(Gather(v));", "tile: Gather takes integers"},
      {"window<0>(s, 0, 4);", "tile: window takes a tensor"},
      {"f = f;", "tile: a tile cannot be assigned"},
      {"A(0) = A(1) % 2;", "tile: this operation needs integers"},
      {"A(0) = bit_cast<float>(b);", "tile: bit_cast needs a type of the same size"},
      {"A(0) = dp4a(b, b, 0);", "tile: dp4a takes two int32_t"},
      {"atomic_or(A(0), 1);", "tile: a bitwise atomic needs integers"},
      {"atomic_add(Shared<int8_t, 8>()(0), 1);", "tile: atomics take"},
      {"annotate_layout(f, padded_layout(1));", "tile: the layout is of the wrong kind"},
      {"annotate_layout(s, shared_layout([](Index i) { return i; }));", "tile: wrong rank. The layout's function"},
      {"annotate_l2_hit_ratio(s, 0.5);", "tile: annotate_l2_hit_ratio takes a tensor"},
      {"annotate_safe_value(s, 1);", "tile: annotate_safe_value takes a tensor"},
      {"annotate_restrict_buffers(A, s);", "tile: annotate_restrict_buffers takes tensors"},
      {R"(prim_func("p", +[](int) {}, {"n"});)", "tile: a kernel's parameter must be a tensor or a Scalar"},
  };
  for (const auto& [body, message] : cases) {
    const ProcessResult result = compile_body(body);
    INFO(body << "\n" << result.errors);
    check_contains(result.errors, {message});
    CHECK(occurrences(result.errors, "error:") == 1);
    CHECK(occurrences(result.errors, "\n") <= 25);
  }
}

TEST_CASE("the kernel library names the remedy for an operand of the wrong kind", "[tools]") {
  const BodyCompiler compile_body("kernels");
  const std::pair<const char*, const char*> cases[] = {
      {"kernels::linear(kernels::rms_normalized(B, A, 1), B, B);", "Before linear, call rms_norm"},
      {"kernels::repack(B, B);", "tile: only GGUF's, AWQ's and GPTQ's weights are repacked"},
      {"kernels::gguf_q4_0(B);", "Use a tensor of uint8_t"},
  };
  for (const auto& [body, message] : cases) {
    const ProcessResult result = compile_body(body);
    INFO(body << "\n" << result.errors);
    check_contains(result.errors, {message});
  }
}
