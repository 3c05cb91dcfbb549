#pragma once

#include "tile/backend/cuda/launcher/launcher.hpp"
#include "tile/backend/cuda/launcher/launcher_helpers.hpp"
#include "tile/backend/cuda/print/print.hpp"
#include "tile/backend/export/launcher_printer.hpp"

namespace tile::detail {

class CudaLauncherPrinter final : public LauncherPrinter {
 public:
  CudaLauncherPrinter()
      : LauncherPrinter(Platform::Cuda,
                        {"the CUDA driver was not found, or is too old. Install NVIDIA's, version 525 or later",
                         "a cluster does not fit the multiprocessors that the call has",
                         "sync_grid() needs all blocks on the GPU at once, and they do not fit"}) {}

 private:
  std::string support() const override {
    return std::string(launcher_helpers::driver) + launcher_helpers::call + launcher_helpers::launch;
  }
  std::string ending() const override { return device_code_; }

  std::string can_run(const Function& lowered) const override {
    const GpuArchitecture& gpu = gpu_of(lowered.target.value());
    int64_t shared_bytes = 0;
    for (const Stmt& launch : lowered.body) shared_bytes = std::max(shared_bytes, launch.as<Launch>()->memory_bytes);
    return formatted("tile_on->version {} {} && tile_on->shared_bytes >= {}", gpu.exclusive ? "==" : ">=", gpu.version,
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
    const GpuArchitecture& gpu = gpu_of(unit.lowered.target.value());
    std::vector<std::string> suits;
    for (int version = gpu.version; version / 10 == gpu.version / 10; ++version) {
      if (gpu.machine_code_runs_on(version)) suits.push_back(formatted("version == {}", version));
    }
    return byte_array("cubin", unit.image->cubin) + byte_array("ptx", unit.image->ptx) +
           formatted("  return {} ? cubin : ptx;\n", join(suits, " || "));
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
        put(formatted("    {{\"{}\", {}, {}, {}, {}, {}, {}}},", entry_name(unit.lowered, i),
                      integer_of(launch.threads), launch.memory_bytes, launch.cluster_size,
                      contains<GridBarrier>(launch.body), launch.dependent, launch.clusters != nullptr));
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
    put(formatted("    const uint32_t {}_box[] = {{{}}};", symbol, fastest_first(map.sides(), "(uint32_t)")));
    List<int64_t> walk;
    for (size_t axis = map.walk.steps.size(); axis-- > 0;) {
      for (const auto* list : {&map.walk.lower, &map.walk.upper, &map.walk.steps}) walk.push_back((*list)[axis]);
    }
    if (!walk.empty()) put(formatted("    const int {}_walk[] = {{{}}};", symbol, join(walk, ", ")));
    put(formatted("    TILE_TRY(tile_encode(&{0}, {1}, {2}, {3}, {0}_extents, {0}_pitches, {0}_box, {4}, {5}));",
                  symbol, name(map.tensor), tensor_map_element(map.tensor->type), map.box.size(), map.swizzle_bytes,
                  walk.empty() ? "0" : symbol + "_walk"));
    return symbol;
  }

  std::string l2_window(const Launch& launch) {
    const Buffer& tensor = launch.l2_tensor.buffer;
    return tensor ? formatted("{}, {}, {}", name(tensor), bytes_spanned(tensor), text(launch.l2_hit_ratio)) : "0, 0, 0";
  }

  /// Calls `visit` with each launch, its number in the variant, and the arguments that name it to the helpers.
  void for_each_launch(const ExportedVariant& variant,
                       FunctionRef<void(const Launch&, size_t, const std::string&)> visit) const {
    size_t number = 0;
    size_t image = first_image_;
    for (const ExportedUnit& unit : variant.units) {
      for (size_t i = 0; i < unit.lowered.body.size(); ++i)
        visit(*unit.lowered.body[i].as<Launch>(), number++, formatted("tile_on, &tile_image_{}, {}", image, i));
      ++image;
    }
  }

  void run_code(const ExportedVariant& variant, const std::vector<std::string>& arguments) override {
    for_each_launch(variant, [&](const Launch& /*launch*/, size_t number, const std::string& which) {
      put(formatted("  TILE_TRY(tile_fit({}, &tile_blocks_{}));", which, number));
    });
    for_each_launch(variant, [&](const Launch& launch, size_t number, const std::string& which) {
      put(formatted("  if (tile_blocks_{} > 0) {{", number));
      std::vector<std::string> all = arguments;
      for (const TensorMap& map : tensor_maps(launch))
        all.push_back(print_tensor_map(map, all.size() - arguments.size()));
      put(formatted("    void* tile_arguments[] = {{{}}};", all.empty() ? "0" : "&" + join(all, ", &")));
      put(formatted("    TILE_TRY(tile_run({}, tile_blocks_{}, tile_arguments, {}));\n  }}", which, number,
                    l2_window(launch)));
    });
  }

  std::string device_code_;
  size_t images_ = 0;
  size_t first_image_ = 0;  // of the variant that is being printed
};

TILE_API std::string print_cuda_launcher(const List<ExportedKernel>& kernels) {
  return CudaLauncherPrinter().result(kernels);
}

}  // namespace tile::detail
