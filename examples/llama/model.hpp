// A Llama model on one device: its weights, its cache, and the calls that take it through some tokens.
#pragma once

#include <numeric>

#include "weights.hpp"

namespace llama {

struct Sampling {
  float temperature = 0;
  int64_t top_k = 0;
  float top_p = 1;
  uint64_t seed = 0;
};

class Model {
 public:
  /// `context` is the most tokens that a text may have.
  Model(const Checkpoint& checkpoint, const tile::Target& target, int64_t context, const Sampling& sampling)
      : checkpoint_(checkpoint),
        sampling_(sampling),
        engine_(target),
        pages_(tile::ceildiv(context, page)),
        chunk_(std::min<int64_t>(context, target.is_cuda() ? 2048 : 512)) {
    const tile::Dims cache{pages_, page, kv_heads_, dim_};
    for (int number = 0; number < checkpoint.layers; ++number) {
      const std::string layer = fmt::format("blk.{}.", number);
      const auto matrix = [&](const char* name) { return load_.matrix(layer + name + ".weight"); };
      layers_.push_back({load_.vector(layer + "attn_norm.weight"), load_.projections(layer), matrix("attn_output"),
                         load_.vector(layer + "ffn_norm.weight"), matrix("ffn_gate"), matrix("ffn_up"),
                         matrix("ffn_down"), engine_.allocate<tile::bfloat16>(cache),
                         engine_.allocate<tile::bfloat16>(cache)});
    }
    const tile::View frequencies = engine_.kept(checkpoint.frequencies.data(), {checkpoint.dim() / 2});
    angles_call_ = {"angles", tile::Arguments::of(frequencies, angles_)};
  }

  /// Starts a text with the prompt, and draws the token that follows it.
  void prefill(std::vector<int32_t> prompt) {
    const int64_t count = std::ssize(prompt);
    Calls calls;
    if (angles_call_) calls.push_back(*std::exchange(angles_call_, {}));
    for (int64_t first = 0; first < count; first += chunk_) add_layers(calls, std::min(chunk_, count - first), "many");
    add_draw(calls, (count - 1) % chunk_);
    engine_.build(calls);
    prompt.resize(static_cast<size_t>(tokens_.size()));
    tokens_.copy_from(prompt, engine_.stream());
    length_.zero(engine_.stream());
    engine_.run(calls);
  }

  /// Takes in the last token that was drawn, and draws the next. On a GPU that is one graph, and does not wait.
  void decode() {
    if (step_.empty()) {
      add_layers(step_, 1, "one");
      add_draw(step_, 0);
      engine_.build(step_);
      if (engine_.device.is_cuda()) graph_.emplace(engine_.stream(), [&] { engine_.run(step_); });
    }
    graph_ ? graph_->launch(engine_.stream()) : engine_.run(step_);
  }

  /// The prompt, what was drawn, and then zeros.
  std::vector<int32_t> tokens() const { return on_host(tokens_); }
  /// Those of the last draw.
  std::vector<float> logits() const { return on_host(logits_); }

 private:
  struct Layer {
    tile::View attention_norm;
    std::vector<Weights> projections;
    Weights output;
    tile::View mlp_norm;
    Weights gate;
    Weights up;
    Weights down;
    tile::View keys;
    tile::View values;
  };

  static constexpr int64_t page = 32;

  template <class T>
  std::vector<T> on_host(const tile::Array<T>& array) const {
    std::vector<T> values(static_cast<size_t>(array.size()));
    array.copy_to(values, engine_.stream());
    engine_.synchronize();
    return values;
  }

  tile::View in_order(int64_t count) {
    std::vector<int32_t> numbers(static_cast<size_t>(count));
    std::iota(numbers.begin(), numbers.end(), 0);
    return engine_.kept(numbers.data(), {1, count});
  }

  /// The scratch of a product for `count` rows of `width`, without and with a norm.
  tile::Arguments rounded(int64_t count, int64_t width) const {
    return tile::Arguments::of(reshaped(bytes_, {count, width}), reshaped(steps_, {2, count, width / 32}));
  }
  tile::Arguments normed(int64_t count) const {
    return tile::Arguments::of(reshaped(normed_, {count, width_}), rounded(count, width_),
                               tile::set<"epsilon">(checkpoint_.epsilon));
  }

