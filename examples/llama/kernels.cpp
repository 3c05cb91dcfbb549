// Every tensor operation of a Llama model, from the kernel library.
//
// Tokens has the whole text so far, and Length counts it up to the last row of the activations. Both stay on the
// device, so that one graph serves every step.
#include "kernels.hpp"

#include <tile/kernels.hpp>
using namespace tile;
using namespace tile::kernels;

namespace {

constexpr Dyn<"M"> many;
constexpr Dyn<"context"> context;
constexpr Dyn<"pages"> pages;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"half_dim"> half_dim;
constexpr Const<"row_bytes"> row_bytes;
constexpr Const<"page"> page;
constexpr Const<"pitch"> pitch;
constexpr Const<"epsilon", float> epsilon;
constexpr Const<"words"> words;
constexpr Const<"groups"> groups;
constexpr Const<"parts"> parts;

using Counter = Tensor<int32_t, 1>;
using Text = Tensor<int32_t, context>;
using Angles = Tensor<float, context, 2, dim / 2>;
using Cache = Tensor<bfloat16, pages, page, kv_heads, dim>;

/// Some heads of each row of the projection, which has those of the queries, the keys and the values.
template <auto count>
using Heads = StridedTensor<bfloat16, Shape<many, count, dim>, Strides<pitch, dim, 1>>;

// The forms of a matrix of `rows` x K.

struct Dense {
  using Codes = Tensor<bfloat16, N, K>;
  using Scales = Tensor<bfloat16, 0>;
  static auto of(const Codes& codes, const Scales& /*none*/) { return codes; }
};

template <auto rows = N>
struct ForTensorCores {
  using Codes = Tensor<uint32_t, ceildiv(K, 128), rows, words>;
  using Scales = Tensor<bfloat16, ceildiv(K, 128), groups, parts, rows>;
  static auto of(const Codes& codes, const Scales& scales) { return mma_packed(codes, scales, K); }
};

template <auto rows = N>
struct ForVectors {
  using Codes = Tensor<uint32_t, ceildiv(rows, 32), words, 32>;
  using Scales = Tensor<half, ceildiv(rows, 32), groups, parts, 32>;
  static auto of(const Codes& codes, const Scales& scales) { return lane_packed(codes, scales, rows, K); }
};

/// The kernels that read weights of one form, for M rows.
template <class Form, auto M>
struct Products {
  using Codes = typename Form::Codes;
  using Scales = typename Form::Scales;
  using Input = Tensor<bfloat16, M, K>;
  using Norm = Tensor<float, K>;
  // Scratch, of which each form uses its own.
  using Normed = Tensor<bfloat16, M, K>;
  using Bytes = Tensor<int8_t, M, K>;
  using Steps = Tensor<float, 2, M, K / 32>;

  static constexpr bool rounds = std::same_as<Form, ForVectors<>>;
  static constexpr bool streams = std::integral<decltype(M)>;

  static void multiply(const auto& x, const auto& w, const auto& y, const Bytes& Q, const Steps& S) {
    if constexpr (rounds) {
      quantize(x, Q, S(0, All, All), S(1, All, All));
      integer_linear(Q, S(0, All, All), S(1, All, All), w, y);
    } else if constexpr (streams) {
      gemv(x, w, y);
    } else {
      linear(x, w, y);
    }
  }

  static void normalize_and_multiply(const Input& X, const Norm& G, const auto& w, const auto& y, const Normed& H,
                                     const Bytes& Q, const Steps& S) {
    if constexpr (rounds || streams) {
      multiply(rms_normalized(X, G, epsilon), w, y, Q, S);
    } else {
      rms_norm(X, G, epsilon, H);
      multiply(H, w, y, Q, S);
    }
  }

  static void project(Input X, Norm G, Codes A, Scales AS, StridedTensor<bfloat16, Shape<M, N>, Strides<pitch, 1>> Y,
                      Normed H, Bytes Q, Steps S) {
    normalize_and_multiply(X, G, Form::of(A, AS), Y, H, Q, S);
  }

