"""Builds tile's example kernels, and checks and times them in one process with their peers."""

import ctypes
import itertools
import json
import math
import os
import re
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeAlias

import torch

Argument: TypeAlias = torch.Tensor | int | float
Arguments = Sequence[Argument]
Constants = dict[str, int | bool]
Work = Callable[[Arguments], object]

ROTATED_BYTES = 200e6  # four times L2
SAMPLE_SECONDS = 2e-3
PAIRS = 15

TYPE_CODES = {
    torch.int8: 0,
    torch.int32: 0,
    torch.int64: 0,
    torch.uint8: 1,
    torch.uint32: 1,
    torch.float16: 2,
    torch.float32: 2,
    torch.float64: 2,
    torch.bfloat16: 4,
    torch.bool: 6,
    torch.float8_e4m3fn: 10,
    torch.float8_e8m0fnu: 14,
}


class Nibbles(torch.Tensor):
    """Bytes that a kernel takes as twice as many 4-bit elements."""


class Float4s(Nibbles):
    """The same, for float4_e2m1."""

    type_code = 17


class Operand(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("number", ctypes.c_double),
    )


def operands(arguments: Arguments) -> tuple[ctypes.Array[Operand], ctypes.c_size_t]:
    def one(value: Argument) -> Operand:
        if not isinstance(value, torch.Tensor):
            return Operand(ndim=-1, code=2 if isinstance(value, float) else 0, number=value)
        dims = ctypes.c_int64 * value.dim()
        code, bits = TYPE_CODES[value.dtype], 8 * value.element_size()
        shape, strides = list(value.shape), list(value.stride())
        if isinstance(value, Nibbles):
            bits, shape[-1], strides[:-1] = 4, 2 * shape[-1], [2 * stride for stride in strides[:-1]]
        if isinstance(value, Float4s):
            code = Float4s.type_code
        return Operand(value.data_ptr(), value.dim(), code, bits, 1, dims(*shape), dims(*strides))

    return (Operand * len(arguments))(*map(one, arguments)), ctypes.c_size_t(len(arguments))


bridge = ctypes.CDLL(os.environ["TILE_BRIDGE"])
bridge.bridge_build.restype = bridge.bridge_candidates.restype = ctypes.c_void_p
bridge.bridge_text.restype = ctypes.c_char_p
bridge.bridge_is_built.restype = bridge.bridge_run.restype = ctypes.c_bool


class Kernel:
    """One specialisation of an example."""

    def __init__(self, name: str, target: str, constants: Constants | list[Constants], arguments: Arguments) -> None:
        """A list of constants is tile's own autotuner's to choose from."""
        self.constants = constants if isinstance(constants, dict) else {}
        text = json.dumps(constants)
        built = bridge.bridge_build(name.encode(), target.encode(), text.encode(), *operands(arguments))
        self.handle = ctypes.c_void_p(built)
        self.is_built = bool(bridge.bridge_is_built(self.handle))

    def text(self) -> str:
        return str(bridge.bridge_text(self.handle).decode())

    def faults(self) -> str:
        spills = re.search(r" [1-9]\d* bytes spill stores", self.text()) is not None
        return (" SPILLS" if spills else "") + (" SERIALISED" if "serialized" in self.text() else "")

    def __call__(self, arguments: Arguments) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if not bridge.bridge_run(self.handle, *operands(arguments), stream):
            raise RuntimeError(self.text())


def candidates(name: str, target: str, fixed: Constants, arguments: Arguments) -> list[Constants]:
    """What the compiler chooses between for this call, its choice first."""
    found = bridge.bridge_candidates(name.encode(), target.encode(), json.dumps(fixed).encode(), *operands(arguments))
    text = bridge.bridge_text(ctypes.c_void_p(found)).decode()
    if text.startswith("error: "):
        raise RuntimeError(text)
    return [{key: int(value) for key, value in re.findall(r"(\w+)=(-?\d+)", line)} for line in text.split("\n")]


class Timer:
    """Replays a graph that calls `work` on each set of arguments in turn, so that the host's speed plays no part."""

    def __init__(self, work: Work, sets: Sequence[Arguments]) -> None:
        work(sets[0])
        self.graph = torch.cuda.CUDAGraph()
        self.calls = len(sets)
        self.replays = 1
        self.graph.capture_begin()
        for arguments in sets:
            work(arguments)
        self.graph.capture_end()
        self.replays = max(1, round(SAMPLE_SECONDS / self.calls / self.seconds()))

    def seconds(self) -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self.graph.replay()  # hides the latency of the next
        start.record()
        for _ in range(self.replays):
            self.graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / self.calls / self.replays


def paired(own: Timer, peer: Timer, pairs: int) -> tuple[float, float, float]:
    """The median seconds of each, and the median of the peer's over tile's. They take turns to go first."""
    times = []
    for pair in range(pairs):
        first, second = (own, peer) if pair % 2 == 0 else (peer, own)
        taken = {first: first.seconds(), second: second.seconds()}
        times.append((taken[own], taken[peer], taken[peer] / taken[own]))
    mine, theirs, ratio = (statistics.median(column) for column in zip(*times, strict=True))
    return mine, theirs, ratio


def expect_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float = 1 / 64) -> None:
    """Relative to each element's size plus the root mean square of all."""
    exact = torch.float64 if actual.dtype == torch.float64 else torch.float32
    wanted = expected.to(exact)
    excess = (actual.to(exact) - wanted).abs() - tolerance * (wanted.abs() + wanted.square().mean().sqrt())
    if not bool((excess <= 0).all()):
        raise RuntimeError(f"wrong result: {int((~(excess <= 0)).sum())} of {excess.numel()} elements")


