// The statements that kernels are made of at every stage. Tile operations are in ops/, and GPU instructions in
// instructions.hpp.
#pragma once

#include "tile/ir/op_table.hpp"
#include "tile/ir/stmt.hpp"

namespace tile::detail {

/// Names a value for the rest of the enclosing block.
struct Let {
  static constexpr const char* keyword = "let";
  Variable variable;
  Expr value;

  void fields(Fields& f) {
    f.value("value", value);
    f.binds("variable", variable);
  }
};

/// Declares a tile, unwritten, for the rest of the enclosing block.
struct Allocate {
  static constexpr const char* keyword = "allocate";
  Buffer buffer;
  Optional<FragmentLayout> fragment{};
  Optional<SharedLayout> shared{};
  int64_t offset = -1;        // bytes into the block's memory, once packed
  bool pinned = false;        // its bytes are never reused
  bool self_ordered = false;  // its users order their accesses themselves, without the block's barriers

  void fields(Fields& f) {
    f.declares(buffer);
    f.layout("fragment_layout", fragment);
    f.layout("shared_layout", shared);
    f.option("offset", offset, -1);
    f.flag("pinned", pinned);
    f.flag("self_ordered", self_ordered);
  }
};

/// A value of several lanes is stored to neighbouring elements.
struct Store {
  static constexpr const char* keyword = "store";
  Access target;
  Expr value;

  void fields(Fields& f) {
    f.value("value", value);
    f.access("target", target, Use::Write);
  }
};

/// target = op(target, value) as one step. `result`, if present, names the old value.
struct Atomic {
  static constexpr const char* keyword = "atomic";
  Op op;
  Access target;
  Expr value;
  Variable result{};
  Expr expected{};  // of a CompareExchange

  void fields(Fields& f) {
    f.operation("op", op);
    f.access("target", target, op == Op::Exchange && !result ? Use::Write : Use::Update);
    f.value("value", value);
    f.value("expected", expected);
    f.binds("result", result);
  }
};

/// Counts from 0 up to `extent`, which is evaluated once.
struct For {
  static constexpr const char* keyword = "for";
  Variable variable;
  Expr extent;
  Block body{};
  LoopKind kind = LoopKind::Serial;
  Expr stages{};
  Expr parts{};  // if defined, that many blocks may share the iterations, and add up their sums

  void fields(Fields& f) {
    f.value("extent", extent);
    f.word("kind", kind, {"serial", "unrolled", "pipelined", "persistent"});
    f.value("stages", stages);
    f.value("parts", parts);
    f.binds("variable", variable);
    f.block("body", body);
  }
};

/// Independent iterations. With a layout, each runs on the threads that the layout gives its coordinate.
struct ParallelFor {
  static constexpr const char* keyword = "parallel";
  List<Variable> variables;
  Exprs extents;
  Block body{};
  Optional<FragmentLayout> layout{};

  void fields(Fields& f) {
    f.values("extents", extents);
    f.layout("layout", layout);
    f.binds_each("variables", variables);
    f.block("body", body);
  }
};

struct Branch {
  static constexpr const char* keyword = "if";
  Expr condition;
  Block then{};
  Block otherwise{};

  void fields(Fields& f) {
    f.value("condition", condition);
    f.block("then", then);
    f.block("else", otherwise);
  }
};

/// Repeats until a BreakLoop.
struct Loop {
  static constexpr const char* keyword = "loop";
  Block body{};

  void fields(Fields& f) { f.block("body", body); }
};

/// Leaves the innermost For or Loop.
struct BreakLoop {
  static constexpr const char* keyword = "break";
  void fields(Fields& /*f*/) {}
};

/// Ends the block.
struct ExitBlock {
  static constexpr const char* keyword = "return";
  void fields(Fields& /*f*/) {}
};

/// Runs once per thread, and only here may control flow differ between threads. Lowering for a GPU turns every tile
/// operation into these, and barriers are then placed between them.
struct PerThread {
  static constexpr const char* keyword = "threads";
  Block body{};