  void add_layers(Calls& calls, int64_t count, const std::string& amount) {
    const auto call = [&](const char* kernel, const Weights& weights, auto&&... arguments) {
      calls.push_back({fmt::format("{}_{}_{}", kernel, amount, weights.form),
                       tile::Arguments::of(arguments..., tile::set<"N">(weights.rows))});
    };
    const tile::View x = reshaped(x_, {count, width_});
    const tile::View positions = reshaped(positions_, {count});
    const tile::View gated = reshaped(gated_, {count, inner_});
    calls.push_back(
        {"embed_" + table_.form, tile::Arguments::of(table_.tensors(), tokens_, length_, positions,
                                                     reshaped(ids_, {count}), x, tile::set<"N">(table_.rows))});
    for (const Layer& layer : layers_) {
      const tile::Arguments to_cache = tile::Arguments::of(layer.keys, layer.values);
      const Weights& joined = layer.projections[0];
      if (amount == "one" && layer.projections.size() == 1 &&
          (joined.form == "dense" || (joined.form == "mma" && dim_ % 32 == 0))) {
        calls.push_back({"project_and_rotate_" + joined.form,
                         tile::Arguments::of(x, layer.attention_norm, joined.tensors(), positions, read_only(angles_),
                                             reshaped(projected_, {heads_, dim_}), to_cache,
                                             tile::set<"epsilon">(checkpoint_.epsilon))});
      } else {
        for (int64_t first = 0; const Weights& part : layer.projections) {
          call("project", part, x, layer.attention_norm, part.tensors(),
               reshaped(projected_, {count, part.rows}, first, {pitch_, 1}), normed(count));
          first += part.rows;
        }
        const auto heads = [&](int64_t first, int64_t number) {
          return reshaped(projected_, {count, number, dim_}, first * dim_, {pitch_, dim_, 1});
        };
        calls.push_back({"rotate", tile::Arguments::of(heads(0, heads_), heads(heads_, kv_heads_),
                                                       heads(heads_ + kv_heads_, kv_heads_), positions,
                                                       read_only(angles_), to_cache)});
      }
      calls.push_back(amount == "one" ? attend_one(layer) : attend_many(layer, count));
      call("add", layer.output, reshaped(attended_, {count, heads_ * dim_}), layer.output.tensors(), x,
           rounded(count, heads_ * dim_));
      call("gate", layer.gate, x, layer.mlp_norm, layer.gate.tensors(), layer.up.tensors(), gated, normed(count));
      call("add", layer.down, gated, layer.down.tensors(), x, rounded(count, inner_));
    }
  }

  Call attend_many(const Layer& layer, int64_t count) {
    const tile::Dims shape{1, count, heads_, dim_};
    const tile::View queries = reshaped(projected_, shape, 0, {count * pitch_, pitch_, dim_, 1});
    return {"attend_many",
            tile::Arguments::of(queries, layer.keys, layer.values, page_table_, length_, reshaped(attended_, shape))};
  }

  Call attend_one(const Layer& layer) {
    const tile::Dims shape{1, heads_, dim_};
    Call call{"attend_one", tile::Arguments::of(reshaped(projected_, shape), layer.keys, layer.values, page_table_,
                                                length_, reshaped(attended_, shape))};
    // A graph cannot allocate the workspaces, so they are made once, in the size that the compiler chooses.
    if (!decode_parts_) {
      const int64_t splits = engine_.chosen(call, "decode_splits");
      decode_parts_ = tile::Arguments::of(engine_.allocate<float>({1, heads_, splits, dim_}),
                                          engine_.allocate<float>({1, heads_, splits}));
    }
    call.arguments.add(*decode_parts_);
    return call;
  }

  /// From that row of the residual stream.
  void add_draw(Calls& calls, int64_t row) {
    const tile::View last = reshaped(x_, {1, width_}, row * width_);
    const auto [temperature, top_k, top_p, seed] = sampling_;
    calls.push_back(
        {"score_one_" + output_.form, tile::Arguments::of(last, norm_, output_.tensors(), logits_, normed(1))});
    calls.push_back(
        {"draw", tile::Arguments::of(logits_, temperature, top_k, top_p, seed, length_, reshaped(ids_, {1}), tokens_)});
  }

  const Checkpoint& checkpoint_;
  Sampling sampling_;
  Engine engine_;
  int64_t pages_;
  int64_t chunk_;  // the most tokens that go through at once
  Loader load_{checkpoint_, engine_};

  Weights table_ = load_.matrix("token_embd.weight");
  Weights output_ = checkpoint_.tensors.contains("output.weight") ? load_.matrix("output.weight") : table_;
  tile::View norm_ = load_.vector("output_norm.weight");
  std::vector<Layer> layers_;

  int64_t heads_ = checkpoint_.heads;
  int64_t kv_heads_ = checkpoint_.kv_heads;
  int64_t dim_ = checkpoint_.dim();
  int64_t pitch_ = (heads_ + 2 * kv_heads_) * dim_;
  int64_t width_ = table_.columns;
  int64_t inner_ = checkpoint_.tensors.at("blk.0.ffn_up.weight").rows;
  int64_t widest_ = std::max({width_, inner_, checkpoint_.heads* checkpoint_.dim()});
  tile::Array<int32_t> tokens_{{pages_ * page}, engine_.device};
  tile::Array<int32_t> length_{{1}, engine_.device};
  tile::Array<float> logits_{{1, output_.rows}, engine_.device};
  tile::View page_table_ = in_order(pages_);
  tile::View angles_ = engine_.allocate<float>({pages_ * page, 2, dim_ / 2});
  tile::View positions_ = engine_.allocate<int32_t>({chunk_});
  tile::View ids_ = engine_.allocate<int32_t>({chunk_});
  tile::View x_ = engine_.allocate<tile::bfloat16>({chunk_, width_});
  tile::View normed_ = engine_.allocate<tile::bfloat16>({chunk_, width_});
  tile::View projected_ = engine_.allocate<tile::bfloat16>({chunk_, pitch_});
  tile::View attended_ = engine_.allocate<tile::bfloat16>({chunk_, heads_, dim_});
  tile::View gated_ = engine_.allocate<tile::bfloat16>({chunk_, inner_});
  tile::View bytes_ = engine_.allocate<int8_t>({chunk_, widest_});
  tile::View steps_ = engine_.allocate<float>({2, chunk_, widest_ / 32});
  std::optional<tile::Arguments> decode_parts_;
  std::optional<Call> angles_call_;  // until it has run
  Calls step_;
  std::optional<tile::CudaGraph> graph_;
};

}  // namespace llama
