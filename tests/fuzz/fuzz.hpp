// Random valid kernels, and holding every way to run them to the interpreter's result.
#pragma once

#include "../ways.hpp"
#include "tile/check/host_data.hpp"

namespace tile::testing {

struct Case {
  detail::Function function;
  detail::HostData data;
};

/// The kernel computes only with small integers, so that every way to run it must give exactly the same values.
Case generate(uint64_t seed);
/// What generate() gives for every fourth seed.
Case generate_with_views(uint64_t seed);
/// What it gives for every eighth.
Case generate_with_pipelines(uint64_t seed);

struct Verdict {
  enum Kind : uint8_t { Agrees, DoesNotFit, Invalid, Fails };
  Kind kind = Agrees;
  Way way{};
  std::string reason{};
};

/// DoesNotFit: the ways that ran agree, and some other lacks the shared memory.
Verdict judge(const detail::Function& function, const Arguments& arguments, const std::vector<Way>& ways);

/// Removes statements, loops and branches for as long as `still_fails` holds.
detail::Function shrink(detail::Function function, detail::FunctionRef<bool(const detail::Function&)> still_fails);

/// The failure, and the smallest script that still has it.
std::string explain(uint64_t seed, const Case& failed, const Verdict& verdict);

}  // namespace tile::testing
