"""What a call of an operator costs the host, beside a built-in one. Usage: calls.py LIBRARY"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

Operator = Callable[[torch.Tensor, torch.Tensor], object]
PAIRS = 41
CALLS = 500  # fewer than fill a GPU's queue of launches


def seconds_per_call(op: Operator, a: torch.Tensor, b: torch.Tensor) -> float:
    if a.is_cuda:
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        op(a, b)
    return (time.perf_counter() - start) / CALLS


def compare(name: str, ours: Operator, theirs: Operator, a: torch.Tensor, b: torch.Tensor) -> None:
    pairs = [(seconds_per_call(ours, a, b), seconds_per_call(theirs, a, b)) for _ in range(PAIRS)]
    first, second = (statistics.median(times) * 1e6 for times in zip(*pairs, strict=True))
    ratio = statistics.median(mine / other for mine, other in pairs)
    print(f"{a.device.type}, {name}: {first:.2f} us, built-in {second:.2f} us, ratio {ratio:.2f}", flush=True)


def main(library: str) -> None:
    torch.ops.load_library(library)
    timed, aten = torch.ops.timed, torch.ops.aten
    for device in ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]:
        a, b, ones = torch.rand(1024, device=device), torch.rand(1024, device=device), torch.ones(1024, device=device)
        scaled = a.clone()
        timed.mul_in_place(scaled, b)
        torch.testing.assert_close((timed.mul(a, b), scaled), (a * b, a * b), rtol=0, atol=0)
        compare("beside torch.ops.aten.mul", timed.mul.default, aten.mul.Tensor, a, b)
        compare("beside torch.mul", timed.mul.default, torch.mul, a, b)
        compare("in place", timed.mul_in_place.default, aten.mul_.Tensor, a, ones)
        compare("recording a gradient", timed.mul.default, aten.mul.Tensor, a.requires_grad_(), b)


main(*sys.argv[1:])
