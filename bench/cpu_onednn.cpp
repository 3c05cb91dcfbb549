// GEMMs of bfloat16 and int8 through C, beside oneDNN 3, with the weights of both packed ahead or those of neither.
// TILE_BENCH_ONEDNN names its library.
#include <array>
#include <set>

#include "cpu.hpp"

namespace bench {
namespace {

using namespace tile;
using Sizes = std::array<int, 3>;  // M, N and K

/// One matmul of oneDNN's, with its operands.
class OneDnnProduct {
 public:
  OneDnnProduct(const Peer& dnnl, const View& a, const View& weights, const View& c, bool packs) : dnnl_(dnnl) {
    engine_ = created("dnnl_engine_create", "dnnl_engine_destroy", cpu_engine, size_t{0});
    stream_ = created("dnnl_stream_create", "dnnl_stream_destroy", engine_, in_order);
    const std::array<int64_t, 2> k_by_n{weights.shape()[1], weights.shape()[0]};
    void* const plain = described(k_by_n, weights.dtype(), column_major);
    void* const left = described({a.shape()[0], a.shape()[1]}, a.dtype(), row_major);
    void* const result = described({c.shape()[0], c.shape()[1]}, c.dtype(), row_major);
    void* const plan = created("dnnl_matmul_primitive_desc_create", "dnnl_primitive_desc_destroy", engine_, left,
                               packs ? described(k_by_n, weights.dtype(), any_order) : plain, nullptr, result, nullptr);
    void* right = memory(plain, weights.data());
    if (packs) {
      void* const order = dnnl_.call<void*>("dnnl_primitive_desc_query_md", plan, query_weights, 0);
      void* const packed = memory(order, allocate);
      execute(primitive(created("dnnl_reorder_primitive_desc_create", "dnnl_primitive_desc_destroy", plain, engine_,
                                order, engine_, nullptr)),
              {{source, right}, {destination, packed}});
      right = packed;
    }
    product_ = primitive(plan);
    operands_ = {{source, memory(left, a.data())}, {weight, right}, {destination, memory(result, c.data())}};
  }
  OneDnnProduct(const OneDnnProduct&) = delete;
  OneDnnProduct& operator=(const OneDnnProduct&) = delete;
  ~OneDnnProduct() {  // NOLINT(bugprone-exception-escape): only a peer that lacks its own functions throws
    for (size_t i = owned_.size(); i-- > 0;) dnnl_.call<int>(owned_[i].first, owned_[i].second);
  }

  void operator()() const { execute(product_, operands_); }

 private:
  struct Operand {
    int role;
    void* memory;
  };
  // The values of dnnl_types.h.
  static constexpr int cpu_engine = 1, in_order = 1, any_order = 1, row_major = 3, query_weights = 131;
  static constexpr int column_major = 14, source = 1, destination = 17, weight = 33;
  static constexpr intptr_t allocate = -1;

  template <class... Arguments>
  void* created(const char* create, const char* destroy, Arguments... arguments) {
    void* handle = nullptr;
    if (dnnl_.call<int>(create, &handle, arguments...) != 0) throw Unavailable(fmt::format("{} failed", create));
    return owned_.emplace_back(destroy, handle).second;
  }
  void* described(std::array<int64_t, 2> shape, DType type, int order) {
    const std::array<int64_t, 12> extents{shape[0], shape[1]};
    const int code = type == DType::BFloat16 ? 2 : type == DType::Int32 ? 4 : 5;
    return created("dnnl_memory_desc_create_with_tag", "dnnl_memory_desc_destroy", 2, extents.data(), code, order);
  }
  template <class Address>
  void* memory(void* description, Address data) {
    return created("dnnl_memory_create", "dnnl_memory_destroy", description, engine_, data);
  }
  void* primitive(void* plan) { return created("dnnl_primitive_create", "dnnl_primitive_destroy", plan); }
  void execute(void* primitive, const std::vector<Operand>& operands) const {
    if (dnnl_.call<int>("dnnl_primitive_execute", primitive, stream_, static_cast<int>(operands.size()),
                        operands.data()) != 0)
      throw std::runtime_error("dnnl_primitive_execute failed");
    dnnl_.call<int>("dnnl_stream_wait", stream_);
  }

