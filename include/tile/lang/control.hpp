// Branches, jumps, barriers and checks.
#pragma once

#include <string>

#include "tile/lang/tiles.hpp"

namespace tile {

// NOLINTBEGIN(readability-identifier-naming): the lower-case names are keywords

template <std::invocable Then>
void If(const detail::Located& condition, const Then& then) {
  detail::recorder().open_branch(condition.value, condition.location);
  then();
  detail::recorder().close();
}

template <std::invocable Then, std::invocable Otherwise>
void If(const detail::Located& condition, const Then& then, const Otherwise& otherwise) {
  If(condition, [&] {
    then();
    detail::recorder().open_otherwise();
    otherwise();
  });
}

/// Leaves the innermost Serial, Unroll, Pipelined, Persistent or While loop.
inline void Break(SourceLocation where = SourceLocation::here()) { detail::recorder().break_loop(where); }

/// Ends this block.
inline void Return(SourceLocation where = SourceLocation::here()) { detail::recorder().exit_block(where); }

template <std::invocable Condition, std::invocable Body>
void While(const Condition& condition, const Body& body, SourceLocation where = SourceLocation::here()) {
  detail::recorder().open_loop(detail::Construct::While, {}, {}, where);
  If({!cast<bool>(condition()), where}, [&] { Break(where); });
  body();
  detail::recorder().close();
}

// NOLINTEND(readability-identifier-naming)

/// Waits until every block has got here, and then sees what they stored. All must fit on the GPU at once.
inline void sync_grid(SourceLocation where = SourceLocation::here()) { detail::recorder().sync_grid(where); }

/// Ends the call with an error where `condition` is false.
inline void device_assert(const detail::Located& condition, const std::string& message = "") {
  If({!Value<bool>(detail::recorder().cast(DType::Bool, condition.value)), condition.location},
     [&] { detail::recorder().stop(message.c_str(), condition.location); });
}

/// Promises that `condition` holds, so that the compiler may rely on it. The checkers test it.
inline void assume(const detail::Located& condition) { detail::recorder().assume(condition.value, condition.location); }

inline void sync_threads(SourceLocation where = SourceLocation::here()) { detail::recorder().sync_threads(where); }

/// Checked when the kernel is specialised or called, and then assumed.
inline void require(const detail::Located& condition) {
  detail::recorder().require(condition.value, "", condition.location);
}
/// The same, with `reason` in the error.
inline void require(const detail::Located& condition, const char* reason) {
  detail::recorder().require(condition.value, reason, condition.location);
}

}  // namespace tile
