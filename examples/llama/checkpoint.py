"""A Llama model's sizes and where its tensors are, as the C++ program is told them."""

import math
from dataclasses import dataclass, field
from pathlib import Path

FLOATS = ("BF16", "F16", "F32")
TYPES = (*FLOATS, "Q8_0", "Q4_0", "Q4_K", "Q6_K")


class Refusal(Exception):
    """What is wrong with the user's input, in one line."""


def quoted(path: Path | str) -> str:
    """For std::quoted."""
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


@dataclass
class Stored:
    type: str
    shape: tuple[int, ...]
    size: int  # in bytes
    file: Path
    offset: int


@dataclass
class Checkpoint:
    path: Path
    layers: int
    heads: int
    kv_heads: int
    epsilon: float
    frequencies: list[float]  # of RoPE's pairs
    tensors: dict[str, Stored]  # by GGUF's names
    longest: int = 2**30  # the most tokens that it attends to as this program does
    pairs_are_neighbours: bool = False
    stops: list[int] = field(default_factory=list)

    def check(self) -> None:
        """Every tensor must be one that the program uses, so that none is silently left out."""
        shapes = self.shapes()
        for name in sorted(shapes.keys() - self.tensors.keys() - {"output.weight"}):
            raise Refusal(f"{self.path} lacks the tensor {name}")
        for name, tensor in self.tensors.items():
            if name not in shapes:
                raise Refusal(f"{self.path} has the tensor {name}, which a plain Llama model has not")
            if tensor.shape != shapes[name]:
                raise Refusal(f"{self.path}: {name} is {tensor.shape}, but the model's sizes make it {shapes[name]}")
            if tensor.type not in (TYPES if len(tensor.shape) == 2 else FLOATS):
                raise Refusal(f"{self.path}: {name} is of type {tensor.type}, and only {', '.join(TYPES)} are read")
            if tensor.offset + tensor.size > tensor.file.stat().st_size:
                raise Refusal(f"{tensor.file} is cut short: it ends inside {name}. Download it again")
            if ".ffn_gate." in name and tensor.type != self.tensors[name.replace("_gate", "_up")].type:
                raise Refusal(f"{self.path}: {name} must have the type of its layer's ffn_up")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        def shape_of(name: str) -> tuple[int, ...]:
            return self.tensors[name].shape if name in self.tensors else (0, 0)

        table = shape_of("token_embd.weight")
        width, inner, dim = table[-1], shape_of("blk.0.ffn_up.weight")[0], 2 * len(self.frequencies)
        layer = {
            "attn_norm": (width,),
            "attn_q": (self.heads * dim, width),
            "attn_k": (self.kv_heads * dim, width),
            "attn_v": (self.kv_heads * dim, width),
            "attn_output": (width, self.heads * dim),
            "ffn_norm": (width,),
            "ffn_gate": (inner, width),
            "ffn_up": (inner, width),
            "ffn_down": (width, inner),
        }
        shapes = {f"blk.{number}.{name}": shape for number in range(self.layers) for name, shape in layer.items()}
        shapes |= {"token_embd": table, "output": table, "output_norm": (width,)}
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def description(self) -> str:
        """As checkpoint.hpp reads it."""
        lines = [
            f"{self.layers} {self.heads} {self.kv_heads} {self.epsilon} {int(self.pairs_are_neighbours)}",
            " ".join(map(str, [len(self.frequencies), *self.frequencies])),
            str(len(self.tensors)),
        ]
        for name, tensor in self.tensors.items():
            rows = math.prod(tensor.shape[:-1])
            place = f"{quoted(tensor.file)} {tensor.offset}"
            lines.append(f"{name} {tensor.type} {rows} {tensor.shape[-1]} {tensor.size // rows} {place}")
        return "\n".join(lines) + "\n"
