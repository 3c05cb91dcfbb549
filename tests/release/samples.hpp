// The kernels whose scripts and tuning records release 0.1.0 wrote, each with its inputs and its right values.
#pragma once

#include <tile/tile.hpp>

namespace release {

/// Runs one form of a kernel on host memory.
using Run = std::function<void(const tile::Arguments&)>;

struct Sample {
  enum Needs : uint8_t { Nothing, Warps, Compiler };  // C has no warps, and a script holds no host function

  tile::PrimFunc kernel;
  /// Makes the inputs, calls `run`, and throws Error unless the results are those of plain C++.
  void (*check)(const Run& run);
  Needs needs = Nothing;
};

const std::vector<Sample>& samples();

/// What each sample was tuned over. Only `axpy` has a choice.
tile::TuningSpace tuning_space(const Sample& sample, const std::string& records);

}  // namespace release
