// Copies from views that go by TMA: im2col matrices in its im2col mode, and reshapes as ordinary boxes.
#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

constexpr Dyn<"B"> B;
constexpr Dyn<"Height"> Height;
constexpr Dyn<"Width"> Width;
constexpr Const<"H"> H;
constexpr Const<"W"> W;
constexpr Const<"C"> C;
constexpr Const<"F"> F;
constexpr Const<"R"> R;
constexpr Const<"S"> S;
constexpr Const<"stride"> stride;
constexpr Const<"padding"> padding;
constexpr Const<"dilation"> dilation;
constexpr Const<"first"> first{0};
constexpr Const<"rows"> rows;
constexpr Const<"columns"> columns;
constexpr Const<"BK"> BK{32};
constexpr Const<"partners"> partners{1};

const Target hopper = "cuda -arch=sm_90";

struct Convolution {
  int64_t images, height, width, channels, filter_height, filter_width, stride, padding, dilation;

  int64_t outputs(int64_t extent, int64_t filter) const {
    const int64_t room = extent + 2 * padding - dilation * (filter - 1) - 1;
    return room < 0 ? 0 : room / stride + 1;
  }
  int64_t pixels() const { return images * outputs(height, filter_height) * outputs(width, filter_width); }
  int64_t depth() const { return filter_height * filter_width * channels; }

  /// The element of the images at a place of the im2col matrix, or -1.
  int64_t source(int64_t pixel, int64_t column) const {
    if (pixel < 0 || pixel >= pixels() || column >= depth()) return -1;
    const int64_t across = outputs(width, filter_width);
    const int64_t down = outputs(height, filter_height);
    const int64_t y = pixel / across % down * stride - padding + column / channels / filter_width * dilation;
    const int64_t x = pixel % across * stride - padding + column / channels % filter_width * dilation;
    if (y < 0 || y >= height || x < 0 || x >= width) return -1;
    return ((pixel / across / down * height + y) * width + x) * channels + column % channels;
  }
  Dims shape() const { return {images, height, width, channels}; }
  std::string text() const {
    return fmt::format("{} x {} x {} x {}, filter {} x {}, stride {}, padding {}, dilation {}", images, height, width,
                       channels, filter_height, filter_width, stride, padding, dilation);
  }
};

/// Writes out a matrix from row `first` on, through a pipelined tile.
void write_out(const auto& matrix, const auto& out) {
  for (auto block : Kernel(ceildiv(rows, 64))) {
    Shared<int32_t, 64, BK> tile;
    for (auto k : Pipelined(0, columns, BK, stages(2))) {
      copy(matrix(first + block * 64, k), tile);
      copy(tile, out(block * 64, k));
    }
  }
}

TILE_KERNEL(unfold, Tensor<int32_t, B, H, W, C> X, Output<int32_t, rows, columns> Y) {
  write_out(im2col(X, R, S, stride, padding, dilation), Y);
}

TILE_KERNEL(unfold_any_size, Tensor<int32_t, B, Height, Width, C> X, Output<int32_t, rows, columns> Y) {
  write_out(im2col(X, R, S, stride, padding, dilation), Y);
}

/// Checks `kernel` on rows from `start` to well past the last pixel, and gives its report for Hopper.
std::string unfolded(const PrimFunc& kernel, const Convolution& c, int64_t start = 0, int64_t tile_width = 32) {
  INFO(c.text());
  const Array<int32_t> images = counting<int32_t>(c.shape(), 1);
  const Module module = specialize(kernel, images, R = c.filter_height, S = c.filter_width, stride = c.stride,
                                   padding = c.padding, dilation = c.dilation, first = start,
                                   rows = c.pixels() - start + 70, columns = c.depth(), BK = tile_width);
  on_every_way([&](const Way& way) {
    if (way.kind != Way::Interpreter && !(way.target.is_cuda() && way.target.pass_context().allow_wgmma)) return;
    check_elements<int32_t>(run_function(way, detail::ir_of(module), Arguments::of(images)),
                            [&](int64_t i) { return c.source(start + i / c.depth(), i % c.depth()) + 1; });
  });
  return lower(module, hopper).report();
}

