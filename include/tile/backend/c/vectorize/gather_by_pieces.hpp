// Loads whose lanes lie at constant distances, as a few vector loads and permutations.
#pragma once

#include <bit>
#include <functional>

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/reorderable.hpp"

namespace tile::detail::cpu {

/// Nothing is read before the first lane's element or after the last's, so no load leaves the buffer.
class GatherByPieces {
 public:
  struct Context {
    Analyzer& analyzer;
    Block& out;
    Variable lane;
    int lanes;
    std::function<bool(const Expr&)> is_uniform;
  };

  /// Each lane takes `count` neighbouring elements from `access`. Several make an unsigned word.
  GatherByPieces(const Context& context, const Access& access, int count)
      : out_(context.out),
        lanes_(context.lanes),
        buffer_(access.buffer),
        count_(count),
        start_(to_linear(access.indices[0])) {
    Linear varying;
    start_.terms.erase_if(
        [&](const Term& term) { return !context.is_uniform(term.atom) && (varying.terms.push_back(term), true); });
    for (int64_t number = 0; number < lanes_; ++number) {
      const Expr step = context.analyzer.simplify(substitute(to_expr(varying), {{context.lane, number}}));
      if (!is_literal(step) || std::abs(integer_of(step)) > INT32_MAX) return;
      steps_.push_back(integer_of(step));
    }
    low_ = *std::min_element(steps_.begin(), steps_.end());
    if (all_of(steps_, [&](int64_t step) { return (step - low_) % count == 0; }))
      span_ = (*std::max_element(steps_.begin(), steps_.end()) - low_) / count + 1;
  }

  /// The lanes as `type`. Undefined if their distances are not constant, or single elements are too far apart.
  Expr as(DType type) {
    if (std::ssize(steps_) < lanes_) return {};
    int run = lanes_;
    for (int number = 1; number < lanes_; ++number) {
      if (steps_[number] != steps_[number - 1] + count_) run = std::min(run, number & -number);
    }
    if (run == lanes_) return piece(steps_[0], lanes_, type);
    // GCC widens a vector of less than 16 bytes through memory, which stalls.
    const int64_t shortest = std::clamp<int64_t>(16 / bytes_of(type), 2, std::max(lanes_ / 2, 2));
    if (span_ == run && run * bytes_of(type) >= 16 && type == lane_type()) return by_broadcasts({low_}, run, type);
    if (span_ >= shortest && span_ <= 2 * lanes_) return within_two_vectors(type);
    if (run < shortest) run = 1;
    List<int64_t> starts;  // of the different runs
    for (int number = 0; number < lanes_; number += run) {
      if (std::find(starts.begin(), starts.end(), steps_[number]) == starts.end()) starts.push_back(steps_[number]);
    }
    if (2 * std::ssize(starts) <= lanes_) return in_runs(starts, run, type);
    if (const Expr picked = from_windows(); picked.defined()) return cast_to(type, picked);
    return count_ > 1 ? cast_to(type, inserted(steps_, lane_type())) : Expr();
  }

 private:
  DType lane_type() const {
    return count_ == 1 ? buffer_->type : integer_type(false, count_ * bytes_of(buffer_->type));
  }

  Access at(int64_t offset) const { return {buffer_, {to_expr(offset_by(start_, offset))}}; }

  /// `length` neighbouring lanes.
  Expr piece(int64_t offset, int length, DType type) {
    Expr elements = vector_load(at(offset), length * count_);
    if (count_ > 1) {
      const Variable words = make_variable("words", lane_type(), length);
      out_.emplace_back(PackWords{words, {elements}});
      elements = words;
    }
    return cast_to(type, elements);
  }
  Expr named_piece(int64_t offset, int length, DType type) {
    const Expr loaded = piece(offset, length, type);
    return add_let(out_, "piece", loaded);
  }

  /// Puts single lanes straight into a vector. A load from an array that was just filled would stall.
  Expr inserted(const List<int64_t>& offsets, DType type) {
    VectorOf all{make_variable("gathered", type, static_cast<int>(offsets.size())), {}};
    for (const int64_t offset : offsets) all.lanes.push_back(piece(offset, 1, type));
    out_.emplace_back(all);
    return all.result;
  }

