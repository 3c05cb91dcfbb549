// The report, the pictures and the views of an executable.
#include <set>

#include "../testing.hpp"
#include "tile/layout/picture.hpp"
#include "tile/layout/standard.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

TILE_KERNEL(inspected, Tensor<half, 16, 64> A, Tensor<half, 8, 64> B, Tensor<float, 16, 8> C, Tensor<float, 8, 8> D) {
  for (auto block : Kernel(1, threads(32))) {
    Shared<half, 16, 64> a{"a"};
    Shared<half, 8, 64> b{"b"};
    Fragment<float, 16, 8> acc{"acc"};
    copy(A, a);
    copy(B, b);
    gemm(a, b, acc, transpose_b, clear_accum);
    copy(acc, C);
  }
  for (auto block : Kernel(1, threads(32))) {
    Shared<float, 8, 8> d{"</text>&\"d"};
    Fragment<float, 8, 8> square{"square"};
    copy(D, d);
    gemm(d, d, square, clear_accum);
    copy(square, D);
  }
}

/// The two labels of each cell, row by row.
std::vector<std::string> cells_of(const std::string& svg) {
  std::vector<std::string> cells;
  for (const std::string_view line : detail::split_text(svg, "\n")) {
    const auto parts = detail::split_text(line, "<>");
    if (line.starts_with("<rect x=")) cells.push_back(fmt::format("{} {}", parts.at(2), parts.at(5)));
  }
  return cells;
}

}  // namespace

TEST_CASE("the report has layouts, instructions, vector widths, the memory map and fallbacks", "[inspect]") {
  const auto at = [](const char* code) { return line_of(inspected, code) + ": "; };
  check_contains(
      lower(inspected, "cuda").report(),
      {at("gemm(d") + "gemm falls back to scalar multiply-adds, because of float operands",
       at("acc{") + "`acc` is a fragment float[16, 8], 4 per thread, threads [4: axis1*2, 8: axis0*1]",
       at("a{") + "`a` is a shared half[16, 64], offsets [64: axis1*1, 16: axis0*1", "swizzle 128", "4 x warp_mma",
       at("copy(A") + "loads `A` by 16 bytes, stores `a` by 16 bytes", "stores `C` by 8 bytes",
       "inspected_kernel uses 3072 bytes of 166912", "0 to   2048  `a` from " + line_of(inspected, "a{"),
       "2048 to   3072  `b`", "inspected_kernel_1 uses 256 bytes"});
  check_contains(lower(inspected, "c -march=x86-64-v3").report(), {"by 32 bytes", "Scratch memory"});
  check_contains(error_of([] { Module(inspected).report(); }), {"only a lowered module"});
}

TEST_CASE("a fragment's picture shows the PTX manual's accumulator", "[inspect]") {
  const std::vector<std::string> cells = cells_of(lower(inspected, "cuda").layout_svg("acc"));
  REQUIRE(cells.size() == 128);
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column)
      CHECK(cells[row * 8 + column] == fmt::format("T{} r{}", row % 8 * 4 + column / 2, row / 8 * 2 + column % 2));
  }
}

TEST_CASE("a shared tile's picture shows the 128-byte swizzle", "[inspect]") {
  const std::vector<std::string> cells = cells_of(lower(inspected, "cuda").layout_svg("b"));
  REQUIRE(cells.size() == 512);
  for (unsigned row = 0; row < 8; ++row) {
    for (unsigned column = 0; column < 64; ++column) {
      const unsigned within_row = (column / 8 ^ row) * 16 + column % 8 * 2;
      CHECK(cells[row * 64 + column] == fmt::format("B{} {}", within_row / 4, row * 128 + within_row));
    }
  }
}

TEST_CASE("a tile of any shape has a picture, and its name stays text", "[inspect]") {
  using namespace detail;
  for (const List<int64_t>& shape : {List<int64_t>{1}, {229}, {3, 5, 7}}) {
    const std::vector<std::string> cells =
        cells_of(layout_picture("t", coalesced_layout(shape, 96, 32, static_cast<int>(shape.size()) - 1, 1)));
    CHECK(std::ssize(std::set<std::string>(cells.begin(), cells.end())) == product(shape));
  }
  check_contains(layout_picture("<a&b>\xff", row_major_layout({2, 300}), {2, 300}, 1),
                 {"&lt;a&amp;b&gt;?<", "Only the first 2 rows and 256 columns"});

  const Module lowered = lower(inspected, "cuda");
  for (const std::string& name : lowered.tiles())
    check_contains(lowered.layout_svg(name), {">" + name + ": ", "</svg>"});
  check_contains(error_of([&] { lowered.layout_svg("x"); }), {"no tile `x`", "a, b, text_d"});
  check_contains(error_of([] { lower(inspected, "c").layout_svg("a"); }), {"Use the target cuda"});
}

TEST_CASE("each device function has its own source", "[inspect]") {
  const Module lowered = lower(inspected, "cuda");
  CHECK(lowered.device_functions() == std::vector<std::string>{"inspected_kernel", "inspected_kernel_1"});
  const std::string second = lowered.device_function("inspected_kernel_1").inspect_source("cuda");
  check_contains(second, {" inspected_kernel_1("});
  CHECK(occurrences(second, "__global__") + occurrences(second, "mma.sync") == 1);
  check_contains(error_of([&] { lowered.device_function("other"); }), {"inspected_kernel, inspected_kernel_1"});

  const Executable exe = compile(inspected, "c");
  CHECK(exe.inspect_source("c") == print_source(exe.module()));
  check_contains(exe.inspect_source("c", "inspected_kernel_1"), {"int32_t inspected_kernel_1("});
  check_contains(error_of([&] { exe.inspect_source("ptx"); }), {"no source of kind `ptx`", "c and backend_config"});
}
