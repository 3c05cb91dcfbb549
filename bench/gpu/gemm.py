"""Products, beside cuBLAS, cuBLASLt and Triton."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from harness import ROTATED_BYTES, Arguments, Case, Constants, Kernel, Work, floats, grid, normal, tensors, writes

Shape = tuple[int, int, int]

LARGE = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (4096, 14336, 4096), (4096, 4096, 14336)]
UNEVEN = [(4000, 4040, 4072), (3072, 3072, 3072), (6000, 5120, 2048), (8192, 1280, 8192), (2500, 11008, 4096)]
SHAPES = [(1024,) * 3, *LARGE, *UNEVEN, (128, 8192, 8192), (16, 8192, 8192)]


def name_of(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def cublas(arguments: Arguments) -> None:
    a, b, c = tensors(arguments)[:3]
    torch.mm(a, b.T, out=c)


@triton.jit
def triton_product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
) -> None:
    per_panel = 8 * tl.cdiv(n, bn)
    first = tl.program_id(0) // per_panel * 8
    height = min(tl.cdiv(m, bm) - first, 8)
    rows = (first + tl.program_id(0) % per_panel % height) * bm + tl.arange(0, bm)[:, None]
    columns = tl.program_id(0) % per_panel // height * bn + tl.arange(0, bn)[None, :]
    along = tl.arange(0, 64)
    left = a + rows % m * k + along[None, :]
    right = b + columns % n * k + along[:, None]
    total = tl.zeros((bm, bn), tl.float32)
    for done in range(0, k, 64):
        if k % 64 == 0:
            total = tl.dot(tl.load(left + done), tl.load(right + done), total)
        else:
            inside = along < k - done
            total = tl.dot(tl.load(left + done, inside[None, :], 0), tl.load(right + done, inside[:, None], 0), total)
    tl.store(c + rows * n + columns, total.to(tl.bfloat16), (rows < m) & (columns < n))


def triton_tile(bm: int, bn: int, warps: int) -> Work:
    def work(arguments: Arguments) -> None:
        a, b, c = tensors(arguments)[:3]
        (m, k), n = a.shape, b.shape[0]
        blocks = (triton.cdiv(m, bm) * triton.cdiv(n, bn),)
        triton_product[blocks](a, b, c, m, n, k, bm, bn, num_warps=warps, num_stages=4)

    return work


def product(label: str, kernel: str, shape: tuple[int, ...], **more: Any) -> Case:
    m, n, k = shape
    relu = kernel == "matmul"
    check = writes(2, lambda a, b: (a @ b.T).relu() if relu else a @ b.T)
    peers = {"cuBLAS": cublas} | more.pop("peers", {})
    amounts = {"TFLOP/s": 2e-12 * m * n * k}
    make = lambda: [normal(m, k), normal(n, k), normal(m, n)]  # noqa: E731
    sizes = {"M": m, "N": n, "K": k}
    return Case(f"{label} {name_of(shape)}", kernel, make, check, peers, amounts, sizes=sizes, **more)


def gemm() -> Iterator[Case]:
    return (product("gemm", "gemm_nt", shape) for shape in SHAPES)


def beside_triton() -> Iterator[Case]:
    for shape in SHAPES:
        tiles = [(128, 256, 8), (128, 128, 8)] if shape[0] * shape[1] > 2**21 else [(128, 64, 4), (64, 64, 4)]
        peers = {f"Triton {bm} x {bn}": triton_tile(bm, bn, warps) for bm, bn, warps in tiles}
        yield product("gemm", "gemm_nt", shape, peers=peers)


def variants() -> Iterator[Case]:
    yield product("matmul.cpp", "matmul", (4096,) * 3)
    yield product("matmul.cpp", "matmul", (8192,) * 3)
    yield product("matmul.cpp for sm_80", "matmul", (4096,) * 3, target="cuda -arch=sm_80")
    yield product("gemm for sm_80", "gemm_nt", (4096,) * 3, target="cuda -arch=sm_80")
    explicit = product("explicit schedule", "gemm_scheduled", (4096,) * 3)
    explicit.peers["the automatic one"] = Kernel("gemm_nt", "cuda", {}, explicit.make())
    yield explicit


def warp_mma() -> Iterator[Case]:
    """What later cards run: TMA and a producer around mma.sync. And double, which has no other instruction."""
    off: Constants = {"allow_wgmma": False}
    yield product("matmul.cpp without wgmma", "matmul", (4096,) * 3, constants=off)
    yield product("gemm without wgmma", "gemm_nt", (4096,) * 3, constants=off)
    yield product("gemm without wgmma or clusters", "gemm_nt", (4096,) * 3, constants=off | {"cluster_m": 1})

    def peer(arguments: Arguments) -> None:
        a, b, c = tensors(arguments)
        torch.mm(a, b, out=c)

    for label, target in (("double", "cuda -arch=sm_90"), ("double for sm_80", "cuda -arch=sm_80")):
        make = lambda: [torch.randn(4096, 4096, device="cuda", dtype=torch.float64) for _ in range(3)]  # noqa: E731
        check = writes(2, torch.mm, 1e-12)
        amounts = {"TFLOP/s": 2e-12 * 4096**3}
        yield Case(f"{label} {name_of((4096,) * 3)}", "d_dgemm", make, check, {"cuBLAS": peer}, amounts, target=target)


def float8_case(shape: tuple[int, ...], fast: bool) -> Case:
    m, n, k = shape
    fp8 = torch.float8_e4m3fn

    def peer(arguments: Arguments) -> None:
        a, b, a_scale, b_scale, c = tensors(arguments)
        torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=torch.bfloat16, use_fast_accum=fast, out=c)

    def make() -> Arguments:
        return [
            normal(m, k, dtype=fp8),
            normal(n, k, dtype=fp8),
            floats(1).fill_(0.5),
            floats(1).fill_(0.25),
            normal(m, n),
        ]

    # The tensor cores' own sums lose about one part in 2^14 of the total at each step.
    check = writes(4, lambda a, b, *_: a.bfloat16() @ b.bfloat16().T / 8, 1 / 16 if fast else 1 / 64)
    label = f"fp8, {'fast' if fast else 'accurate'} sums, {name_of(shape)}"
    amounts = {"TFLOP/s": 2e-12 * m * n * k}
    sizes = {"M": m, "N": n, "K": k}
    return Case(label, "gemm_fp8", make, check, {"cuBLASLt": peer}, amounts, {"fast": fast}, sizes=sizes)


def float8() -> Iterator[Case]:
    return (float8_case(shape, False) for shape in LARGE)


def float8_fast() -> Iterator[Case]:
    return (float8_case(shape, True) for shape in LARGE)


@triton.jit
def triton_gate(gate: tl.tensor, up: tl.tensor, result: tl.tensor) -> None:
    place = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    x = tl.load(gate + place).to(tl.float32)
    tl.store(result + place, (x * tl.sigmoid(x) * tl.load(up + place)).to(tl.bfloat16))


def swiglu() -> Iterator[Case]:
    m, n, k = 4096, 14336, 4096
    gate, up = normal(m, n), normal(m, n)

    def peer(arguments: Arguments) -> None:
        x, gate_weights, up_weights, y = tensors(arguments)
        torch.mm(x, gate_weights.T, out=gate)
        torch.mm(x, up_weights.T, out=up)
        triton_gate[(m * n // 2048,)](gate, up, y)

    def make() -> Arguments:
        return [normal(m, k), normal(n, k) / 64, normal(n, k) / 64, normal(m, n)]

    check = writes(3, lambda x, g, u: torch.nn.functional.silu((x @ g.T).float()) * (x @ u.T), 1 / 32)
    peers: dict[str, Work] = {"cuBLAS and an elementwise kernel": peer}
    yield Case(f"SwiGLU {name_of((m, n, k))}", "swiglu", make, check, peers, {"TFLOP/s": 4e-12 * m * n * k})


def int4_case(m: int, n: int, k: int) -> Case:
    groups = k // 128

    def make() -> Arguments:
        words = torch.randint(-(2**31), 2**31, (groups, n, 16), device="cuda", dtype=torch.int32)
        return [normal(m, k), words.view(torch.uint32), normal(groups, n), normal(m, n)]

    def reference(x: torch.Tensor, words: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        at = torch.arange(128, device="cuda")
        steps = (
            words.view(torch.int32)[:, :, at // 32 * 4 + at % 8 // 2] >> (at // 8 % 4 * 4 + at % 2 * 16).int() & 15
        ) - 8
        return x.float() @ (steps * scales.float()[:, :, None]).transpose(0, 1).reshape(n, k).T

    wide = deque(normal(n, k) for _ in range(math.ceil(ROTATED_BYTES / (2 * n * k)) + 1))

    def peer(arguments: Arguments) -> None:
        x, _, _, y = tensors(arguments)
        wide.rotate()
        torch.mm(x, wide[0].T, out=y)

    label = f"4-bit weights {name_of((m, n, k))}"
    peers: dict[str, Work] = {"bf16 cuBLAS": peer}
    amounts, sizes = {"GB/s of 4-bit weights": n * k / 2e9}, {"M": m, "N": n, "groups": groups}
    return Case(label, "gemm_int4", make, writes(3, reference), peers, amounts, sizes=sizes)


def int4() -> Iterator[Case]:
    return (int4_case(m, n, 8192) for n in (8192, 28672) for m in (1, 16))


def grouped() -> Iterator[Case]:
    counts = [2210, 1630, 1290, 1050, 810, 620, 390, 192]
    starts = [sum(counts[:e]) for e in range(len(counts) + 1)]
    slots, k, n = starts[-1], 4096, 14336
    gathered = normal(slots, k)

    def make() -> Arguments:
        order = torch.randperm(slots, device="cuda").int()
        bounds = torch.tensor(starts, device="cuda", dtype=torch.int32)
        return [normal(slots, k), order, bounds, normal(len(counts), n, k), normal(slots, n)]

    def loop(arguments: Arguments) -> None:
        weights, y = tensors(arguments)[3:5]
        for expert, (first, end) in enumerate(zip(starts, starts[1:], strict=False)):
            torch.mm(gathered[first:end], weights[expert].T, out=y[first:end])

    def gather_and_loop(arguments: Arguments) -> None:
        x, order = tensors(arguments)[:2]
        torch.index_select(x, 0, order, out=gathered)
        loop(arguments)

    def reference(*given: torch.Tensor) -> torch.Tensor:
        y = normal(slots, n)
        gather_and_loop([*given, y])
        return y

    peers: dict[str, Work] = {"a gather and a loop of cuBLAS": gather_and_loop, "that loop alone": loop}
    tiles = lambda _: [floats(slots // 128 + len(counts) + 1, 5).int()]  # noqa: E731
    amounts = {"TFLOP/s": 2e-12 * slots * n * k}
    yield Case(
        "grouped GEMM",
        "grouped_gemm",
        make,
        writes(4, reference),
        peers,
        amounts,
        {},
        grid(BN=(224, 256), panel=(12, 18)),
        make_for=tiles,
    )