  /// Lanes that repeat, reverse or skip elements. Converting first keeps the permutation to lanes that move cheaply.
  Expr within_two_vectors(DType type) {
    const int length = std::min(lanes_, static_cast<int>(std::bit_floor(to_bits(span_))));
    const Expr first = named_piece(low_, length, type);
    const Expr second = span_ == length ? first : named_piece(low_ + (span_ - length) * count_, length, type);
    return add_permute(out_, first, second, lanes_, [&](int number) {
      const int64_t step = (steps_[number] - low_) / count_;
      return step < length ? step : step + 2 * length - span_;
    });
  }

  /// Lanes in runs of `run` neighbours, as when a vector holds several short rows. Runs may repeat.
  Expr in_runs(List<int64_t> starts, int run, DType type) {
    const bool repeats = std::ssize(starts) * run < lanes_;
    if (starts.size() <= 4 && (run == 1 || (repeats && type == lane_type()))) return by_broadcasts(starts, run, type);
    while (starts.size() < 2 || !std::has_single_bit(starts.size())) starts.push_back(steps_[0]);
    Exprs pieces;
    if (run == 1) pieces.push_back(inserted(starts, type));
    for (size_t i = 0; run > 1 && i < starts.size(); ++i) pieces.push_back(named_piece(starts[i], run, type));
    for (size_t i = 0; i + 1 < pieces.size(); i += 2) {
      const Expr joined =
          add_permute(out_, pieces[i], pieces[i + 1], 2 * pieces[i]->lanes, [](int one) { return one; });
      pieces.push_back(joined);
    }
    if (!repeats) return pieces.back();
    return add_permute(out_, pieces.back(), pieces.back(), lanes_, [&](int number) {
      return (std::find(starts.begin(), starts.end(), steps_[number / run * run]) - starts.begin()) * run +
             number % run;
    });
  }

  /// A load that fills the vector with copies of a run costs no arithmetic, and each further run one blend.
  Expr by_broadcasts(const List<int64_t>& starts, int run, DType type) {
    Expr all;
    for (const int64_t offset : starts) {
      Expr one = make_variable("repeated", type, lanes_);
      if (run == 1) one = broadcast(piece(offset, 1, type), lanes_);
      if (run > 1) out_.emplace_back(RepeatedLoad{one->variable, at(offset), int64_t{run} * count_});
      all = !all.defined() ? one : add_permute(out_, all, one, lanes_, [&](int number) {
        return steps_[number / run * run] == offset ? lanes_ + number : number;
      });
    }
    return all;
  }

  /// AVX-512 picks any 16- or 32-bit lanes out of two vectors at once, so a few such windows beat single loads.
  Expr from_windows() {
    constexpr int avx512_lanes = 16;
    constexpr size_t most_windows = 4;
    const int64_t bytes = bytes_of(lane_type());
    const int length = static_cast<int>(64 / bytes);
    if (lanes_ != avx512_lanes || (bytes != 2 && bytes != 4) || span_ < length ||
        !std::is_sorted(steps_.begin(), steps_.end()))
      return {};
    const auto place = [&](int number) { return (steps_[number] - low_) / count_; };
    List<int> firsts;
    for (int number = 0; number < lanes_; ++number) {
      if (firsts.empty() || place(number) >= place(firsts.back()) + 2 * length) firsts.push_back(number);
    }
    if (firsts.size() > most_windows) return {};
    Expr all;
    for (const int first : firsts) {
      const int64_t lower = std::min(place(first), span_ - length);
      const int64_t upper = std::min(lower + length, span_ - length);
      const Expr front = named_piece(low_ + lower * count_, length, lane_type());
      const Expr back = named_piece(low_ + upper * count_, length, lane_type());
      const Expr picked = add_permute(out_, front, back, lanes_, [&](int number) {
        const int64_t at = std::clamp(place(number), lower, upper + length - 1);
        return at < upper ? at - lower : at - upper + length;
      });
      all = first == 0 ? picked : add_permute(out_, all, picked, lanes_, [&](int number) {
        return number < first ? number : lanes_ + number;
      });
    }
    return all;
  }

  Block& out_;
  int lanes_;
  Buffer buffer_;
  int count_;
  Linear start_;
  List<int64_t> steps_;  // of each lane from `start_`, in elements
  int64_t low_ = 0;
  int64_t span_ = 0;  // in lanes, or 0 if they are not a whole number of lanes apart
};

}  // namespace tile::detail::cpu
