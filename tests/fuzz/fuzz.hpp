// Random valid kernels, and holding every way to run them to the interpreter's result.
#pragma once

#include "../ways.hpp"
#include "tile/check/host_data.hpp"

namespace tile::testing {

struct Case {
  detail::Function function;
  detail::HostData data;
};

/// The kernel stores only what the language fixes, so that every way to run it must give exactly the same values.
Case generate(uint64_t seed);

Case generate_with_tiles(uint64_t seed);
Case generate_with_views(uint64_t seed);
Case generate_with_pipelines(uint64_t seed);
Case generate_with_tensors(uint64_t seed);
Case generate_with_scalars(uint64_t seed);
Case generate_with_floats(uint64_t seed);
Case generate_with_schedules(uint64_t seed);
Case generate_with_rows(uint64_t seed);
Case generate_with_exchanges(uint64_t seed);
Case generate_with_bytes(uint64_t seed);
Case generate_with_numbers(uint64_t seed);
/// For the C target's own tests: it is in no family.
Case generate_with_gemm_loops(uint64_t seed, DType type);

inline constexpr uint64_t family_period = 16;

struct Family {
  std::string_view name;
  Case (*generate)(uint64_t seed);
  std::vector<uint64_t> remainders;  // of its seeds, by family_period
};
const std::vector<Family>& families();
const Family& family_of(uint64_t seed);

/// The tests run the seeds below this.
inline constexpr uint64_t quick_seeds = 13 * family_period;

struct Verdict {
  enum Kind : uint8_t { Agrees, DoesNotFit, Invalid, Fails };
  Kind kind = Agrees;
  Way way{};
  std::string reason{};
};

/// DoesNotFit: the ways that ran agree, and some other lacks the shared memory.
Verdict judge(const detail::Function& function, const Arguments& arguments, const std::vector<Way>& ways);
Verdict judge(const detail::Function& function, const Arguments& arguments, const std::vector<Way>& ways,
              PhaseWatcher enter);

/// Whether `error` says that a kernel needs more shared memory than its target has.
bool lacks_shared_memory(std::string_view error);
/// How many of `count` kernels may not fit: one in a hundred, rounded up. More would hide what they no longer check.
constexpr uint64_t misfits_allowed(uint64_t count) { return (count + 99) / 100; }

/// Removes statements, loops and branches for as long as `still_fails` holds.
detail::Function shrink(detail::Function function, detail::FunctionRef<bool(const detail::Function&)> still_fails);

/// The failure, and the smallest script that still has it.
std::string explain(uint64_t seed, const Case& failed, const Verdict& verdict);

}  // namespace tile::testing