  const Peer& dnnl_;
  std::vector<std::pair<const char*, void*>> owned_;
  void* engine_;
  void* stream_;
  void* product_;
  std::vector<Operand> operands_;
};

/// oneDNN's name for the target's instructions.
const char* instruction_set(const detail::CpuArchitecture& cpu) {
  using namespace detail;
  if (cpu.unit == VectorUnit::Avx2) return cpu.has(AvxVnni) ? "AVX2_VNNI" : "AVX2";
  if (cpu.unit != VectorUnit::Avx512) return "ALL";
  if (cpu.has(Amx)) return "AVX512_CORE_AMX";
  return cpu.has(Avx512Bf16) ? "AVX512_CORE_BF16" : cpu.has(Avx512Vnni) ? "AVX512_CORE_VNNI" : "AVX512_CORE";
}

template <class T>
Array<T> random_operand(const Dims& shape, uint64_t seed) {
  Array<T> array(shape);
  detail::Random random(seed);
  for (T& element : array) {
    const auto byte = static_cast<int8_t>(random.next());
    element = std::integral<T> ? static_cast<T>(byte) : static_cast<T>(static_cast<float>(byte) / 64);
  }
  return array;
}

/// Whether a sample of the elements of `c` is right.
template <class T, class Result>
bool is_right(const Array<T>& a, const Array<T>& weights, const Array<Result>& c) {
  const int64_t depth = a.shape()[1];
  const int64_t columns = c.shape()[1];
  for (int64_t i = c.size() - 1; i >= 0; i -= c.size() / 500 | 1) {
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += static_cast<double>(a[i / columns * depth + k]) * static_cast<double>(weights[i % columns * depth + k]);
    const double tolerance = std::integral<T> ? 0 : (std::abs(sum) + 1) / 128;
    if (!(std::abs(static_cast<double>(c[i]) - sum) <= tolerance)) return false;
  }
  return true;
}

#ifdef __x86_64__
/// That many products of bytes by AVX2, with nothing loaded: as tile makes them, or as oneDNN does, where sums of two
/// saturate at 16 bits. Each step adds 32 products to one of the sums.
void instructions_alone(int64_t products, bool is_exact) {
#define TILE_BENCH_LOOP(step)                                                                           \
  __asm__ __volatile__("1:\n.irp sum,0,1,2,3,4,5,6,7\n" step "\n.endr\nsub $256, %0\njg 1b\nvzeroupper" \
                       : "+r"(products)                                                                 \
                       :                                                                                \
                       : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8")
#define TILE_BENCH_ADD "vpaddd %%ymm8, %%ymm\\sum, %%ymm\\sum\n"
  if (is_exact) {
    TILE_BENCH_LOOP("vpmaddwd %%ymm9, %%ymm10, %%ymm8\n" TILE_BENCH_ADD
                    "vpmaddwd %%ymm9, %%ymm11, %%ymm8\n" TILE_BENCH_ADD);
  } else {
    TILE_BENCH_LOOP("vpmaddubsw %%ymm9, %%ymm10, %%ymm8\nvpmaddwd %%ymm8, %%ymm11, %%ymm8\n" TILE_BENCH_ADD);
  }
}

/// What exact results cost without VNNI, and how near `gemm` comes to that.
void beside_the_instructions(const Executable& gemm, int64_t size) {
  const Array<int8_t> a = random_operand<int8_t>({size, size}, 1);
  Array<int32_t> c({size, size});
  const auto exact = [&] { instructions_alone(size * size * size, true); };
  set_cpu_threads(1);
  fmt::print("exact instructions alone, beside saturating ones: {}\n",
             race(
                 1, [&] { instructions_alone(size * size * size, false); }, exact)
                 .ratios());
  fmt::print("gemm_int8 at {}, beside the exact instructions alone: {}\n", size,
             race(1, exact, [&] { gemm(a, a, c); }).ratios());
}
#endif

const std::vector<Sizes> shapes{
    {1024, 1024, 1024}, {2048, 2048, 2048}, {512, 4096, 4096}, {128, 4096, 4096}, {16, 4096, 4096}};
/// BM, BN and the bytes of BK for packed weights. The first is the default.
const std::vector<Sizes> tiles{{256, 256, 0}, {128, 128, 0}, {256, 512, 1024}, {128, 256, 2048}};

/// For each shape, the example that takes plain weights and then the one for packed ones with each size of tile.
std::vector<Executable> build_kernels(const Target& target, const char* plain, const char* packed, int bytes) {
  std::vector<std::pair<int, size_t>> wanted;
  for (const int size : {1024, 2048, 4096}) {
    for (size_t which = 0; which <= tiles.size(); ++which) wanted.emplace_back(size, which);
  }
  const std::vector<Executable> by_size = build_all(wanted, [&](std::pair<int, size_t> one) {
    const auto [size, which] = one;
    if (which == 0) return Executable(specialize(find_kernel(plain), set<"N">(size), set<"K">(size)), target);
    const auto [rows, columns, depth] = tiles[which - 1];
    return Executable(specialize(find_kernel(packed), set<"N">(size), set<"K">(size), set<"BM">(rows),
                                 set<"BN">(columns), set<"BK">(std::max(depth / bytes, 64))),
                      target);
  });
  std::vector<Executable> built;
  for (const Sizes& sizes : shapes) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i].first == sizes[1]) built.push_back(by_size[i]);
    }
  }
  return built;
}

