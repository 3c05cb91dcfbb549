// What a processor can do: a base instruction set, and the features that it has beyond that.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#if defined(__linux__) && defined(__x86_64__)
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__linux__) && defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace tile::detail {

enum class VectorUnit : uint8_t { Portable, Avx2, Avx512, Neon };

/// One bit each.
enum CpuFeature : uint8_t {
  NoFeature = 0,
  AvxVnni = 1,
  Avx512Vnni = 2,
  Avx512Bf16 = 4,
  Amx = 8,
  ArmDot = 16,
  ArmBf16 = 32,
  ArmI8mm = 64
};

struct CpuFeatureRow {
  CpuFeature feature;
  std::string_view name;  // after a + in a target's -march
  VectorUnit unit;        // that it extends
  // The processor has it if these bits are set: on x86 in a register of CPUID's leaf 7, which is `word` modulo 4 of the
  // subleaf `word / 4`, and on Arm in the system's AT_HWCAP or AT_HWCAP2.
  int word;
  uint32_t bits;
};

inline constexpr CpuFeatureRow cpu_features[] = {{AvxVnni, "avxvnni", VectorUnit::Avx2, 4, 1U << 4U},
                                                 {Avx512Vnni, "avx512vnni", VectorUnit::Avx512, 2, 1U << 11U},
                                                 {Avx512Bf16, "avx512bf16", VectorUnit::Avx512, 4, 1U << 5U},
                                                 {Amx, "amx", VectorUnit::Avx512, 3, 1U << 22U | 3U << 24U},
                                                 {ArmDot, "dotprod", VectorUnit::Neon, 0, 1U << 20U},
                                                 {ArmBf16, "bf16", VectorUnit::Neon, 1, 1U << 14U},
                                                 {ArmI8mm, "i8mm", VectorUnit::Neon, 1, 1U << 13U}};

struct CpuArchitecture {
  std::string_view name;  // as the C compiler's -march, except for "generic"
  VectorUnit unit;
  int64_t vector_bytes;
  int64_t vector_registers;
  int64_t packed_bytes;           // of a gemm's B, which leave the second-level cache room for what streams through
  std::string_view feature_test;  // holds in the C preprocessor where code for it can be built
  uint32_t features = NoFeature;

  bool has(uint32_t wanted) const { return (features & wanted) == wanted; }
  /// As in a target's -march: "x86-64-v4+avx512vnni".
  std::string full_name() const {
    std::string text(name);
    for (const CpuFeatureRow& row : cpu_features) {
      if (has(row.feature)) text.append("+").append(row.name);
    }
    return text;
  }
  /// The C compiler's. x86's assemblers take any instruction, and Arm's only those that they are told of.
  std::string compiler_march() const {
    return unit == VectorUnit::Neon && features != NoFeature ? "armv8.2-a" + full_name().substr(name.size())
                                                             : std::string(name);
  }

  bool is_x86() const { return unit == VectorUnit::Avx2 || unit == VectorUnit::Avx512; }
};

inline constexpr CpuArchitecture cpu_architectures[] = {
    {"generic", VectorUnit::Portable, 16, 16, 160 << 10, ""},
    {"x86-64-v3", VectorUnit::Avx2, 32, 16, 160 << 10, "defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)"},
    {"x86-64-v4", VectorUnit::Avx512, 64, 32, 384 << 10,
     "defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__) && defined(__FMA__)"},
    {"armv8-a", VectorUnit::Neon, 16, 32, 160 << 10, "defined(__aarch64__)"}};

/// The best row of the table that this processor can run.
inline const CpuArchitecture& host_base_cpu() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return cpu_architectures[0];
  }
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512cd");
  return cpu_architectures[avx512 ? 2 : 1];
#elif defined(__aarch64__)
  return cpu_architectures[3];
#else
  return cpu_architectures[0];
#endif
}

/// Asks the processor and the system, and not the model's name, which virtual machines misreport.
inline uint32_t detect_cpu_features() {
  uint32_t words[8]{};
  const VectorUnit unit = host_base_cpu().unit;
#if defined(__linux__) && defined(__x86_64__)
  // A subleaf that the processor lacks reads as zero.
  for (size_t leaf = 0; leaf < 2 && host_base_cpu().is_x86(); ++leaf) {
    uint32_t* out = words + 4 * leaf;
    __asm__("cpuid"
            : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3])
            : "a"(7), "c"(static_cast<uint32_t>(leaf)));
  }
  constexpr int get_supported_state = 0x1021;
  constexpr uint64_t amx_state = 1U << 18U;
  uint64_t saved = 0;
  if (syscall(SYS_arch_prctl, get_supported_state, &saved) != 0 || (saved & amx_state) == 0) words[3] = 0;
#elif defined(__linux__) && defined(__aarch64__)
  words[0] = static_cast<uint32_t>(getauxval(AT_HWCAP));
  words[1] = static_cast<uint32_t>(getauxval(AT_HWCAP2));
#endif
  uint32_t found = NoFeature;
  for (const CpuFeatureRow& row : cpu_features) {
    const bool has_unit = row.unit == unit || (row.unit == VectorUnit::Avx2 && unit == VectorUnit::Avx512);
    if (has_unit && (words[row.word] & row.bits) == row.bits) found |= row.feature;
  }
  return found;
}

inline uint32_t host_features() {
  static const uint32_t features = detect_cpu_features();
  return features;
}

/// `base` with each of its features that this processor has.
inline CpuArchitecture with_host_features(CpuArchitecture base) {
  for (const CpuFeatureRow& row : cpu_features) {
    if (row.unit == base.unit) base.features |= row.feature & host_features();
  }
  return base;
}

/// What `native` means.
inline CpuArchitecture host_cpu() { return with_host_features(host_base_cpu()); }

inline bool runs_on_host(const CpuArchitecture& cpu) {
  const VectorUnit unit = host_base_cpu().unit;
  const bool has_base = cpu.unit == VectorUnit::Portable || cpu.unit == unit ||
                        (cpu.unit == VectorUnit::Avx2 && unit == VectorUnit::Avx512);
  return has_base && (cpu.features & ~host_features()) == 0;
}

}  // namespace tile::detail
