"""The examples of bfloat16 and int8 GEMM and of bfloat16 attention through C, beside PyTorch, whose GEMMs are oneDNN's.

  cpu_narrow.py FOLDER [--compiler TILE_COMPILE] [--march SET] [--threads N]

With --compiler it first prints the kernels into FOLDER, so the machine that times them needs only cc and PyTorch.
"""

import argparse
import ctypes
import importlib
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SOURCES = {"gemm_nt": "gemm/gemm.cpp", "gemm_int8": "basics/gemm_int8.cpp", "attention": "attention.cpp"}
# N and K, with the values of M for each.
SHAPES = {1024: [1024], 2048: [2048], 4096: [1, 16, 128, 512]}
HEADS, LENGTH, DIM = 8, 2048, 128
PAIRS = 7

Work = Callable[[], Any]


def print_kernels(compiler: str, march: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kernel, source in SOURCES.items():
        script = folder / f"{kernel}.tile"
        if not script.exists():
            words = ["--kernel", kernel, "--emit", "script:traced", "--output_file", str(script)]
            subprocess.run([compiler, *words, str(EXAMPLES / source)], check=True)
        for size in [DIM] if kernel == "attention" else SHAPES:
            constants = [f"heads={HEADS}", f"dim={size}"] if kernel == "attention" else [f"N={size}", f"K={size}"]
            words = [f"--const={constant}" for constant in constants]
            words += [f"--target=c -march={march}", f"--output_file={folder}/{kernel}.{size}.c"]
            subprocess.run([compiler, *words, "--no-line-directives", str(script)], check=True)


def build(source: Path) -> None:
    options = re.findall(r"^// Build with (.*), and", source.read_text(), re.M)[0].split()
    library = source.with_suffix(".so")
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["cc", *options, "-fopenmp", "-fPIC", "-shared", str(source), "-o", str(library)], check=True)


def seconds_of(work: Work, clock: Callable[[], float]) -> float:
    """The mean of calls that last 10 ms together."""
    start, calls = clock(), 0
    while clock() - start < 0.01:
        work()
        calls += 1
    return (clock() - start) / calls


def call_of(library: Path, tensors: list[Any], extents: list[int]) -> Work:
    """It has been called once."""
    entry = getattr(ctypes.CDLL(str(library.resolve())), library.stem.split(".")[0] + "_kernel")
    arguments = [*(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors), *map(ctypes.c_int64, extents)]
    if (status := entry(*arguments)) != 0:
        raise RuntimeError(f"{library.stem} returned {status}")
    return lambda: entry(*arguments)


def compare(name: str, threads: int, operations: int, sides: list[Work]) -> None:
    # On one thread, time that other processes take does not count.
    clock = time.thread_time if threads == 1 else time.perf_counter
    pairs = []
    for pair in range(PAIRS):
        taken = {side: seconds_of(sides[side], clock) for side in (pair % 2, 1 - pair % 2)}
        pairs.append((taken[0], taken[1]))
    peer, own = (1e-9 * operations / statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(first / second for first, second in pairs)
    best = min(first for first, _ in pairs) / min(second for _, second in pairs)
    rates = f"{own:.0f} G operations/s, PyTorch {peer:.0f}, ratio {ratio:.2f}, of the best times {best:.2f}"
    print(f"{name}, {threads} threads: {rates}", flush=True)


def compare_gemm(torch: Any, library: Path, rows: int, size: int) -> None:
    exact = library.stem.startswith("gemm_int8")
    if exact:
        a, b = (torch.randint(-128, 128, (count, size), dtype=torch.int8) for count in (rows, size))
    else:
        a, b = (torch.randn(count, size).bfloat16() for count in (rows, size))
    ours, theirs = (torch.zeros(rows, size, dtype=torch.int32 if exact else torch.bfloat16) for _ in range(2))
    multiply = torch._int_mm if exact else torch.mm
    sides: list[Work] = [lambda: multiply(a, b.T, out=theirs), call_of(library, [a, b, ours], [rows])]
    torch.testing.assert_close(ours, sides[0](), rtol=0 if exact else 2**-7, atol=0 if exact else 1e-2)
    name = f"{library.stem.split('.')[0]} {rows}x{size}x{size}"
    compare(name, torch.get_num_threads(), 2 * rows * size * size, sides)


def compare_attention(torch: Any, library: Path) -> None:
    tensors = [torch.randn(1, LENGTH, HEADS, DIM).bfloat16() for _ in range(4)]
    by_heads = [tensor.transpose(1, 2).contiguous() for tensor in tensors[:3]]
    fused = torch.nn.functional.scaled_dot_product_attention
    sides: list[Work] = [lambda: fused(*by_heads), call_of(library, tensors, [1, LENGTH])]
    torch.testing.assert_close(tensors[3], sides[0]().transpose(1, 2), rtol=2**-7, atol=2e-3)
    compare(f"attention {HEADS}x{LENGTH}x{DIM}", torch.get_num_threads(), 4 * HEADS * LENGTH * LENGTH * DIM, sides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--compiler")
    parser.add_argument("--march", default="native")
    parser.add_argument("--threads", type=int, nargs="*", default=[1])
    options = parser.parse_args()
    if options.compiler:
        print_kernels(options.compiler, options.march, options.folder)
    with ThreadPoolExecutor() as pool:
        list(pool.map(build, options.folder.glob("*.c")))
    torch = importlib.import_module("torch")
    print(f"PyTorch {torch.__version__}")
    for threads in options.threads:
        torch.set_num_threads(threads)  # the kernels share its OpenMP
        for library in sorted(options.folder.glob("*.so")):
            kernel, size = library.stem.split(".")
            if kernel == "attention":
                compare_attention(torch, library)
            for rows in [] if kernel == "attention" else SHAPES[int(size)]:
                compare_gemm(torch, library, rows, int(size))


if __name__ == "__main__":
    main()