  void fields(Fields& f) { f.block("body", body); }
};

/// Every thread of the block waits for all the others, and then sees what they stored. With an `id`, only the
/// `threads` from `first_thread` do.
struct Barrier {
  static constexpr const char* keyword = "barrier";
  int64_t id = 0;
  int64_t first_thread = 0;
  int64_t threads = 0;
  void fields(Fields& f) {
    f.option("id", id, 0);
    f.option("first_thread", first_thread, 0);
    f.option("threads", threads, 0);
  }
};

/// A Barrier for every block of the launch.
struct GridBarrier {
  static constexpr const char* keyword = "sync_grid";
  void fields(Fields& /*f*/) {}
};

/// Before an atomic it releases earlier accesses to other blocks, and after one it acquires theirs.
struct MemoryFence {
  static constexpr const char* keyword = "memory_fence";
  void fields(Fields& /*f*/) {}
};

/// result = the `value` of lane (own lane ^ `lane`), or of `lane` itself if `by_index`. The first `lanes` lanes of the
/// warp take part, or with 0 all that it has.
struct Shuffle {
  static constexpr const char* keyword = "shuffle";
  Variable result;
  Expr value;
  Expr lane;
  int64_t lanes = warp_lanes;
  bool by_index = false;
  void fields(Fields& f) {
    f.value("value", value);
    f.value("lane", lane);
    f.number("lanes", lanes);
    f.flag("by_index", by_index);
    f.binds("result", result);
  }
};

/// Bit i of `result` is the `condition` of the warp's lane i.
struct Ballot {
  static constexpr const char* keyword = "ballot";
  Variable result;
  Expr condition;
  void fields(Fields& f) {
    f.value("condition", condition);
    f.binds("result", result);
  }
};

/// Writes a line to the standard output: `text(place) = value`, without the parts that are absent.
struct Print {
  static constexpr const char* keyword = "print";
  std::string text;
  Exprs place;  // the indices of the value in its tile, if it has one
  Expr value;
  void fields(Fields& f) {
    f.text("text", text);
    f.values("place", place);
    f.value("value", value);
  }
};

/// Ends the call with an error.
struct Fail {
  static constexpr const char* keyword = "fail";
  std::string message;
  void fields(Fields& f) { f.text("message", message); }
  std::string explanation() const { return "device_assert failed" + (message.empty() ? "" : ": " + message); }
};

/// The author's word that `condition` holds here. The checkers test it, and lowering first takes it out.
struct Assume {
  static constexpr const char* keyword = "assumed";
  Expr condition;
  std::string breach{};  // what a checker says if it is false, where the author did not write it
  void fields(Fields& f) {
    f.value("condition", condition);
    f.text("breach", breach);
  }
};

/// target = name(arguments), for a user's function without effects. A source is empty where the user gave none.
struct CallFunction {
  static constexpr const char* keyword = "call";
  Access target;
  std::string name;
  Exprs arguments;
  std::string cuda_source;
  std::string c_source;
  void fields(Fields& f) {
    f.values("arguments", arguments);
    f.access("target", target, Use::Write);
    f.text("name", name);
    f.text("cuda", cuda_source);
    f.text("c", c_source);
  }
  /// An identifier that tells apart the signatures of one name.
  std::string overload() const {
    std::string spelled = name + "_" + name_of(target.buffer->type);
    for (const Expr& argument : arguments) spelled += std::string("_") + name_of(argument->type);
    return spelled;
  }
};

/// The grid's blocks share `rows` x `columns` independent tiles, walking `group` columns at a time.
struct PersistentFor {
  static constexpr const char* keyword = "persistent";
  Variable row;
  Variable column;
  Expr rows;
  Expr columns;
  Expr group;
  Block body{};
  bool uneven = false;  // the tiles are better handed out as blocks become free
  bool few = false;     // there are at most `few_tiles`, so that they can be counted in 32 bits

