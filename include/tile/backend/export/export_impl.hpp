// The header of an export, and its launcher for the CPU, which picks an instruction set at run time.
#pragma once

#include "tile/backend/export/export.hpp"
#include "tile/backend/export/launcher_printer.hpp"
#include "tile/backend/export/torch_printer.hpp"
#include "tile/ir/binding.hpp"

namespace tile::detail {

class ExportHeaderPrinter final : SignaturePrinter {
 public:
  /// Of the launchers, for C and C++.
  std::string declarations(const List<ExportedKernel>& kernels, const List<Platform>& platforms) {
    return "\n#include <stdbool.h>\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n" +
           join(kernels, "", [&](const ExportedKernel& kernel) { return declare_kernel(kernel, platforms); }) +
           "\n#ifdef __cplusplus\n}\n#endif\n";
  }

 private:
  std::string describe(const Parameter& parameter, bool has_open_shape) {
    if (has_open_shape) return formatted("// {}: scratch, which must be NULL\n", name(parameter.tensor));
    const Buffer& tensor = parameter.tensor;
    const auto list = [&](const Exprs& values) { return join(values, ", ", [&](const Expr& e) { return bare(e); }); };
    if (!tensor)
      return is_narrow_float(parameter.scalar->type)
                 ? formatted("// {}: the bits of a {}\n", name(parameter.scalar), name_of(parameter.scalar->type))
                 : "";
    return formatted("// {}: {}[{}]{}{}\n", name(tensor), name_of(declared_type(*tensor)), list(tensor->shape),
                     tensor->strides.empty() ? "" : ", with strides [" + list(tensor->strides) + "]",
                     parameter.provision == Provision::Workspace ? "; scratch, which is provided if it is NULL" : "");
  }

  std::string declare_kernel(const ExportedKernel& kernel, const List<Platform>& platforms) {
    std::string text = "\n";
    enter(kernel, kernel.declared);
    for (const Parameter& parameter : kernel.declared.parameters)
      text += describe(parameter, kernel.has_open_shape(parameter));
    List<size_t> constants;
    for (size_t i = 0; i < kernel.declared.constants.size(); ++i) {
      if (!kernel.specializations.at(0).is_open(i)) constants.push_back(i);
    }
    for (const ExportedSpecialization& one : kernel.specializations) {
      if (!constants.empty()) text += "// Built for " + spell_constants(one.function, constants) + ".\n";
    }
    const Function& first = kernel.specializations.at(0).function;
    for (const Platform platform : platforms) {
      const std::string parameters = made_public(enter(kernel, first), kernel, first, platform).list();
      const auto declare = [&](const std::string& launcher) {
        text += formatted("int32_t {0}({1});\nconst char* {0}_error(int32_t status);\n", launcher, parameters);
      };
      declare(launcher_name(kernel, platform));
      if (kernel.has_short_name) declare(short_launcher_name(kernel, platform));
    }
    return text;
  }
};

inline constexpr const char* cpu_launcher_support = R"(
typedef struct {
  int64_t multiprocessors;
  int workspace_count;
  void* workspaces[TILE_WORKSPACES];
} tile_call;

// The widest vectors that the processor has, in bytes.
static inline int tile_vector_bytes(void) {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return 16;
  const bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512cd");
  return wide ? 64 : 32;
#else
  return 16;
#endif
}

static inline int32_t tile_enter(tile_call* call) {
  call->multiprocessors = TILE_MULTIPROCESSORS;
  call->workspace_count = 0;
  return 0;
}

static inline int32_t tile_provide(tile_call* call, void** workspace, uint64_t bytes) {
  char* const memory = bytes < SIZE_MAX / 2 ? (char*)__builtin_malloc(bytes + 64) : 0;
  if (!memory) return -1;
  call->workspaces[call->workspace_count++] = memory;
  *workspace = memory + (-(uintptr_t)memory & 63);
  return 0;
}

static inline int32_t tile_leave(tile_call* call, int32_t status) {
  while (call->workspace_count > 0) __builtin_free(call->workspaces[--call->workspace_count]);
  return status;
}

static const char* tile_explain(int32_t status) {
  return status == 1   ? "the kernel could not allocate its tiles"
         : status == 2 ? "the kernel failed a device_assert; its message is on the standard error"
         : status == 3 ? TILE_AMX_REFUSAL
                       : "unknown status";
}

// Whether these bits are set in a word of CPUID's leaf 7 or of AT_HWCAP, and the system saves AMX's state if they are
// its. A virtual machine takes microseconds over CPUID, so the answers are kept.
#if defined(__linux__) && defined(__aarch64__)
#include <sys/auxv.h>
#endif
static inline bool tile_has(int word, uint32_t bits) {
  static uint64_t known[8];
  uint64_t answer = __atomic_load_n(&known[word], __ATOMIC_RELAXED);
  if (answer == 0) {
    uint32_t words[4] = {0, 0, 0, 0};
#if defined(__linux__) && defined(__x86_64__)
    uint64_t saved = 0;
    long refused;
    __asm__("cpuid" : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3]) : "a"(7), "c"(word / 4));
    __asm__ __volatile__("syscall" : "=a"(refused) : "a"(158L), "D"(0x1021L), "S"(&saved) : "rcx", "r11", "memory");
    if (refused || !(saved >> 18 & 1)) words[3] = 0;
#elif defined(__linux__) && defined(__aarch64__)
    words[0] = (uint32_t)getauxval(AT_HWCAP), words[1] = (uint32_t)getauxval(AT_HWCAP2);
#endif
    answer = (uint64_t)1 << 32 | words[word % 4];
    __atomic_store_n(&known[word], answer, __ATOMIC_RELAXED);
  }
  return (answer & bits) == bits;
}
)";

