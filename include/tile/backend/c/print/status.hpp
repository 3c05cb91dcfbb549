// What the entry point of a kernel in C returns.
#pragma once

#include <cstdint>

namespace tile::detail {

enum class CStatus : int32_t { Success, OutOfMemory, FailedAssert, NoAmx };

inline constexpr const char* amx_refusal =
    "the system refused the use of AMX, as it does if a thread has a small signal stack. Use a target without +amx";

}  // namespace tile::detail
