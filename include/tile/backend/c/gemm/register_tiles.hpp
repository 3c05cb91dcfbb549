// The loop nest of a gemm on a CPU: packing, strips, panels and the register tile at their centre.
#pragma once

#include "tile/backend/c/gemm/amx_tiles.hpp"
#include "tile/backend/c/gemm/kept_panels.hpp"

namespace tile::detail::cpu {

/// A product as tiles of sums that stay in registers while elements of A are broadcast against rows of B.
///
/// B is packed whole, and stays in the second-level cache. A is taken one strip of a few rows at a time, which meets
/// every panel of B. Meanwhile the next strip, the next iteration's B and the epilogue's tensors are prefetched.
/// With a micro-kernel, the elements of A and B are words that each hold a K-group.
class RegisterTiles {
 public:
  RegisterTiles(Product product, const CpuArchitecture& cpu, int lanes, const MicroKernel* kernel,
                Optional<PackedAhead> ahead)
      : product_(std::move(product)),
        kernel_(kernel),
        ahead_(std::move(ahead)),
        side_(kernel != nullptr ? kernel->side : 1),
        unit_(on_amx() ? amx_side : side_),
        steps_(kernel != nullptr ? round_up(ceil_div(product_.depth(), kernel->group), unit_) : product_.depth()),
        panels_(panels_for(product_.columns(), lanes, on_amx() ? 2 : static_cast<int>(cpu.vector_registers / 8))) {
    // Beside the sums, registers hold a row of B and an element of A.
    const int64_t vectors = std::max(panels_.front().vectors, panels_.back().vectors);
    const int64_t tallest =
        on_amx() ? 2 : std::min<int64_t>((cpu.vector_registers - vectors - 1) / vectors, 12) / side_;
    strips_ = ceil_div(product_.rows() / unit_, tallest);
    height_ = ceil_div(product_.rows() / unit_, strips_) * unit_;
    const bool is_small = product_.rows() * product_.columns() * product_.depth() < small_product;
    const int64_t longest = as_integer(std::bit_floor(to_bits(longest_chunk / (tallest * vectors))));
    if (on_amx() && !product_.transpose_a) a_lines_ = AmxLines::of(product_.a, kernel->a);
    unrolled_ = is_small ? side_ : std::min(steps_, longest);
  }

  /// Lets a thread use the B that it has packed again, in others of the `sharers` blocks that have the same. False if
  /// that does not help, and B is not read in place either.
  bool share_b(const Launch& launch, const Expr& sharers) {
    if (reads_b_ahead()) return true;
    if (reads_b_in_place() || unrolled_ == side_) return false;
    const int64_t bytes = kernel_ != nullptr ? 4 : bytes_of(product_.type());
    kept_ = KeptPanels::of(product_, launch, sharers, (steps_ + 1) * product_.columns() * bytes);
    return kept_.has_value();
  }

  Block result() {
    Block block;
    product_.live_rows = add_let(block, "live_rows", product_.live_rows);
    product_.live_columns = add_let(block, "live_columns", product_.live_columns);
    // Named here, since C compilers leave a division that might fault in its loop.
    live_strips_ = add_let(block, "live_strips", maximum(minimum(ceil_div(product_.live_rows, height_), strips_), 1));
    share_ = add_let(block, "share", floor_div(live_strips_ + ((on_amx() ? amx_side : unrolled_) - 1), live_strips_));
    if (product_.transpose_a && kernel_ != nullptr) {
      a_words_ = words_of_a().all_lines(block);
    } else if (product_.transpose_a && !product_.a.is_ready()) {
      // An odd number of lines between rows spreads a column over the cache's sets.
      const int64_t line = cache_line_bytes / bytes_of(product_.type());
      product_.a =
          copy_rows(block, "a_packed", product_.a, 0, product_.depth(), (ceil_div(product_.rows(), line) | 1) * line);
    }
    if (!reads_b_in_place() && !reads_b_ahead()) {
      append(block, with_packing());
    } else {
      const Expr inside =
          reads_b_ahead() ? ahead_->is_inside(product_.depth() / ahead_->group(), product_.columns(), panels_[0].lanes)
                          : product_.b.is_inside();
      append(block,
             is_literal(inside, 1) ? without_packing() : Block{Branch{inside, without_packing(), with_packing()}});
    }
    return block;
  }

