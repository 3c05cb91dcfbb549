// NVRTC, loaded at run time.
#pragma once

#include <memory>

#include "tile/runtime/cuda_driver.hpp"
#include "tile/runtime/disk_cache.hpp"
#include "tile/support/files.hpp"
#include "tile/support/list.hpp"
#include "tile/support/shared_library.hpp"
#include "tile/support/stack.hpp"
#include "tile/support/text.hpp"
#include "tile/target/target.hpp"

namespace tile::detail {

struct DeviceCode {
  std::string ptx;
  std::string cubin;
  std::string log;  // with ptxas's figures: registers, spills, serialised wgmma
};

class Nvrtc {
 public:
  /// $TILE_NVRTC names the library, if the usual places do not have the right one.
  static std::vector<std::string> candidates() {
    const std::string chosen = environment_or("TILE_NVRTC", "");
    if (!chosen.empty()) return {chosen};
    const std::string toolkit = environment_or("CUDA_HOME", environment_or("CUDA_PATH", "/usr/local/cuda"));
    // A driver for CUDA 12 cannot load what NVRTC 13 makes.
    const SharedLibrary driver = open_cuda_driver();
    const auto driver_version = driver.loaded() ? driver.find<int(int*)>("cuDriverGetVersion") : nullptr;
    int version = 0;
    const bool avoids_13 = driver_version != nullptr && driver_version(&version) == 0 && version / 1000 == 12;
    std::vector<std::string> names;
    std::vector<std::string> last_resorts;
    // A Python wheel has only the name with a version.
    for (const std::string& folder : {std::string(), toolkit + "/lib64/", toolkit + "/lib/"}) {
      (avoids_13 ? last_resorts : names).push_back(folder + "libnvrtc.so.13");
      names.insert(names.end(), {folder + "libnvrtc.so.12", folder + "libnvrtc.so"});
    }
    names.insert(names.end(), last_resorts.begin(), last_resorts.end());
    return names;
  }

  static const Nvrtc& instance() {
    static const Nvrtc nvrtc;
    return nvrtc;
  }

  int version() const { return version_; }

  DeviceCode compile(const std::string& source, const Target& target) const {
    if (stack_is_short()) return on_own_stack([&] { return compile(source, target); });
    if (version_ < gpu_of(target).nvrtc) {
      refuse_as_too_old(target.architecture(), gpu_of(target).nvrtc,
                        "compile for an earlier architecture, whose PTX later GPUs run");
    }
    void* program = nullptr;
    check(create_program_(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr), "nvrtcCreateProgram");
    const std::shared_ptr<void> owner(program, [this](void* made) { destroy_program_(&made); });
    const std::vector<std::string> words = options_for(target);
    List<const char*> options;
    for (const std::string& word : words) options.push_back(word.c_str());
    const int status = compile_program_(program, static_cast<int>(options.size()), options.data());

    DeviceCode code;
    code.log = fetch(program, log_, true);
    if (status != 0) refuse_newer_instructions(source, target);
    if (status != 0) fail({}, "NVRTC could not compile for `{}` ({}): {}", target.str(), error_text_(status), code.log);
    code.ptx = for_later_gpus(fetch(program, ptx_, true), gpu_of(target));
    code.cubin = fetch(program, cubin_, false);
    if (code.ptx.empty() || code.cubin.empty())
      fail({}, "NVRTC made no machine code for `{}`. Take the option that prevents it out of backend_config",
           target.str());
    return code;
  }

  /// The same, through the disk cache.
  DeviceCode compile_cached(const std::string& source, const Target& target) const {
    if (depends_on_more_than(source, compiler_options(target))) return compile(source, target);
    DiskCache::Parts inputs = options_for(target);
    inputs.insert(inputs.end(), {identity_, source});
    const DiskCache::Parts parts = DiskCache::fetch_or_build(inputs, [&] {
      const DeviceCode code = compile(source, target);
      return DiskCache::Parts{code.ptx, code.cubin, code.log};
    });
    return {parts.at(0), parts.at(1), without_nuls(parts.at(2))};
  }

 private:
  struct Output {
    int (*size)(void*, size_t*) = nullptr;
    int (*bytes)(void*, char*) = nullptr;
  };

  Nvrtc() {
    const SharedLibrary library(candidates());
    if (!library.loaded()) {
      fail({},
           "NVRTC was not found ({}). Install the CUDA toolkit 12 or 13, or just its package cuda-nvrtc, or set "
           "TILE_NVRTC to libnvrtc.so",
           library.failure());
    }
    library.bind(create_program_, "nvrtcCreateProgram");
    library.bind(compile_program_, "nvrtcCompileProgram");
    library.bind(destroy_program_, "nvrtcDestroyProgram");
    library.bind(error_text_, "nvrtcGetErrorString");
    identity_ = identify(library);
    for (const auto& [output, name] :
         {std::pair{&log_, "nvrtcGetProgramLog"}, {&ptx_, "nvrtcGetPTX"}, {&cubin_, "nvrtcGetCUBIN"}}) {
      library.bind(output->bytes, name);
      library.bind(output->size, (name + std::string("Size")).c_str());
    }
  }

