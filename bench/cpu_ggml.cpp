// One token through quantised weights that are larger than the caches, beside ggml. TILE_BENCH_GGML names its
// libggml-cpu.so, which should be built for this machine.
#include "cpu.hpp"
#include "tile/kernels/integer_gemm.hpp"
#include "tile/kernels/quantize.hpp"

namespace bench {
namespace {

using namespace tile;

struct Format {
  const char* kernel;
  int ggml_type;
  int64_t block_weights;
  int64_t block_bytes;
  // In the kernel library's own order.
  PrimFunc repack;
  int64_t bits;
  int64_t parts;
};

constexpr int64_t rows = 8192;
constexpr int64_t depth = 4096;
constexpr int64_t all_bytes = 512 << 20;

constexpr Const<"words"> words;
constexpr Const<"parts"> parts;
constexpr Const<"row_bytes"> row_bytes;
using Words = Tensor<uint32_t, rows / 32, words, 32>;
using Scales = Tensor<half, rows / 32, depth / 32, parts, 32>;

template <int type>
void repack_file(Tensor<uint8_t, rows, row_bytes> File, const Words& W, const Scales& S) {
  const std::tuple readers{[&] { return kernels::gguf_q8_0(File); }, [&] { return kernels::gguf_q4_0(File); },
                           [&] { return kernels::gguf_q4_k(File); }};
  kernels::repack(std::get<type>(readers)(), kernels::lane_packed(W, S, rows, depth));
}

void matvec_repacked(const Words& W, const Scales& S, Tensor<float, 1, depth> X, Tensor<float, 1, rows> Y,
                     Workspace<int8_t, 1, depth> Q, Workspace<float, 2, 1, depth / 32> Steps) {
  kernels::quantize(X, Q, Steps(0, All, All), Steps(1, All, All));
  kernels::integer_linear(Q, Steps(0, All, All), Steps(1, All, All), kernels::lane_packed(W, S, rows, depth), Y);
}

/// A graph of ggml's that multiplies each of several copies of a matrix by one vector.
class GgmlProducts {
 public:
  /// The weights go into memory of `kind`, which decides how ggml arranges and multiplies them.
  GgmlProducts(const Peer& ggml, void* kind, const Format& format, const Array<uint8_t>& weights, const Array<float>& x)
      : ggml_(ggml), backend_(ggml.call<void*>("ggml_backend_cpu_init")) {
    constexpr int float_type = 0;
    void* const constants = new_context();
    void* const values = new_context();
    void* const vector = ggml.call<void*>("ggml_new_tensor_2d", values, float_type, depth, int64_t{1});
    graph_ = ggml.call<void*>("ggml_new_graph", values);
    for (int64_t bytes = 0; bytes < all_bytes; bytes += weights.size()) {
      matrices_.push_back(ggml.call<void*>("ggml_new_tensor_2d", constants, format.ggml_type, depth, rows));
      result_ = ggml.call<void*>("ggml_mul_mat", values, matrices_.back(), vector);
      ggml.call<void>("ggml_build_forward_expand", graph_, result_);
    }
    buffers_ = {ggml.call<void*>("ggml_backend_alloc_ctx_tensors_from_buft", constants, kind),
                ggml.call<void*>("ggml_backend_alloc_ctx_tensors", values, backend_)};
    is_supported_ = ggml.call<bool>("ggml_backend_supports_op", backend_, result_);
    if (!is_supported_) return;
    for (void* matrix : matrices_)
      ggml.call<void>("ggml_backend_tensor_set", matrix, weights.data(), size_t{0}, weights.size());
    ggml.call<void>("ggml_backend_tensor_set", vector, x.data(), size_t{0}, x.size() * sizeof(float));
  }
  GgmlProducts(const GgmlProducts&) = delete;
  GgmlProducts& operator=(const GgmlProducts&) = delete;
  ~GgmlProducts() {  // NOLINT(bugprone-exception-escape): only a peer that lacks its own functions throws
    for (void* buffer : buffers_) ggml_.call<void>("ggml_backend_buffer_free", buffer);
    for (void* context : contexts_) ggml_.call<void>("ggml_free", context);
    ggml_.call<void>("ggml_backend_free", backend_);
  }

  bool is_supported() const { return is_supported_; }
  const std::vector<void*>& matrices() const { return matrices_; }
  const float* result() const { return ggml_.call<const float*>("ggml_get_data", result_); }
  void set_threads(int count) const { ggml_.call<void>("ggml_backend_cpu_set_n_threads", backend_, count); }
  void operator()() const {
    if (ggml_.call<int>("ggml_backend_graph_compute", backend_, graph_) != 0) throw std::runtime_error("ggml failed");
  }

 private:
  void* new_context() {
    struct Parameters {
      size_t bytes = 1 << 20;
      void* memory = nullptr;
      bool only_describes = true;
    };
    return contexts_.emplace_back(ggml_.call<void*>("ggml_init", Parameters()));
  }

