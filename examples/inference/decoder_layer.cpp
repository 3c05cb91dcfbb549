// One decoder layer in the manner of Llama, from the example kernels: decoder_layer TARGET [FOLDER]
// On a GPU it is captured as a CUDA graph and replayed. The result is checked in float64, and with a FOLDER the tensors
// are also written there for check_decoder_layer.py.
#include <fstream>
#include <random>
#include <tile/tile.hpp>

#include "decoder_reference.hpp"
using namespace tile;
using namespace decoder;

constexpr Const<"T"> T;
constexpr Const<"H"> H;
constexpr Const<"D"> D;

TILE_KERNEL(rotate_heads, Tensor<bfloat16, 1, T, H, D> X) {
  for (auto token : Kernel(T)) {
    for (auto [h, i] : Parallel(H, D / 2)) {
      const auto angle = token * pow(10000.0f, -2.0f * i / D);
      const auto first = X(0, token, h, i);
      const auto second = X(0, token, h, i + D / 2);
      X(0, token, h, i) = first * cos(angle) - second * sin(angle);
      X(0, token, h, i + D / 2) = first * sin(angle) + second * cos(angle);
    }
  }
}

namespace {

/// Kernels with their arguments, built and loaded, so that running them allocates nothing.
class Layer {
 public:
  Layer(const Tensors& inputs, Target target)
      : target_(std::move(target)), device_(target_.is_cuda() ? Device::cuda() : Device::host()) {
    for (const auto& [name, tensor] : inputs) tensors_.emplace(name, tensor.to(device_));
    const auto by_head = [&](const char* name, int64_t count) {
      return View(at(name).data(), {1, tokens, count, dim});
    };
    Array<float>& log_sums = log_sums_.emplace(Dims{1, tokens, heads}, device_);

    add("rms_norm", at("x"), at("attention_norm"), fresh("normed", hidden));
    add("gemm_nt", at("normed"), at("wq"), fresh("q", hidden));
    add("gemm_nt", at("normed"), at("wk"), fresh("k", kv_heads * dim));
    add("gemm_nt", at("normed"), at("wv"), fresh("v", kv_heads * dim));
    add("rotate_heads", by_head("q", heads));
    add("rotate_heads", by_head("k", kv_heads));
    fresh("attended", hidden);
    add("attention_forward", by_head("q", heads), by_head("k", kv_heads), by_head("v", kv_heads),
        by_head("attended", heads), log_sums, set<"causal">(true));
    add("gemm_residual", at("attended"), at("wo"), at("x"), fresh("middle", hidden));
    add("rms_norm", at("middle"), at("mlp_norm"), at("normed"));
    add("swiglu", at("normed"), at("gate"), at("up"), fresh("gated", intermediate));
    add("gemm_residual", at("gated"), at("down"), at("middle"), fresh("y", hidden));
  }

  void run(Stream on = {}) const {
    for (const auto& [executable, arguments] : steps_) executable(arguments, on);
  }
  Array<bfloat16> result() const { return tensors_.at("y").to_host(); }

 private:
  Array<bfloat16>& at(const char* name) { return tensors_.at(name); }
  Array<bfloat16>& fresh(const char* name, int64_t width) {
    return tensors_.emplace(name, Array<bfloat16>({tokens, width}, device_)).first->second;
  }

  template <class... Args>
  void add(const char* kernel, Args&&... args) {
    steps_.emplace_back(compile(find_kernel(kernel), target_, args...), Arguments::of(args...));
    steps_.back().first.load(device_);
  }

  Target target_;
  Device device_;
  Tensors tensors_;
  std::optional<Array<float>> log_sums_;
  std::vector<std::pair<Executable, Arguments>> steps_;
};

void run_as_graph(const Layer& layer) {
  const CudaStream queue;
  const CudaGraph graph(queue, [&] { layer.run(queue); });
  const Timing timing = measure(Device::cuda(), [&] { graph.launch(queue); }, {.stream = queue});
  fmt::print("the graph takes {:.1f} us\n", timing.median * 1e6);
}

Tensors random_inputs() {
  std::mt19937 engine(1);
  std::normal_distribution<double> normal;
  Tensors inputs;
  const auto add = [&](const char* name, const Dims& shape, double scale) {
    for (bfloat16& element : inputs.emplace(name, Array<bfloat16>(shape)).first->second)
      element = bfloat16(normal(engine) * scale);
  };
  add("x", {tokens, hidden}, 1);
  for (const char* name : {"attention_norm", "mlp_norm"}) add(name, {hidden}, 1);
  for (const char* name : {"wq", "wo"}) add(name, {hidden, hidden}, 1 / std::sqrt(hidden));
  for (const char* name : {"wk", "wv"}) add(name, {kv_heads * dim, hidden}, 1 / std::sqrt(hidden));
  for (const char* name : {"gate", "up"}) add(name, {intermediate, hidden}, 1 / std::sqrt(hidden));
  add("down", {hidden, intermediate}, 1 / std::sqrt(intermediate));
  return inputs;
}

void write_tensors(const Tensors& tensors, const std::string& folder) {
  for (const auto& [name, tensor] : tensors) {
    std::ofstream file(fmt::format("{}/{}.bf16", folder, name), std::ios::binary);
    if (!file.write(reinterpret_cast<const char*>(tensor.data()), tensor.size() * 2).flush())
      throw std::runtime_error("cannot write to " + folder);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw std::runtime_error("Usage: decoder_layer c|cuda [FOLDER]");
  const Target target(argv[1]);
  Tensors tensors = random_inputs();
  const Layer layer(tensors, target);
  target.is_cuda() ? run_as_graph(layer) : layer.run();

  const double error = relative_error(tensors.emplace("y", layer.result()).first->second, reference(tensors));
  fmt::print("the result is within {:.4f} of float64's, by norm\n", error);
  if (argc == 3) write_tensors(tensors, argv[2]);
  return error < 0.01 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
