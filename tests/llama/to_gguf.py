"""Writes a transformers checkpoint of Llama's architecture as GGUF, with the gguf package's writer and quantisers."""

import json
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Type

# From a tensor's name and its numbers to its type and bytes.
Encoder = Callable[[str, np.ndarray], tuple[Type, np.ndarray]]


def all_as(kind: Type) -> Encoder:
    return lambda _, numbers: (kind, gguf.quantize(numbers, kind))


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, int]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    special = {token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(tokens))]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"])


def write_gguf(folder: Path, file: Path, encode: Encoder, with_tokenizer: bool = False) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    dim = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    if with_tokenizer:
        add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in sorted(safetensors.deserialize((folder / "model.safetensors").read_bytes())):
        own = names.get_name(name, try_suffixes=(".weight",))
        stored = np.frombuffer(tensor["data"], np.uint8).reshape(*tensor["shape"][:-1], -1)
        numbers = gguf.dequantize(stored, Type[tensor["dtype"]])
        if ".attn_q." in own or ".attn_k." in own:  # RoPE's pairs become neighbours
            numbers = numbers.reshape(-1, 2, dim // 2, numbers.shape[1]).swapaxes(1, 2).reshape(numbers.shape)
        kind, data = encode(own, numbers) if numbers.ndim == 2 else (Type.F32, numbers)
        writer.add_tensor(own, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
