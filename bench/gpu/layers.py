"""The gated delta rule beside flash-linear-attention, and a mixture of experts beside PyTorch's grouped products."""

import importlib.util
import math
from collections.abc import Iterator

import torch
from harness import (
    Arguments,
    Case,
    Constants,
    Kernel,
    Work,
    expect_as_exact,
    expect_close,
    floats,
    grid,
    normal,
    tensors,
)
from torch.nn import functional

CHUNK = 64


def recurrence(*given: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The outputs and the last state of one head, token by token."""
    q, k, v, g, beta, state = (tensor.double().cpu() for tensor in given)
    out = torch.empty_like(v)
    for t in range(len(q)):
        state = state * g[t].exp()
        state += torch.outer(k[t], beta[t] * (v[t] - k[t] @ state))
        out[t] = q[t] @ state
    return (out * q.shape[-1] ** -0.5).to(given[0].device), state.to(given[0].device)


def delta_rule_case(batch: int, length: int, heads: int, dim: int) -> Case:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    def make() -> Arguments:
        q, k = (functional.normalize(normal(batch, length, heads, dim), dim=-1) for _ in range(2))
        g, beta = (normal(batch, length, heads, dtype=torch.float32) for _ in range(2))
        state = normal(batch, heads, dim, dim, dtype=torch.float32) / 8  # about the size that it settles at
        return [q, k, normal(*q.shape), functional.logsigmoid(g) / 16, beta.sigmoid(), state, normal(*q.shape)]

    def peer(arguments: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
        *sequences, state = tensors(arguments)[:6]
        out, last = chunk_gated_delta_rule(*sequences, initial_state=state, output_final_state=True)
        return out, last

    exact: list[torch.Tensor] = []

    def check(kernel: Kernel, arguments: Arguments) -> None:
        *sequences, first, out = tensors(arguments)[:7]
        if not exact:
            exact.extend(recurrence(*(tensor[-1, :, -1] for tensor in sequences), first[-1, -1]))
        state = first.clone()
        kernel([*sequences, state, out.fill_(math.nan), *arguments[7:]])
        peer_out, peer_state = peer(arguments)
        for mine, other, wanted in zip(
            (out.transpose(1, 2), state), (peer_out.transpose(1, 2), peer_state), exact, strict=True
        ):
            expect_as_exact(mine, other, lambda tensor: tensor[-1, -1], wanted)

    def workspaces(_: Constants) -> Arguments:
        chunks = (batch, heads, math.ceil(length / CHUNK))
        return [normal(*chunks, CHUNK, CHUNK), normal(*chunks, CHUNK, CHUNK), floats(*chunks, 2, CHUNK)]

    label = f"gated delta rule {batch}, {heads}, {length}, {dim}"
    amounts = {"GB/s": 8e-9 * batch * length * heads * dim}
    peers: dict[str, Work] = {"flash-linear-attention": peer}
    space = grid(BV=(64, 128), depth=(2, 3))
    return Case(label, "gated_delta_rule", make, check, peers, amounts, {}, space, make_for=workspaces)


def delta_rule() -> Iterator[Case]:
    if importlib.util.find_spec("fla") is None:
        print("skipped: the delta_rule section needs the package fla-core")
        return
    yield delta_rule_case(4, 4096, 32, 128)
    yield delta_rule_case(1, 16384, 16, 128)


def swiglu(both: torch.Tensor) -> torch.Tensor:
    gate, up = both.float().chunk(2, -1)
    return (functional.silu(gate) * up).bfloat16()


def weighted_sum(results: torch.Tensor, places: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (results[places] * weights[..., None]).sum(1).bfloat16()


def mixture_case(tokens: int, experts: int, width: int, inner: int, top: int) -> Case:
    activate, combine = (torch.compile(function, dynamic=False) for function in (swiglu, weighted_sum))
    stacked = {}  # the peer's gate and up weights are side by side, for one product
    kept = {}  # what its products last took

    def make() -> Arguments:
        router, gate, up = (normal(*rows, width) * width**-0.5 for rows in ([experts], *[[experts, inner]] * 2))
        stacked[gate.data_ptr()] = torch.cat([gate, up], 1)
        down = normal(experts, width, inner) * inner**-0.5
        return [normal(tokens, width), router, gate, up, down, normal(tokens, width)]

    def layer(arguments: Arguments) -> torch.Tensor:
        x, router, gate, _, down = tensors(arguments)[:5]
        logits, chosen = torch.mm(x, router.T, out_dtype=torch.float32).topk(top)
        owners, order = chosen.flatten().short().sort()
        numbers = torch.arange(tokens * top, device="cuda")
        places = torch.empty_like(order).scatter_(0, order, numbers).reshape(tokens, top)
        ends = torch.searchsorted(owners, numbers[:experts].short(), right=True, out_int32=True)
        rows = x.index_select(0, order // top)
        hidden = activate(torch._grouped_mm(rows, stacked[gate.data_ptr()].mT, ends))
        kept[x.data_ptr()] = rows, hidden, ends
        return combine(torch._grouped_mm(hidden, down.mT, ends), places, logits.softmax(-1))

    def products(arguments: Arguments) -> None:
        x, _, gate, _, down = tensors(arguments)[:5]
        rows, hidden, ends = kept[x.data_ptr()]
        torch._grouped_mm(rows, stacked[gate.data_ptr()].mT, ends)
        torch._grouped_mm(hidden, down.mT, ends)

    def check(kernel: Kernel, arguments: Arguments) -> None:
        x, router, *_, y = tensors(arguments)[:6]
        y.fill_(math.nan)
        kernel(arguments)
        # Where the last logit chosen and the next are all but equal, either expert is right.
        logits = (x.double() @ router.double().T).topk(top + 1).values
        clear = logits[:, -2] - logits[:, -1] > 1e-4
        expect_close(y[clear], layer(arguments)[clear], 1 / 16)

    def workspaces(constants: Constants) -> Arguments:
        height = constants.get("BM", 128)
        tiles = (tokens * top // height + experts, height)
        routes = [floats(*shape).int() for shape in ([experts], [experts, tokens], [tokens, top, 2])]
        numbering = [floats(experts + 1).int(), floats(tiles[0]).int()]
        return [*routes, floats(tokens, top), *numbering, normal(*tiles, inner), normal(*tiles, width)]

    label = f"mixture of {experts} experts, {tokens} x {width} x {inner}"
    peers: dict[str, Work] = {"PyTorch": layer, "its grouped products alone": products}
    amounts = {"TFLOP/s": 6e-12 * tokens * top * width * inner, "GB/s": 6e-9 * experts * width * inner}
    space = grid(BM=(64, 128))
    return Case(label, "moe_layer", make, check, peers, amounts, {"top": top}, space, make_for=workspaces)


def mixture() -> Iterator[Case]:
    yield mixture_case(8192, 128, 2048, 768, 8)
    yield mixture_case(256, 64, 2048, 1024, 8)
