// The memory that `tensor_at` reaches. It is a tensor of one row over all addresses, which no statement declares, so a
// tensor at an address is an ordinary view of it. What lies outside the view goes to a row that is not there.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/support/error.hpp"

namespace tile::detail {

/// The address of its first element. Compilers take arithmetic on a null pointer for unreachable.
inline constexpr int64_t lowest_address = 4096;

inline Buffer make_address_space(DType type, SourceLocation where) {
  constexpr int64_t bytes = int64_t{1} << 57;  // as with five levels of page tables
  return make_buffer({.name = "memory",
                      .type = type,
                      .shape = {1, bytes / bytes_of(type)},
                      .location = where,
                      .may_alias = true,
                      .addressed = true});
}

inline BufferSet address_spaces_in(const Block& block) {
  BufferSet spaces;
  for_accesses(block, [&](const Access& access, Use) {
    if (access.buffer->addressed) spaces.insert(access.buffer);
  });
  return spaces;
}

/// For what repeats a call on copies of its arguments, and so cannot undo stores to other memory.
inline void refuse_stores_by_address(const Function& function, const char* who) {
  walk(function.body, [&](const Stmt& stmt) {
    for_own_accesses(stmt, [&](const Access& access, Use use) {
      if (access.buffer->addressed && is_write(use))
        fail(stmt.location(),
             "{} runs a kernel more than once, and cannot undo this store through tensor_at. Make the results a "
             "parameter, or run the kernel yourself",
             who);
    });
  });
}

}  // namespace tile::detail
