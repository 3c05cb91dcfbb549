// The gated delta rule, forward. Each head has a state S of key_dim x value_dim, and for each token in turn
//
//   S *= exp(g);   u = beta * (v - k S);   S += k^T u;   o = q S / sqrt(key_dim)
//
// The keys have a length of at most 1, g is not positive, and beta is from 0 to 2. A chunk of tokens is done at once:
// its updates U solve (I + A) U = beta (V - decayed K S), where A says how much each token's update takes from the
// later ones'. That triangular matrix does not depend on the state, so all chunks invert theirs in parallel.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Const<"heads"> heads;
constexpr Const<"key_dim"> key_dim;
constexpr Const<"value_dim"> value_dim;
constexpr Const<"BV"> BV{64};  // columns of the state in one block
constexpr Const<"depth"> depth{2};

constexpr int chunk = 64;
constexpr auto chunks = ceildiv(seq, chunk);

using Keys = Tensor<bfloat16, batch, seq, heads, key_dim>;
using Values = Tensor<bfloat16, batch, seq, heads, value_dim>;
using Gates = Tensor<float, batch, seq, heads>;
using Squares = Workspace<bfloat16, batch, heads, chunks, chunk, chunk>;

/// inverse = (I + A)^-1, for a strictly lower triangular A in `lower`. Each round doubles the size of the diagonal
/// blocks that are done: where two have the inverses X and Y, and B is below the first, the result has -Y B X there.
void invert(const Fragment<float, chunk, chunk>& lower, const Fragment<float, chunk, chunk>& inverse) {
  Shared<half, chunk, chunk> a{"a"};
  Shared<half, chunk, chunk> done{"done"};
  Fragment<float, chunk, chunk> product{"product"};
  Fragment<half, chunk, chunk> below{"below"};
  copy(lower, a);
  for (auto [i, j] : Parallel(chunk, chunk)) inverse(i, j) = select(i == j, 1, select(i / 2 == j / 2, -lower(i, j), 0));
  for (int size = 2; size < chunk; size *= 2) {
    copy(inverse, done);
    gemm(done, a, product, clear_accum);
    for (auto [i, j] : Parallel(chunk, chunk)) below(i, j) = select((i / size ^ j / size) == 1, -product(i, j), 0);
    gemm(below, done, inverse);
  }
}

// `State` holds each head's S before the first token, and gets that after the last.
TILE_KERNEL(gated_delta_rule, Keys Q, Keys K, Values V, Gates G, Gates Beta,
            Tensor<float, batch, heads, key_dim, value_dim> State, Values O, Squares Solvers, Squares Scores,
            Workspace<float, batch, heads, chunks, 2, chunk> Decays) {
  const auto scale = rsqrt(cast<float>(key_dim));
  annotate_candidates(BV, {64, 128});

  for (auto [h, c, b] : Kernel(heads, chunks, batch)) {
    Shared<bfloat16, chunk, key_dim> q{"q"};
    Shared<bfloat16, chunk, key_dim> k{"k"};
    Shared<float, chunk> gate{"gate"};  // the logarithm of the decay since the chunk's start
    Shared<float, chunk> beta{"beta"};
    Fragment<float, chunk, chunk> score{"score"};
    Fragment<float, chunk, chunk> overlap{"overlap"};
    Fragment<float, chunk, chunk> inverse{"inverse"};
    const auto tokens = Slice(c * chunk, chunk);

    copy(Q(b, tokens, h, All), q);
    copy(K(b, tokens, h, All), k);
    copy(Beta(b, tokens, h), beta);
    cumsum<0>(G(b, tokens, h), gate);
    for (auto i : Parallel(chunk)) {
      Decays(b, h, c, 0, i) = fast_exp(gate(i));
      Decays(b, h, c, 1, i) = fast_exp(gate(chunk - 1) - gate(i));
    }
    gemm(q, k, score, transpose_b, clear_accum);
    gemm(k, k, overlap, transpose_b, clear_accum);
    for (auto [i, j] : Parallel(chunk, chunk)) {
      const auto decay = fast_exp(gate(i) - gate(j));
      score(i, j) = select(j <= i, score(i, j) * decay, 0);
      overlap(i, j) = select(j < i, overlap(i, j) * decay * beta(i), 0);
    }
    copy(score, Scores(b, h, c, All, All));
    invert(overlap, inverse);
    for (auto [i, j] : Parallel(chunk, chunk)) Solvers(b, h, c, i, j) = inverse(i, j) * beta(j);
  }

  // All fragments are transposed, with a row for each column of V, so that each feeds the next product from registers.
  for (auto [part, h, b] : Kernel(ceildiv(value_dim, BV), heads, batch, threads(2 * BV))) {
    Shared<bfloat16, chunk, key_dim> q{"q"};
    Shared<bfloat16, chunk, key_dim> k{"k"};
    Shared<bfloat16, chunk, BV> v{"v"};
    Shared<bfloat16, chunk, chunk> solver{"solver"};
    Shared<bfloat16, chunk, chunk> score{"score"};
    Shared<float, 2, chunk> decays{"decays"};  // from the chunk's start to each token, and from there to its end
    Fragment<float, BV, key_dim> state{"state"};
    Fragment<bfloat16, BV, key_dim> rounded{"rounded"};
    Fragment<float, BV, chunk> recalled{"recalled"};
    Fragment<float, BV, chunk> update{"update"};
    Fragment<float, BV, chunk> out{"out"};
    Fragment<bfloat16, BV, chunk> error{"error"};
    Fragment<bfloat16, BV, chunk> written{"written"};
    Fragment<bfloat16, BV, chunk> kept{"kept"};
    const auto columns = Slice(part * BV, BV);

    transpose(State(b, h, All, columns), state);
    for (auto c : Pipelined(chunks, stages(depth))) {
      const auto tokens = Slice(c * chunk, chunk);
      copy(K(b, tokens, h, All), k);
      copy(Q(b, tokens, h, All), q);
      copy(V(b, tokens, h, columns), v);
      copy(Decays(b, h, c, All, All), decays);
      copy(Solvers(b, h, c, All, All), solver);
      copy(Scores(b, h, c, All, All), score);

      copy(state, rounded);
      gemm(rounded, k, recalled, transpose_b, clear_accum);
      gemm(rounded, q, out, transpose_b, clear_accum);
      for (auto [i, j] : Parallel(BV, chunk)) error(i, j) = v(j, i) - recalled(i, j) * decays(0, j);
      gemm(error, solver, update, transpose_b, clear_accum);

      for (auto [i, j] : Parallel(BV, key_dim)) state(i, j) *= decays(0, chunk - 1);
      for (auto [i, j] : Parallel(BV, chunk)) kept(i, j) = update(i, j) * decays(1, j);
      gemm(kept, k, state);

      copy(update, written);
      for (auto [i, j] : Parallel(BV, chunk)) out(i, j) *= decays(0, j);
      gemm(written, score, out, transpose_b);
      for (auto [i, j] : Parallel(BV, chunk)) O(b, c * chunk + j, h, part * BV + i) = out(i, j) * scale;
    }
    transpose(state, State(b, h, All, columns));
  }
}
