"""The bfloat16 and int8 GEMM examples through C, beside PyTorch, which calls oneDNN for both.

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
SOURCES = {"gemm_nt": "gemm/gemm.cpp", "gemm_int8": "basics/gemm_int8.cpp"}
# N and K, with the values of M for each.
SHAPES = {1024: [1024], 2048: [2048], 4096: [1, 16, 128, 512]}
TILES = {"default": [], "large": ["BM=512", "BN=256", "BK=64"]}
PAIRS = 7


def print_kernels(compiler: str, march: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kernel, source in SOURCES.items():
        script = folder / f"{kernel}.tile"
        if not script.exists():
            words = ["--kernel", kernel, "--emit", "script:traced", "--output_file", str(script)]
            subprocess.run([compiler, *words, str(EXAMPLES / source)], check=True)
        for size in SHAPES:
            for tiles, constants in TILES.items():
                words = [f"--const={constant}" for constant in (f"N={size}", f"K={size}", *constants)]
                words += [f"--target=c -march={march}", f"--output_file={folder}/{kernel}.{size}.{tiles}.c"]
                subprocess.run([compiler, *words, "--no-line-directives", str(script)], check=True)


def build(source: Path) -> None:
    options = re.findall(r"^// Build with (.*), and", source.read_text(), re.M)[0].split()
    library = source.with_suffix(".so")
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["cc", *options, "-fopenmp", "-fPIC", "-shared", str(source), "-o", str(library)], check=True)


def seconds_of(work: Callable[[], Any], clock: Callable[[], float]) -> float:
    """The mean of calls that last 10 ms together."""
    start, calls = clock(), 0
    while clock() - start < 0.01:
        work()
        calls += 1
    return (clock() - start) / calls


def compare(torch: Any, library: Path, rows: int) -> None:
    kernel, size_text, tiles = library.stem.split(".")
    size = int(size_text)
    if kernel == "gemm_int8":
        a, b = (torch.randint(-128, 128, (count, size), dtype=torch.int8) for count in (rows, size))
        multiply, result = torch._int_mm, torch.int32
    else:
        a, b = (torch.randn(count, size).bfloat16() for count in (rows, size))
        multiply, result = torch.mm, torch.bfloat16
    ours, theirs = (torch.zeros(rows, size, dtype=result) for _ in range(2))
    entry = getattr(ctypes.CDLL(str(library.resolve())), f"{kernel}_kernel")
    arguments = [*(ctypes.c_void_p(tensor.data_ptr()) for tensor in (a, b, ours)), ctypes.c_int64(rows)]
    sides: list[Callable[[], Any]] = [lambda: multiply(a, b.T, out=theirs), lambda: entry(*arguments)]
    sides[0]()
    if (status := sides[1]()) != 0:
        raise RuntimeError(f"{library.stem} returned {status}")
    exact = kernel == "gemm_int8"
    torch.testing.assert_close(ours, theirs, rtol=0 if exact else 2**-7, atol=0 if exact else 1e-2)

    # On one thread, time that other processes take does not count.
    clock = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter
    pairs = []
    for pair in range(PAIRS):
        taken = {side: seconds_of(sides[side], clock) for side in (pair % 2, 1 - pair % 2)}
        pairs.append((taken[0], taken[1]))
    peer, own = (2e-9 * rows * size * size / statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(first / second for first, second in pairs)
    best = min(first for first, _ in pairs) / min(second for _, second in pairs)
    rates = f"{own:.0f} G operations/s, PyTorch {peer:.0f}, ratio {ratio:.2f}, of the best times {best:.2f}"
    print(f"{kernel} {rows}x{size}x{size}, {tiles} tiles, {torch.get_num_threads()} threads: {rates}", flush=True)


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
            for rows in SHAPES[int(library.stem.split(".")[1])]:
                compare(torch, library, rows)


if __name__ == "__main__":
    main()
