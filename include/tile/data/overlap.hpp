// Whether strided views share an element. That is an equation in bounded integers, which is hard in general but takes
// a few steps for views that were cut from one array.
#pragma once

#include <numeric>

#include "tile/data/view.hpp"

namespace tile::detail {

enum class Sharing : uint8_t { None, Certain, Undecided };

/// The steps after which a search gives up, so that it cannot hold up a call.
inline constexpr int overlap_search_steps = 4096;

/// A sum of terms, each a step taken from 0 to `most` times.
class BoundedSum {
 public:
  void add(int64_t step, int64_t most) {
    if (step == 0 || most == 0) return;
    size_t place = 0;
    while (place < count_ && terms_[place].step > step) ++place;
    if (place == count_ || terms_[place].step != step) {
      for (size_t i = count_++; i > place; --i) terms_[i] = terms_[i - 1];
      terms_[place] = {step, 0};
    }
    terms_[place].most += most;
  }

  int64_t largest(size_t first = 0) const {
    int64_t sum = 0;
    for (size_t i = first; i < count_; ++i) sum += terms_[i].step * terms_[i].most;
    return sum;
  }

  Sharing reaches(int64_t total) const {
    int steps = overlap_search_steps;
    return search(0, total, steps);
  }

 private:
  struct Term {
    int64_t step;
    int64_t most;
  };

  Sharing search(size_t first, int64_t total, int& steps) const {
    if (total <= 0 || first == count_) return total == 0 ? Sharing::Certain : Sharing::None;
    if (--steps < 0) return Sharing::Undecided;
    int64_t divisor = 0;
    for (size_t i = first; i < count_; ++i) divisor = std::gcd(divisor, terms_[i].step);
    if (total % divisor != 0) return Sharing::None;
    const auto [step, most] = terms_[first];
    const int64_t rest = largest(first + 1);
    for (int64_t times = std::min(most, total / step); times >= 0 && total - times * step <= rest; --times) {
      if (const Sharing found = search(first + 1, total - times * step, steps); found != Sharing::None) return found;
    }
    return Sharing::None;
  }

  std::array<Term, 2 * Dims::max_rank + 1> terms_{};  // the longest step first
  size_t count_ = 0;
};

/// Places are counted in halves of a byte, the size of the smallest element.
inline int64_t nibbles_of(DType type) { return bits_of(type) / 4; }

/// Larger than any memory, and small enough that sums of places cannot overflow.
inline constexpr int64_t span_limit = int64_t{1} << 56;

/// Neither may have a negative stride, or span more than `span_limit` elements.
inline Sharing sharing_between(const View& a, const View& b) {
  const auto distance = static_cast<int64_t>(reinterpret_cast<Bits>(b.data()) - reinterpret_cast<Bits>(a.data()));
  if (a.size() == 0 || b.size() == 0 || distance >= a.span_bytes() || distance <= -b.span_bytes()) return Sharing::None;
  // A shared place is some steps after the start of `a`, and some steps before the end of `b`.
  BoundedSum sum;
  for (const View* view : {&a, &b}) {
    const int64_t size = nibbles_of(view->dtype());
    sum.add(1, size - 1);
    for (size_t axis = 0; axis < view->shape().size(); ++axis) {
      if (view->shape()[axis] > 1) sum.add(view->strides()[axis] * size, view->shape()[axis] - 1);
    }
  }
  return sum.reaches(2 * distance + b.span() * nibbles_of(b.dtype()) - 1);
}

/// Whether two indices of one view give the same element.
inline Sharing sharing_within(const View& view) {
  Sharing found = Sharing::None;
  // They first differ on `axis`, by at least 1. On the later axes they differ either way.
  for (size_t axis = 0; axis < view.shape().size() && view.size() > 0 && found != Sharing::Certain; ++axis) {
    if (view.shape()[axis] == 1) continue;
    BoundedSum sum;
    for (size_t later = axis + 1; later < view.shape().size(); ++later)
      sum.add(view.strides()[later], 2 * (view.shape()[later] - 1));
    const int64_t total = sum.largest() / 2 - view.strides()[axis];
    sum.add(view.strides()[axis], view.shape()[axis] - 2);
    if (const Sharing here = sum.reaches(total); here != Sharing::None) found = here;
  }
  return found;
}

}  // namespace tile::detail