constexpr const char* by_im2col = "copy runs ahead by TMA, in its im2col mode";

TEST_CASE("TMA follows any window, stride, padding and dilation, past the last pixel", "[ways][im2col]") {
  for (const Convolution& c : {
           Convolution{2, 7, 9, 32, 3, 3, 1, 1, 1},
           {3, 9, 12, 32, 2, 3, 2, 1, 2},   // nothing is the same down as across
           {2, 11, 10, 64, 1, 1, 3, 0, 1},  // the last row and column are never read
           {2, 6, 7, 64, 3, 3, 1, 0, 1},    // a row of a window lies together
           {2, 6, 7, 64, 3, 1, 1, 0, 1},    // and so do the rows of windows
           {2, 20, 27, 32, 1, 2, 8, 2, 3},  // the longest stride
           {2, 3, 4, 32, 2, 1, 1, 3, 1},    // whole windows lie in the padding
           {2, 16, 16, 32, 2, 2, 2, 0, 1},  // a tile is an image
           {1, 16, 32, 32, 3, 1, 2, 1, 1},  // one image
           {2, 8, 16, 32, 3, 3, 1, 1, 1},   // a tile is four rows of an image
           {1, 3, 128, 32, 3, 3, 2, 1, 1},  // a tile is one row, with a stride
           {5, 2, 9, 32, 2, 3, 1, 0, 1},    // an image gives one row
           {5, 9, 2, 32, 3, 2, 1, 0, 1},    // or one column
       }) {
    check_contains(unfolded(unfold, c), {by_im2col});
  }
}

TEST_CASE("windows that never wrap within a tile are an ordinary box", "[ways][im2col]") {
  for (const Convolution& c :
       {Convolution{2, 5, 66, 64, 2, 3, 1, 0, 1}, {1, 3, 64, 32, 3, 3, 1, 1, 1}, {2, 5, 7, 64, 1, 1, 1, 0, 1}})
    check_contains(unfolded(unfold, c), {"copy runs ahead by TMA\n"});
}

TEST_CASE("a tile of an im2col matrix may start at any row, and reach past the last tap", "[ways][im2col]") {
  check_contains(unfolded(unfold, {2, 7, 9, 32, 2, 3, 2, 1, 1}, 5), {by_im2col});
  check_contains(unfolded(unfold, {2, 7, 9, 32, 2, 3, 2, 1, 1}, -75), {by_im2col});
  check_contains(unfolded(unfold, {2, 6, 5, 32, 3, 3, 1, 1, 1}, 0, 64), {by_im2col});
}

TEST_CASE("a tile's swizzle is narrowed until a box stays within a tap", "[ways][im2col]") {
  check_contains(unfolded(unfold, {2, 5, 6, 48, 3, 3, 1, 1, 1}), {by_im2col, "swizzle 64"});
  check_contains(unfolded(unfold, {2, 5, 6, 24, 2, 2, 1, 0, 1}), {by_im2col, "swizzle 32"});
}

TEST_CASE("TMA takes images whose size is dynamic, and those too small for a window", "[ways][im2col]") {
  for (const Convolution& c : {Convolution{2, 7, 9, 32, 3, 3, 1, 1, 1},
                               {3, 9, 12, 32, 2, 3, 2, 1, 2},
                               {3, 10, 11, 32, 2, 3, 2, 1, 2},
                               {2, 9, 2, 32, 3, 3, 1, 0, 1}}) {
    check_contains(unfolded(unfold_any_size, c), {by_im2col});
  }
}

TEST_CASE("the report says why an im2col matrix does not go by TMA", "[ways][im2col]") {
  check_contains(unfolded(unfold, {2, 20, 27, 32, 1, 2, 9, 0, 1}), {"from TMA, because the window's stride is over 8"});
  check_contains(unfolded(unfold, {2, 3, 140, 32, 1, 2, 1, 1, 130}),
                 {"may start over 127 pixels from the image's edge"});
  check_contains(unfolded(unfold, {2, 5, 6, 12, 2, 4, 1, 0, 1}),
                 {"cp.async of 16 bytes", "32 neighbouring columns of the tile may lie in different rows or pixels"});
}