  /// For the compile report.
  std::string summary() const {
    return formatted("gemm: register tiles of {} x {}, {} deep, with B {}{}", height_, panels_[0].width(),
                     product_.depth(),
                     reads_b_ahead()      ? "packed ahead"
                     : reads_b_in_place() ? "read in place"
                     : kept_              ? "packed and kept"
                                          : "packed",
                     kernel_ != nullptr ? formatted(", by {}", kernel_->name) : "");
  }

 private:
  static constexpr int64_t small_product = 1 << 17;  // multiplications, below which code size matters more
  static constexpr int64_t longest_chunk = 192;      // vector multiply-adds in an unrolled loop

  struct Strip {
    Expr number;
    Expr first;
    Expr is_tall;  // otherwise it has a unit of rows less
    Expr height;
    Matrix a;  // its rows of A, or all of A
    Expr a_first;
  };

  bool on_amx() const { return kernel_ != nullptr && kernel_->is_amx(); }
  int64_t low_strips() const { return (strips_ * height_ - product_.rows()) / unit_; }
  WordPacker words_of_a() const { return {*kernel_, product_.a, true, product_.transpose_a, panels_[0].lanes}; }

  /// Packing does not pay if B is read only a few times, or is small enough for the first-level cache as it is.
  bool reads_b_in_place() const {
    if (kernel_ != nullptr || product_.transpose_b || !product_.b.box()) return false;
    const int64_t bytes = product_.depth() * product_.columns() * bytes_of(product_.type());
    return strips_ <= 3 || (product_.b.is_ready() && (bytes <= 16384 || panels_[0].width() >= product_.columns()));
  }

  bool reads_b_ahead() const {
    if (!ahead_) return false;
    if (kernel_ == nullptr) return ahead_->type() == product_.type() || strips_ <= 3;  // each strip converts it again
    return ahead_->type() == kernel_->operand && ahead_->group() == kernel_->group &&
           steps_ * kernel_->group == product_.depth();
  }

  Block without_packing() const {
    Block block;
    List<Panels> all = panels_;
    for (Panels& panels : all) {
      if (kernel_ == nullptr || !kernel_->flips_a) continue;
      declare_excess(block, panels, 1);
      block.push_back(excess_of_flips(panels));
    }
    append(block, all_strips(all));
    return block;
  }

  Block with_packing() {
    Block block;
    if (kept_) kept_->declare(block, product_);
    const int64_t slots = kept_ ? kept_->slots() : 1;
    Block packing;
    List<Panels> all = panels_;
    for (Panels& panels : all) {
      // The spare row keeps the panels, which may be written side by side, out of each other's cache sets.
      const int64_t rows = (kernel_ != nullptr ? round_up(steps_, panels.lanes) : steps_) + 1;
      panels.packed = make_tile("b_packed", kernel_ != nullptr ? DType::UInt32 : product_.type(), Scope::Shared,
                                {slots, panels.count, rows, panels.width()});
      block.emplace_back(Allocate{panels.packed});
      if (kept_) panels.slot = kept_->slot();
      append(packing, packing_of(panels));
      if (side_ == 2) packing.push_back(panels_as_squares(panels, steps_, product_));
      if (kernel_ == nullptr || !kernel_->flips_a) continue;
      declare_excess(block, panels, slots);
      packing.push_back(excess_of_flips(panels));
    }
    append(block, kept_ ? Block{kept_->unless_found(packing)} : packing);
    append(block, all_strips(all));
    return block;
  }

  Block packing_of(const Panels& panels) const {
    if (kernel_ == nullptr && ahead_) return {panels_from_words(*ahead_, panels, product_)};
    if (kernel_ == nullptr) return PanelPacker(product_, panels).result();
    if (ahead_ && ahead_->type() == kernel_->operand && ahead_->group() > 1)
      return {panels_from_words(*kernel_, *ahead_, panels, steps_, product_)};
    return WordPacker(*kernel_, product_.b, false, !product_.transpose_b, panels.lanes)
        .panels_of_b(panels, steps_, product_);
  }