  static void gate(Input X, Norm G, Codes A, Scales AS, Codes B, Scales BS, Tensor<bfloat16, M, N> Y, Normed H, Bytes Q,
                   Steps S) {
    const auto gated = with_epilogue(Y, [](Index, Index, Value<float> a, Value<float> b) { return silu(a) * b; });
    normalize_and_multiply(X, G, std::tuple(Form::of(A, AS), Form::of(B, BS)), gated, H, Q, S);
  }

  static void add(Input X, Codes A, Scales AS, Tensor<bfloat16, M, N> Y, Bytes Q, Steps S) {
    multiply(X, Form::of(A, AS), with_epilogue(Y, [&](Index m, Index n, Value<float> sum) { return Y(m, n) + sum; }), Q,
             S);
  }

  static void score(Input X, Norm G, Codes A, Scales AS, Tensor<float, M, N> Y, Normed H, Bytes Q, Steps S) {
    normalize_and_multiply(X, G, Form::of(A, AS), Y, H, Q, S);
  }

  /// Takes in the next M tokens.
  static void embed(Codes A, Scales AS, Text Tokens, Counter Length, Tensor<int32_t, M> Positions,
                    Tensor<int32_t, M> Ids, Input X) {
    for (auto block : Kernel(1, dependent_launch)) {
      const Index start = Length(0);
      for (auto m : Parallel(M)) {
        Positions(m) = start + m;
        Ids(m) = Tokens(start + m);
      }
      Length(0) = start + M;
    }
    embedding(Form::of(A, AS), Ids, X);
  }
};

template <class Form, auto M>
void add_layer_kernels(std::vector<PrimFunc>& all, const std::string& suffix) {
  using Own = Products<Form, M>;
  all.push_back(prim_func("project" + suffix, Own::project, {"X", "G", "A", "AS", "Y", "H", "Q", "S"}));
  all.push_back(prim_func("gate" + suffix, Own::gate, {"X", "G", "A", "AS", "B", "BS", "Y", "H", "Q", "S"}));
  all.push_back(prim_func("add" + suffix, Own::add, {"X", "A", "AS", "Y", "Q", "S"}));
}

template <class Form>
void add_kernels(std::vector<PrimFunc>& all, const std::string& form) {
  add_layer_kernels<Form, many>(all, "_many_" + form);
  add_layer_kernels<Form, 1>(all, "_one_" + form);
  all.push_back(prim_func("score_one_" + form, Products<Form, 1>::score, {"X", "G", "A", "AS", "Y", "H", "Q", "S"}));
  all.push_back(prim_func("embed_" + form, Products<Form, many>::embed,
                          {"A", "AS", "Tokens", "Length", "Positions", "Ids", "X"}));
}

/// Makes a form from one of GGUF's types.
template <class Form, int type>
void repack_gguf(Tensor<uint8_t, many, row_bytes> File, typename Form::Codes A, typename Form::Scales AS) {
  const std::tuple readers{[&] { return gguf_q8_0(File); }, [&] { return gguf_q4_0(File); },
                           [&] { return gguf_q4_k(File); }, [&] { return gguf_q6_k(File); }};
  repack(std::get<type>(readers)(), Form::of(A, AS));
}

template <class Form>
void add_repacking(std::vector<PrimFunc>& all, const std::string& form) {
  all.push_back(prim_func("repack_Q8_0_" + form, repack_gguf<Form, 0>, {"File", "A", "AS"}));
  all.push_back(prim_func("repack_Q4_0_" + form, repack_gguf<Form, 1>, {"File", "A", "AS"}));
  all.push_back(prim_func("repack_Q4_K_" + form, repack_gguf<Form, 2>, {"File", "A", "AS"}));
  all.push_back(prim_func("repack_Q6_K_" + form, repack_gguf<Form, 3>, {"File", "A", "AS"}));
}

/// The cache's pages are in order, so a token's slot is its position.
void rotate(Heads<heads> Q, Heads<kv_heads> NewKeys, Heads<kv_heads> NewValues, Tensor<int32_t, many> Positions,
            Angles Table, Cache Keys, Cache Values) {
  rope_append(Q, NewKeys, NewValues, Positions, Table, Positions, Keys, Values);
}

/// project and rotate for one token, in one launch. Each two sums are a pair that RoPE turns.
template <class Form>
void project_and_rotate(Tensor<bfloat16, 1, K> X, Tensor<float, K> G, typename Form::Codes A, typename Form::Scales AS,
                        Counter Position, Angles Table, Tensor<bfloat16, heads, dim> Queries, Cache Keys,
                        Cache Values) {
  constexpr auto pairs = dim / 2;
  const auto place = [&](Index /*m*/, Index n, Value<float> a, Value<float> b) {
    const Index position = Position(0);
    const Index head = n / pairs;
    const auto put = [&](const auto& target, const std::pair<Value<float>, Value<float>>& pair) {
      target(n % pairs) = pair.first;
      target(n % pairs + pairs) = pair.second;
    };
    // Each head is inside only one of the three, and the other stores are dropped.
    const auto turned = rotated(a, b, Table, position, n % pairs);
    put(Queries(head, All), turned);
    put(Keys(position / page, position % page, head - heads, All), turned);
    put(Values(position / page, position % page, head - heads - kv_heads, All), {a, b});
  };
  gemv(rms_normalized(X, G, epsilon), row_halves(Form::of(A, AS), dim), place);
}

void attend_many(StridedTensor<bfloat16, Shape<1, many, heads, dim>, Strides<many * pitch, pitch, dim, 1>> Q,
                 Cache Keys, Cache Values, Tensor<int32_t, 1, pages> Pages, Counter Length,
                 Tensor<bfloat16, 1, many, heads, dim> O) {
  paged_attention(Q, Keys, Values, Pages, Length, O, {.causal = true, .finite_padding = true});
}

void attend_one(Tensor<bfloat16, 1, heads, dim> Q, Cache Keys, Cache Values, Tensor<int32_t, 1, pages> Pages,
                Counter Length, Tensor<bfloat16, 1, heads, dim> O, DecodeParts<1, heads, dim> Parts,
                DecodeLogSums<1, heads> LogSums) {
  decode_attention(Q, Keys, Values, Pages, Length, O, Parts, LogSums);
}

/// Appends a token to the text.
void draw(Tensor<float, 1, N> Logits, Scalar<float> temperature, Scalar<int64_t> top_k, Scalar<float> top_p,
          Scalar<uint64_t> seed, Counter Length, Counter Next, Text Tokens) {
  sample(Logits, Next, [&](Index) { return Sampling{temperature, top_k, top_p, seed, Length(0)}; });
  for (auto block : Kernel(1, threads(32), dependent_launch)) Tokens(Length(0)) = Next(0);
}

void angles(Tensor<float, half_dim> Frequencies, Tensor<float, context, 2, half_dim> Table) {
  rope_table(Frequencies, Table);
}

}  // namespace

