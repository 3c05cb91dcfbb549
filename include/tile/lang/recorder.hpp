// The wall between the language's templates and the IR.
//
// A kernel's body holds only numbered handles and calls this interface, so a file of kernels generates no code for the
// IR or the tracer, even in header-only mode.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>

#include "tile/ir/kinds.hpp"
#include "tile/support/error.hpp"
#include "tile/support/function_ref.hpp"

namespace tile {
struct Keyword;
struct WSSchedule;
}  // namespace tile

namespace tile::detail {

template <class Tag>
struct Ref {
  uint32_t trace = 0;  // which trace made it; 0 if it is absent
  uint32_t index = 0;
};
using ExprRef = Ref<struct ExprTag>;
using RegionRef = Ref<struct RegionTag>;
using ExprRefs = std::initializer_list<ExprRef>;

/// A loop's extents, or its indices.
struct Extents {
  static constexpr size_t capacity = 8;
  ExprRef items[capacity];
  size_t count = 0;
};

/// A point without `length`, and the whole axis without either; or the indices that a tile holds.
struct AxisPart {
  ExprRef first;
  ExprRef length;
  RegionRef gathered{};
};

struct LoopOptions {
  ExprRef amount;  // the threads, stages or group, where one was given
  Extents cluster{};
  ExprRef ping_pong{};
  ExprRef spread{};
  const char* backend_config = "";
  bool dependent = false;
  ExprRef parts{};
  bool uneven = false;
};

/// A user's function. `call_host` calls `host` with its arguments' bits.
struct ForeignFunction {
  const char* name;
  const char* cuda;
  const char* c;
  void (*host)();
  Bits (*call_host)(void (*host)(), const Bits* arguments);
};

enum class Fold : uint8_t { Values, Magnitudes, Position };
enum class ShuffleKind : uint8_t { Index, Xor, Up, Down };

struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool clears = false;
  WarpSplit split = WarpSplit::Automatic;
  bool tf32 = false;
  bool fast_accum = false;
  bool tf32x3 = false;
};

/// Elements in blocks, each of which has a scale and a zero point. Either may be absent.
struct ScaledRegion {
  RegionRef elements;
  RegionRef scales{};
  RegionRef zeros{};
};

/// One of the tiles that a function of the user's combines. The target may be absent.
struct CombinedRegion {
  RegionRef source;
  RegionRef target;
  DType type;  // of the function's operands and result
};
/// Gets the earlier operand of each tile and then the later ones, and sets a result for each.
using CombiningFunction = FunctionRef<void(const ExprRef* operands, ExprRef* results)>;

enum class Construct : uint8_t { Kernel, Parallel, Serial, Unrolled, Pipelined, Persistent, Threads, While };

constexpr bool has_atomics(DType type) { return bytes_of(type) >= 4 || is_float16(type); }

class Recorder {
 public:
  virtual ExprRef literal(DType type, Bits bits) = 0;
  virtual ExprRef constant(const char* name, DType type, DType declared, const Bits* fallback) = 0;
  virtual ExprRef dynamic(const char* name) = 0;
  virtual ExprRef sm_count() = 0;
  virtual ExprRef cast(DType type, ExprRef value) = 0;
  /// Converts the operands to `type` first, except for a select's condition and a bit_cast's operand.
  virtual ExprRef apply(Op op, DType type, ExprRefs operands) = 0;

  virtual RegionRef tensor(DType type, ExprRefs shape, ExprRefs strides, Provision provision) = 0;
  virtual ExprRef scalar(DType type) = 0;
  virtual void finish_signature() = 0;
  virtual void require(ExprRef condition, const char* reason, SourceLocation where) = 0;
  virtual bool uses_dynamic_extent(ExprRef value) = 0;
  virtual void allow_aliasing(RegionRef tensor) = 0;
  virtual void persist_in_l2(RegionRef tensor, ExprRef hit_ratio, SourceLocation where) = 0;
  virtual void use_swizzle(ExprRef panel, bool columns, SourceLocation where) = 0;
  virtual void set_safe_value(RegionRef tensor, ExprRef value, SourceLocation where) = 0;
  virtual void set_min_blocks(ExprRef blocks, SourceLocation where) = 0;
  virtual void set_layout(RegionRef element, LayoutKind kind, ExprRefs values, SourceLocation where) = 0;
  virtual void set_typical_value(RegionRef tensor, ExprRef value, SourceLocation where) = 0;
  /// Adds a candidate to the latest choice, or starts a choice with it.
  virtual void add_candidate(const Keyword* first, size_t count, bool starts_choice, SourceLocation where) = 0;
  virtual void set_schedule(const WSSchedule& schedule, SourceLocation where) = 0;