  void declare_excess(Block& block, Panels& panels, int64_t slots) const {
    panels.excess = make_tile("excess", kernel_->sum(), Scope::Shared, {slots, panels.count, panels.width()});
    block.emplace_back(Allocate{panels.excess});
  }

  /// Fills `panels.excess`: what a row of A adds to each sum by its flipped bits alone.
  Stmt excess_of_flips(const Panels& panels) const {
    const int lanes = panels.lanes;
    return panels.each_live(product_, [&](const Expr& panel) {
      Block block;
      For over_k{make_variable("word"), steps_, {}};
      Block finish;
      for (int j = 0; j < panels.vectors; ++j) {
        const Access sum = add_register(block, "sum", kernel_->sum(), lanes);
        block.emplace_back(Store{sum, broadcast(number(kernel_->sum(), 0), lanes)});
        const Expr b = vector_of_b(over_k.body, panels, panel, over_k.variable, j);
        over_k.body.emplace_back(
            DotAdd{std::string(kernel_->name), sum, broadcast(literal(DType::UInt32, top_bits), lanes), b});
        finish.emplace_back(Store{{panels.excess, {panels.slot, panel, j * lanes}}, load(sum)});
      }
      block.emplace_back(std::move(over_k));
      append(block, finish);
      return block;
    });
  }

  /// Where a row of a panel's vector lies, if B has been packed, whether here or ahead.
  Access place_of_b(const Panels& panels, const Expr& panel, const Expr& k, int64_t vector) const {
    if (panels.packed) return panels.at(panel, k, vector * panels.lanes);
    return ahead_->at(kernel_ != nullptr ? k : floor_div(k, ahead_->group()), panels.column(panel, vector));
  }

  Expr vector_of_b(Block& block, const Panels& panels, const Expr& panel, const Expr& k, int vector) const {
    const Expr column = panels.column(panel, vector);
    const Expr elements = panels.packed        ? vector_load(place_of_b(panels, panel, k, vector), panels.lanes)
                          : !reads_b_ahead()   ? product_.b.vector_at(k, column, panels.lanes)
                          : kernel_ != nullptr ? ahead_->vector_at(block, k, column, panels.lanes)
                                               : ahead_->widened_at(block, k, column, panels.lanes, product_.type());
    return add_let(block, "b", elements);
  }

  /// Strips differ in height by at most one unit, since a much lower one would wait on its loads. The low ones come
  /// last.
  Block all_strips(const List<Panels>& all) const {
    const int64_t low = low_strips();
    return {make_loop("strip", strips_, LoopKind::Serial, [&](const Expr& number) {
      Block block;
      const Expr first = low == 0
                             ? number * height_
                             : add_let(block, "first", number * height_ - maximum(number - (strips_ - low), 0) * unit_);
      const Expr is_tall = less(number, strips_ - low);
      const Strip strip{number,
                        first,
                        is_tall,
                        low == 0 ? Expr(height_) : choose(is_tall, height_, height_ - unit_),
                        a_words_.value_or(product_.a),
                        first};
      append(block, only_if(less(first, product_.live_rows), one_strip(strip, all)));
      return block;
    })};
  }

  /// Packs `height` rows that start `before` the strip where `packs` holds, and makes `tile` of each panel.
  Block across_panels(Strip strip, int64_t height, const Expr& before, const List<Panels>& all,
                      FunctionRef<Block(const Strip&, const Panels&, const Expr&)> tile,
                      const Expr& packs = truth(true)) const {
    Block block;
    if (kernel_ != nullptr ? !product_.transpose_a : !product_.a.is_ready()) {
      strip.a = kernel_ != nullptr
                    ? words_of_a().strip(block, strip.first - before, height)
                    : copy_rows(block, "a_strip", product_.a, strip.first - before, height, product_.depth());
      strip.a_first = before;
      if (!is_literal(packs, 1)) {
        ensure(block[0].is<Allocate>(), "a strip's packing starts with its tile");
        block = Block{block[0], Branch{packs, part_of(block, 1, block.size())}};
      }
    }
    for (const Panels& panels : all)
      block.push_back(panels.each_live(product_, [&](const Expr& panel) { return tile(strip, panels, panel); }));
    return block;
  }

