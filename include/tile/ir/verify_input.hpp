// Verifies IR that comes from a user's script or pass.
#pragma once

#include "tile/ir/verify.hpp"
#include "tile/support/error.hpp"

namespace tile::detail {

/// The verifier, for IR that a user wrote. A fault is then theirs, and so an Error.
inline void verify_input_ir(const Function& function, const std::string& origin) {
  try {
    verify_ir(function, origin.c_str());
  } catch (const InternalError& broken) {
    const std::string_view text = broken.what();
    const std::string_view cause = text.substr(text.find(": ") + 2);
    fail({}, "malformed IR {}", cause.substr(0, cause.find('\n')));
  }
}

}  // namespace tile::detail