  const Peer& ggml_;
  void* backend_;
  std::vector<void*> contexts_;
  std::vector<void*> buffers_;
  std::vector<void*> matrices_;
  void* graph_;
  void* result_ = nullptr;
  bool is_supported_;
};

/// The kinds of memory in which ggml rearranges weights for this processor, the one that it prefers first.
std::vector<void*> repacking_kinds(const Peer& ggml) {
  void* const registry = ggml.call<void*>("ggml_backend_cpu_reg");
  const auto list =
      ggml.call<void** (*)(void*)>("ggml_backend_reg_get_proc_address", registry, "ggml_backend_dev_get_extra_bufts");
  std::vector<void*> kinds;
  for (void** kind = list(ggml.call<void*>("ggml_backend_reg_dev_get", registry, size_t{0})); *kind != nullptr; ++kind)
    kinds.push_back(*kind);
  return kinds;
}

/// ggml quantises some rows, and the rest repeat them.
Array<uint8_t> quantised_weights(const Peer& ggml, const Format& format) {
  constexpr int64_t different = 67;
  Array<uint8_t> weights({rows, depth / format.block_weights, format.block_bytes});
  const auto bytes =
      ggml.call<int64_t>("ggml_quantize_chunk", format.ggml_type, normal_array<float>({different, depth}, 1).data(),
                         weights.data(), int64_t{0}, different, depth, nullptr);
  for (int64_t done = bytes; done < weights.size(); done += bytes)
    std::copy_n(weights.data(), std::min(bytes, weights.size() - done), weights.data() + done);
  return weights;
}

void compare(const Peer& ggml, const Format& format, const Executable& kernel) {
  const Array<uint8_t> weights = quantised_weights(ggml, format);
  const Array<float> x = normal_array<float>({depth}, 2);
  Array<float> y({rows});
  const GgmlProducts plain(ggml, ggml.call<void*>("ggml_backend_cpu_buffer_type"), format, weights, x);
  const auto on_blocks = [&] {
    for (void* matrix : plain.matrices())
      kernel(View(ggml.call<const uint8_t*>("ggml_get_data", matrix), weights.shape()), x, y);
  };
  std::vector<std::pair<Array<uint32_t>, Array<half>>> packed;
  const JitKernel repack = jit(format.repack, kernel.target());
  while (packed.size() < plain.matrices().size()) {
    auto& [codes, scales] = packed.emplace_back(Dims{rows / 32, depth * format.bits / 32, 32},
                                                Dims{rows / 32, depth / 32, format.parts, 32});
    repack(View(weights.data(), {rows, weights.size() / rows}), codes, scales);
  }
  const JitKernel product =
      jit(prim_func("matvec_repacked", matvec_repacked, {"W", "S", "X", "Y", "Q", "Steps"}), kernel.target());
  const auto on_repacked = [&] {
    for (const auto& [codes, scales] : packed)
      product(codes, scales, View(x.data(), {1, depth}), View(y.data(), {1, rows}));
  };
  const auto beside = [&](const auto& run, const char* form, const GgmlProducts& peer, const char* name) {
    for (const int threads : thread_counts()) {
      set_cpu_threads(threads);
      peer.set_threads(threads);
      std::fill(y.begin(), y.end(), NAN);
      run();
      peer();
      // For Q4_K, ggml rounds the vector with one scale for every 256.
      expect_close(
          y, [&](int64_t i) { return peer.result()[i]; }, 0.04, std::sqrt(depth));
      const Race times = race(threads, peer, run);
      const double giga = 1e-9 * static_cast<double>(weights.size() * std::ssize(plain.matrices()));
      fmt::print("{}{}, {} threads: {:.1f} GB/s, ggml {} {:.1f}, {}\n", format.kernel, form, threads, giga / times.own,
                 name, giga / times.peer, times.ratios());
    }
  };
  beside(on_blocks, "", plain, "on the same blocks");
  for (void* kind : repacking_kinds(ggml)) {
    const GgmlProducts repacked(ggml, kind, format, weights, x);
    if (!repacked.is_supported()) continue;
    const char* name = ggml.call<const char*>("ggml_backend_buft_name", kind);
    beside(on_blocks, "", repacked, name);
    return beside(on_repacked, " repacked", repacked, name);
  }
  beside(on_repacked, " repacked", plain, "on the file's blocks");
}

}  // namespace

void beside_ggml() {
  const Target target = cpu_target();
  const Peer ggml("TILE_BENCH_GGML", "libggml-cpu.so");
  ggml.call<void>(
      "ggml_log_set", +[](int /*level*/, const char* /*text*/, void* /*data*/) {}, nullptr);
  const auto repacking = [](auto body) { return prim_func("repack", body, {"File", "W", "S"}); };
  const std::vector<Format> formats{{"matvec_q8_0", 8, 32, 34, repacking(repack_file<0>), 8, 1},
                                    {"matvec_q4_0", 2, 32, 18, repacking(repack_file<1>), 4, 1},
                                    {"matvec_q4_k", 12, 256, 144, repacking(repack_file<2>), 4, 2}};
  const std::vector<Executable> built = build_all(formats, [&](const Format& format) {
    return Executable(specialize(find_kernel(format.kernel), set<"K">(depth)), target);
  });
  for (size_t i = 0; i < formats.size(); ++i) compare(ggml, formats[i], built[i]);
  set_cpu_threads(0);
}

}  // namespace bench
