"""Random weights in each quantised format, and what gguf or auto-round decodes them to, for weights_test.cpp."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from auto_round.export.export_to_awq.utils import dequantize_gemm
from auto_round_extension.torch.qlinear_torch import QuantLinear as GptqV2
from auto_round_extension.torch.qlinear_torch_zp import QuantLinear as GptqV1
from gguf import GGMLQuantizationType as Type

ROWS, DEPTH, GROUP = 32, 512, 128
# Where a block's halves are.
HALVES = {Type.Q8_0: [0], Type.Q4_0: [0], Type.Q4_K: [0, 2], Type.Q6_K: [208], Type.MXFP4: []}


def random_blocks(kind: Type, rows: int, depth: int, scale: float, random: np.random.Generator) -> np.ndarray:
    """Any bytes, but for halves around `scale`."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (rows, depth // weights, size), np.uint8)
    for start in HALVES[kind]:
        halves = random.normal(0, scale, (rows, depth // weights, 1)).astype(np.float16)
        blocks[..., start : start + 2] = halves.view(np.uint8)
    return blocks.reshape(rows, -1)


def write_samples(folder: Path) -> None:
    random = np.random.default_rng(0)
    for kind in (Type.Q8_0, Type.Q4_0, Type.Q4_K, Type.Q6_K):
        blocks = random_blocks(kind, ROWS, DEPTH, 0.01, random)
        blocks.tofile(folder / kind.name)
        gguf.dequantize(blocks, kind).tofile(folder / f"{kind.name}.decoded")

    # GGUF keeps MXFP4's scale with its block, and the block's low nibbles before its high ones.
    blocks = random_blocks(Type.MXFP4, ROWS, DEPTH, 0, random).reshape(ROWS, -1, 17)
    blocks[..., 0] = blocks[..., 0] // 2 + 64
    nibbles = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1)
    (nibbles[..., ::2] | nibbles[..., 1::2] << 4).tofile(folder / "MXFP4.elements")
    blocks[..., 0].tofile(folder / "MXFP4.scales")
    gguf.dequantize(blocks.reshape(ROWS, -1), Type.MXFP4).tofile(folder / "MXFP4.decoded")

    tensors = {
        "qweight": random.integers(-(2**31), 2**31, (DEPTH // 8, ROWS), np.int32),
        "qzeros": random.integers(-(2**31), 2**31, (DEPTH // GROUP, ROWS // 8), np.int32),
        "scales": random.normal(0, 0.01, (DEPTH // GROUP, ROWS)).astype(np.float16),
        "g_idx": random.permutation(np.arange(DEPTH, dtype=np.int32) // GROUP),
    }
    for name, tensor in tensors.items():
        tensor.tofile(folder / name)
    qweight, qzeros, scales, g_idx = (torch.from_numpy(tensor) for tensor in tensors.values())
    dequantize_gemm(qweight.view(DEPTH, -1), qzeros, scales.float(), 4, GROUP).T.numpy().tofile(folder / "AWQ.decoded")

    def decoded(layer_type: Any, **more: torch.Tensor) -> np.ndarray:
        layer = layer_type(4, GROUP, DEPTH, ROWS, False)
        for name, tensor in {"qweight": qweight, "qzeros": qzeros, "scales": scales.float(), **more}.items():
            setattr(layer, name, tensor)
        return np.asarray(layer(torch.eye(DEPTH)).T)

    np.stack([decoded(GptqV1), decoded(GptqV2), decoded(GptqV1, g_idx=g_idx)]).tofile(folder / "GPTQ.decoded")
