// A plain C model of the AMX instructions that printed C uses, from Intel's pseudo-code. With it, that code runs on
// any processor with AVX-512. It is included before the kernel.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local uint8_t model_registers[8][16][64];
static _Thread_local bool model_configured;

static inline uint8_t* model_row(int number, int row) {
  if (!model_configured) abort();
  return model_registers[number][row];
}

static inline float model_flushed(uint32_t bits) {
  float value;
  if ((bits & 0x7f800000U) == 0) bits &= 0x80000000U;
  memcpy(&value, &bits, 4);
  return value;
}

static inline uint32_t model_tdpbf16ps(uint32_t sum, const uint8_t* a, const uint8_t* b) {
  for (int i = 0; i < 4; i += 2) {
    const float total = model_flushed(sum) + model_flushed((uint32_t)(a[i] | a[i + 1] << 8) << 16) *
                                                 model_flushed((uint32_t)(b[i] | b[i + 1] << 8) << 16);
    memcpy(&sum, &total, 4);
  }
  return sum;
}

static inline uint32_t model_tdpbssd(uint32_t sum, const uint8_t* a, const uint8_t* b) {
  for (int i = 0; i < 4; ++i) sum += (uint32_t)((int8_t)a[i] * (int8_t)b[i]);
  return sum;
}

static inline uint32_t model_tdpbuud(uint32_t sum, const uint8_t* a, const uint8_t* b) {
  for (int i = 0; i < 4; ++i) sum += (uint32_t)(a[i] * b[i]);
  return sum;
}

static inline uint32_t model_tdpbusd(uint32_t sum, const uint8_t* a, const uint8_t* b) {
  for (int i = 0; i < 4; ++i) sum += (uint32_t)(a[i] * (int8_t)b[i]);
  return sum;
}

static inline uint32_t model_tdpbsud(uint32_t sum, const uint8_t* a, const uint8_t* b) {
  for (int i = 0; i < 4; ++i) sum += (uint32_t)((int8_t)a[i] * b[i]);
  return sum;
}

static inline void model_multiply(uint32_t (*step)(uint32_t, const uint8_t*, const uint8_t*), int sums, int a, int b) {
  if (sums == a || sums == b || a == b) abort();
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 16; ++n) {
      uint32_t sum;
      memcpy(&sum, model_row(sums, m) + 4 * n, 4);
      for (int k = 0; k < 16; ++k) sum = step(sum, model_row(a, m) + 4 * k, model_row(b, k) + 4 * n);
      memcpy(model_row(sums, m) + 4 * n, &sum, 4);
    }
  }
}

#define MODEL_ROWS for (int model_r = 0; model_r < 16; ++model_r)
#define TILE_AMX_LOAD(hint, n, p, pitch) MODEL_ROWS memcpy(model_row(n, model_r), (const char*)(p) + model_r * (pitch), 64)
#define TILE_AMX_STORE(n, p, pitch) MODEL_ROWS memcpy((char*)(p) + model_r * (pitch), model_row(n, model_r), 64)
#define TILE_AMX_CLEAR(n) MODEL_ROWS memset(model_row(n, model_r), 0, 64)
#define TILE_AMX_MULTIPLY(name, sum, a, b) model_multiply(model_##name, sum, a, b)

static inline bool tile_amx_allowed(void) { return true; }
static inline void tile_amx_start(void) { model_configured = true; }
static inline void tile_amx_finish(void) { model_configured = false; }
