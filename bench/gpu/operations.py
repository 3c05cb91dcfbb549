"""Microscaled and three-product gemms, 8-bit attention, sorting, dropout and a recurrence, beside their peers."""

from collections.abc import Iterator

import torch
from harness import Arguments, Case, Constants, Float4s, Kernel, Work, floats, grid, normal, tensors, writes

WORD = 0xFFFFFFFF


def mxfp4_case(m: int, n: int, k: int) -> Case:
    def make() -> Arguments:
        pairs = torch.randint(0, 256, (n, k // 2), device="cuda", dtype=torch.uint8)
        exponents = torch.randint(120, 130, (n, k // 32), device="cuda", dtype=torch.uint8)
        return [normal(m, k), pairs.as_subclass(Float4s), exponents.view(torch.float8_e8m0fnu), normal(m, n)]

    def reference(x: torch.Tensor, pairs: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda")
        plain = pairs.as_subclass(torch.Tensor).int()
        values = torch.cat([sizes, -sizes])[torch.stack([plain & 15, plain >> 4], -1).reshape(n, k)]
        return x.float() @ (values * torch.exp2(scales.view(torch.uint8).float() - 127).repeat_interleave(32, 1)).T

    wide = [normal(n, k), normal(n, k)]

    def peer(arguments: Arguments) -> None:
        x, _, _, y = tensors(arguments)
        wide.reverse()
        torch.mm(x, wide[0].T, out=y)

    peers: dict[str, Work] = {"bf16 cuBLAS": peer}
    return Case(
        f"MXFP4 weights {m} x {n} x {k}",
        "gemm_mxfp4",
        make,
        writes(3, reference),
        peers,
        {"GB/s of weights and scales": n * k * 17 / 32e9},
    )


def microscaled() -> Iterator[Case]:
    return (mxfp4_case(m, 8192, 8192) for m in (1, 16))


def three_products() -> Iterator[Case]:
    size = 4096

    def peer(arguments: Arguments) -> None:
        a, b, c = tensors(arguments)
        torch.mm(a, b.T, out=c)

    tiles: list[Constants] = [{}, {"depth": 4}, {"BK": 64, "depth": 2}, {"BM": 64, "blocks_per_sm": 2}]
    peers: dict[str, Work] = {"exact cuBLAS": peer}
    yield Case(
        f"tf32x3 {size}^3",
        "gemm_tf32x3",
        lambda: [torch.randn(size, size, device="cuda") for _ in range(3)],
        writes(2, lambda a, b: a.double() @ b.double().T, 2**-17),
        peers,
        {"TFLOP/s": 2e-12 * size**3},
        space=tiles,
    )


def float8_attention() -> Iterator[Case]:
    heads, length, dim = 16, 16384, 128
    wide = [*(normal(1, length, heads, dim) for _ in range(4)), floats(1, length, heads)]
    ours = Kernel("attention_forward", "cuda -arch=sm_90", {}, wide)

    def make() -> Arguments:
        given = [normal(heads, length, dim, dtype=torch.float8_e4m3fn) for _ in range(3)]
        return [*given, dim**-0.5, 1.0, normal(heads, length, dim)]

    def check(kernel: Kernel, arguments: Arguments) -> None:
        """Rounding a weight to 3 bits moves it by up to 1/16, and by 1/37 in the root mean square."""
        q, k, v, out = tensors(arguments)[:4]
        out.zero_()
        kernel(arguments)
        meant = torch.nn.functional.scaled_dot_product_attention(*(x.bfloat16()[None] for x in (q, k, v)))[0].float()
        apart = float(((out - meant).norm(dim=(1, 2)) / meant.norm(dim=(1, 2))).max())
        if not apart <= 1 / 16:
            raise RuntimeError(f"wrong result: {apart:.3g} apart")

    tiles: list[Constants] = [{}, {"BN": 192}, {"BN": 224, "depth": 2}, {"BM": 192}, {"BM": 192, "BN": 96}]
    peers: dict[str, Work] = {"tile's bfloat16": lambda _: ours(wide)}
    yield Case(
        f"8-bit attention {heads}, {length}, {dim}",
        "attention_float8",
        make,
        check,
        peers,
        {"TFLOP/s": 4e-12 * heads * length * length * dim},
        space=tiles,
        make_for=lambda _: [normal(heads, dim, length, dtype=torch.float8_e4m3fn)],
    )


def order_case(rows: int, width: int, kept: int) -> Case:
    sorts = kept == width

    def make() -> Arguments:
        return [torch.randn(rows, width, device="cuda"), floats(rows, kept), floats(rows, kept).long()]

    def peer(arguments: Arguments) -> None:
        x, values, places = tensors(arguments)
        if sorts:
            torch.sort(x, out=(values, places))
        else:
            torch.topk(x, kept, out=(values, places))

    def check(kernel: Kernel, arguments: Arguments) -> None:
        x, values, places = tensors(arguments)
        values.zero_()
        places.zero_()
        kernel(arguments)
        meant = torch.sort(x, stable=True, descending=not sorts)
        if not (values.equal(meant.values[:, :kept]) and places.equal(meant.indices[:, :kept])):
            raise RuntimeError("wrong result")

    peers: dict[str, Work] = {"torch.sort" if sorts else "torch.topk": peer}
    label = f"sort {rows} x {width}" if sorts else f"top {kept} of {rows} x {width}"
    space = grid(warps=(4, 8, 16, 32)) if sorts else grid(top_warps=(8, 16, 32))
    amounts = {"M elements/s": 1e-6 * rows * width}
    return Case(label, "sort_rows" if sorts else "top_k_rows", make, check, peers, amounts, space=space)


def sorting() -> Iterator[Case]:
    return (order_case(*shape) for shape in ((1, 128256, 50), (64, 128256, 50), (4096, 4096, 4096)))


def random_words(seed: int, count: int) -> torch.Tensor:
    """Philox4x32-10 of the counters from 0."""
    counters = torch.arange(count // 4, device="cuda")
    words = [counters, *(torch.zeros_like(counters) for _ in range(3))]
    for step in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        keys = seed + step * 0x9E3779B9, step * 0xBB67AE85
        mixed = [second >> 32 ^ words[1] ^ keys[0], second, first >> 32 ^ words[3] ^ keys[1], first]
        words = [word & WORD for word in mixed]
    return torch.stack(words, -1).flatten()


def recurrence_of(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    decays, sums = a.float(), x.float()
    for shift in (1 << power for power in range((a.shape[1] - 1).bit_length())):
        sums[:, shift:] += decays[:, shift:] * sums[:, :-shift]
        decays[:, shift:] = decays[:, shift:] * decays[:, :-shift]
    return sums


def recurrence_case(rows: int, width: int) -> Case:
    def make() -> Arguments:
        return [torch.rand(rows, width, device="cuda").pow(0.1).bfloat16(), normal(rows, width), normal(rows, width)]

    # Half as much again as one tensor, since the kernel reads two and writes one.
    source, target = (normal(rows * width * 3 // 2) for _ in range(2))
    peers: dict[str, Work] = {"a copy": lambda _: target.copy_(source)}
    label, amounts = f"recurrence {rows} x {width}", {"GB/s": 6e-9 * rows * width}
    return Case(label, "recurrence", make, writes(2, recurrence_of), peers, amounts, space=grid(warps=(2, 4, 8, 16)))


def sequences() -> Iterator[Case]:
    count, seed, p = 1 << 27, 1234, 0.25
    peers: dict[str, Work] = {"a copy": lambda arguments: tensors(arguments)[1].copy_(tensors(arguments)[0])}
    yield Case(
        f"dropout {count}",
        "dropout",
        lambda: [seed, p, normal(count), normal(count)],
        writes(1, lambda x: x.float() * (random_words(seed, count) >= int(p * 2**32)) / (1 - p)),
        peers,
        {"GB/s": 4e-9 * count},
        space=grid(span=(1024, 2048, 4096), warps=(4,)),
    )
    yield recurrence_case(32768, 4096)
    yield recurrence_case(2048, 65536)
