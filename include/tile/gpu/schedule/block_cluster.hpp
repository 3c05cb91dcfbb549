// Thread block clusters: groups of blocks that work on neighbouring tiles in step, so that TMA can multicast one copy
// to several.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/task_tree.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/gpu/schedule/async_copy.hpp"

namespace tile::detail {

/// The launch's one Persistent loop, if that is all it does, and a tile's place alone decides how its loops run.
inline const Task* sole_persistent_loop(const TaskTree& tree) {
  const Task& root = tree.root();
  bool plain = root.tasks.size() == 1 && root.tasks[0].is_scope && root.tasks[0].as<PersistentFor>() != nullptr;
  root.for_all([&](const Task& task) {
    plain =
        plain && task.as<Loop>() == nullptr && !may_jump_out(task.header) && tree.inputs_of(task.control).state.empty();
  });
  return plain && !contains<PersistentFor>(root.tasks[0].as<PersistentFor>()->body) ? root.tasks.data() : nullptr;
}

/// Why the tiles of a sole Persistent loop must stay with their blocks and in their order, or "".
inline std::string reassignment_obstacle(const Launch& launch, const TaskTree& tree) {
  if (knows_its_block(launch)) return "the launch has one block, or uses the block's index";
  const Task& tiles = tree.root().tasks[0];
  for (const Stmt& stmt : tree.root().header) {
    const auto* kept = stmt.as<Allocate>();
    if (kept != nullptr && tiles.effects.written.contains(kept->buffer) && may_read_earlier(tiles.body, kept->buffer))
      return formatted("a tile may read what the one before left in `{}`", kept->buffer->name);
  }
  return "";
}

/// Clusters over the grid's axes, or over a Persistent loop's. A cluster at the edge has blocks with no tile of their
/// own, which still copy their part for the others.
class BlockCluster {
 public:
  BlockCluster(const Launch& launch, const TaskTree& tree)
      : tree_(tree), persistent_(sole_persistent_loop(tree)), sizes_(integers_of(launch.cluster)) {
    const auto* loop = persistent_ != nullptr ? persistent_->as<PersistentFor>() : nullptr;
    coordinates_ = loop != nullptr ? List{loop->row, loop->column} : launch.blocks;
    extents_ = loop != nullptr ? Exprs{loop->rows, loop->columns} : launch.grid;
    obstacle_ = find_obstacle(launch);
    while (sizes_.size() < coordinates_.size()) sizes_.push_back(1);
    sizes_.cut_to(coordinates_.size());
  }

  /// Why the blocks cannot run in step, or "".
  const std::string& obstacle() const { return obstacle_; }
  int64_t size() const { return product(sizes_); }
  const Variable& rank() const { return rank_; }
  /// The scope whose iterations, or whose one run, the blocks share out.
  const Task& scope() const { return persistent_ != nullptr ? *persistent_ : tree_.root(); }

  Multicast multicast_of(const Task& load) const {
    const TaskTree::Inputs inputs = tree_.inputs_of(load.body);
    Multicast shared;
    Expr first = 0;
    int64_t pattern = 1;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      if (inputs.variables.contains(coordinates_[axis])) {
        first = first + digit(axis) * place(axis);
        continue;
      }
      shared.part = shared.part + digit(axis) * shared.blocks;
      shared.blocks *= sizes_[axis];
      for (int64_t more = 1, one = pattern; more < sizes_[axis]; ++more) pattern |= one << (more * place(axis));
    }
    // A part starts where the swizzle does.
    if (shared.blocks == 1 || !inputs.state.empty() ||
        matrix_rows(*load.as_load()) % (swizzle_rows * shared.blocks) != 0)
      return {};
    shared.receivers = binary(Op::ShiftLeft, literal(DType::Int32, to_bits(pattern)), cast_to(DType::Int32, first));
    return shared;
  }

  /// The launch with a grid of clusters.
  Launch regrid(Launch launch) {
    launch.cluster_size = size();
    launch.rank = rank_;
    for (const Variable& coordinate : coordinates_) outer_.push_back(make_variable("cluster_" + coordinate->name));
    if (persistent_ != nullptr) {
      Expr blocks = 1;
      for (const Expr& extent : launch.grid) blocks = blocks * extent;
      launch.grid = {minimum(blocks, maximum(floor_div(blocks, size()), 1))};
      launch.blocks = {make_variable("cluster")};
      // Multiprocessors come in pairs. Larger clusters leave some over, and one that had to wait would double the time.
      if (size() > 2) launch.clusters = make_variable("clusters");
      launch.panel = {};
      return launch;
    }
    launch.blocks = outer_;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) launch.grid[axis] = ceil_div(extents_[axis], sizes_[axis]);
    if (launch.panel.defined())
      launch.panel = ceil_div(integer_of(launch.panel), sizes_[launch.column_panels || sizes_.size() == 1 ? 0 : 1]);
    return launch;
  }

  /// The Persistent loop over the clusters' tiles.
  PersistentFor over_clusters(const PersistentFor& loop) const {
    Analyzer analyzer;
    const auto clusters = [&](const Expr& tiles, size_t axis) {
      return analyzer.simplify(ceil_div(tiles, sizes_[axis]));
    };
    return {.row = outer_[0],
            .column = outer_[1],
            .rows = clusters(extents_[0], 0),
            .columns = clusters(extents_[1], 1),
            .group = clusters(loop.group, 1),
            .few = loop.few};
  }

  /// Names this block's coordinates. One that has no tile takes the last.
  Block coordinates() const {
    Block lets;
    for (size_t axis = 0; axis < sizes_.size(); ++axis)
      lets.emplace_back(Let{coordinates_[axis], maximum(minimum(unclamped(axis), extents_[axis] - 1), 0)});
    return lets;
  }
  Expr has_tile() const {
    Expr inside = truth(true);
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      if (sizes_[axis] > 1) inside = both(inside, less(unclamped(axis), extents_[axis]));
    }
    return inside;
  }

 private:
  int64_t place(size_t axis) const { return product({sizes_.begin(), sizes_.begin() + static_cast<int64_t>(axis)}); }
  Expr digit(size_t axis) const { return floor_mod(floor_div(rank_, place(axis)), sizes_[axis]); }
  Expr unclamped(size_t axis) const { return outer_[axis] * sizes_[axis] + digit(axis); }

  std::string find_obstacle(const Launch& launch) const {
    if (sizes_.size() > coordinates_.size()) return "it has more axes than there are to share";
    if (persistent_ == nullptr && contains<PersistentFor>(launch.body))
      return "the launch does more than its Persistent loop";
    if (std::string why = persistent_ != nullptr ? reassignment_obstacle(launch, tree_) : ""; !why.empty()) return why;
    bool in_step = true;
    tree_.root().for_all([&](const Task& task) {
      const TaskTree::Inputs inputs = tree_.inputs_of(task.control);
      in_step = in_step && inputs.state.empty() && !may_jump_out(task.header);
      for (size_t axis = 0; axis < sizes_.size(); ++axis)
        in_step = in_step && (sizes_[axis] == 1 || !inputs.variables.contains(coordinates_[axis]));
    });
    return in_step ? "" : "the blocks may run different iterations";
  }

  const TaskTree& tree_;
  const Task* persistent_;
  List<int64_t> sizes_;
  List<Variable> coordinates_;
  Exprs extents_;
  List<Variable> outer_;
  Variable rank_ = make_variable("rank");
  std::string obstacle_;
};

}  // namespace tile::detail
