// Function: the IR of one kernel, with its parameters, constants, requirements, target and report.
#pragma once

#include "tile/ir/statements.hpp"
#include "tile/target/pass_switches.hpp"
#include "tile/target/target.hpp"

namespace tile::detail {

/// No dynamic extent or stride is larger, which leaves room to compute with them.
inline constexpr int64_t dynamic_limit = int64_t{1} << 48;

/// A tensor or a run-time scalar.
struct Parameter {
  Buffer tensor{};
  Variable scalar{};
  Provision provision = Provision::Caller;
  Expr typical{};  // what the cost model takes the elements to be; only until lowering

  const std::string& name() const { return tensor ? tensor->name : scalar->name; }
};

struct Constant {
  Variable variable;
  Expr value{};  // its default, if it has one, until specialisation fixes it
};

/// Values of some constants that go together.
using Candidate = List<Constant>;
/// Candidates of which the compiler takes one.
using Choice = List<Candidate>;

struct Requirement {
  Expr condition;
  SourceLocation location;
  std::string reason{};      // what to say in place of the condition, for one that the language added
  bool bounds_type = false;  // it keeps a constant or a scalar within its declared type, which the IR has widened
};

/// A line of the compile report.
struct Note {
  SourceLocation location;
  std::string text;
};

/// What code assumes of a call. All but the last take tensors to start at multiples of 16 bytes, and extents to be
/// small.
enum class Variant : uint8_t {
  Fast,             // so do all rows
  AlignedOperands,  // so do the rows that pipelined loops read
  WordOperands,     // those start at multiples of 4 bytes
  AnyRows,
  General,  // runs every valid call
};

inline const char* name_of(Variant variant) {
  constexpr const char* names[]{"fast", "aligned-operands", "word-operands", "any-rows", "general"};
  return names[static_cast<size_t>(variant)];
}

enum class Stage : uint8_t { Traced, Specialized, Legalized, Optimized };

/// A kernel at any stage. Its body is a list of Launches.
struct Function {
  std::string name;
  SourceLocation location{};
  List<Parameter> parameters{};
  List<Constant> constants{};
  List<Variable> dynamic{};  // extents and strides read at each call, in order of first appearance
  List<Requirement> requirements{};
  Block body{};

  Stage stage = Stage::Traced;
  std::optional<Target> target{};
  PassSwitches switches{};
  Variant variant = Variant::Fast;
  Exprs assumptions{};
  bool aligned_tensors = false;
  List<Note> report{};
  Variable sm_count{};           // the last of `dynamic`, if the kernel uses it; the runtime gives its value
  size_t first_launch = 0;       // the number of body[0], in a part of a kernel
  bool line_directives = false;  // whether printed source names the line of each statement
  List<Choice> choices{};        // only until specialisation
};

}  // namespace tile::detail