def expect_as_exact(
    actual: torch.Tensor, peer: torch.Tensor, part: Callable[[torch.Tensor], torch.Tensor], exact: torch.Tensor
) -> None:
    """For results by batch and head whose rounded terms cancel. On the `part` that is `exact`, the largest error is at
    most twice the peer's, and each head is close to the peer's as a whole."""
    error, peer_error = (float((part(tensor) - exact).abs().max()) for tensor in (actual, peer))
    apart = float(((actual.float() - peer).norm(dim=(2, 3)) / peer.float().norm(dim=(2, 3))).max())
    if not (error <= 2 * peer_error and apart <= 1 / 128):
        raise RuntimeError(f"wrong result: an error of {error:.3g} against {peer_error:.3g}, and {apart:.3g} apart")


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(dtype)


def grid(*groups: Sequence[Constants], **choices: Sequence[int | bool]) -> list[Constants]:
    """Every way to take one of each group, and one value of each choice."""
    factors = [*groups, *([{name: value} for value in values] for name, values in choices.items())]
    return [{k: v for part in parts for k, v in part.items()} for parts in itertools.product(*factors)]


@dataclass
class Case:
    """One row of a table. `peers` are timed in turn; tuning is against the first."""

    label: str
    kernel: str
    make: Callable[[], Arguments]
    check: Callable[[Kernel, Arguments], None]
    peers: dict[str, Work]
    amounts: dict[str, float]  # of work in one call, by the unit of its rate
    constants: Constants = field(default_factory=dict)
    space: Sequence[Constants] = ({},)
    target: str = "cuda -arch=sm_90"
    autotuned: list[Constants] = field(default_factory=list)
    make_for: Callable[[Constants], Arguments] | None = None  # workspaces, whose shapes depend on the constants
    sizes: Constants = field(default_factory=dict)  # the extents by name, for a record of timings

    def start(self, tunes: bool, pool: ThreadPoolExecutor) -> None:
        """Starts building the whole space, or else the kernel as the compiler chooses it."""
        self.first = self.make()
        self.builds = []
        for choice in self.space if tunes else [{}]:
            constants = self.constants | choice
            if self.make_for:
                constants |= candidates(self.kernel, self.target, constants, self.first)[0]
            extra = self.make_for(constants) if self.make_for else []
            self.builds.append((pool.submit(Kernel, self.kernel, self.target, constants, [*self.first, *extra]), extra))

    def rotation(self) -> list[Arguments]:
        """Enough sets of arguments that none is still in the cache when its turn comes again."""
        size = sum(value.nbytes for value in tensors(self.first))
        more = math.ceil(ROTATED_BYTES / size) if size < ROTATED_BYTES else 0
        return [self.first, *(self.make() for _ in range(more))]

    def run(self, verbose: bool) -> dict[str, float]:
        """Gives the best build's ratio to each peer."""
        sets = self.rotation()
        peers = {name: Timer(work, sets) for name, work in self.peers.items()}
        first_peer = next(iter(peers.values()))
        ranked = []
        kernels = [(build.result(), extra) for build, extra in self.builds]
        if self.autotuned:
            torch.cuda.synchronize()
            kernels = [(Kernel(self.kernel, self.target, self.autotuned, self.first), [])]
            print(f"    autotune chose {kernels[0][0].text().splitlines()[0]}")
        for kernel, extra in kernels:
            try:
                if not kernel.is_built:
                    raise RuntimeError(kernel.text())
                self.check(kernel, [*sets[0], *extra])
            except RuntimeError as error:
                print(f"    dropped {kernel.constants}: {str(error)[:200]}")
                continue
            timer = Timer(kernel, [[*arguments, *extra] for arguments in sets])
            ranked.append((paired(timer, first_peer, 4)[2], kernel, timer, extra))
        if not ranked:
            raise RuntimeError("no configuration gives the right result")
        ranked.sort(key=lambda entry: (entry[1].faults(), -entry[0]))
        for ratio, kernel, _, _ in ranked if verbose else []:
            print(f"    {ratio:.3f} {' '.join(f'{k}={v:d}' for k, v in kernel.constants.items())}{kernel.faults()}")
        _, best, timer, _ = ranked[0]
        ratios = {}
        for name, peer in peers.items():
            mine, theirs, ratios[name] = paired(timer, peer, PAIRS)
            rates = ", ".join(f"{n / mine:.0f} {unit} against {n / theirs:.0f}" for unit, n in self.amounts.items())
            print(f"{self.label}: {ratios[name]:.3f} of {name} ({mine * 1e6:.1f} us; {rates}){best.faults()}")
        self.first = []  # sections of many large cases would fill the GPU's memory
        return ratios


def tensors(arguments: Arguments) -> list[torch.Tensor]:
    return [value for value in arguments if isinstance(value, torch.Tensor)]


def writes(
    index: int, reference: Callable[..., torch.Tensor], tolerance: float = 1 / 64
) -> Callable[[Kernel, Arguments], None]:
    """A check that tensor `index` becomes `reference` of the tensors before it."""
    expected: list[torch.Tensor] = []

    def check(kernel: Kernel, arguments: Arguments) -> None:
        given = tensors(arguments)
        if not expected:
            expected.append(reference(*given[:index]))
        given[index].fill_(math.nan)
        kernel(arguments)
        expect_close(given[index], expected[0], tolerance)

    return check


def floats(*shape: int) -> torch.Tensor:
    return torch.empty(shape, device="cuda")
