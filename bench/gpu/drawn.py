"""Kernels with no constants given, on shapes drawn by seed: beside cuBLAS, and beside their own best candidates."""

import os
import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TextIO

import attention
import gemm
from harness import PAIRS, Case, Constants, Kernel, Timer, candidates, paired

SEED = int(os.environ.get("TILE_BENCH_SEED", "1"))

# The hidden size, the feed-forward size, and the width of Q, K and V together.
MODELS = {
    "GPT-2": (768, 3072, 2304),
    "Qwen2.5-0.5B": (896, 4864, 1152),
    "Llama-3.2-1B": (2048, 8192, 3072),
    "Qwen2.5-1.5B": (1536, 8960, 2048),
    "Gemma-2-2B": (2304, 9216, 4096),
    "Phi-3-mini": (3072, 8192, 9216),
    "Llama-2-7B": (4096, 11008, 12288),
    "Qwen2.5-7B": (3584, 18944, 4608),
    "Llama-3-8B": (4096, 14336, 6144),
    "Llama-2-13B": (5120, 13824, 15360),
    "Qwen2.5-32B": (5120, 27648, 7168),
    "Llama-3-70B": (8192, 28672, 10240),
}


def layer(model: str) -> list[tuple[int, int]]:
    """N and K of its four products."""
    hidden, wide, projected = MODELS[model]
    return [(projected, hidden), (hidden, hidden), (2 * wide, hidden), (hidden, wide)]


def shapes(count: int, purpose: str) -> list[tuple[int, int, int]]:
    """M is from 1 to 8192, uniform in its logarithm."""
    draw = random.Random(f"{purpose} {SEED}")
    return sorted((round(2 ** draw.uniform(0, 13)), *draw.choice(layer(draw.choice([*MODELS])))) for _ in range(count))


def drawn() -> Iterator[Case]:
    return (gemm.product("drawn gemm", "gemm_nt", shape) for shape in shapes(60, "bfloat16"))


def drawn_float8() -> Iterator[Case]:
    return (gemm.float8_case(shape, False) for shape in shapes(30, "float8"))


def int4_layer() -> Iterator[Case]:
    return (gemm.int4_case(m, n, k) for m in (1, 32, 128, 2048) for n, k in layer("Llama-3-8B"))


def chosen_gemm() -> Iterator[Case]:
    return (gemm.product("chosen gemm", "gemm_nt", shape) for shape in shapes(12, "choice"))


def chosen_decode() -> Iterator[Case]:
    sizes = ((batch, keys) for batch in (1, 4, 16, 64, 256) for keys in (512, 4096, 32768))
    return (attention.decode_case(batch, keys) for batch, keys in sizes if batch * keys <= 2**20)


def chosen_narrow() -> Iterator[Case]:
    yield from (gemm.float8_case(shape, False) for shape in shapes(6, "narrow choice"))
    yield from (gemm.int4_case(*shape) for shape in shapes(6, "4-bit choice"))


def chosen_attention() -> Iterator[Case]:
    sizes = ((8, 16, 512, 128), (1, 32, 2048, 128), (2, 12, 1024, 64), (2, 8, 8192, 64), (4, 32, 4096, 64))
    return (attention.forward_case("attention_forward", shape, causal) for shape in sizes for causal in (False, True))


def assignments(values: Constants) -> str:
    return " ".join(f"{name}={value:d}" for name, value in values.items())


def against_best(case: Case, pool: ThreadPoolExecutor, record: TextIO | None) -> float:
    """Times every candidate, and gives the speed of the compiler's choice over that of the best."""
    case.first = case.make()
    sets = case.rotation()
    options = [case.constants | one for one in candidates(case.kernel, case.target, case.constants, case.first)]
    extras = [case.make_for(constants) if case.make_for else [] for constants in options]
    builds = [
        pool.submit(Kernel, case.kernel, case.target, constants, [*case.first, *extra])
        for constants, extra in zip(options, extras, strict=True)
    ]
    timed: list[tuple[float, Timer, Kernel]] = []
    for kernel, extra in [(build.result(), extra) for build, extra in zip(builds, extras, strict=True)]:
        if timed and not kernel.is_built:
            continue
        case.check(kernel, [*case.first, *extra])
        timer = Timer(kernel, [[*arguments, *extra] for arguments in sets])
        timed.append((timer.seconds(), timer, kernel))
    for seconds, _, kernel in timed if record and case.sizes else []:
        print(
            case.kernel,
            f"{seconds * 1e6:.3f}",
            assignments(case.sizes | case.constants),  # what is fixed is part of the call, and no choice
            "|",
            assignments(kernel.constants),
            file=record,
        )
    _, chosen, chosen_kernel = timed[0]
    # One timing flatters some, so the leaders are timed again.
    leaders = sorted(timed, key=lambda entry: entry[0])[:3]
    _, best, best_kernel = min(leaders, key=lambda entry: paired(chosen, entry[1], 4)[2] if entry[1] != chosen else 1)
    mine, _, ratio = paired(chosen, best, PAIRS) if best != chosen else (chosen.seconds(), 0, 1.0)
    print(f"{case.label}: {ratio:.3f} of the best of {len(timed)} ({mine * 1e6:.1f} us)")
    if ratio < 0.95:
        print(f"    chose {chosen_kernel.constants}\n    and not {best_kernel.constants}")
    case.first = []
    return ratio


def run_choices(cases: list[Case], pool: ThreadPoolExecutor, record: TextIO | None) -> int:
    """Gives the number of cases that failed."""
    ratios = []
    for case in cases:
        try:
            ratios.append(against_best(case, pool, record))
        except RuntimeError as error:
            print(f"FAILED {case.label}: {error}")
    if ratios:
        print(f"geometric mean against the best: {statistics.geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}")
    return len(cases) - len(ratios)