TILE_KERNEL(unfold_group, Tensor<int32_t, B, 5, 6, 96> X, Output<int32_t, rows, columns> Y) {
  write_out(im2col(X(All, All, All, Slice(32, 32)), 2, 2, 1, 1), Y);
}

TILE_KERNEL(unfold_crop, Tensor<int32_t, B, 7, 6, 32> X, Output<int32_t, rows, columns> Y) {
  write_out(im2col(X(All, Slice(1, 5), All, All), 2, 2, 1, 1), Y);
}

TEST_CASE("a slice of the channels goes by TMA, and a crop is padded at its own edges", "[ways][im2col]") {
  const Convolution c{2, 5, 6, 32, 2, 2, 1, 1, 1};
  const auto check = [&](const PrimFunc& kernel, const Array<int32_t>& images, auto within_whole) {
    on_every_way([&](const Way& way) {
      check_elements<int32_t>(run(way, kernel, images, rows = 128, columns = 128), [&](int64_t i) -> int64_t {
        const int64_t source = c.source(i / 128, i % 128);
        return source < 0 ? 0 : within_whole(source) + 1;
      });
    });
    return lower(specialize(kernel, rows = 128, columns = 128), hopper).report();
  };
  check_contains(
      check(unfold_group, counting<int32_t>({2, 5, 6, 96}, 1), [](int64_t i) { return i / 32 * 96 + 32 + i % 32; }),
      {by_im2col});
  check_contains(
      check(unfold_crop, counting<int32_t>({2, 7, 6, 32}, 1), [](int64_t i) { return i + (i / 960 * 2 + 1) * 192; }),
      {"from TMA, because the view ends inside the tensor"});
}

/// Windows of 2 x 2 x 2 with a stride of 2 in depth, and of 3 along a signal with a stride of 2, spelled out.
TILE_KERNEL(volumes_and_signals, Tensor<int32_t, B, 5, 4, 6, 32> V, Tensor<int32_t, B, 300, 32> X,
            Output<int32_t, 128, 8, 32> Y, Output<int32_t, 320, 3, 32> Z) {
  for (auto block : Kernel(2)) {
    Shared<int32_t, 64, 32> tile;
    for (auto tap : Pipelined(8, stages(2))) {
      for (auto [i, j] : Parallel(64, 32)) {
        const auto p = block * 64 + i;
        tile(i, j) = V(p / 30, p / 15 % 2 * 2 + tap / 4, p / 5 % 3 + tap / 2 % 2, p % 5 + tap % 2, j);
      }
      copy(tile, Y(Slice(block * 64, 64), tap, All));
    }
  }
  for (auto block : Kernel(5)) {
    Shared<int32_t, 64, 32> tile;
    for (auto tap : Pipelined(3, stages(2))) {
      for (auto [i, j] : Parallel(64, 32))
        tile(i, j) = X((block * 64 + i) / 150, (block * 64 + i) % 150 * 2 + tap - 1, j);
      copy(tile, Z(Slice(block * 64, 64), tap, All));
    }
  }
}

TEST_CASE("loops that spell out windows of one or three axes go by TMA too", "[ways][nvrtc][im2col]") {
  on_every_way([](const Way& way) {
    const Outputs results =
        run(way, volumes_and_signals, counting<int32_t>({2, 5, 4, 6, 32}, 1), counting<int32_t>({2, 300, 32}, 1));
    check_elements(results.get<int32_t>(0), [](int64_t i) -> int64_t {
      const int64_t p = i / 256;
      const int64_t tap = i / 32 % 8;
      const int64_t row = (p / 30 * 5 + p / 15 % 2 * 2 + tap / 4) * 4 + p / 5 % 3 + tap / 2 % 2;
      return p >= 60 ? 0 : (row * 6 + p % 5 + tap % 2) * 32 + i % 32 + 1;
    });
    check_elements(results.get<int32_t>(1), [](int64_t i) -> int64_t {
      const int64_t p = i / 96;
      const int64_t x = p % 150 * 2 + i / 32 % 3 - 1;
      return p >= 300 || x < 0 ? 0 : (p / 150 * 300 + x) * 32 + i % 32 + 1;
    });
  });
  CHECK(occurrences(lower(specialize(volumes_and_signals), hopper).report(), by_im2col) == 2);
}