  /// Both heights share their packing, which is less to compile: a low strip also takes the unit of rows before it.
  Block strip_on_vectors(const Strip& strip, const List<Panels>& all) const {
    const Expr before = low_strips() == 0 ? Expr(0) : choose(strip.is_tall, 0, unit_);
    return across_panels(
        strip, height_, before, all, [&](const Strip& packed, const Panels& panels, const Expr& panel) {
          const auto tile = [&](int64_t height) { return one_tile(packed, height, panels, panel); };
          return low_strips() == 0 ? tile(height_) : Block{Branch{strip.is_tall, tile(height_), tile(height_ - unit_)}};
        });
  }

  /// A unit is so many rows here that it pays to leave out one that is outside the result.
  Block strip_on_amx(const Strip& strip, const List<Panels>& all) const {
    const auto of_height = [&](int64_t height) {
      // Where A's lines are all inside their tensor, the first live tile packs them.
      Block block;
      const Expr is_direct = !a_lines_ ? truth(false)
                                       : add_let(block, "is_direct",
                                                 both(product_.a.is_inside(strip.first, height),
                                                      less(product_.first_column, all[0].count * all[0].width())));
      const auto tile = [&](const Strip& packed, const Panels& panels, const Expr& panel) {
        const Expr is_first = less_equal(panels.column(panel), product_.first_column);
        return amx_tile(packed, height, panels, panel,
                        a_lines_ && panels.first == 0 ? both(is_direct, is_first) : Expr());
      };
      append(block, across_panels(strip, height, 0, all, tile, a_lines_ ? negation(is_direct) : truth(true)));
      return block;
    };
    if (height_ == unit_) return of_height(unit_);
    return {Branch{both(strip.is_tall, less(strip.first + unit_, product_.live_rows)), of_height(height_),
                   of_height(unit_)}};
  }

  Block one_strip(const Strip& strip, const List<Panels>& all) const {
    Block block = on_amx() ? strip_on_amx(strip, all) : strip_on_vectors(strip, all);
    if (!product_.epilogue || (on_amx() && finishes_each_tile(product_))) return block;
    const ParallelFor finish = product_.over_live_columns(
        minimum(strip.height, product_.live_rows - strip.first), [&](const Expr& row, const Expr& column) {
          return body_at(*product_.epilogue, {strip.first + row, column});
        });
    append(block, only_if(product_.is_last_iteration, {finish}));
    return block;
  }

  Block amx_tile(const Strip& strip, int64_t height, const Panels& panels, const Expr& panel,
                 const Expr& packs_a) const {
    const auto load_b = [&](const Expr& word, int64_t vector) {
      return AmxMove{0, place_of_b(panels, panel, word, vector), panels.packed ? panels.width() : ahead_->pitch()};
    };
    const auto beside = [&](const Expr& chunk) { return prefetch(strip, panels, panel, chunk, amx_side); };
    const Access a = strip.a.moved({strip.a.value->buffer, strip.a.value->args}, strip.a_first, 0);
    const AmxTile tile{*kernel_, height / amx_side, panels.vectors, a, load_b, beside};
    const Access sums{product_.accumulator, {strip.first, panels.column(panel)}};
    const int64_t chunks = steps_ / amx_side;
    Block block{tile.start(sums, product_.clears), tile.multiply(chunks)};
    if (packs_a.defined())
      block.back() = Branch{packs_a, {tile.multiply_and_pack(chunks, *a_lines_, strip.first)}, {block.back()}};
    if (!finishes_each_tile(product_)) {
      append(block, tile.store_to(sums));
    } else {
      block.emplace_back(Branch{product_.is_last_iteration,
                                finish_tile(tile, product_, sums.indices[0], sums.indices[1]), tile.store_to(sums)});
    }
    return block;
  }

