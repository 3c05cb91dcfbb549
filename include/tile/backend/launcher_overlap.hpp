// The C with which launchers find strided tensors that share an element. It does what data/overlap.hpp does.
#pragma once

namespace tile::detail {

inline constexpr const char* launcher_overlap = R"(
// A sum of terms, each a step taken from 0 to `most` times, with the longest step first.
typedef struct {
  int count, patience;
  int64_t step[TILE_TERMS], most[TILE_TERMS];
} tile_sum;

static inline void tile_add_term(tile_sum* sum, int64_t step, int64_t most) {
  if (step == 0 || most == 0) return;
  int place = 0;
  while (place < sum->count && sum->step[place] > step) ++place;
  if (place == sum->count || sum->step[place] != step) {
    for (int i = sum->count++; i > place; --i) sum->step[i] = sum->step[i - 1], sum->most[i] = sum->most[i - 1];
    sum->step[place] = step, sum->most[place] = 0;
  }
  sum->most[place] += most;
}

static inline int64_t tile_largest(const tile_sum* sum, int first) {
  int64_t largest = 0;
  for (int i = first; i < sum->count; ++i) largest += sum->step[i] * sum->most[i];
  return largest;
}

// Whether the terms from `first` on were found to make `total` before the patience ran out.
static inline bool tile_reaches(tile_sum* sum, int first, int64_t total) {
  if (total <= 0 || first == sum->count) return total == 0;
  if (--sum->patience < 0) return false;
  int64_t divisor = sum->step[first];
  for (int i = first + 1; i < sum->count; ++i) {
    for (int64_t other = sum->step[i], left; other != 0; other = left) left = divisor % other, divisor = other;
  }
  if (total % divisor != 0) return false;
  const int64_t step = sum->step[first], rest = tile_largest(sum, first + 1);
  int64_t times = total / step < sum->most[first] ? total / step : sum->most[first];
  for (; times >= 0 && total - times * step <= rest && sum->patience >= 0; --times) {
    if (tile_reaches(sum, first + 1, total - times * step)) return true;
  }
  return false;
}

// A form is the bytes of an element, the rank, and then each axis's extent and stride. The tensors' spans overlap.
static inline bool tile_share(const void* a, const uint64_t* a_form, const void* b, const uint64_t* b_form, uint64_t b_bytes) {
  tile_sum sum = {0, TILE_PATIENCE, {0}, {0}};
  for (int side = 0; side < 2; ++side) {
    const uint64_t* const form = side == 0 ? a_form : b_form;
    tile_add_term(&sum, 1, (int64_t)form[0] - 1);
    for (uint64_t i = 1; i <= form[1]; ++i) tile_add_term(&sum, (int64_t)(form[2 * i + 1] * form[0]), (int64_t)form[2 * i] - 1);
  }
  return tile_reaches(&sum, 0, (int64_t)((uintptr_t)b + b_bytes - 1 - (uintptr_t)a));
}

// Whether two indices of a tensor that is not empty give one element.
static inline bool tile_coincide(const uint64_t* form) {
  for (uint64_t i = 1; i <= form[1]; ++i) {
    if (form[2 * i] == 1) continue;
    tile_sum sum = {0, TILE_PATIENCE, {0}, {0}};
    for (uint64_t j = i + 1; j <= form[1]; ++j) tile_add_term(&sum, (int64_t)form[2 * j + 1], 2 * ((int64_t)form[2 * j] - 1));
    const int64_t total = tile_largest(&sum, 0) / 2 - (int64_t)form[2 * i + 1];
    tile_add_term(&sum, (int64_t)form[2 * i + 1], (int64_t)form[2 * i] - 2);
    if (tile_reaches(&sum, 0, total)) return true;
  }
  return false;
}
)";

}  // namespace tile::detail