  virtual RegionRef allocate(const char* name, DType type, Scope scope, ExprRefs shape, bool reducer,
                             SourceLocation where) = 0;
  virtual RegionRef declare_var(DType type, ExprRef initial, SourceLocation where) = 0;
  virtual RegionRef restricted(RegionRef region, std::initializer_list<AxisPart> parts) = 0;
  virtual RegionRef window(RegionRef tensor, size_t axis, ExprRef first, ExprRef count, SourceLocation where) = 0;
  virtual RegionRef reshaped(RegionRef region, ExprRefs shape, SourceLocation where) = 0;
  virtual RegionRef reinterpreted(RegionRef region, DType type, SourceLocation where) = 0;
  virtual RegionRef tensor_at(DType type, ExprRef address, ExprRefs shape, SourceLocation where) = 0;
  virtual RegionRef transposed(RegionRef region) = 0;
  /// `filter` is its height, width, stride, padding and dilation.
  virtual RegionRef patches(RegionRef images, ExprRefs filter, SourceLocation where) = 0;
  /// The matrix of `extents` that `words` holds in the order of data/packed_order.hpp.
  virtual RegionRef unpacked(RegionRef words, ExprRefs extents) = 0;
  virtual Extents extents_of(RegionRef region) = 0;
  virtual ExprRef load(RegionRef point, SourceLocation where) = 0;
  virtual void store(RegionRef point, ExprRef value, SourceLocation where) = 0;
  virtual void update(Op op, RegionRef point, ExprRef operand, bool is_host_double, SourceLocation where) = 0;

  /// Starts a block, and gives its indices.
  virtual Extents open_loop(Construct construct, const Extents& extents, const LoopOptions& options,
                            SourceLocation where) = 0;
  virtual void open_named(const char* id, SourceLocation where) = 0;
  virtual void open_branch(ExprRef condition, SourceLocation where) = 0;
  virtual void open_otherwise() = 0;
  virtual void close() = 0;
  virtual void abandon(SourceLocation where) noexcept = 0;
  virtual void break_loop(SourceLocation where) = 0;
  virtual void exit_block(SourceLocation where) = 0;
  virtual void sync_threads(SourceLocation where) = 0;
  virtual void sync_grid(SourceLocation where) = 0;
  virtual void fence(SourceLocation where) = 0;
  virtual ExprRef shuffle(ShuffleKind kind, ExprRef value, ExprRef lane, SourceLocation where) = 0;
  virtual ExprRef ballot(ExprRef condition, SourceLocation where) = 0;
  /// This thread's lane, and the number of lanes in its warp.
  virtual Extents place_in_warp(SourceLocation where) = 0;
  virtual void assume(ExprRef condition, SourceLocation where) = 0;
  /// Of a value, a region or neither.
  virtual void print(const char* text, ExprRef value, RegionRef region, SourceLocation where) = 0;
  virtual void stop(const char* message, SourceLocation where) = 0;
  virtual ExprRef call(const ForeignFunction& function, DType result, ExprRefs arguments, SourceLocation where) = 0;

  // A point among two regions is the corner of a tile shaped like the other.
  virtual void copy(RegionRef source, RegionRef target, ExprRef pad, Eviction eviction, SourceLocation where) = 0;
  virtual void fill(RegionRef target, ExprRef value, SourceLocation where) = 0;
  virtual void gemm(RegionRef a, RegionRef b, RegionRef accumulator, GemmOptions options, SourceLocation where) = 0;
  virtual void reduce(Op op, Fold fold, RegionRef source, RegionRef target, int axis, bool accumulates,
                      SourceLocation where) = 0;
  virtual ExprRef reduce_all(Op op, Fold fold, RegionRef source, SourceLocation where) = 0;
  virtual void scan(Op op, RegionRef source, RegionRef target, int axis, bool reverse, SourceLocation where) = 0;
  virtual void copy_scaled(const ScaledRegion& source, RegionRef target, SourceLocation where) = 0;
  virtual void combine(Combining kind, std::span<const CombinedRegion> tiles, int axis, CombiningFunction function,
                       SourceLocation where) = 0;
  /// Either target may be absent. Only if `shortens` may they be shorter than the source.
  virtual void sort(RegionRef source, RegionRef values, RegionRef indices, int axis, bool descending, bool shortens,
                    SourceLocation where) = 0;
  virtual ExprRef compare_exchange(RegionRef point, ExprRef expected, ExprRef desired, SourceLocation where) = 0;
  virtual ExprRef atomic(Op op, RegionRef point, ExprRef value, bool gives_old, SourceLocation where) = 0;
  virtual void atomic_update(Op op, RegionRef target, RegionRef source, SourceLocation where) = 0;
  virtual void atomic_fill(Op op, RegionRef target, ExprRef value, SourceLocation where) = 0;

 protected:
  ~Recorder() = default;
};

inline thread_local Recorder* active_recorder = nullptr;

/// The recorder of the kernel whose body this thread is running.
[[gnu::noinline]] inline Recorder& recorder() {
  if (active_recorder == nullptr)
    throw Error("kernel values exist only while a kernel's body runs. Move this into a TILE_KERNEL");
  return *active_recorder;
}

}  // namespace tile::detail
