"""Checks and times kernels that have no tuning space. A case holds its data only while it runs, and may fail alone."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

import torch
from harness import PAIRS, ROTATED_BYTES, Kernel, Nibbles, Timer, Work, expect_close, paired

DEVICE = "cuda"
TARGET = "cuda -arch=sm_90"
COPY_UNIT = 2**24  # a copy of an odd size is slower
# Integers and 8-bit floats must be exact.
TOLERANCES = {torch.bfloat16: 1 / 64, torch.float16: 1 / 512, torch.float32: 1e-4, torch.float64: 1e-12}

Shape = tuple[int, ...]
Fill = Callable[[Shape], torch.Tensor]


def gaussian(shape: Shape) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE)


@dataclass(frozen=True)
class Parameter:
    dtype: torch.dtype
    shape: Shape
    fill: Fill = gaussian
    role: Literal["read", "written", "updated"] = "read"
    nibbles: bool = False  # the kernel takes each byte as two elements

    def empty(self) -> torch.Tensor:
        return torch.empty(self.shape, dtype=self.dtype, device=DEVICE)

    def make(self) -> torch.Tensor:
        if self.role == "written":  # all ones are a NaN of every float
            return self.empty().view(torch.uint8).fill_(255).view(self.dtype)
        return self.fill(self.shape).to(self.dtype)

    def size(self) -> int:
        return math.prod(self.shape) * int(self.dtype.itemsize)

    def traffic(self) -> int:
        return self.size() * (2 if self.role == "updated" else 1)


def out(parameter: Parameter) -> Parameter:
    return replace(parameter, role="written")


def updated(parameter: Parameter) -> Parameter:
    return replace(parameter, role="updated")


@dataclass
class Draft:
    """`reference` takes what the kernel reads, with narrow floats widened, and gives what it writes, both in order."""

    kernel: str
    parameters: Sequence[Parameter]
    reference: Callable[..., torch.Tensor | Sequence[torch.Tensor]]
    peer: tuple[str, Callable[[], Work]] | None = None  # its name and its maker; by default a copy of the same bytes
    tolerance: float | None = None  # by default, that of each result's type
    shape: Shape = ()  # for the label; by default, the first parameter's

    @property
    def label(self) -> str:
        return f"{self.kernel} {' x '.join(map(str, self.shape or self.parameters[0].shape))}"

    def make(self) -> list[torch.Tensor]:
        return [parameter.make() for parameter in self.parameters]

    def typed(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [x.as_subclass(Nibbles) if p.nibbles else x for p, x in zip(self.parameters, given, strict=True)]

    def build(self) -> Kernel:
        return Kernel(self.kernel, TARGET, {}, self.typed([parameter.empty() for parameter in self.parameters]))

    def check(self, kernel: Kernel, given: Sequence[torch.Tensor]) -> None:
        roles = [(parameter.role, x) for parameter, x in zip(self.parameters, given, strict=True)]
        read = [x for role, x in roles if role != "written"]
        results = self.reference(*(x.float() if x.is_floating_point() and x.element_size() < 4 else x for x in read))
        expected = [results] if isinstance(results, torch.Tensor) else results
        kernel(self.typed(given))
        for actual, wanted in zip((x for role, x in roles if role != "read"), expected, strict=True):
            if actual.shape != wanted.shape:
                raise RuntimeError(f"the result is {actual.shape}, and the reference {wanted.shape}")
            if actual.dtype in TOLERANCES:
                expect_close(actual, wanted, self.tolerance or TOLERANCES[actual.dtype])
            elif wrong := int((actual.float() != wanted.to(actual.dtype).float()).sum()):
                raise RuntimeError(f"wrong result: {wrong} of {actual.numel()} elements")

    def run(self, kernel: Kernel) -> tuple[str, float]:
        """Gives the peer's name, and its time over the kernel's."""
        sets = [self.make() for _ in range(math.ceil(ROTATED_BYTES / sum(p.size() for p in self.parameters)))]
        self.check(kernel, sets[0])
        own = Timer(kernel, [self.typed(given) for given in sets])
        if self.peer:
            name, work = self.peer[0], self.peer[1]()  # `work` owns data that the graph reads
            mine, theirs, ratio = paired(own, Timer(work, sets), PAIRS)
            detail = f" against {theirs * 1e6:.1f}"
        else:
            name, traffic = "a copy", sum(parameter.traffic() for parameter in self.parameters)
            size = max(1, round(traffic / 2 / COPY_UNIT)) * COPY_UNIT
            buffers = [[gaussian((size // 4,)) for _ in range(2)] for _ in range(math.ceil(ROTATED_BYTES / 2 / size))]
            mine, theirs, ratio = paired(own, Timer(lambda pair: torch.Tensor.copy_(*pair), buffers), PAIRS)
            ratio *= traffic / (2 * size)
            detail = f"; {traffic / mine / 1e9:.0f} GB/s against {2 * size / theirs / 1e9:.0f}"
        print(f"{self.label}: {ratio:.3f} of {name} ({mine * 1e6:.1f} us{detail}){kernel.faults()}", flush=True)
        return name, ratio


def summary(ratios: Sequence[float]) -> str:
    mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    return f"geometric mean {mean:.3f}, median {median:.3f}, lowest {min(ratios):.3f}"


def run_drafts(drafts: Sequence[Draft]) -> int:
    """Prints a section, and gives the number of its failures."""
    with ThreadPoolExecutor(8) as pool:  # each build holds one case's memory
        kernels = list(pool.map(Draft.build, drafts))
    torch.cuda.empty_cache()
    ratios = defaultdict(list)
    for draft, kernel in zip(drafts, kernels, strict=True):
        if not kernel.is_built:
            print(f"{draft.label}: refused: {kernel.text()[:400]}", flush=True)
            continue
        try:
            peer, ratio = draft.run(kernel)
            ratios[peer].append(ratio)
        except RuntimeError as error:
            print(f"{draft.label}: failed: {str(error)[:400]}", flush=True)
    for peer, each in ratios.items():
        if len(ratios) > 1 and len(each) > 1:
            print(f"against {peer}: {summary(each)}")
    passed = [ratio for each in ratios.values() for ratio in each]
    failures = len(drafts) - len(passed)
    print(f"{failures} of {len(drafts)} failed" + (f"; the other {len(passed)}: {summary(passed)}" if passed else ""))
    return failures
