"""Tokens a second of examples/llama on a GPU, with random weights. Usage: on_gpu.py PROGRAM [CASE...]

Decoding is set against the time that a copy needs for the weights' bytes, and prefill against PyTorch. The logits of
both are first checked against PyTorch's.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as functional
from checkpoint import Checkpoint, Stored
from program import Program
from torch.nn.attention import SDPBackend, sdpa_kernel

VOCABULARY, HEADS, KV_HEADS, EPSILON = 128256, 32, 8, 1e-5
PAIRS, SHORT_PROMPT, STEPS, LONG_PROMPT = 5, 16, 64, 2048


@dataclass
class Case:
    layers: int
    width: int
    inner: int
    type: str
    prefills: bool = False


CASES = {
    "1B": Case(16, 2048, 8192, "BF16"),
    "8B": Case(32, 4096, 14336, "BF16", prefills=True),
    "8B-Q4_0": Case(32, 4096, 14336, "Q4_0"),
}


def random_weights(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    """As many as the largest matrix has, in a file's bytes and as numbers."""
    count = VOCABULARY * case.width
    if case.type == "BF16":
        numbers = torch.randn(count, dtype=torch.bfloat16, device="cuda") * case.width**-0.5
        return numbers.view(torch.uint8), numbers
    codes = torch.randint(0, 256, (count // 32, 16), dtype=torch.uint8, device="cuda")
    scales = (torch.randn(count // 32, 1, device="cuda") * case.width**-0.5 / 4.6).half()
    numbers = (torch.cat([codes & 15, codes >> 4], 1).half() - 8) * scales
    return torch.cat([scales.view(torch.uint8), codes], 1).flatten(), numbers.flatten().bfloat16()


def checkpoint_of(case: Case, stored: torch.Tensor, file: Path) -> Checkpoint:
    """Every matrix is the start of the same weights, and has memory of its own once it is loaded. Norms are ones."""
    with file.open("wb") as stream:
        stream.write(torch.ones(case.width).numpy().data)
        stream.write(stored.cpu().numpy().data)
    dim = case.width // HEADS
    rates = (500000 ** -(torch.arange(0, dim, 2) / dim)).tolist()
    sizes = {"token_embd.weight": (VOCABULARY, case.width), "blk.0.ffn_up.weight": (case.inner, case.width)}
    known = {name: Stored("", shape, 0, file, 0) for name, shape in sizes.items()}
    model = Checkpoint(file, case.layers, HEADS, KV_HEADS, EPSILON, rates, known)
    for name, shape in model.shapes().items():
        if len(shape) == 1:
            model.tensors[name] = Stored("F32", shape, 4 * case.width, file, 0)
        else:
            size = shape[0] * shape[1] * len(stored) // (VOCABULARY * case.width)
            model.tensors[name] = Stored(case.type, shape, size, file, 4 * case.width)
    return model


class Peer:
    """The model in PyTorch, with one product for the queries, keys and values, and one for the gate and up."""

    def __init__(self, case: Case, numbers: torch.Tensor, model: Checkpoint) -> None:
        def matrix(*heights: int, width: int = case.width) -> torch.Tensor:
            return torch.cat([numbers[: height * width].view(height, width) for height in heights])

        width, self.dim = case.width, case.width // HEADS
        projection = matrix(width, KV_HEADS * self.dim, KV_HEADS * self.dim)
        self.layer = (projection, matrix(width), matrix(case.inner, case.inner), matrix(width, width=case.inner))
        self.layers, self.table = case.layers, numbers.view(VOCABULARY, width)
        self.ones = torch.ones(width, dtype=torch.bfloat16, device="cuda")
        angles = torch.outer(torch.arange(LONG_PROMPT + STEPS), torch.tensor(model.frequencies)).repeat(1, 2).cuda()
        self.cos, self.sin = angles.cos()[:, None], angles.sin()[:, None]

    def logits(self, tokens: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Of the last token."""
        projection, output, gate_up, down = (matrix.to(dtype) for matrix in self.layer)
        cos, sin, ones = self.cos[: len(tokens)].to(dtype), self.sin[: len(tokens)].to(dtype), self.ones.to(dtype)

        def normed(x: torch.Tensor) -> torch.Tensor:
            return functional.rms_norm(x, x.shape[-1:], ones, EPSILON)

        x = self.table[tokens].to(dtype)
        for _ in range(self.layers):
            qk, v = (normed(x) @ projection.T).view(len(x), -1, self.dim).split([HEADS + KV_HEADS, KV_HEADS], 1)
            first, second = qk.chunk(2, -1)
            q, k = torch.addcmul(qk * cos, torch.cat([-second, first], -1), sin).split([HEADS, KV_HEADS], 1)
            by_head = [part.transpose(0, 1)[None] for part in (q, k, v)]
            with sdpa_kernel(SDPBackend.MATH if dtype == torch.float32 else SDPBackend.CUDNN_ATTENTION):
                attended = functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
            x = torch.addmm(x, attended[0].transpose(0, 1).flatten(1), output.T)
            gate, up = (normed(x) @ gate_up.T).chunk(2, -1)
            x = torch.addmm(x, functional.silu(gate) * up, down.T)
        return self.table.to(dtype) @ normed(x[-1])


def check(program: Program, peer: Peer, prompt: list[int], count: int, file: Path) -> None:
    """tile may be twice as far from float as PyTorch's bfloat16 is."""
    text = torch.tensor(prompt + list(program.reply(prompt, count, logits=file))[:-1], device="cuda")
    own = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.float32)[-VOCABULARY:].cuda()
    exact = peer.logits(text, torch.float32)
    error, allowed = (float((one - exact).norm() / exact.norm()) for one in (own, peer.logits(text, torch.bfloat16)))
    print(
        f"  the logits after {len(text)} tokens are {error:.4f} from float's, and PyTorch's {allowed:.4f}", flush=True
    )
    if not error <= 2 * allowed:
        sys.exit("the logits are wrong")


def seconds_of(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def time_decoding(program: Program, model: Checkpoint, prompt: list[int]) -> None:
    weights = sum(tensor.size for name, tensor in model.tensors.items() if name != "token_embd.weight")
    source, target = torch.randn(2, 2**28, device="cuda")
    copies = 32
    pairs = []
    for _ in range(PAIRS):
        bandwidth = copies * 2 * source.nbytes / seconds_of(lambda: [target.copy_(source) for _ in range(copies)])
        times = [time.perf_counter() for _ in program.reply(prompt, STEPS + 1)]
        rate = STEPS / (times[-1] - times[0])
        pairs.append((rate * weights / bandwidth, rate, bandwidth))
    ratio, rate, bandwidth = statistics.median_low(pairs)
    print(f"  decode: {rate:.0f} tokens/s, {ratio:.2f} of a copy's {bandwidth / 1e9:.0f} GB/s", flush=True)


def time_prefill(program: Program, peer: Peer, prompt: list[int]) -> None:
    tokens = torch.tensor(prompt, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        peer.logits(tokens, torch.bfloat16).argmax()
    pairs = []
    for _ in range(2 * PAIRS + 1):
        theirs, own = seconds_of(graph.replay), seconds_of(lambda: list(program.reply(prompt, 1)))
        pairs.append((theirs / own, len(prompt) / own))
    ratio, rate = statistics.median_low(pairs)
    print(f"  prefill of {len(prompt)}: {rate:.0f} tokens/s, {ratio:.2f} of PyTorch", flush=True)


def run(path: Path, case: Case, folder: Path) -> None:
    stored, numbers = random_weights(case)
    model = checkpoint_of(case, stored, folder / "weights")
    long = torch.randint(VOCABULARY, (LONG_PROMPT,)).tolist()
    short = long[:SHORT_PROMPT]
    peer = Peer(case, numbers, model)
    with (
        Program(path, model, "cuda", SHORT_PROMPT + STEPS + 1) as decoder,
        Program(path, model, "cuda", LONG_PROMPT + 1) if case.prefills else decoder as prefiller,
        ThreadPoolExecutor() as pool,
    ):
        built = pool.submit(list, prefiller.reply(long, 1) if case.prefills else ())
        check(decoder, peer, short, 4, folder / "logits")
        built.result()
        time_decoding(decoder, model, short)
        if case.prefills:
            check(prefiller, peer, long, 1, folder / "logits")
            time_prefill(prefiller, peer, long)


if __name__ == "__main__":
    torch.manual_seed(0)
    for chosen in sys.argv[2:] or CASES:
        print(chosen, "on", torch.cuda.get_device_name(), flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            run(Path(sys.argv[1]), CASES[chosen], Path(scratch))
