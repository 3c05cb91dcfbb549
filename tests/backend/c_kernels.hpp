// Kernels that between them take every path of lowering for a CPU.
#pragma once

#include "../testing.hpp"

namespace tile::testing::c_kernels {

inline constexpr Dyn<"M"> M;
inline constexpr Dyn<"N"> N;
inline constexpr Dyn<"K"> K;

struct ProductForm {
  int rows;
  int columns;
  int depth;
  bool transposes_a = false;
  bool transposes_b = false;
  int trips = 2;
};

/// C = max(A * B, -20), where A and B are stored as `form` says.
template <class T, class Sum, ProductForm form>
void product(Tensor<T, Dyn<"A0">{}, Dyn<"A1">{}> A, Tensor<T, Dyn<"B0">{}, Dyn<"B1">{}> B, Tensor<Sum, M, N> C) {
  constexpr bool ta = form.transposes_a;
  constexpr bool tb = form.transposes_b;
  for (auto [bx, by] : Kernel(ceildiv(N, form.columns), ceildiv(M, form.rows))) {
    Shared<T, ta ? form.depth : form.rows, ta ? form.rows : form.depth> a{"a"};
    Shared<T, tb ? form.columns : form.depth, tb ? form.depth : form.columns> b{"b"};
    Fragment<Sum, form.rows, form.columns> acc{"acc"};
    clear(acc);
    for (auto k : Pipelined(form.trips)) {
      const auto row = by * form.rows;
      const auto column = bx * form.columns;
      ta ? copy(A(k * form.depth, row), a) : copy(A(row, k * form.depth), a);
      tb ? copy(B(column, k * form.depth), b) : copy(B(k * form.depth, column), b);
      if constexpr (ta && tb) gemm(a, b, acc, transpose_a, transpose_b);
      if constexpr (ta && !tb) gemm(a, b, acc, transpose_a);
      if constexpr (!ta && tb) gemm(a, b, acc, transpose_b);
      if constexpr (!ta && !tb) gemm(a, b, acc);
    }
    for (auto [i, j] : Parallel(form.rows, form.columns)) acc(i, j) = max(acc(i, j), -20);
    copy(acc, C(by * form.rows, bx * form.columns));
  }
}

/// Three gemms whose neighbours look as if the gemm could take them over, but must stay where they are.
inline void products_with_hazards(Tensor<float, 24, 24> A, Tensor<float, 24, 24> B, Tensor<float, 24, 24> C,
                                  Scalar<int> trips) {
  for (auto block : Kernel(1)) {
    Shared<float, 24, 24> a;
    Shared<float, 24, 24> b;
    Shared<float, 24, 24> c;
    Shared<float, 24, 24> d;
    Shared<float, 24, 24> e;
    Fragment<float, 24, 24> first;
    Fragment<float, 24, 24> second;
    Fragment<float, 24, 24> third;
    copy(A, a);
    copy(B, b);
    for (auto [i, j] : Parallel(24, 24)) A(i, j) = b(j, i);  // after a was copied
    gemm(a, b, first, clear_accum);
    for (auto [i, j] : Parallel(24, 24)) C(i, j) = first(j, i);  // needs other strips

    clear(second);
    for (auto k : Serial(trips)) {  // may never run
      copy(A, c);
      gemm(c, b, second);
    }
    for (auto [i, j] : Parallel(24, 24)) C(i, j) += second(i, j);

    copy(C, d);
    copy(B, e);
    gemm(e, d, third, clear_accum);
    copy(third, B);  // which later strips would still read
  }
}

/// A loop of shallow gemms. Only with `Plain` do its trips read consecutive parts.
enum class Trips : uint8_t { Plain, Skipping, Scaled, Repeating };

template <Trips trips>
void shallow_products(Tensor<float, 32, 80> A, Tensor<float, 80, 32> B, Tensor<float, 32, 32> C) {
  for (auto block : Kernel(1)) {
    Shared<float, 32, 8> a;
    Shared<float, 8, 32> b;
    Fragment<float, 32, 32> acc;
    clear(acc);
    for (auto k : Serial(5)) {
      copy(A(0, k * (trips == Trips::Skipping ? 16 : 8)), a);
      for (auto [i, j] : Parallel(8, 32)) {
        if constexpr (trips == Trips::Scaled) b(i, j) = B(k * 8 + i, j) * B(k, j);
        if constexpr (trips != Trips::Scaled) b(i, j) = B(k * (trips == Trips::Repeating ? 0 : 8) + i, j);
      }
      gemm(a, b, acc);
    }
    copy(acc, C);
  }
}

/// C = A * (W * scales)^T, with 4-bit weights.
template <class Nibble>
void quantized_product(Tensor<half, 20, 64> A, Tensor<uint8_t, 24, 32> W, Tensor<half, 24, 2> scales,
                       Tensor<float, 20, 24> C) {
  for (auto block : Kernel(1)) {
    Shared<half, 20, 32> a;
    Shared<Nibble, 24, 32> weights;
    Shared<half, 24, 32> b{"widened"};
    Fragment<float, 20, 24> acc;
    clear(acc);
    for (auto k : Pipelined(2)) {
      copy(A(0, k * 32), a);
      copy(view<Nibble>(W)(0, k * 32), weights);
      for (auto [i, j] : Parallel(24, 32)) b(i, j) = cast<half>(weights(i, j)) * scales(i, k);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, C);
  }
}

/// Conversions of integers through types that hold all of them, or only some.
inline void conversion_chains(Tensor<int32_t, N> in, Tensor<float, 6, N> out) {
  for (auto block : Kernel(1)) {
    for (auto j : Parallel(N)) {
      out(0, j) = cast<half>(cast<int8_t>((in(j)&15) - 8));
      out(1, j) = cast<int8_t>(in(j)&255);
      out(2, j) = cast<uint8_t>((in(j)&15) - 8);
      out(3, j) = cast<half>(in(j)&4095);
      out(4, j) = cast<bfloat16>(cast<int16_t>(in(j)&511));
      out(5, j) = cast<float8_e4m3>(in(j)&31);
    }
  }
}

/// Loops that start before their tensors and end after them, with branches, windows, gathers and neighbours.
template <class T>
void edges(Tensor<T, M, N> X, Tensor<int32_t, N> ids, Tensor<T, M, N> Y, Tensor<float, M, N> Z,
           Tensor<bool, M, N> flags, Scalar<int64_t> limit) {
  for (auto row : Kernel(M + 1)) {
    for (auto j : Parallel(N + 45)) Y(row, j - 19) = X(row - 1, j - 22) + X(row, j - 3);
    for (auto j : Parallel(N)) {
      Var<float> sum = cast<float>(X(row, N - 1 - j)) + cast<float>(X(row, j / 2)) + cast<float>(X(row, 2 * j));
      for (auto k : Serial(3))
        If(
            X(row, j + k) > 0, [&] { sum = sum * 2; }, [&] { sum = sum + cast<float>(j % 5); });
      const auto gathered = select(j <= limit && ids(j) != 0, cast<float>(X(row, 40 / ids(j))), -1.0F);
      Z(row, j) = sum + gathered;
      If(!flags(row, j) || j == 7, [&] { flags(row, j) = sum < 3; });
    }
    Fragment<T, 37> part;
    copy(window<1>(X, 5, row * 9)(row, Slice(-2, 37)), part, pad(3));
    for (auto j : Parallel(37)) Z(row, j) += cast<float>(part(j)) * select(j > 0, cast<float>(part(j - 1)), 2.0F);
  }
}

template <class T>
void integers(Tensor<T, N> a, Tensor<T, N> b, Tensor<T, 8, N> out) {
  for (auto block : Kernel(1)) {
    for (auto j : Parallel(N)) {
      out(0, j) = a(j) * b(j) - abs(a(j)) + min(a(j), b(j));
      out(1, j) = floordiv(a(j), 3) + floormod(a(j), 3) * 8;
      out(2, j) = floordiv(a(j), 4) + floormod(a(j), 4) * 8;
      out(3, j) = a(j) / 5 + a(j) % 5 * 8;
      out(4, j) = (a(j) >> (b(j) & 3)) ^ (~a(j) | max(a(j), b(j)));
      out(5, j) = select(b(j) != 0, a(j) / b(j), -a(j));
      out(6, j) = cast<T>(a(j) <= b(j)) + cast<T>(cast<bool>(a(j))) + cast<T>(j);
      out(7, j) = cast<T>(floor(cast<float>(a(j) & 31) / 4) + ceil(sqrt(cast<double>(b(j) & 15))));
    }
  }
}

template <class T, class Sum>
void reductions(Tensor<T, 5, 300> X, Tensor<Sum, 3, 5> rows, Tensor<Sum, 2, 300> columns) {
  for (auto block : Kernel(1)) {
    Fragment<T, 5, 300> x;
    Fragment<Sum, 5> sums;
    Fragment<Sum, 5> peaks;
    copy(X, x);
    reduce_max<1>(x, peaks);
    for (auto [i, j] : Parallel(5, 300)) x(i, j) = x(i, j) - peaks(i);
    fill(sums, 7);
    reduce_sum<1>(x, sums, accumulate);
    copy(sums, rows(0, All));
    copy(peaks, rows(1, All));
    reduce_min<1>(x(All, Slice(3, 11)), rows(2, All));
    reduce_sum<0>(x, columns(0, All));
    reduce_min<0>(x, columns(1, All));
  }
}

/// The bits of every narrow float widened, and of floats narrowed.
inline void conversions(Tensor<uint32_t, N> in, Tensor<uint32_t, 8, N> out) {
  for (auto block : Kernel(1)) {
    for (auto j : Parallel(N)) {
      const auto both_ways = [&]<class T, class Word>(int row, T, Word) {
        out(row, j) = bit_cast<uint32_t>(cast<float>(bit_cast<T>(cast<Word>(in(j) >> 16U))));
        out(row + 1, j) = bit_cast<Word>(cast<T>(bit_cast<float>(in(j))));
      };
      both_ways(0, half(), uint16_t());
      both_ways(2, bfloat16(), uint16_t());
      both_ways(4, float8_e4m3(), uint8_t());
      both_ways(6, float8_e5m2(), uint8_t());
    }
  }
}

inline void math(Tensor<float, N> x, Tensor<float, 7, N> y) {
  for (auto block : Kernel(ceildiv(N, 4096))) {
    for (auto i : Parallel(4096)) {
      const auto j = block * 4096 + i;
      y(0, j) = exp(x(j));
      y(1, j) = exp2(x(j));
      y(2, j) = log(x(j));
      y(3, j) = log2(x(j));
      y(4, j) = tanh(x(j));
      y(5, j) = erf(x(j));
      y(6, j) = rsqrt(x(j));
    }
  }
}

/// What those rows should hold.
inline double exact_math(int64_t row, double x) {
  using Function = double (*)(double);
  constexpr Function functions[] = {std::exp, std::exp2, std::log, std::log2, std::tanh, std::erf};
  return row < 6 ? functions[row](x) : 1 / std::sqrt(x);
}

}  // namespace tile::testing::c_kernels
