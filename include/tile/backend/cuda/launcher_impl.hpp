#pragma once

#include "tile/backend/cuda/launcher.hpp"
#include "tile/backend/cuda/launcher_helpers.hpp"
#include "tile/backend/cuda/print.hpp"
#include "tile/backend/launcher_printer.hpp"

namespace tile::detail {

class CudaLauncherPrinter final : public LauncherPrinter {
 public:
  CudaLauncherPrinter()
      : LauncherPrinter(Platform::Cuda,
                        {"the CUDA driver was not found, or is too old. Install NVIDIA's, version 525 or later"}) {}

 private:
  std::string support() const override {
    return std::string(launcher_helpers::driver) + launcher_helpers::call + launcher_helpers::launch;
  }
  std::string ending() const override { return device_code_; }

  std::string can_run(const Function& lowered) const override {
    const GpuArchitecture& gpu = gpu_of(lowered.target.value());
    int64_t shared_bytes = 0;
    for (const Stmt& launch : lowered.body) shared_bytes = std::max(shared_bytes, launch.as<Launch>()->memory_bytes);
    return formatted("tile_on->version {} {} && tile_on->shared_bytes >= {}", gpu.hopper ? "==" : ">=", gpu.version,
                     shared_bytes);
  }

  /// With a NUL at its end, which PTX needs.
  static std::string byte_array(const char* name, const std::string& bytes) {
    std::string text = formatted("  static const unsigned char {}[] __attribute__((aligned(16))) = {{", name);
    for (size_t i = 0; i < bytes.size(); ++i)
      text += (i % 64 == 0 ? "\n" : "") + std::to_string(static_cast<unsigned char>(bytes[i])) + ",";
    return text + "0};\n";
  }

  static std::string bytes_of_image(const ExportedUnit& unit, bool is_alone) {
    if (!unit.image) {
      return formatted(
          "  extern const unsigned char {0}_image[];  // you define it: a cubin, a fat binary, or PTX that ends in a "
          "NUL\n"
          "  (void)version;\n  return {0}_image;\n",
          is_alone ? to_identifier(unit.lowered.name) : entry_name(unit.lowered));
    }
    return byte_array("cubin", unit.image->cubin) + byte_array("ptx", unit.image->ptx) +
           formatted("  return version == {} ? cubin : ptx;\n", gpu_of(unit.lowered.target.value()).version);
  }

  void declare_code(const ExportedVariant& variant, const Signature& /*signature*/) override {
    first_image_ = images_;
    for (const ExportedUnit& unit : variant.units) {
      const Block& launches = unit.lowered.body;
      if (launches.empty()) continue;
      const std::string getter = formatted("static const void* tile_code_{}(int version)", images_);
      device_code_ += formatted("\n{} {{\n{}}}\n", getter, bytes_of_image(unit, variant.units.size() == 1));
      put(formatted("{};\nstatic const tile_plan tile_plans_{}[] = {{", getter, images_));
      for (size_t i = 0; i < launches.size(); ++i) {
        const Launch& launch = *launches[i].as<Launch>();
        put(formatted("    {{\"{}\", {}, {}, {}, {}, {}}},", entry_name(unit.lowered, i), integer_of(launch.threads),
                      launch.memory_bytes, launch.cluster_size, contains<GridBarrier>(launch.body), launch.dependent));
      }
      put(formatted("}};\nstatic tile_image tile_image_{0} = {{tile_code_{0}, tile_plans_{0}, {1}, 0}};", images_++,
                    launches.size()));
    }
  }

  /// Gives the map's name.
  std::string print_tensor_map(const TensorMap& map, size_t number) {
    const int64_t bytes = bytes_of(map.tensor->type);
    const auto fastest_first = [&](const Exprs& values, const std::string& factor) {
      return join(reversed(values), ", ", [&](const Expr& e) { return factor + unsigned_text(e); });
    };
    std::string symbol = formatted("tile_map_{}", number);
    put(formatted("    tile_tensor_map {};", symbol));
    put(formatted("    const uint64_t {0}_extents[] = {{{1}}}, {0}_pitches[] = {{{2}}};", symbol,
                  fastest_first(map.tensor->shape, ""),
                  fastest_first(strides_of(map.tensor), formatted("{}ULL * ", bytes))));
    put(formatted("    const uint32_t {}_box[] = {{{}}};", symbol, fastest_first(to_exprs(map.box), "")));
    put(formatted("    TILE_TRY(tile_encode(&{0}, {1}, {2}, {3}, {0}_extents, {0}_pitches, {0}_box, {4}));", symbol,
                  name(map.tensor), bytes, map.box.size(), map.swizzle_bytes));
    return symbol;
  }

  std::string l2_window(const Launch& launch) {
    const Buffer& tensor = launch.l2_tensor.buffer;
    return tensor ? formatted("{}, {}, {}", name(tensor), bytes_spanned(tensor), text(launch.l2_hit_ratio)) : "0, 0, 0";
  }

  void run_code(const ExportedVariant& variant, const std::vector<std::string>& arguments) override {
    size_t number = 0;
    size_t image = first_image_;
    for (const ExportedUnit& unit : variant.units) {
      for (size_t i = 0; i < unit.lowered.body.size(); ++i, ++number) {
        const Launch& launch = *unit.lowered.body[i].as<Launch>();
        put(formatted("  if (tile_blocks_{} > 0) {{", number));
        std::vector<std::string> all = arguments;
        for (const TensorMap& map : tensor_maps(launch))
          all.push_back(print_tensor_map(map, all.size() - arguments.size()));
        put(formatted("    void* tile_arguments[] = {{{}}};", all.empty() ? "0" : "&" + join(all, ", &")));
        put(formatted("    TILE_TRY(tile_run(tile_on, &tile_image_{}, {}, tile_blocks_{}, tile_arguments, {}));\n  }}",
                      image, i, number, l2_window(launch)));
      }
      ++image;
    }
  }

  std::string device_code_;
  size_t images_ = 0;
  size_t first_image_ = 0;  // of the variant that is being printed
};

TILE_API std::string print_cuda_launcher(const List<ExportedKernel>& kernels) {
  return CudaLauncherPrinter().result(kernels);
}

}  // namespace tile::detail