  /// Between rows of sums and the squares that a micro-kernel may keep them as, in either direction.
  static Block swap_squares(const List<Access>& sums, size_t vectors) {
    Block block;
    for (size_t upper = 0; upper < sums.size(); ++upper) {
      if (upper / vectors % 2 != 0) continue;
      const Exprs squares = as_squares(block, load(sums[upper]), load(sums[upper + vectors]), false);
      append(block, {Store{sums[upper], squares[0]}, Store{sums[upper + vectors], squares[1]}});
    }
    return block;
  }

  Block one_tile(const Strip& strip, int64_t height, const Panels& panels, const Expr& panel) const {
    const int lanes = panels.lanes;
    Block block = unrolled_ > side_ ? Block{FreeRegisters{}} : Block();
    Branch start{product_.clears};
    Block finish;
    List<Access> sums;
    for (int64_t i = 0; i < height; ++i) {
      for (int j = 0; j < panels.vectors; ++j) {
        const Access& sum = sums.emplace_back(add_register(block, "sum", product_.type(), lanes));
        const Access result{product_.accumulator, {strip.first + i, panels.column(panel, j)}};
        start.then.emplace_back(Store{sum, broadcast(number(product_.type(), 0), lanes)});
        start.otherwise.emplace_back(Store{sum, vector_load(result, lanes)});
        const Expr total = panels.excess ? binary(Op::Sub, load(sum),
                                                  vector_load({panels.excess, {panels.slot, panel, j * lanes}}, lanes))
                                         : load(sum);
        finish.emplace_back(Store{result, total});
      }
    }
    block.emplace_back(std::move(start));
    if (side_ == 2) append(block, swap_squares(sums, panels.vectors));
    if (unrolled_ > side_) append(block, only_if(negation(product_.clears), prefetch_sums(strip, panels, panel)));

    const int64_t chunks = steps_ / unrolled_;
    const auto steps = [&](const Expr& first, int64_t count, LoopKind kind) {
      return make_loop("k", count / side_, kind,
                       [&](const Expr& k) { return one_step(strip, height, panels, panel, first + k * side_, sums); });
    };
    // Unrolling gains a few hundredths, and costs the C compiler much, so a few low strips of floats go without.
    const bool unrolls = height == height_ || kernel_ != nullptr || 4 * low_strips() > strips_;
    block.push_back(make_loop("chunk", chunks, LoopKind::Serial, [&](const Expr& chunk) {
      Block body = prefetch(strip, panels, panel, chunk, unrolled_);
      body.push_back(steps(chunk * unrolled_, unrolled_, unrolls ? LoopKind::Unrolled : LoopKind::Serial));
      return body;
    }));
    if (const int64_t rest = steps_ % unrolled_; rest > 0)
      block.push_back(steps(chunks * unrolled_, rest, LoopKind::Serial));
    if (side_ == 2) append(block, swap_squares(sums, panels.vectors));
    append(block, finish);
    return block;
  }

  Block one_step(const Strip& strip, int64_t height, const Panels& panels, const Expr& panel, const Expr& k,
                 const List<Access>& sums) const {
    if (side_ == 2) return step_on_squares(strip, height, panels, panel, k, sums);
    Block block;
    Exprs row;
    for (int j = 0; j < panels.vectors; ++j) row.push_back(vector_of_b(block, panels, panel, k, j));
    const auto* sum = sums.begin();
    for (int64_t i = 0; i < height; ++i) {
      const Expr element = product_.transpose_a && kernel_ == nullptr ? strip.a.at(k, strip.a_first + i)
                                                                      : strip.a.at(strip.a_first + i, k);
      const Expr a = add_let(block, "a", broadcast(element, panels.lanes));
      for (const Expr& b : row)
        block.push_back(kernel_ != nullptr ? Stmt(DotAdd{std::string(kernel_->name), *sum++, a, b})
                                           : Stmt(MultiplyAdd{*sum++, a, b}));
    }
    return block;
  }