TILE_KERNEL(convolve, Tensor<half, B, 9, 7, C> X, Tensor<half, 3, 3, C, F> Filters, Output<float, B * 20, F> Y) {
  const auto patches = im2col(X, 3, 3, 2, 1);
  const auto weights = reshape<9 * C, F>(Filters);
  for (auto [bx, by] : Kernel(ceildiv(F, 64), ceildiv(B * 20, 128), cluster(partners))) {
    Shared<half, 128, BK> a;
    Shared<half, BK, 64> b;
    Fragment<float, 128, 64> acc;
    clear(acc);
    for (auto k : Pipelined(ceildiv(9 * C, BK), stages(3))) {
      copy(patches(by * 128, k * BK), a);
      copy(weights(k * BK, bx * 64), b);
      gemm(a, b, acc);
    }
    copy(acc, Y(by * 128, bx * 64));
  }
}

TEST_CASE("a convolution's producer loads its images and its reshaped filters by TMA", "[ways][nvrtc][im2col]") {
  for (const auto& [channels, filters, depth, blocks] :
       {std::array<int64_t, 4>{32, 72, 32, 2}, {64, 40, 64, 1}, {32, 64, 64, 1}, {48, 64, 64, 1}}) {
    const Convolution c{7, 9, 7, channels, 3, 3, 2, 1, 1};
    const Array<half> images = small_integers<half>(c.shape(), 1);
    const Array<half> weights = small_integers<half>({3, 3, channels, filters}, 2);
    const Module module = specialize(convolve, images, weights, BK = depth, partners = blocks);
    on_every_way([&, count = filters](const Way& way) {
      check_elements<float>(run_function(way, detail::ir_of(module), Arguments::of(images, weights)), [&](int64_t i) {
        double sum = 0;
        for (int64_t k = 0; k < c.depth(); ++k) {
          if (const int64_t source = c.source(i / count, k); source >= 0)
            sum += static_cast<double>(images[source]) * static_cast<double>(weights[k * count + i % count]);
        }
        return sum;
      });
    });
    const std::string report = lower(module, hopper).report();
    INFO(report);
    CHECK(occurrences(report, "copy runs ahead by TMA") == 2);
    CHECK(occurrences(report, by_im2col) == 1);
    CHECK(occurrences(report, "copy is multicast to 2 blocks") == blocks - 1);
  }
}

/// The rows of X times W, where X and Y have their rows on two axes, and W its columns.
TILE_KERNEL(projection, Tensor<half, B, Height, 64> X, Tensor<half, 64, 5, 8> Weights, Output<half, B, Height, 40> Y) {
  for (auto block : Kernel(ceildiv(B * Height, 64))) {
    Shared<half, 64, 32> a;
    Shared<half, 32, 64> b;
    Fragment<float, 64, 64> acc;
    clear(acc);
    for (auto k : Pipelined(2, stages(2))) {
      copy(reshape<B * Height, 64>(X)(block * 64, k * 32), a);
      copy(reshape<64, 40>(Weights)(k * 32, 0), b);
      gemm(a, b, acc);
    }
    copy(acc, reshape<B * Height, 40>(Y)(block * 64, 0));
  }
}

TEST_CASE("reshapes of contiguous tensors are loaded and stored as plain matrices", "[ways][nvrtc][im2col]") {
  const Array<half> x = small_integers<half>({3, 27, 64}, 1);
  const Array<half> weights = small_integers<half>({64, 5, 8}, 2);
  on_every_way([&](const Way& way) {
    check_elements<half>(run(way, projection, x, weights), [&](int64_t i) {
      double sum = 0;
      for (int64_t k = 0; k < 64; ++k) sum += double{x[i / 40 * 64 + k]} * double{weights[k * 40 + i % 40]};
      return sum;
    });
  });
  const Module lowered = lower(specialize(projection), hopper);
  INFO(lowered.report());
  CHECK(occurrences(lowered.report(), "copy runs ahead by TMA\n") == 2);
  check_contains(lowered.report(), {"each warp stores to `Y` by TMA"});
  CHECK(parse_script(lowered.script()).script() == lowered.script());
}

}  // namespace
