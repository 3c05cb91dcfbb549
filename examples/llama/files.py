"""Finds a Llama model's sizes and tensors in safetensors or GGUF files."""

import json
import math
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from checkpoint import Checkpoint, Refusal, Stored
from huggingface_hub import parse_local_safetensors_file_metadata
from huggingface_hub.errors import SafetensorsParsingError


def frequencies(dim: int, rope: dict[str, Any]) -> list[float]:
    """`rope` has the keys of transformers' rope_parameters."""
    plain = float(rope["rope_theta"]) ** (-np.arange(0, dim, 2) / dim)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "linear":
        plain /= rope["factor"]
    elif kind == "llama3":
        # Pairs that turn often within the original context stay, the slowest are slowed, and the rest lie between.
        turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        plain *= kept + (1 - kept) / rope["factor"]
    elif kind not in ("default", "none"):
        raise Refusal(f"RoPE's scaling is {kind}, and only linear and llama3 are implemented")
    return [float(one) for one in plain]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise Refusal(f"{path} is cut short or is not JSON: {error}") from error


def read_safetensors(file: Path, names: gguf.TensorNameMap) -> dict[str, Stored]:
    try:
        listed = parse_local_safetensors_file_metadata(file).tensors
    except SafetensorsParsingError as error:
        raise Refusal(f"{file} is cut short or is not safetensors. Download it again") from error
    # The data follow the header, which follows its length.
    with file.open("rb") as stream:
        start = 8 + struct.unpack("<Q", stream.read(8))[0]
    tensors = {}
    for name, info in listed.items():
        first, end = info.data_offsets
        if not name.endswith("rotary_emb.inv_freq"):  # which follows from the configuration
            own = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
            tensors[own] = Stored(info.dtype, tuple(info.shape), end - first, file, start + first)
    return tensors


def read_folder(folder: Path) -> Checkpoint:
    config = read_json(folder / "config.json")
    kind = config.get("model_type")
    if kind not in ("llama", "mistral") or config.get("hidden_act", "silu") != "silu":
        raise Refusal(f"{folder} is a model of type {kind}, and this program runs only Llama's architecture, with SiLU")
    index = folder / "model.safetensors.index.json"
    files = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    layers, heads = int(config["num_hidden_layers"]), int(config["num_attention_heads"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {
        name: tensor for file in sorted(files) for name, tensor in read_safetensors(folder / file, names).items()
    }
    if "output.weight" not in tensors and not config.get("tie_word_embeddings"):
        raise Refusal(f"{folder} lacks the tensor lm_head.weight")
    rope = {"rope_theta": config.get("rope_theta", 10000)} | (
        config.get("rope_parameters") or config.get("rope_scaling") or {}
    )
    generation = folder / "generation_config.json"
    stops = (config | read_json(generation) if generation.exists() else config).get("eos_token_id")
    return Checkpoint(
        folder,
        layers,
        heads,
        int(config.get("num_key_value_heads") or heads),
        float(config.get("rms_norm_eps", 1e-6)),
        frequencies(config.get("head_dim") or config["hidden_size"] // heads, rope),
        tensors,
        config.get("sliding_window") or Checkpoint.longest,
        stops=[] if stops is None else np.ravel(stops).tolist(),
    )


def read_gguf(file: Path) -> Checkpoint:
    try:
        reader = gguf.GGUFReader(file)
    except (ValueError, IndexError) as error:
        raise Refusal(f"{file} is cut short or is not GGUF. Download it again") from error

    def value(key: str, default: Any = None) -> Any:
        return reader.fields[key].contents() if key in reader.fields or default is None else default

    if (kind := value("general.architecture")) != "llama":
        raise Refusal(f"{file} is a model of type {kind}, and this program runs only Llama's architecture")
    heads = value("llama.attention.head_count")
    dim = value("llama.attention.key_length", value("llama.embedding_length") // heads)
    if value("llama.rope.dimension_count", dim) != dim:
        raise Refusal(f"{file} turns only a part of each head by RoPE, which Llama's architecture does not")
    factor = value("llama.rope.scaling.factor", value("llama.rope.scale_linear", 1)) or 1
    scaling = value("llama.rope.scaling.type", "linear")
    rates = frequencies(dim, {"rope_theta": value("llama.rope.freq_base", 10000), "type": scaling, "factor": factor})
    tensors = {}
    for tensor in reader.tensors:
        if tensor.name == "rope_freqs.weight":
            rates = (rates / tensor.data).tolist()
        else:
            shape = tuple(int(extent) for extent in reversed(tensor.shape))
            tensors[tensor.name] = Stored(tensor.tensor_type.name, shape, tensor.n_bytes, file, tensor.data_offset)
    stops = [f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot", "eom")]
    return Checkpoint(
        file,
        value("llama.block_count"),
        heads,
        value("llama.attention.head_count_kv", heads),
        value("llama.attention.layer_norm_rms_epsilon"),
        rates,
        tensors,
        pairs_are_neighbours=True,
        stops=[value(key) for key in stops if key in reader.fields],
    )


def read(path: Path) -> Checkpoint:
    """`path` is a folder with a config.json, a safetensors file in such a folder, or a GGUF file."""
    try:
        if path.is_dir() or path.suffix.lower() == ".safetensors":
            checkpoint = read_folder(path if path.is_dir() else path.parent)
        else:
            checkpoint = read_gguf(path)
        checkpoint.check()
    except KeyError as error:
        raise Refusal(f"{path} does not give the model's {error.args[0]}") from error
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise Refusal(f"the configuration of {path} is not valid: {error}") from error
    except OSError as error:
        raise Refusal(f"cannot read {error.filename or path}: {error.strerror or error}") from error
    return checkpoint