  static constexpr int64_t few_tiles = int64_t{1} << 30;
  void fields(Fields& f) {
    f.value("rows", rows);
    f.value("columns", columns);
    f.value("group", group);
    f.flag("uneven", uneven);
    f.flag("few", few);
    f.binds("row", row);
    f.binds("column", column);
    f.block("body", body);
  }
};

/// What annotate_layout asks for. `values` are the swizzle's bytes or the padding; or, in a Parallel loop over the
/// tile, the element's offset or its thread and register.
struct LayoutOf {
  static constexpr const char* keyword = "layout_of";
  Access element;
  LayoutKind kind;
  Exprs values;
  void fields(Fields& f) {
    f.access("element", element, Use::Name);
    f.word("kind", kind, {"swizzled", "padded", "offsets", "owners"});
    f.values("values", values);
  }
};

/// Asks that `hit_ratio` of a tensor's reads stay in the L2 cache.
struct PersistInL2 {
  static constexpr const char* keyword = "persist_in_l2";
  Access tensor;
  Expr hit_ratio;

  void fields(Fields& f) {
    f.access("tensor", tensor, Use::Read);
    f.value("hit_ratio", hit_ratio);
  }
};

/// Runs `body` once for each block of the grid.
struct Launch {
  static constexpr const char* keyword = "launch";
  List<Variable> blocks;  // one per axis of the grid, until a single number takes their place
  Exprs grid;
  Variable thread;
  Expr threads;
  Block body{};
  Expr panel{};                // blocks run in panels of this many, if defined
  bool column_panels = false;  // a panel is that many values of x, and otherwise of y
  Access l2_tensor{};          // kept in the L2 cache, if present
  Expr l2_hit_ratio{};
  Expr min_blocks{};             // per multiprocessor
  std::string backend_config{};  // JSON
  bool dependent = false;        // may start before the stream's previous launch ends, and waits for it itself
  bool merged = false;           // is the merged form of the launch before it
  Expr ping_pong{};              // whether two sets of threads may take a Persistent loop's tiles in turn
  Exprs cluster{};               // the blocks per axis that may share what they copy
  Expr spread{};                 // how many multiprocessors may run each block together
  int64_t registers = 0;         // per thread, if that is not an even share
  /// Once clusters are formed, `grid` counts clusters, each of `cluster_size` blocks that `rank` numbers.
  int64_t cluster_size = 1;
  Variable rank{};
  Variable clusters{};        // if present, how many run: the fewer of `grid` and those that the GPU holds at once
  int64_t memory_bytes = 0;   // shared memory or scratch per block, once packed
  List<Access> restricted{};  // the tensors that are printed as __restrict__

  bool restricts(const Buffer& tensor) const {
    return any_of(restricted, [&](const Access& named) { return named.buffer == tensor; });
  }
  void fields(Fields& f) {
    f.values("grid", grid);
    f.value("threads", threads);
    f.value("panel", panel);
    f.flag("column_panels", column_panels);
    f.optional_access("l2_tensor", l2_tensor, Use::Name);
    f.value("l2_hit_ratio", l2_hit_ratio);
    f.value("min_blocks", min_blocks);
    f.text("backend_config", backend_config);
    f.flag("dependent", dependent);
    f.flag("merged", merged);
    f.value("ping_pong", ping_pong);
    f.values("cluster", cluster);
    f.value("spread", spread);
    f.option("registers", registers, 0);
    f.option("cluster_size", cluster_size, 1);
    f.option("memory_bytes", memory_bytes, 0);
    f.accesses("restricted", restricted, Use::Name);
    f.binds_each("blocks", blocks);
    f.binds("thread", thread);
    f.binds("rank", rank);
    f.binds("clusters", clusters);
    f.block("body", body);
  }
};

using CoreStatements = KindList<Let, Allocate, Store, Atomic, For, ParallelFor, Branch, Loop, BreakLoop, ExitBlock,
                                PerThread, Barrier, GridBarrier, MemoryFence, Shuffle, Ballot, Print, Fail, Assume,
                                CallFunction, PersistentFor, LayoutOf, PersistInL2, Launch>;

}  // namespace tile::detail