  static std::vector<std::string> options_for(const Target& target) {
    std::vector<std::string> options = compiler_options(target);
    options.insert(options.begin(),
                   {formatted("--gpu-architecture={}{}", target.architecture(), gpu_of(target).specific ? "a" : ""),
                    "--std=c++17", "--ptxas-options=-v"});
    return options;
  }

  /// PTX for sm_100a runs on no other GPU. All that needs the suffix there is setmaxnreg, which only changes speed.
  static std::string for_later_gpus(const std::string& ptx, const GpuArchitecture& gpu) {
    if (!gpu.specific || gpu.exclusive) return ptx;
    std::string portable;
    for (const std::string_view line : split_text(ptx, "\n")) {
      if (line.starts_with("\tsetmaxnreg.")) continue;
      const size_t suffix = portable.size() + line.find(gpu.name) + gpu.name.size();
      (portable += line) += '\n';
      if (line.starts_with(formatted(".target {}a", gpu.name))) portable.erase(suffix, 1);
    }
    return portable;
  }

  /// nvrtcVersion leaves out the patch level, so the library's size stands for that.
  std::string identify(const SharedLibrary& library) {
    int (*version)(int*, int*) = nullptr;
    library.bind(version, "nvrtcVersion");
    int major = 0;
    int minor = 0;
    check(version(&major, &minor), "nvrtcVersion");
    version_ = 100 * major + minor;
    if (version_ < oldest_nvrtc)
      fail({}, "this NVRTC is version {}.{}. Set TILE_NVRTC to one of CUDA 12 or 13", major, minor);
    Dl_info origin{};
    struct stat status {};
    if (dladdr(reinterpret_cast<void*>(version), &origin) != 0) stat(origin.dli_fname, &status);
    return formatted("NVRTC {}.{} of {} bytes", major, minor, status.st_size);
  }

  [[noreturn]] void refuse_as_too_old(std::string_view feature, int needed, std::string_view alternative) const {
    fail({}, "{} needs NVRTC {}.{} or later, and this is {}.{}. Set TILE_NVRTC to a newer one, or {}", feature,
         needed / 100, needed % 100, version_ / 100, version_ % 100, alternative);
  }

  /// Explains a failure by an instruction that this version lacks, if the source has one.
  void refuse_newer_instructions(const std::string& source, const Target& target) const {
    struct Feature {
      const char* ptx;
      int nvrtc;
      const char* name;
      const char* alternative;
      int only_on = 0;
    };
    constexpr const char* older = "compile for sm_80";
    // The newest first, so that the version which is named is enough.
    static constexpr Feature features[] = {{".row.col.f32.e4m3", 1204, "a gemm of 8-bit floats by mma.sync", older},
                                           {".row.col.f32.e5m2", 1204, "a gemm of 8-bit floats by mma.sync", older},
                                           {".e4m3x2", 1201, "a conversion of 8-bit floats on sm_89", older, 89},
                                           {".e5m2x2", 1201, "a conversion of 8-bit floats on sm_89", older, 89},
                                           {".global.add.v", 1201, "an atomic_add of float vectors", older},
                                           {"st.async", 1201, "a reduction under spread()", "leave spread() out"}};
    for (const Feature& feature : features) {
      const bool applies = feature.only_on == 0 || feature.only_on == gpu_of(target).version;
      if (applies && version_ < feature.nvrtc && source.find(feature.ptx) != std::string::npos)
        refuse_as_too_old(feature.name, feature.nvrtc, feature.alternative);
    }
  }

  /// NVRTC ends a text with one, and a log in which ptxas wrote with two.
  static std::string without_nuls(std::string text) {
    std::erase(text, '\0');
    return text;
  }

  void check(int status, const char* call) const {
    if (status != 0) fail({}, "{} failed: {}", call, error_text_(status));
  }

  std::string fetch(void* program, const Output& output, bool is_text) const {
    size_t size = 0;
    check(output.size(program, &size), "reading NVRTC's output");
    std::string bytes(size, '\0');
    if (size > 0) check(output.bytes(program, bytes.data()), "reading NVRTC's output");
    return is_text ? without_nuls(std::move(bytes)) : bytes;
  }

  int (*create_program_)(void**, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*compile_program_)(void*, int, const char* const*) = nullptr;
  int (*destroy_program_)(void**) = nullptr;
  const char* (*error_text_)(int) = nullptr;
  Output log_;
  Output ptx_;
  Output cubin_;
  int version_ = 0;
  std::string identity_;
};

}  // namespace tile::detail
