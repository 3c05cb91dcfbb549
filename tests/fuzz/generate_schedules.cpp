// Kernels with an explicit schedule: varied roles, pipelines, depths, stage offsets and register budgets.
#include "kernel_writer.hpp"

namespace tile::testing {
namespace {

/// Loaders bring in two operands. A converter may rework one. One role multiplies them, another may sum one, and a
/// storer may take the product to its tensor. Operands are integers from -2 to 2, so that all sums are exact.
class ScheduleGenerator : KernelWriter {
 public:
  explicit ScheduleGenerator(uint64_t seed) : KernelWriter(seed) {}

  Case result() {
    choose_work();
    launch(outer_ == Construct::Kernel ? tiles_ : blocks_, 128, [&](const Index& block) {
      declare_tiles();
      tracer_.set_schedule(schedule(), here());
      if (outer_ == Construct::Kernel) return tile_body(block);
      named("tiles", [&] {
        if (outer_ == Construct::Serial) return loop(outer_, tiles_, [&](const Index& place) { tile_body(place); });
        tile_body(Index(tracer_.open_loop(outer_, list({tiles_, 1}), {}, here()).items[0]));
        tracer_.close();
      });
    });
    return finish();
  }

 private:
  using Steps = std::vector<WSStep>;
  static constexpr int64_t most_trips = 5;
  static constexpr int64_t rows = 64;

  /// Stands for a Shared tile, whose type would need its extents at compile time.
  struct Carried {
    static constexpr Scope scope = Scope::Shared;
    RegionRef whole;
    RegionRef region() const { return whole; }
  };
  static WSTile carried(RegionRef whole) { return Carried{whole}; }

  void choose_work() {
    outer_ = random_.pick({Construct::Kernel, Construct::Serial, Construct::Persistent});
    tiles_ = random_.between(1, 3);
    blocks_ = outer_ == Construct::Persistent ? random_.between(1, 2) : 1;
    type_ = random_.pick({DType::Half, DType::BFloat16});
    columns_ = random_.pick({16, 16, 32});
    depth_ = random_.pick({16, 32});
    two_loaders_ = random_.chance(25);
    converts_ = random_.chance(25);
    sums_rows_ = random_.chance(30);
    hands_on_ = random_.chance(30);
    counts_ = random_.chance(30);
  }

  void declare_tiles() {
    a_ = tile(type_, Scope::Shared, {rows, depth_});
    b_ = tile(type_, Scope::Shared, {columns_, depth_});
    product_ = tile(DType::Float, Scope::Fragment, {rows, columns_});
    if (converts_) converted_ = tile(type_, Scope::Shared, {columns_, depth_});
    if (sums_rows_) totals_ = tile(DType::Float, Scope::Fragment, {rows});
    if (hands_on_) staged_ = tile(DType::Float, Scope::Shared, {rows, columns_});
  }

  void named(const char* id, Body body) {
    tracer_.open_named(id, here());
    body();
    tracer_.close();
  }

  /// The operand of one trip. Rows that are short or odd go by cp.async or by plain loads instead of TMA.
  RegionRef operand(int64_t height, const Index& place, const Index& trip) {
    const int64_t width = most_trips * depth_ - random_.pick({0, 0, 0, 8, 2, 1});
    const RegionRef all = tensor_between(-2, 2, type_, {tiles_ * height, width});
    return part(all, {{(place * height).expr(), index(height)}, {(trip * depth_).expr(), index(depth_)}});
  }

  void trip_body(const Index& place, const Index& trip) {
    named("load a", [&] { copy(operand(rows, place, trip), a_); });
    named("load b", [&] { copy(operand(columns_, place, trip), b_); });
    if (converts_) {
      named("convert", [&] {
        each({columns_, depth_}, [&](const Index& i, const Index& j) {
          write(at(converted_, i, j), -read<float>(at(b_, columns_ - 1 - i, j)));
        });
      });
    }
    named("multiply", [&] { tracer_.gemm(a_, converts_ ? converted_ : b_, product_, {.transpose_b = true}, here()); });
    if (sums_rows_) named("sum", [&] { tracer_.reduce(Op::Add, Fold::Values, a_, totals_, 1, true, here()); });
    if (!counts_) return;
    // The role's threads talk through a tensor.
    const RegionRef cell = at(new_row(DType::Float, tiles_, place, {1}, 2), 0);
    const RegionRef seen = new_row(DType::Float, tiles_, place, {most_trips, 128}, 0);
    named("count", [&] {
      each(128, [&](const Index& i) { write(at(seen, trip, i), read<float>(cell)); });
      write(cell, read<float>(cell) + 1);
    });
  }

  void tile_body(const Index& place) {
    named("clear", [&] { clear(product_); });
    if (sums_rows_) named("clear sums", [&] { clear(totals_); });
    const Index trips = random_.chance(50)
                            ? Index(random_.between(1, most_trips))
                            : read<int64_t>(at(tensor_between(0, most_trips, DType::Int32, {tiles_}), place));
    named("trips", [&] { loop(Construct::Serial, trips, [&](const Index& trip) { trip_body(place, trip); }); });
    const RegionRef result = new_row(random_.pick({DType::Float, type_}), tiles_, place, {rows, columns_}, 0);
    if (hands_on_) named("stage", [&] { copy(product_, staged_); });
    named("store", [&] { copy(hands_on_ ? staged_ : product_, result); });
    if (sums_rows_) named("store sums", [&] { copy(totals_, new_row(DType::Float, tiles_, place, {rows}, 0)); });
  }