class CpuLauncherPrinter final : public LauncherPrinter {
 public:
  CpuLauncherPrinter() : LauncherPrinter(Platform::Cpu, {"a workspace could not be allocated"}) {}

 private:
  std::string support() const override {
    return formatted("#define TILE_MULTIPROCESSORS {}\n#define TILE_AMX_REFUSAL {}\n{}", checked_sm_count,
                     string_literal(amx_refusal), cpu_launcher_support);
  }

  std::string can_run(const Function& lowered) const override {
    const CpuArchitecture& cpu = cpu_of(lowered.target.value());
    std::string test = formatted("tile_vector_bytes() >= {}", cpu.vector_bytes);
    for (const CpuFeatureRow& row : cpu_features) {
      if (cpu.has(row.feature)) test += formatted(" && tile_has({}, {:#x}U)", row.word, row.bits);
    }
    return test;
  }

  void declare_code(const ExportedVariant& variant, const Signature& signature) override {
    Signature own = signature;
    if (variant.lowered.sm_count) own.add("int64_t", "tile_multiprocessors");
    for (const ExportedUnit& unit : variant.units)
      put(formatted("int32_t {}({});", entry_name(unit.lowered), own.list()));
  }

  void run_code(const ExportedVariant& variant, const std::vector<std::string>& arguments) override {
    for (const ExportedUnit& unit : variant.units)
      put(formatted("  TILE_TRY({}({}));", entry_name(unit.lowered), join(arguments, ", ")));
  }
};

TILE_API std::string print_export_header(const List<ExportedKernel>& kernels, const List<Platform>& platforms) {
  return "// Kernels, generated by tile. Each returns 0, or else a status that its _error function explains.\n"
         "// A _run function takes host memory. A _launch function takes a GPU's, and queues its work on `stream`.\n"
         "#pragma once\n" +
         ExportHeaderPrinter().declarations(kernels, platforms);
}

TILE_API std::string print_torch_operators(const List<ExportedKernel>& kernels, const List<Platform>& platforms,
                                           const std::string& space) {
  return TorchPrinter(kernels, platforms, space).result(ExportHeaderPrinter().declarations(kernels, platforms));
}

TILE_API std::string print_cpu_launcher(const List<ExportedKernel>& kernels) {
  return CpuLauncherPrinter().result(kernels);
}

}  // namespace tile::detail
