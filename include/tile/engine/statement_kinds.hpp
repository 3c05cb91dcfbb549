// The list of all statement kinds, by which the script's parser knows their keywords and fields.
#pragma once

#include "tile/backend/c/instructions.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

/// One statement of every kind that any stage can hold, with nothing filled in.
inline Block blank_statements() {
  Block all;
  for (const Block& some :
       {CoreStatements::blanks(), ScheduleStatements::blanks(), TileOperations::blanks(), CombineParts::blanks(),
        GpuInstructions::blanks(), GpuStatements::blanks(), cpu::CStatements::blanks()})
    append(all, some);
  return all;
}

}  // namespace tile::detail