  /// Two words at once. There are fewer squares of A than of B, so it is those that stay in registers.
  Block step_on_squares(const Strip& strip, int64_t height, const Panels& panels, const Expr& panel, const Expr& k,
                        const List<Access>& sums) const {
    Block block;
    Exprs a;
    for (int64_t i = 0; i < height; i += 2) {
      const auto words = [&](int64_t row) { return strip.a.vector_at(strip.a_first + row, k, 2); };
      a.push_back(add_permute(block, words(i), words(i + 1), 4, [](int lane) { return lane; }));
    }
    for (int j = 0; j < panels.vectors; ++j) {
      Exprs b{vector_of_b(block, panels, panel, k, j), vector_of_b(block, panels, panel, k + 1, j)};
      if (!panels.packed) b = as_squares(block, b[0], b[1], true);
      for (int64_t i = 0; i < height; ++i)
        block.emplace_back(DotAdd{std::string(kernel_->name), sums[i * panels.vectors + j], a[i / 2], b[i % 2]});
    }
    return block;
  }

  /// The bytes from the first cache line of a panel's row to its last.
  int64_t to_last_line(const Panels& panels) const {
    return (panels.width() * bytes_of(product_.type()) - 1) / cache_line_bytes * cache_line_bytes;
  }

  /// The sums that the next tile starts from.
  Block prefetch_sums(const Strip& strip, const Panels& panels, const Expr& panel) const {
    Block block;
    const Expr wraps = equal(panel + 1, panels.count);
    const Expr row = add_let(block, "row", strip.first + choose(wraps, strip.height, 0));
    const Expr column = add_let(block, "column", choose(wraps, 0, panels.column(panel + 1)));
    for (int64_t i = 0; i < height_; ++i)
      block.emplace_back(Prefetch{{product_.accumulator, {row + i, column}}, true, to_last_line(panels)});
    return block;
  }

  /// What a `chunk` of `steps` steps of a tile fetches of all that will be needed next.
  Block prefetch(const Strip& strip, const Panels& panels, const Expr& panel, const Expr& chunk, int64_t steps) const {
    if (unrolled_ == side_ || panels.first != 0) return {};
    const int64_t chunks = steps_ / steps;
    const bool is_ahead = !panels.packed && reads_b_ahead();
    const Expr is_packed = kept_ ? kept_->is_found() : truth(is_ahead);
    Block block = prefetch_tensors(strip, panel * chunks + chunk, panels.count * chunks, negation(is_packed));
    if (is_ahead || (kept_ && kept_->slots() > 1))
      append(block, only_if(is_packed, prefetch_packed(strip, panels, panel, chunk * steps, steps)));
    return block;
  }

  /// The strips share the fetching of the same `steps` rows of the next iteration's packed B, the last strip first.
  /// After a block's last iteration comes its first: the block beside it may be another thread's. A strip that is alone
  /// uses each panel just once, and so fetches only the next.
  Block prefetch_packed(const Strip& strip, const Panels& panels, const Expr& panel, const Expr& first,
                        int64_t steps) const {
    const Expr start = maximum(live_strips_ - 1 - strip.number, 0) * share_;
    const Expr& is_last = product_.is_last_iteration;
    const Variable next_panel = make_variable("panel");
    Bindings ahead{{next_panel, panel}};
    Panels next = panels;
    if (kept_) {
      next.slot = kept_->next_slot(is_last);
    } else {
      const Expr is_alone = less_equal(product_.live_rows, height_);
      const Expr stays = both(is_alone, less(panel + 1, panels.count));
      ahead[next_panel] = choose(is_alone, choose(binary(Op::Or, stays, is_last), panel + 1, 0), panel);
      if (product_.iteration)
        ahead[product_.iteration] = choose(stays, product_.iteration, choose(is_last, 0, product_.iteration + 1));
    }
    const int64_t per_line = std::max<int64_t>(cache_line_bytes / (panels.lanes * bytes_of(product_.type())), 1);
    return {make_loop("row", minimum(share_, steps - start), LoopKind::Serial, [&](const Expr& row) {
      Block block;
      for (int64_t vector = 0; vector < panels.vectors; vector += per_line)
        block.emplace_back(Prefetch{place_of_b(next, next_panel, first + start + row, vector)});
      return substitute(block, ahead);
    })};
  }