namespace llama {

std::vector<PrimFunc> all_kernels() {
  std::vector<PrimFunc> all{
      prim_func("rotate", rotate, {"Q", "NewKeys", "NewValues", "Positions", "Table", "Keys", "Values"}),
      prim_func("project_and_rotate_dense", project_and_rotate<Dense>,
                {"X", "G", "A", "AS", "Position", "Table", "Queries", "Keys", "Values"}),
      prim_func("project_and_rotate_mma", project_and_rotate<ForTensorCores<>>,
                {"X", "G", "A", "AS", "Position", "Table", "Queries", "Keys", "Values"}),
      prim_func("attend_many", attend_many, {"Q", "Keys", "Values", "Pages", "Length", "O"}),
      prim_func("attend_one", attend_one, {"Q", "Keys", "Values", "Pages", "Length", "O", "Parts", "LogSums"}),
      prim_func("draw", draw, {"Logits", "temperature", "top_k", "top_p", "seed", "Length", "Next", "Tokens"}),
      prim_func("angles", angles, {"Frequencies", "Table"})};
  add_kernels<Dense>(all, "dense");
  add_kernels<ForTensorCores<>>(all, "mma");
  add_kernels<ForVectors<>>(all, "lanes");
  add_repacking<ForTensorCores<many>>(all, "mma");
  add_repacking<ForVectors<many>>(all, "lanes");
  return all;
}

}  // namespace llama
