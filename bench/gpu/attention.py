"""Attention beside cuDNN and FlexAttention, and decoding beside a copy."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from harness import Arguments, Case, Constants, Kernel, Work, expect_as_exact, floats, grid, normal, tensors, writes
from torch.nn.attention.flex_attention import BlockMask, flex_attention

SHAPES = [(4, 16, 4096, 128), (1, 16, 16384, 128), (4, 32, 4096, 64)]
WIDE = (4, 8, 4096, 256)
FORWARD_TILES: dict[int, list[Constants]] = {
    64: [{"BM": 192, "depth": 3}, {"BM": 192, "BN": 160}],
    128: [{"BN": 128}, {"BN": 176}],
    256: [{"BN": 64}, {"BN": 80}],
}

cudnn_forward = torch.ops.aten._scaled_dot_product_cudnn_attention
cudnn_backward = torch.ops.aten._scaled_dot_product_cudnn_attention_backward


def by_head(arguments: Arguments) -> list[torch.Tensor]:
    return [tensor.transpose(1, 2) for tensor in tensors(arguments)]


def label_of(name: str, shape: tuple[int, ...], causal: bool) -> str:
    return f"{name} {', '.join(map(str, shape))}, {'causal' if causal else 'full'}"


def teraflop(shape: tuple[int, ...], causal: bool) -> float:
    batch, heads, length, dim = shape
    return 4e-12 * batch * heads * length * length * dim / (2 if causal else 1)


def forward_case(kernel: str, shape: tuple[int, ...], causal: bool) -> Case:
    batch, heads, length, dim = shape

    def peer(arguments: Arguments) -> torch.Tensor:
        return cudnn_forward(*by_head(arguments)[:3], None, False, is_causal=causal)[0].transpose(1, 2)

    def make() -> Arguments:
        sequences = [normal(batch, length, heads, dim) for _ in range(4)]
        return sequences if kernel == "attention" else [*sequences, floats(batch, length, heads)]

    space = [{}] if kernel == "attention" else grid(FORWARD_TILES[dim], heads_in_l2=(2, 4, 16))
    check = writes(3, lambda *given: peer(given), 1 / 16)
    label = label_of("attention.cpp" if kernel == "attention" else "attention", shape, causal)
    amounts = {"TFLOP/s": teraflop(shape, causal)}
    sizes = {"batch": batch, "seq": length, "heads": heads, "kv_heads": heads, "dim": dim}
    return Case(label, kernel, make, check, {"cuDNN": peer}, amounts, {"causal": causal}, space, sizes=sizes)


def forward() -> Iterator[Case]:
    return (forward_case("attention_forward", shape, causal) for shape in [*SHAPES, WIDE] for causal in (False, True))


def plain() -> Iterator[Case]:
    return (forward_case("attention", shape, causal) for shape in SHAPES[:2] for causal in (False, True))


def sparse_case(shape: tuple[int, ...], density: float) -> Case:
    """Each block of 128 queries sees its own block of keys, and each other with the probability `density`."""
    batch, heads, length, dim = shape
    blocks = length // 128
    mask = (torch.rand(batch, heads, blocks, blocks, device="cuda") < density) | torch.eye(blocks, device="cuda").bool()
    # The peer gets lists of the blocks ahead of time, as full blocks that need no test of their elements.
    counts, lists = mask.sum(-1).int(), mask.int().argsort(dim=-1, descending=True, stable=True).int()
    listed = BlockMask.from_kv_blocks(torch.zeros_like(counts), torch.zeros_like(lists), counts, lists)
    flex = torch.compile(flex_attention, dynamic=False)

    def peer(arguments: Arguments) -> torch.Tensor:
        return flex(*by_head(arguments)[:3], block_mask=listed).transpose(1, 2)

    def make() -> Arguments:
        q, k, v, out = (normal(batch, length, heads, dim) for _ in range(4))
        return [q, k, v, mask, out]

    label = f"block-sparse attention {', '.join(map(str, shape))}, {density:.0%}"
    amounts = {"TFLOP/s": teraflop(shape, False) * float(mask.float().mean())}
    check = writes(4, lambda *given: peer(given), 1 / 16)
    return Case(label, "sparse_attention", make, check, {"FlexAttention": peer}, amounts)


def sparse() -> Iterator[Case]:
    return (sparse_case((2, 16, 8192, 128), density) for density in (0.1, 0.5))


def backward_case(shape: tuple[int, ...], causal: bool, group: int = 1) -> Case:
    batch, heads, length, dim = shape
    saved = {}

    def make() -> Arguments:
        given = [normal(batch, length, count, dim) for count in (heads, heads // group, heads // group)]
        saved[given[0].data_ptr()] = results = cudnn_forward(*by_head(given), None, True, is_causal=causal)
        log_sums = (results[1].reshape(batch, heads, length) * 1.44269504).transpose(1, 2).contiguous()
        out = results[0].transpose(1, 2).contiguous()
        return [*given, out, normal(*out.shape), log_sums, *map(torch.empty_like, given)]

    def peer(arguments: Arguments) -> list[torch.Tensor]:
        q, k, v, _, d_out = by_head(arguments)[:5]
        out, log_sums, starts_q, starts_k, most_q, most_k, seed, offset, _ = saved[q.data_ptr()]
        rest = (seed, offset, None, starts_q, starts_k, most_q, most_k, 0.0, causal)
        return list(cudnn_backward(d_out, q, k, v, out, log_sums, *rest))

    def check(kernel: Kernel, arguments: Arguments) -> None:
        for gradient in tensors(arguments)[6:9]:
            gradient.zero_()
        kernel(arguments)
        ours, theirs = by_head(arguments)[6:9], peer(arguments)

        def last_group(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[-1, -(tensor.shape[1] * group // heads) :].float()

        q, k, v, _, d_out = map(last_group, by_head(arguments)[:5])
        inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
        mask = torch.full((length, length), -math.inf if causal else 0.0, device="cuda").triu(1)
        exact = torch.autograd.grad((q @ k.mT * dim**-0.5 + mask).softmax(-1) @ v, inputs, d_out)
        for mine, other, wanted in zip(ours, theirs, exact, strict=True):
            expect_as_exact(mine, other, last_group, wanted)

    def workspaces(constants: Constants) -> Arguments:
        return [
            floats(batch, heads, -(-length // constants["BM"]), 2, constants["BM"]),
            floats(batch, heads, length, dim),
        ]

    amounts = {"TFLOP/s": 2.5 * teraflop(shape, causal)}
    space = grid(BM=(64, 128))
    label = label_of("attention backward", shape, causal) + (f", groups of {group}" if group > 1 else "")
    return Case(
        label,
        "attention_backward",
        make,
        check,
        {"cuDNN": peer},
        amounts,
        {"causal": causal},
        space,
        make_for=workspaces,
    )


def backward() -> Iterator[Case]:
    yield from (backward_case(shape, causal) for shape in SHAPES for causal in (False, True))
    yield from (backward_case((4, 32, 4096, 128), causal, 4) for causal in (False, True))


def copy_of(size: int) -> Work:
    """A device copy that moves `size` bytes, half in each direction."""
    # In quarters, since the driver takes a slower way for a larger one in a graph.
    source, target = normal(4, size // 16), normal(4, size // 16)
    return lambda _: [to.copy_(part) for to, part in zip(target, source, strict=True)]


def page_table(batch: int, keys: int, page: int) -> list[torch.Tensor]:
    table = torch.randperm(batch * keys // page, device="cuda").int().reshape(batch, -1)
    return [table, torch.full((batch,), keys, device="cuda", dtype=torch.int32)]


def prefill_case(shape: tuple[int, ...], kv_heads: int, page: int) -> Case:
    """Whole prompts, so that attention_forward does the same work on keys that are not paged."""
    batch, heads, length, dim = shape
    contiguous = {}

    def make() -> Arguments:
        q, out = (normal(batch, length, heads, dim) for _ in range(2))
        caches = [normal(batch * length // page, page, kv_heads, dim) for _ in range(2)]
        table, lengths = page_table(batch, length, page)
        keys = [cache[table].flatten(1, 2) for cache in caches]
        contiguous[q.data_ptr()] = [q, *keys, out, floats(batch, length, heads)]
        return [q, *caches, table, lengths, out]

    def unpaged(arguments: Arguments) -> Arguments:
        return contiguous[tensors(arguments)[0].data_ptr()]

    def cudnn(arguments: Arguments) -> torch.Tensor:
        return cudnn_forward(*by_head(unpaged(arguments))[:3], None, False, is_causal=True)[0].transpose(1, 2)

    plain = Kernel("attention_forward", "cuda -arch=sm_90", {"causal": True}, unpaged(make()))
    peers: dict[str, Work] = {"contiguous keys": lambda arguments: plain(unpaged(arguments)), "cuDNN": cudnn}
    label = label_of("paged prefill", shape, True)
    check = writes(5, lambda *given: cudnn(given), 1 / 16)
    return Case(label, "paged_prefill", make, check, peers, {"TFLOP/s": teraflop(shape, True)})


def prefill() -> Iterator[Case]:
    yield prefill_case((4, 32, 4096, 128), 8, 16)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
    return (q.float() @ k.float().transpose(-1, -2) * scale).softmax(-1) @ v.float()


def decode_case(batch: int, keys: int) -> Case:
    heads, kv_heads, dim, page = 32, 8, 128, 16
    size = 4 * batch * keys * kv_heads * dim

    def make() -> Arguments:
        caches = [normal(batch * keys // page, page, kv_heads, dim) for _ in range(2)]
        return [normal(batch, heads, dim), *caches, *page_table(batch, keys, page), normal(batch, heads, dim)]

    def reference(
        q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, table: torch.Tensor, _: torch.Tensor
    ) -> torch.Tensor:
        k, v = (cache[table].flatten(1, 2).transpose(1, 2) for cache in (k, v))
        return attend(q.reshape(batch, kv_heads, -1, dim), k, v, dim**-0.5).reshape(q.shape)

    def parts(constants: Constants) -> Arguments:
        return [floats(batch, heads, constants["splits"], dim), floats(batch, heads, constants["splits"])]

    label = f"paged decode {batch}, {keys}"
    peers = {"a copy": copy_of(size)}
    sizes = {"batch": batch, "pages": batch * keys // page, "pages_each": keys // page, "page": page}
    sizes |= {"heads": heads, "kv_heads": kv_heads, "dim": dim}
    check = writes(5, reference, 1 / 32)
    return Case(label, "paged_decode", make, check, peers, {"GB/s": size / 1e9}, make_for=parts, sizes=sizes)


def decode() -> Iterator[Case]:
    yield replace(decode_case(32, 8192), make_for=None)


def mla_case(heads: int) -> Case:
    batch, keys, dim, rope, page = 132, 4096, 512, 64, 64
    size = 2 * batch * keys * (dim + rope)
    scale = 192**-0.5

    def make() -> Arguments:
        queries = [normal(batch, heads, dim), normal(batch, heads, rope)]
        cache = normal(batch * keys // page, page, dim + rope)
        return [*queries, cache, *page_table(batch, keys, page), scale, normal(batch, heads, dim)]

    def reference(
        q: torch.Tensor, q_rope: torch.Tensor, cache: torch.Tensor, table: torch.Tensor, _: torch.Tensor
    ) -> torch.Tensor:
        latents = cache[table].flatten(1, 2)
        return attend(torch.cat([q, q_rope], -1), latents, latents[..., :dim], scale)

    def parts(constants: Constants) -> Arguments:
        return [floats(batch, heads, constants["splits"], dim), floats(batch, heads, constants["splits"])]

    amounts = {"TFLOP/s": 2e-12 * batch * heads * keys * (2 * dim + rope), "GB/s": size / 1e9}
    check = writes(5, reference, 1 / 32)
    label = f"MLA decode, {heads} heads"
    return Case(label, "mla_decode", make, check, {"a copy": copy_of(size)}, amounts, {"splits": 1}, make_for=parts)


def mla() -> Iterator[Case]:
    return map(mla_case, (16, 128))