  /// One of the `slots` shares of a strip in fetching the tensors. B is among them where `needs_b` holds.
  Block prefetch_tensors(const Strip& strip, const Expr& slot, int64_t slots, const Expr& needs_b) const {
    const Variable& iteration = product_.iteration;
    Block block;
    if (!product_.transpose_a && !product_.a.is_ready()) {
      const Expr wraps = less_equal(product_.live_rows, strip.first + strip.height);
      Matrix next = product_.a;
      Bindings ahead{{next.row, next.row + choose(wraps, 0, strip.first + strip.height)}};
      if (iteration && !next.paged_box()) ahead[iteration] = iteration + cast_to(index_type, wraps);
      if (can_look_ahead(next)) {
        next.value = substitute(next.value, ahead);
        next.rows = height_;
        append(block, prefetch_share(next, slot, slots, false, product_.live_rows));
      }
    }
    Branch by_iteration{product_.is_last_iteration};
    if (product_.reader)
      by_iteration.then = prefetch_share(epilogue_tensors(strip), slot, slots, true, product_.live_rows - strip.first);
    if (iteration && uses(product_.b.value, iteration) && can_look_ahead(product_.b) && !product_.b.paged_box()) {
      Matrix next = product_.b;
      next.value = substitute(next.value, {{iteration, iteration + 1}});
      // Only the last strips fetch it, or the rows of A and the sums that pass meanwhile would evict it.
      const int64_t lines =
          next.rows *
          ceil_div(next.columns * bytes_of(kernel_ != nullptr ? kernel_->operand : product_.type()), cache_line_bytes);
      const int64_t first = std::max<int64_t>(strips_ - ceil_div(lines, slots), 0);
      by_iteration.otherwise = only_if(
          both(needs_b, less_equal(first, strip.number)),
          prefetch_share(next, (strip.number - first) * slots + slot, (strips_ - first) * slots, true, next.rows));
    }
    block.emplace_back(std::move(by_iteration));
    return block;
  }

  /// Whether its addresses can be computed for an iteration that never comes.
  static bool can_look_ahead(const Matrix& matrix) {
    const List<Access> boxes = matrix.tensor_boxes();
    return !any_of(boxes, [](const Access& box) { return any_of(box.indices, may_fault); });
  }

  /// A matrix that reads what the reader of the sums will touch for this strip.
  Matrix epilogue_tensors(const Strip& strip) const {
    Matrix all{make_variable("row"), make_variable("column"), height_, product_.columns(), truth(true)};
    const Block body = body_at(*product_.reader, {strip.first + all.row, all.column});
    const Set<Variable> inner = variables_bound_in(body);
    BufferSet seen;
    for_accesses(body, [&](const Access& access, Use) {
      const auto is_known = [&](const Expr& index) { return !uses_any(index, inner) && !may_fault(index); };
      if (all_of(access.indices, is_known) && seen.insert(access.buffer))
        all.value = both(all.value, cast_to(DType::Bool, load(access)));
    });
    return all;
  }

  Product product_;
  const MicroKernel* kernel_;  // null for products in the type of the sums
  Optional<PackedAhead> ahead_;
  Optional<KeptPanels> kept_;
  int64_t side_;   // rows and words that one instruction on vectors takes
  int64_t unit_;   // of rows, and of steps
  int64_t steps_;  // along K, in elements or words
  List<Panels> panels_;
  Optional<Matrix> a_words_;  // a transposed A, packed whole for a micro-kernel
  Optional<AmxLines> a_lines_;
  int64_t strips_;
  int64_t height_;    // of the taller strips
  int64_t unrolled_;  // steps of k between prefetches
  Expr live_strips_;
  Expr share_;  // of each strip, in prefetching the rows of those steps
};

}  // namespace tile::detail::cpu
