// The C that shares a launch's blocks among threads.
#pragma once

namespace tile::detail::cpu {

inline constexpr const char* c_thread_pool = R"(#ifdef _OPENMP
#include <omp.h>
#endif

typedef void (*tile_work)(void* launch, int thread, int threads);

static inline __attribute__((unused)) void tile_on_openmp(tile_work work, void* launch, int64_t blocks) {
  (void)blocks;
#ifdef _OPENMP
#pragma omp parallel
  work(launch, omp_get_thread_num(), omp_get_num_threads());
#else
  work(launch, 0, 1);
#endif
}

// TILE_POOL may name a function of yours, which calls work(launch, i, n) for each i below an n of its choice.
#ifdef TILE_POOL
#ifdef __cplusplus
extern "C"
#endif
void TILE_POOL(tile_work work, void* launch, int64_t blocks);
#else
#define TILE_POOL tile_on_openmp
#endif
)";

/// Work stealing. Each thread has a range of neighbouring tasks, which keeps their data on its core from block to block
/// and from call to call. It claims a few at a time, and then helps with the other ranges, which evens out blocks of
/// different lengths. A range's counter has a cache line to itself, so an even grid causes no contention.
inline constexpr const char* c_work_stealing = R"(enum { tile_most_ranges = 32 };
typedef struct { int64_t taken; } __attribute__((aligned(64))) tile_range;
typedef struct { int64_t next, end, length, share, rest; int range, ranges, unvisited; } tile_cursor;

static inline tile_cursor tile_start(int64_t tasks, int thread, int threads) {
  const int ranges = threads < tile_most_ranges ? threads : (int)tile_most_ranges;
  tile_cursor own = {0, 0, tasks / (32 * (int64_t)threads) + 1, tasks / ranges, tasks % ranges, thread % ranges, ranges, 0};
  if (threads == 1) {
    own.end = tasks;
  } else if (tasks <= threads) {
    own.next = thread;
    own.end = thread < tasks ? thread + 1 : thread;
  } else {
    own.unvisited = ranges;
  }
  return own;
}

// Whether `next` is a task of this thread's.
static inline bool tile_claim(tile_cursor* own, tile_range* ranges) {
  while (own->next >= own->end && own->unvisited > 0) {
    const int range = own->range;
    const int64_t first = range * own->share + (range < own->rest ? range : own->rest);
    const int64_t end = first + own->share + (range < own->rest);
    if (first + __atomic_load_n(&ranges[range].taken, __ATOMIC_RELAXED) < end) {
      own->next = first + __atomic_fetch_add(&ranges[range].taken, own->length, __ATOMIC_RELAXED);
      own->end = own->next + own->length < end ? own->next + own->length : end;
    } else {
      own->range = range + 1 < own->ranges ? range + 1 : 0;
      --own->unvisited;
    }
  }
  return own->next < own->end;
}
)";

/// Into how many parts each block is split: the count that ends the last round of tasks soonest, if a part repeats an
/// eighth of its block's work.
inline constexpr const char* c_count_parts =
    R"(static inline int64_t tile_count_parts(int64_t blocks, int threads, int64_t most) {
  int64_t best = 1;
  double soonest = 0;
  for (int64_t parts = 1; parts <= most && parts < 2 * (int64_t)threads; parts *= 2) {
    const double time = (double)((blocks * parts + threads - 1) / threads) * (1.0 / (double)parts + 0.125);
    if (parts == 1 || time < soonest) best = parts, soonest = time;
  }
  return best;
}
)";

}  // namespace tile::detail::cpu