template <class T, class Result>
void compare(const Peer& dnnl, const Target& target, const char* plain, const char* packed) {
  const std::vector<Executable> all = build_kernels(target, plain, packed, sizeof(T));
  for (size_t shape = 0; shape < shapes.size(); ++shape) {
    const auto [m, n, k] = shapes[shape];
    const Array<T> a = random_operand<T>({m, k}, 1);
    const Array<T> weights = random_operand<T>({n, k}, 2);
    const Array<T> ahead = pack_weights(weights);
    const double giga = 2e-9 * m * n * k;
    const Executable* built = &all[shape * (tiles.size() + 1)];
    Array<Result> ours({m, n});
    Array<Result> theirs({m, n});
    for (const int threads : thread_counts()) {
      set_cpu_threads(threads);
      dnnl.call<void>("omp_set_num_threads", threads);
      const size_t best = fastest(tiles.size(), [&](size_t i) { built[1 + i](a, ahead, ours); });
      for (const size_t which : std::set<size_t>{0, 1, 1 + best}) {
        const OneDnnProduct peer(dnnl, a.view(), weights.view(), theirs.view(), which > 0);
        const auto run = [&] { built[which](a, which > 0 ? ahead : weights, ours); };
        std::fill(ours.begin(), ours.end(), Result{});
        run();
        peer();
        if (!is_right(a, weights, ours)) throw std::runtime_error("wrong result");
        const Race times = race(threads, peer, run);
        fmt::print("{} {}, {} threads: {:.0f} G operations/s, oneDNN {:.0f}{}, {}\n",
                   which == 0 ? plain : fmt::format("{} in {}", packed, detail::join(tiles[which - 1], "x")),
                   detail::join(shapes[shape], "x"), threads, giga / times.own, giga / times.peer,
                   is_right(a, weights, theirs) ? "" : " (inexact)", times.ratios());
      }
    }
  }
}

}  // namespace

void beside_onednn() {
  const Target target = cpu_target();
  const detail::CpuArchitecture& cpu = detail::cpu_of(target);
  setenv("ONEDNN_MAX_CPU_ISA", instruction_set(cpu), 1);
  const Peer dnnl("TILE_BENCH_ONEDNN", "libdnnl.so.3");
  compare<int8_t, int32_t>(dnnl, target, "gemm_int8", "packed_int8");
#ifdef __x86_64__
  if (std::string_view(instruction_set(cpu)) == "AVX2")
    beside_the_instructions(Executable(specialize(find_kernel("gemm_int8"), set<"N">(2048), set<"K">(2048)), target),
                            2048);
#endif
  if (cpu.has(detail::Amx) || cpu.has(detail::Avx512Bf16) || cpu.has(detail::ArmBf16))
    compare<bfloat16, bfloat16>(dnnl, target, "gemm_nt", "packed_bfloat16");
  set_cpu_threads(0);
}

}  // namespace bench
