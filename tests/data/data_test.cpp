#include "../testing.hpp"

using namespace tile;
using namespace tile::testing;

namespace {

/// Neighbouring patterns must decode in order, and the floats between them must go to the nearer, ties to even.
template <class T>
void check_rounding(uint32_t largest, float smallest) {
  CHECK(float{T::from_bits(1)} == smallest);
  int64_t wrong = 0;
  for (uint32_t bits = 0; bits < largest; ++bits) {
    const float low = T::from_bits(bits);
    const float high = T::from_bits(bits + 1);
    const float tie = low + (high - low) / 2;
    const bool right = low < high && T(low).bits == bits && T(std::nextafter(tie, low)).bits == bits &&
                       T(tie).bits == bits + bits % 2 && T(std::nextafter(tie, high)).bits == bits + 1 &&
                       float{T(-high)} == -high;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(std::isnan(float{T(NAN)}));
}

struct DlTensor {
  void* data;
  struct {
    int32_t device_type;
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
  } dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct DlManagedTensor {
  DlTensor dl_tensor;
};

struct DlVersionedTensor {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  uint64_t flags;
  DlTensor dl_tensor;
};

constexpr Const<"byte", uint8_t> byte_constant{0};
constexpr Const<"length", int8_t> short_length;

TILE_KERNEL(narrowly_typed, Scalar<int4_t> a, Scalar<uint4_t> b, Tensor<int64_t, short_length> Y) {
  for (auto block : Kernel(1)) Y(0) = cast<int64_t>(a) * 10000 + cast<int64_t>(b) * 1000 + byte_constant;
}

}  // namespace

TEST_CASE("narrow floats round to nearest even") {
  check_rounding<half>(0x7bff, 0x1p-24F);
  check_rounding<bfloat16>(0x7f7f, 0x1p-133F);
  check_rounding<float8_e4m3>(0x7e, 0x1p-9F);
  check_rounding<float8_e5m2>(0x7b, 0x1p-16F);
}

TEST_CASE("16-bit floats overflow to infinity, and 8-bit floats saturate") {
  CHECK(half(1.5F).bits == 0x3e00);
  CHECK(float{half(65519.0F)} == 65504);
  CHECK(float{half(65520.0F)} == INFINITY);
  CHECK(float{bfloat16(-3.4e38F)} == -INFINITY);
  CHECK(float{float8_e4m3(INFINITY)} == 448);
  CHECK(float{float8_e5m2(-1e9F)} == -57344);
}

TEST_CASE("a view takes extents of any integer types, and refuses nonsense") {
  float memory[24];
  const View view{memory, {size_t{2}, 3, int16_t{4}}};
  CHECK(std::vector(view.strides().begin(), view.strides().end()) == std::vector<int64_t>{12, 4, 1});
  CHECK(View(static_cast<__half*>(nullptr), {0}).dtype() == DType::Half);
  check_contains(error_of([&] { View(memory, {2, -1}); }), {"negative extent -1"});
  check_contains(error_of([&] { View(memory, {2, 3}, {1}); }), {"one stride per axis"});
  check_contains(error_of([&] { View(memory, {int64_t{1} << 40, int64_t{1} << 40}); }), {"2^63"});
}

TEST_CASE("a DLTensor is a tensor argument") {
  std::array<float, 5> x{9, 1, 2, 3, 4};
  std::array<float, 4> y{};
  int64_t length = 4;
  DlTensor tensor{x.data(), {1, 0}, 1, {2, 32, 1}, &length, nullptr, sizeof(float)};
  interpret(find_kernel("scale"), tensor, y, set<"num_blocks">(2), set<"factor">(2));
  CHECK(y == std::array<float, 4>{2, 4, 6, 8});
  tensor.dtype.lanes = 4;
  check_contains(error_of([&] { Arguments::of(tensor); }), {"4 lanes"});
}

TEST_CASE("a DLTensor may hold microscaling types, and 4-bit elements in pairs") {
  std::array<uint8_t, 12> bytes{};
  std::array<int64_t, 2> shape{2, 4};
  std::array<int64_t, 2> strides{6, 1};
  const auto view_of = [&](uint8_t code, uint8_t bits, uint16_t lanes) {
    return detail::dlpack_view(DlTensor{bytes.data(), {1, 0}, 2, {code, bits, lanes}, shape.data(), strides.data(), 0});
  };
  CHECK(view_of(14, 8, 1).dtype() == DType::Float8E8M0);
  CHECK(view_of(17, 4, 1).shape()[1] == 4);
  const View pairs = view_of(17, 4, 2);
  CHECK((pairs.dtype() == DType::Float4E2M1 && pairs.shape()[1] == 8 && pairs.strides()[0] == 12));
}

TEST_CASE("a DLTensor's device and flags are heeded") {
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 4> y{};
  int64_t length = 4;
  const auto on = [&](int32_t device, float* data) {
    return DlTensor{data, {device, 0}, 1, {2, 32, 1}, &length, nullptr, 0};
  };
  const PrimFunc scale = find_kernel("scale");
  const JitKernel through_c = jit(scale, "c");
  const auto outcome = [&](const auto& from, const auto& to) {
    const auto call = [&] { return Arguments::of(from, to, set<"num_blocks">(2), set<"factor">(2)); };
    std::string interpreted = error_of([&] { interpret(scale, call()); });
    CHECK(error_of([&] { through_c(call()); }) == interpreted);
    CHECK(error_of([&] { verify(scale, "cuda -arch=sm_80", call()); }) == interpreted);
    return interpreted;
  };
  const DlTensor result = on(1, y.data());
  for (const int32_t reachable : {1, 3, 13}) CHECK(outcome(on(reachable, x.data()), result) == "no error");
  check_contains(outcome(on(2, x.data()), result), {"argument `", "` is on a GPU"});
  check_contains(outcome(on(10, x.data()), result), {"argument `", "neither the host nor CUDA's"});

  y = {};
  CHECK(outcome(DlVersionedTensor{{1, 1}, 1, on(1, x.data())}, DlManagedTensor{result}) == "no error");
  CHECK(y == std::array<float, 4>{2, 4, 6, 8});
  CHECK(outcome(x, DlVersionedTensor{{1, 0}, 2, result}) == "no error");
  check_contains(outcome(x, DlVersionedTensor{{1, 0}, 1, result}), {"is written by the kernel, but points to const"});
  check_contains(outcome(x, DlVersionedTensor{{2, 0}, 0, result}), {"argument 2 is a tensor of DLPack 2"});
  DlVersionedTensor padded{{1, 1}, 4, result};
  padded.dl_tensor.dtype = {0, 4, 1};
  check_contains(outcome(padded, y), {"argument 1 has a byte for each 4-bit element"});
}

TEST_CASE("a Scalar or a Const takes only what its declared type holds", "[ways]") {
  on_every_way([](const Way& way) {
    Array<int64_t> y({127});
    run(way, narrowly_typed, -8, 15, y, byte_constant = 255);
    CHECK(y[0] == -64745);
    const auto refusal = [&](int a, int b, int byte) {
      return error_of([&] { run(way, narrowly_typed, a, b, y, byte_constant = byte); });
    };
    for (const int a : {100, 8, -9, 300}) check_contains(refusal(a, 0, 0), {"`a` is of type int4", "from -8 to 7"});
    check_contains(refusal(0, 16, 0), {"`b` is of type uint4", "from 0 to 15"});
    for (const int byte : {300, -1}) check_contains(refusal(0, 0, byte), {"`byte` is of type uint8", "from 0 to 255"});
    check_contains(error_of([&] { run(way, narrowly_typed, 0, 0, Array<int64_t>({128})); }),
                   {"`length` is of type int8"});
    CHECK(y[0] == -64745);
  });
}

TEST_CASE("that holds too for a call like the last one, and for verify") {
  Array<int64_t> y({1});
  const Executable exe = compile(narrowly_typed, "c", short_length = 1);
  exe(int8_t{7}, 0, y);
  check_contains(error_of([&] { exe(int8_t{8}, 0, y); }), {"`a` is of type int4"});
  CHECK(y[0] == 70000);
  CHECK_NOTHROW(verify(narrowly_typed, "cuda -arch=sm_80", short_length = 1));
  check_contains(error_of([] { verify(narrowly_typed, "cuda -arch=sm_80", short_length = 1, set<"b">(256)); }),
                 {"`b` is of type uint4", "from 0 to 15, not 256"});
}

TEST_CASE("targets are parsed, and mistakes list the valid choices") {
  CHECK(Target().str() == "c");
  CHECK(Target("cuda").str() == "cuda -arch=sm_80");
  CHECK(Target("  cuda   -arch=sm_90a ").architecture() == "sm_90");
  check_contains(error_of([] { Target("auto"); }), {"target must be explicit; do not use auto"});
  check_contains(error_of([] { Target("hip"); }), {"c, cuda"});
  check_contains(error_of([] { Target("cuda -arch=sm_61"); }), {"sm_75, sm_80"});
  check_contains(error_of([] { Target("cuda sm_90"); }), {"-key=value"});
  check_contains(error_of([] { Target("c -arch=sm_90"); }), {"unknown key `arch`", "march"});
}
