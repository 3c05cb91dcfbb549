"""The library's attention with a score or a mask of the user's, beside FlexAttention. All of it is causal."""

from collections.abc import Callable, Iterator
from functools import cache

import torch
from attention import by_head, label_of, teraflop
from harness import Arguments, Case, Kernel, normal, writes
from torch._inductor.lowering import make_pointwise, register_lowering
from torch._inductor.virtualized import ops
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

SHAPE = (4, 16, 4096, 128)
CAP = 50
Modifier = Callable[..., torch.Tensor]


@cache
def approximate_tanh() -> Modifier:
    """The instruction behind tile's fast_tanh, so that both sides compute the same."""

    @torch.library.custom_op("bench::fast_tanh", mutates_args=())
    def fast_tanh(x: torch.Tensor) -> torch.Tensor:
        return x.tanh()

    fast_tanh.register_fake(lambda x: torch.empty_like(x))
    fast_tanh.register_vmap(lambda _, axes, x: (fast_tanh(x), axes[0]))
    lowered = make_pointwise(lambda x: ops.inline_asm_elementwise(x, asm="tanh.approx.f32 $0, $1;"))
    register_lowering(torch.ops.bench.fast_tanh)(lowered)
    return torch.ops.bench.fast_tanh


def case_of(name: str, kernel: str, score: Modifier | None, ids: torch.Tensor | None = None) -> Case:
    """Both sides get the lists of the mask's blocks ahead of time."""
    batch, heads, length, dim = SHAPE

    def mask(b: torch.Tensor, _: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return key <= query if ids is None else (key <= query) & (ids[b, query] == ids[b, key])

    blocks = create_block_mask(mask, None if ids is None else batch, None, length, length)
    flex = torch.compile(flex_attention, dynamic=False)
    work = teraflop(SHAPE, True)
    extra = []
    if ids is not None:
        lines = length // 128
        extra = [ids, torch.empty(batch, 1, 2, lines, lines + 1, device="cuda", dtype=torch.int32)]
        Kernel("list_documents", "cuda -arch=sm_90", {}, extra)(extra)
        work *= float((ids[:, :, None] == ids[:, None, :]).float().mean())

    def peer(arguments: Arguments) -> torch.Tensor:
        return flex(*by_head(arguments[:3]), score_mod=score, block_mask=blocks).transpose(1, 2)

    def make() -> Arguments:
        return [*(normal(batch, length, heads, dim) for _ in range(4)), *extra]

    check = writes(3, lambda *given: peer(given), 1 / 16)
    return Case(label_of(name, SHAPE, True), kernel, make, check, {"FlexAttention": peer}, {"TFLOP/s": work})


def soft_capped() -> Case:
    return case_of("soft-capping", "soft_capped", lambda score, b, h, q, k: CAP * torch.tanh(score / CAP))


def soft_capped_fast() -> Case:
    tanh = approximate_tanh()
    return case_of("soft-capping by fast_tanh", "soft_capped_fast", lambda score, b, h, q, k: CAP * tanh(score / CAP))


def alibi() -> Case:
    heads = SHAPE[1]
    return case_of("ALiBi", "alibi", lambda score, b, h, q, k: score - torch.exp2(-8 * (h + 1) / heads) * (q - k))


def documents() -> Case:
    """Each sequence is cut in three random places."""
    batch, _, length, _ = SHAPE
    cuts = torch.randint(length, (batch, 1, 3), device="cuda")
    ids = (torch.arange(length, device="cuda")[:, None] >= cuts).sum(-1).int()
    return case_of("document mask", "documents", None, ids)


def flex() -> Iterator[Case]:
    return (make() for make in (soft_capped, soft_capped_fast, alibi, documents))