  /// Roles in any order, with idle warps between them where there are no budgets.
  void place_roles(WSSchedule& made, List<std::string> names) {
    const bool budgets = names.size() <= 4 && random_.chance(45);
    while (!names.empty()) {
      const std::string name = random_.pick(names);
      names.erase_if([&](const std::string& other) { return other == name; });
      const int64_t warps = budgets          ? 4
                            : name == "math" ? random_.pick({4, 4, 4, 8, 2, 1})
                                             : random_.pick({1, 1, 2, 4});
      if (!budgets && random_.chance(10) && made.warps < 8) ++made.warps;  // later ones could make more than 32
      if (name == "math" && warps % 4 == 0) made.warps = ceildiv(made.warps, 4) * 4;
      made.roles.push_back({name, made.warps, made.warps + warps});
      made.warps += warps;
    }
    if (!budgets) return;
    const int64_t even = std::min<int64_t>(65536 / (32 * made.warps), 255) / 8 * 8;
    int64_t spare = 0;
    for (WSRole& role : made.roles) {
      role.registers = role.name == "math" ? even : random_.pick<int64_t>({40, 56, 72, even});
      spare += even - role.registers;
    }
    for (WSRole& role : made.roles) {
      if (role.name == "math") role.registers = 8 * random_.between(12, std::min<int64_t>(even + spare, 256) / 8);
    }
  }

  /// Steps between two points of each of `pipelines`. The second point acts `lag` trips late.
  static Steps holding(const List<std::string>& pipelines, bool produces, const Steps& inside, int64_t lag) {
    Steps steps;
    for (const std::string& name : pipelines) steps.push_back(produces ? ws_acquire(name) : ws_wait(name));
    steps.insert(steps.end(), inside.begin(), inside.end());
    for (const std::string& name : pipelines) steps.push_back(produces ? ws_commit(name, lag) : ws_release(name, lag));
    return steps;
  }

  /// Each role's steps in one trip. A pipeline has a version for each trip that its points may lag, and one more.
  WSScope trip_scope(WSSchedule& made) {
    const int64_t commit_lag = random_.pick({0, 0, 0, 1});
    const int64_t release_lag = random_.pick({0, 0, 1, 1, 2});
    const auto add_pipeline = [&](const char* name, const std::vector<WSTile>& tiles) {
      made.pipelines.push_back({name, commit_lag + release_lag + random_.between(1, 3), tiles});
    };
    const bool apart = two_loaders_ || converts_ || random_.chance(40);
    WSScope scope{"trips", {}};
    if (apart) {
      add_pipeline("a", {carried(a_)});
      add_pipeline("b", {carried(b_)});
      Steps first = holding({"a"}, true, {"load a"}, commit_lag);
      const Steps second = holding({"b"}, true, {"load b"}, commit_lag);
      if (two_loaders_) scope.sequences.push_back({"second loader", second});
      if (!two_loaders_) first.insert(random_.chance(50) ? first.end() : first.begin(), second.begin(), second.end());
      scope.sequences.push_back({"loader", first});
    } else {
      add_pipeline("a", {carried(a_), carried(b_)});
      scope.sequences.push_back({"loader", holding({"a"}, true, {"load a", "load b"}, commit_lag)});
    }
    if (converts_) {
      add_pipeline("converted", {carried(converted_)});
      scope.sequences.push_back({"converter", holding({"b"}, false, holding({"converted"}, true, {"convert"}, 0), 0)});
    }
    List<std::string> operands{"a"};
    if (apart) operands.emplace_back(converts_ ? "converted" : "b");
    Steps math = holding(operands, false, {{"multiply", random_.between(0, release_lag)}}, release_lag);
    if (counts_) math.emplace_back("count", random_.between(0, 1));
    scope.sequences.push_back({"math", math});
    if (sums_rows_)
      scope.sequences.push_back({"adder", holding({"a"}, false, {"sum"}, random_.between(0, release_lag))});
    return scope;
  }

  WSSchedule schedule() {
    WSSchedule made{0, {}, {}, {}};
    const WSScope trips = trip_scope(made);
    WSScope each_tile{outer_ == Construct::Kernel ? ws_root : "tiles", {}};
    for (const WSSequence& sequence : trips.sequences) {
      Steps steps{"trips"};
      if (sequence.role == "adder") steps = {"clear sums", "trips", "store sums"};
      if (sequence.role == "math") steps = {"clear", "trips", "store"};
      if (sequence.role == "math" && hands_on_)
        steps = {"clear", "trips", ws_acquire("out"), "stage", ws_commit("out")};
      each_tile.sequences.push_back({sequence.role, steps});
    }
    if (hands_on_) {
      made.pipelines.push_back({"out", random_.between(1, 2), {carried(staged_)}});
      each_tile.sequences.push_back({"storer", holding({"out"}, false, {"store"}, 0)});
    }
    made.scopes = {trips, each_tile};
    List<std::string> names;
    WSScope root{ws_root, {}};
    for (const WSSequence& sequence : each_tile.sequences) {
      names.push_back(sequence.role);
      root.sequences.push_back({sequence.role, {"tiles"}});
    }
    if (outer_ != Construct::Kernel) made.scopes.push_back(root);
    place_roles(made, names);
    return made;
  }

  Construct outer_ = Construct::Kernel;  // what deals out the tiles
  int64_t tiles_ = 1;
  int64_t blocks_ = 1;
  DType type_ = DType::Half;
  int64_t columns_ = 0;
  int64_t depth_ = 0;
  bool two_loaders_ = false;
  bool converts_ = false;
  bool sums_rows_ = false;
  bool hands_on_ = false;
  bool counts_ = false;
  RegionRef a_;
  RegionRef b_;
  RegionRef converted_;
  RegionRef product_;
  RegionRef totals_;
  RegionRef staged_;
};

}  // namespace

Case generate_with_schedules(uint64_t seed) { return ScheduleGenerator(seed).result(); }

}  // namespace tile::testing
