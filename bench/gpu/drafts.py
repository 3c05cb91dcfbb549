"""First drafts and other spellings: memory-bound ones beside a copy of the same bytes, products beside a library."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from attention import cudnn_forward
from draft_harness import DEVICE, Draft, Fill, Parameter, Shape, gaussian, out, updated
from harness import Arguments, Work, tensors
from torch import Tensor


def parameter_of(dtype: torch.dtype) -> Callable[..., Parameter]:
    return lambda *shape, fill=gaussian: Parameter(dtype, shape, fill)


bf, f16, f32, f64, fp8 = map(parameter_of, (torch.bfloat16, torch.half, torch.float, torch.double, torch.float8_e4m3fn))
i8, u8, i32, u32, i64 = map(parameter_of, (torch.int8, torch.uint8, torch.int32, torch.uint32, torch.int64))


def uniform(shape: Shape) -> Tensor:
    return torch.rand(shape, device=DEVICE)


def between(first: int, end: int) -> Fill:
    return lambda shape: torch.randint(first, end, shape, device=DEVICE, dtype=torch.int32)


def permutation(shape: Shape) -> Tensor:
    """Indices that reach each row once, so that a gather's bytes are known."""
    return torch.randperm(math.prod(shape), device=DEVICE).view(shape)


def blocks(shape: Shape) -> Tensor:
    """Random bytes, of which each row's first two are a finite half."""
    result = torch.randint(0, 256, shape, device=DEVICE, dtype=torch.uint8)
    result[..., :2] = gaussian((*shape[:-1], 1)).half().view(torch.uint8)
    return result


def block_scales(given: Tensor) -> Tensor:
    return given[..., :2].contiguous().view(torch.half).float()


def unpack_q8(given: Tensor) -> Tensor:
    return block_scales(given) * given.view(torch.int8)[..., 2:]


def unpack_nibbles(given: Tensor) -> Tensor:
    return torch.stack([given & 15, given >> 4], -1).flatten(-2).float() - 8


def turn(a: Tensor, b: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    return [a * cos[:, None] - b * sin[:, None], a * sin[:, None] + b * cos[:, None]]


def norms() -> Iterator[Draft]:
    def add_rms_norm(x: Tensor, residual: Tensor, gain: Tensor) -> list[Tensor]:
        total = x + residual
        return [total, total * (total.square().mean(1, True) + 1e-5).rsqrt() * gain]

    def rms_backward(x: Tensor, dy: Tensor, gain: Tensor, scale: Tensor, dgain: Tensor) -> list[Tensor]:
        unit, g = x * scale[:, None], dy * gain
        return [(g - unit * (g * unit).mean(1, True)) * scale[:, None], dgain + (dy * unit).sum(0)]

    def layer_backward(x: Tensor, dy: Tensor, gain: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        unit, g = (x - mean[:, None]) * scale[:, None], dy * gain
        return (g - g.mean(1, True) - unit * (g * unit).mean(1, True)) * scale[:, None]

    def entropy_backward(x: Tensor, labels: Tensor, log_sums: Tensor) -> Tensor:
        return (x - log_sums[:, None]).exp() - torch.zeros_like(x).scatter_(1, labels[:, None], 1.0)

    x = bf(2048, 32000)
    yield Draft("d_softmax", [x, out(x)], lambda x: x.softmax(1))
    x = bf(16384, 4096)
    yield Draft("d_layer_norm", [x, bf(4096), bf(4096), out(x)], lambda x, g, b: F.layer_norm(x, (4096,), g, b))
    yield Draft(
        "d_rms_norm_backward", [x, x, bf(4096), f32(16384, fill=uniform), out(x), updated(f32(4096))], rms_backward
    )
    x = f16(8192, 5120)
    yield Draft("d_add_rms_norm", [x, updated(x), f16(5120), out(x)], add_rms_norm)
    x = f32(32768, 768)
    yield Draft("d_layer_norm_backward", [x, x, f32(768), f32(32768), f32(32768, fill=uniform), out(x)], layer_backward)
    x = f32(96, 128, 3136)
    yield Draft("d_group_norm", [x, f32(128), f32(128), out(x)], lambda x, g, b: F.group_norm(x, 32, g, b))
    x = f32(8192, 4099)
    yield Draft("d_l2_normalize", [x, out(x)], F.normalize)
    x = f16(256, 96, 3025)
    yield Draft(
        "d_batch_norm",
        [x, f32(96), f32(96, fill=uniform), out(x)],
        lambda x, mean, variance: (x - mean[:, None]) * (variance[:, None] + 1e-5).rsqrt(),
    )
    x, labels = bf(2048, 50257), i64(2048, fill=between(0, 50257))
    yield Draft("d_cross_entropy", [x, labels, out(f32(2048))], lambda x, t: F.cross_entropy(x, t, reduction="none"))
    yield Draft("d_cross_entropy_backward", [x, labels, f32(2048, fill=uniform), out(x)], entropy_backward)
    x = f32(1024, 32000, fill=lambda shape: gaussian(shape).log_softmax(1))
    yield Draft("d_kl_divergence", [x, x, out(f32(1024))], lambda p, q: (p.exp() * (p - q)).sum(1))
    x = f32(2**25)
    yield Draft("d_squared_error", [x, x, updated(f32(1))], lambda x, t, loss: loss + (x - t).square().sum())
    x = f16(196608, 197)
    y = replace(x, fill=lambda shape: gaussian(shape).softmax(1))
    yield Draft("d_softmax_backward", [y, x, out(x)], lambda y, dy: y * (dy - (y * dy).sum(1, True)))


def elementwise() -> Iterator[Draft]:
    def swiglu_backward(gate: Tensor, up: Tensor, dy: Tensor) -> list[Tensor]:
        return [torch.ops.aten.silu_backward(dy * up, gate), dy * F.silu(gate)]

    def rope_halves(x: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        angles = table[positions.long()]
        return torch.cat(turn(x[..., :64], x[..., 64:], angles[:, :64], angles[:, 64:]), -1)

    def adamw(gradient: Tensor, weight: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
        first, second = first.lerp(gradient, 0.1), second.lerp(gradient.square(), 0.01)
        return [weight * 0.999 - 0.01 * first / (second.sqrt() + 1e-8), first, second]

    x = f16(16384, 4099)
    yield Draft("d_bias_gelu", [x, f16(4099), out(x)], lambda x, bias: F.gelu(x + bias))
    yield Draft("d_swiglu", [bf(4096, 22016), out(bf(4096, 11008))], lambda x: F.silu(x[:, :11008]) * x[:, 11008:])
    x = bf(2**25)
    yield Draft("d_swiglu_backward", [x, x, x, out(x), out(x)], swiglu_backward)
    yield Draft(
        "d_geglu_interleaved",
        [bf(16384, 5760), out(bf(16384, 2880))],
        lambda x: F.gelu(x[:, ::2], approximate="tanh") * x[:, 1::2],
    )
    x, keep = f32(30_000_001), u8(30_000_001, fill=lambda shape: uniform(shape) < 0.9)
    yield Draft("d_dropout", [x, keep, out(x)], lambda x, keep: x * keep / 0.9)
    x = bf(8192, 32, 128)
    yield Draft(
        "d_rope",
        [x, f32(8192, 64), f32(8192, 64), out(x)],
        lambda x, cos, sin: torch.stack(turn(x[..., ::2], x[..., 1::2], cos, sin), -1).flatten(-2),
    )
    yield Draft(
        "d_rope_halves", [updated(f16(16384, 32, 128)), i32(16384, fill=permutation), f32(16384, 128)], rope_halves
    )
    x = bf(24576, 32, 80)
    yield Draft(
        "d_rope_partial",
        [x, f32(24576, 16), f32(24576, 16), out(x)],
        lambda x, cos, sin: torch.cat([*turn(x[..., :16], x[..., 16:32], cos, sin), x[..., 32:]], -1),
    )
    x = updated(f32(2**24))
    yield Draft("d_adamw", [bf(2**24), x, x, replace(x, fill=uniform)], adamw)
    yield Draft("d_momentum", [f32(2**24), x, x], lambda g, w, v: [w - 0.01 * (0.9 * v + g), 0.9 * v + g])


def movement() -> Iterator[Draft]:
    def top_k(scores: Tensor) -> list[Tensor]:
        values, experts = scores.sort(dim=1, descending=True, stable=True)
        return [experts[:, :4], values[:, :4].sigmoid()]

    def jacobi(x: Tensor) -> Tensor:
        wide = F.pad(x, (1, 1, 1, 1))
        return (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]) / 4

    def causal_conv(x: Tensor, taps: Tensor) -> Tensor:
        return F.silu(sum(F.pad(x, (3 - k, 0))[..., : x.shape[-1]] * taps[:, k, None] for k in range(4)))

    yield Draft("d_transpose", [bf(8192, 8192), out(bf(8192, 8192))], lambda x: x.T)
    yield Draft("d_transpose_direct", [f32(8192, 4099), out(f32(4099, 8192))], lambda x: x.T)
    yield Draft("d_split_heads", [f16(16, 2048, 32, 64), out(f16(16, 32, 2048, 64))], lambda x: x.transpose(1, 2))
    yield Draft("d_channels_last", [f16(256, 96, 3136), out(f16(256, 3136, 96))], lambda x: x.transpose(1, 2))
    x = bf(50257, 1024)
    yield Draft("d_embedding", [x, i32(50257, fill=permutation), out(x)], lambda table, ids: table[ids.long()])
    yield Draft(
        "d_embedding_backward",
        [bf(32000, 1024), i64(32000, fill=permutation), updated(f32(32000, 1024))],
        lambda dy, ids, table: table.index_add(0, ids, dy),
    )
    yield Draft(
        "d_dispatch",
        [bf(8192, 7168), i32(8192, 2, fill=permutation), out(bf(16384, 7168))],
        lambda x, slots: x[slots.flatten().argsort() // 2],
    )
    yield Draft(
        "d_combine",
        [bf(32768, 2880), i32(8192, 4, fill=permutation), f32(8192, 4), out(bf(8192, 2880))],
        lambda x, slots, weights: (x[slots.long()] * weights[..., None]).sum(1),
    )
    yield Draft("d_top_k", [f32(196608, 256), out(i32(196608, 4)), out(f32(196608, 4))], top_k)
    yield Draft("d_max_pool", [f32(4096, 112, 112), out(f32(4096, 56, 56))], lambda x: F.max_pool2d(x, 3, 2, 1))
    yield Draft(
        "d_average_pool",
        [f16(256, 56, 56, 128), out(f16(256, 28, 28, 128))],
        lambda x: x.view(-1, 28, 2, 28, 2, 128).mean((2, 4)),
    )
    x = f64(4096, 4099)
    yield Draft("d_jacobi", [x, out(x)], jacobi)
    x = f32(4320, 7680)
    yield Draft("d_box_blur", [x, out(x)], lambda x: F.avg_pool2d(x[None], 3, 1, 1)[0])
    x = bf(8, 4096, 2048)
    yield Draft("d_causal_conv1d", [x, f32(4096, 4), out(x)], causal_conv)


def reductions() -> Iterator[Draft]:
    def recurrence(decay: Tensor, x: Tensor) -> Tensor:
        states = x.clone()
        for t in range(1, x.shape[1]):
            states[:, t] += decay[:, t] * states[:, t - 1]
        return states

    x = f32(4096, 8192)
    yield Draft("d_cumsum", [x, out(x)], lambda x: x.cumsum(1))
    x = bf(64, 256, 4096)
    yield Draft("d_linear_recurrence", [replace(x, fill=uniform), x, out(x)], recurrence)
    yield Draft("d_column_sum", [bf(32768, 4096), updated(f32(4096))], lambda x, y: y + x.sum(0))
    yield Draft("d_middle_max", [f32(128, 128, 4095), out(f32(128, 4095))], lambda x: x.amax(1))
    yield Draft("d_long_row_sum", [f32(1024, 50257), out(f32(1024))], lambda x: x.sum(1))
    yield Draft("d_argmax", [f32(512, 128256), out(i32(512))], lambda x: x.argmax(1))
    yield Draft("d_gemv", [f16(14336, 8192), f16(8192), out(f16(14336))], torch.mv)
    yield Draft("d_gemv_threads", [bf(14336, 8192), bf(8192), out(f32(14336))], torch.mv)


def quantisers() -> Iterator[Draft]:
    def scaled(x: Tensor, largest: int) -> tuple[Tensor, Tensor]:
        # PyTorch multiplies by a scalar's reciprocal, which in float would move the ties.
        scales = (x.abs().amax(-1).double() / largest).float()
        return x / scales[..., None], scales

    def to_int8(x: Tensor) -> list[Tensor]:
        steps, scales = scaled(x, 127)
        return [steps.round(), scales]

    def to_fp8(x: Tensor) -> list[Tensor]:
        steps, scales = scaled(x.unflatten(1, (-1, 128)), 448)
        return [steps.flatten(1), scales]

    def to_int4(x: Tensor) -> list[Tensor]:
        steps, scales = scaled(x, 7)
        nibbles = steps.round() + 8
        return [nibbles[:, ::2] + 16 * nibbles[:, 1::2], scales]

    def from_q4(given: Tensor) -> Tensor:
        return block_scales(given) * (torch.cat([given[:, 2:] & 15, given[:, 2:] >> 4], 1).float() - 8)

    yield Draft("d_quantise_int8", [f16(16384, 5120), out(i8(16384, 5120)), out(f32(16384))], to_int8)
    yield Draft("d_quantise_fp8", [bf(12288, 7168), out(fp8(12288, 7168)), out(f32(12288, 56))], to_fp8)
    yield Draft("d_quantise_int4", [bf(1310720, 64), out(u8(1310720, 32)), out(f32(1310720))], to_int4)
    yield Draft(
        "d_dequantise_fp8",
        [fp8(12288, 7168), f32(96, 56), out(bf(12288, 7168))],
        lambda q, scales: (q.view(-1, 128, 56, 128) * scales[:, None, :, None]).view(q.shape),
    )
    yield Draft(
        "d_dequantise_int4",
        [u8(11008, 4096, fill=between(0, 256)), f16(11008, 64), out(f16(11008, 8192))],
        lambda q, scales: unpack_nibbles(q) * scales.repeat_interleave(128, 1),
    )
    y = out(f16(2621440, 32))
    yield Draft("d_dequantise_q8", [u8(2621440, 34, fill=blocks), y], unpack_q8)
    yield Draft("d_dequantise_q4", [u8(2621440, 18, fill=blocks), y], from_q4)
    yield Draft(
        "d_gemv_q8",
        [u8(14336, 256, 34, fill=blocks), f16(256, 32), out(f32(14336))],
        lambda given, x: unpack_q8(given).flatten(1) @ x.flatten(),
    )


def exchanges() -> Iterator[Draft]:
    def hadamard(x: Tensor) -> Tensor:
        for step in range(7):
            low, high = x.view(-1, 2, 2**step).unbind(1)
            x = torch.stack([low + high, low - high], 1)
        return x.view(-1, 128)

    def norm_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        unit = x * (x.square().mean(2, True) + 1e-5).rsqrt()
        return unit * cos[:, None] + torch.cat([-unit[..., 64:], unit[..., :64]], 2) * sin[:, None]

    def bounds(shape: Shape) -> Tensor:
        """Segments of 30,001 elements, end to end."""
        return (torch.arange(shape[0], device=DEVICE)[:, None] + torch.arange(2, device=DEVICE)) * 30001

    def complex_product(a: Tensor, b: Tensor) -> Tensor:
        return torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(b))

    def sign_bits(x: Tensor) -> Tensor:
        bits = (x > 0).view(len(x), -1, 8).int() << torch.arange(8, device=DEVICE, dtype=torch.int32)
        return bits.sum(2).to(torch.uint8).view(torch.uint32)

    def from_q5(given: Tensor) -> Tensor:
        fifth = (given[:, 2:6, None] >> torch.arange(8, device=DEVICE, dtype=torch.uint8) & 1).flatten(1)
        low = torch.cat([given[:, 6:] & 15, given[:, 6:] >> 4], 1)
        return ((low + 16 * fifth).float() - 16) * block_scales(given)

    x = bf(524288, 128)
    yield Draft("d_hadamard", [x, out(x)], hadamard)
    x = f32(524288, 64)
    yield Draft("d_bitonic_sort", [x, out(x)], lambda x: x.sort(1).values)
    yield Draft("d_chunk_cumsum", [x, out(x)], lambda x: x.cumsum(1))
    x = bf(16384, 32, 128)
    yield Draft("d_norm_rope", [x, f32(16384, 128), f32(16384, 128), out(x)], norm_rope)
    x = f32(262144, 128)
    yield Draft("d_differences", [x, out(x)], lambda x: x - F.pad(x[:, :-1], (1, 0)))
    yield Draft("d_top_p_sums", [bf(4096, 8192), out(f32(4096, 8192))], lambda x: x.exp().cumsum(1))
    yield Draft("d_log_sum_exp", [bf(1024, 131072), out(f32(1024))], lambda x: x.logsumexp(1))
    yield Draft(
        "d_segment_max",
        [f32(2048 * 30001), i32(2048, 2, fill=bounds), out(f32(2048))],
        lambda x, _: x.view(2048, -1).amax(1),
    )
    yield Draft("d_column_argmin", [f16(16, 2048, 4096), out(i32(16, 4096))], lambda x: x.argmin(1))
    x = f16(16384, 4099)
    yield Draft("d_odd_softmax", [x, out(x)], lambda x: x.softmax(1))
    x = f16(2**24, 2)
    yield Draft("d_complex_product", [x, x, out(x)], complex_product)
    x = u8(512, 50176, 3, fill=between(0, 256))
    yield Draft("d_planar_image", [x, out(f16(512, 3, 50176))], lambda x: x.transpose(1, 2) / 255 - 0.5)
    yield Draft(
        "d_pixel_shuffle",
        [f16(1024, 2, 2, 128, 128), out(f16(1024, 256, 256))],
        lambda x: F.pixel_shuffle(x.flatten(1, 2), 2)[:, 0],
    )
    x = f16(8192, 8192)
    yield Draft("d_flip", [x, out(x)], lambda x: x.flip(1))
    yield Draft("d_transpose_bytes", [u8(16384, 8192, fill=between(0, 256)), out(u8(8192, 16384))], lambda x: x.T)
    yield Draft("d_sign_bits", [bf(16384, 8192), out(u32(16384, 256))], sign_bits)
    yield Draft("d_dequantise_q5", [u8(2621440, 22, fill=blocks), out(f16(2621440, 32))], from_q5)
    x = bf(8192, 4096)
    yield Draft("d_scatter_add", [x, i32(8192, fill=permutation), updated(x)], lambda x, ids, y: y.index_add(0, ids, x))


def drafts() -> Iterator[Draft]:
    for topic in (norms, elementwise, movement, reductions, quantisers, exchanges):
        yield from topic()


def product(
    kernel: str, of: Callable[..., Parameter], m: int, n: int, k: int, transposed: bool = False, tf32: bool = False
) -> Draft:
    def cublas(arguments: Arguments) -> None:
        a, b, c = tensors(arguments)
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        torch.mm(a, b.T if transposed else b, out=c)
        torch.set_float32_matmul_precision("highest")

    parameters = [of(m, k), of(n, k) if transposed else of(k, n), out(of(m, n))]
    peer, tolerance = ("cuBLAS", lambda: cublas), 1 / 128 if tf32 else None
    return Draft(kernel, parameters, lambda a, b: a @ (b.T if transposed else b), peer, tolerance, (m, n, k))


def draft_products() -> Iterator[Draft]:
    def wide_weights() -> Work:
        weights = bf(4096, 4096).make()
        return lambda arguments: torch.mm(arguments[0], weights.T, out=arguments[3])

    def convolution() -> Work:
        filters = bf(128, 3, 3, 128).make().permute(0, 3, 1, 2)

        def work(arguments: Arguments) -> None:
            before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
            F.conv2d(tensors(arguments)[0].permute(0, 3, 1, 2), filters, padding=1)
            torch.backends.cudnn.benchmark = before

        return work

    def convolved(x: Tensor, filters: Tensor) -> Tensor:
        return F.conv2d(x.permute(0, 3, 1, 2), filters.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)

    def attention(arguments: Arguments) -> None:
        cudnn_forward(*tensors(arguments)[:3], None, False, is_causal=True)

    def attended(*given: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(*(x.bfloat16() for x in given), is_causal=True)

    yield product("d_sgemm", f32, 2048, 4096, 2048)
    yield product("d_sgemm_nt", f32, 2048, 4096, 2048, transposed=True)
    yield product("d_dgemm", f64, 2048, 4096, 2048)
    yield product("d_tf32", f32, 4096, 4096, 4096, tf32=True)
    yield product("d_quickstart", bf, 4096, 4096, 4096)
    yield product("d_readme", bf, 4096, 4096, 4100, transposed=True)
    x, weights = bf(4096, 4096), i8(4096, 4096, fill=between(-128, 128))
    yield Draft(
        "d_w8a16",
        [x, weights, bf(4096), out(x)],
        lambda a, w, scales: a @ w.float().T * scales,
        ("bfloat16 cuBLAS", wide_weights),
        shape=(4096,) * 3,
    )
    x = bf(64, 56, 56, 128)
    yield Draft("d_conv", [x, bf(3, 3, 128, 128), out(x)], convolved, ("cuDNN", convolution))
    x = bf(4, 16, 4096, 128)
    yield Draft("d_attention", [x, x, x, out(x)], attended, ("cuDNN", lambda: attention), 1 / 16)


def fused_products() -> Iterator[Draft]:
    """Unless another is named, the peer is the bare product in 16 bits."""
    x, h = bf(4096, 4096), f16(4096, 4096)

    def fused(kernel: str, parameters: list[Parameter], reference: Callable[..., Tensor]) -> Draft:
        def cublas() -> Work:
            b, c = parameters[0].make(), parameters[0].empty()
            return lambda arguments: torch.mm(arguments[0], b.T, out=c)

        return Draft(kernel, parameters, reference, ("cuBLAS", cublas), 1 / 64, (4096,) * 3)

    def turned(a: Tensor, b: Tensor, angles: Tensor) -> Tensor:
        heads = (a @ b.T).view(4096, -1, 32)
        other = heads[..., torch.arange(32, device=DEVICE) ^ 2]
        return ((heads + other * angles[:, None]) / heads.abs().amax(2, True)).flatten(1)

    def grouped(a: Tensor, q: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
        steps = unpack_nibbles(q) + 8 - zeros.repeat_interleave(128, 1)
        return a @ (steps * scales.repeat_interleave(128, 1)).half().float().T

    def int8_peer() -> Work:
        b = small.make()
        return lambda arguments: torch._int_mm(tensors(arguments)[0], b.T)

    def attention(arguments: Arguments) -> None:
        F.scaled_dot_product_attention(*(x[None] for x in tensors(arguments)[:3]))

    def attended(*given: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(*(x.bfloat16()[None] for x in given))[0]

    yield fused("d_project_rope", [x, x, f32(4096, 32), out(x)], turned)
    yield fused("d_gated_project", [x, x, out(bf(4096, 2048))], lambda a, b: F.silu(a @ b[::2].T) * (a @ b[1::2].T))
    yield fused("d_split_add", [h, h, updated(h)], lambda a, b, c: c + a @ b.T)
    yield fused("d_transposed_result", [x, x, out(x)], lambda a, b: b @ a.T)
    yield fused("d_residual_project", [x, x, bf(4096), x, out(x)], lambda a, b, bias, rest: a @ b.T + bias + rest)
    yield fused("d_fp8_weights", [h, fp8(4096, 4096), out(h)], lambda a, b: a @ b.T)
    packed, zeros = u8(4096, 2048, fill=between(0, 256)), u8(4096, 32, fill=between(0, 16))
    yield fused("d_grouped_int4", [h, packed, f16(4096, 32), zeros, out(h)], grouped)
    yield product("d_any_depth", f16, 4096, 4096, 4100, transposed=True)
    small = i8(4096, 4096, fill=between(-8, 8))
    yield Draft(
        "d_int8_rows",
        [small, small, out(i32(4096, 4096))],
        lambda a, b: a.float() @ b.float(),
        ("cuBLASLt with B transposed", int8_peer),
    )
    yield Draft("d_small_batches", [f16(16384, 32, 64), f16(16384, 64, 32), out(f16(16384, 32, 32))], torch.bmm)
    x = bf(32, 4096, 72)
    yield Draft("d_narrow_attention", [x, x, x, out(x)], attended, ("PyTorch", lambda: attention), 1 / 16)


def mm_family() -> Iterator[Draft]:
    """The peer is the bare bfloat16 product, whatever else a spelling reads or writes; for mm_dual, two."""
    x = bf(4096, 4096)

    def spelling(kernel: str, rest: list[Parameter], reference: Callable[..., Tensor | list[Tensor]]) -> Draft:
        def cublas() -> Work:
            c = x.empty()

            def work(arguments: Arguments) -> None:
                a, b = tensors(arguments)[:2]
                for _ in range(2 if kernel == "mm_dual" else 1):
                    torch.mm(a, b.T, out=c)

            return work

        tolerance = 1 / 1024 if kernel == "mm_f32" else None  # the tensor cores' sums truncate
        return Draft(kernel, [x, x, *rest], reference, ("cuBLAS", cublas), tolerance, (4096,) * 3)

    def plain(a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
        return a @ b.T

    def skipping(a: Tensor, b: Tensor, _: Tensor) -> Tensor:
        at = torch.arange(4096, device=DEVICE)
        return a @ (b * (at[:, None] // 128 != at // 64)).T

    one = [out(x), x]  # most ignore their last parameter
    yield spelling("mm", one, plain)
    yield spelling("mm_f32", [out(f32(4096, 4096)), f32(4096, 4096)], plain)
    yield spelling("mm_two", [out(x), out(x)], lambda a, b: [(a @ b.T).relu(), a @ b.T])
    yield spelling("mm_inplace", [updated(x), x], lambda a, b, c, _: c + a @ b.T)
    yield spelling("mm_norm", one, lambda a, b, _: a @ b.T / a.abs().sum(1, True))
    yield spelling("mm_slice", one, plain)
    yield spelling("mm_dual", one, lambda a, b, _: (a @ b.T) * (a @ F.pad(b[128:], (0, 0, 0, 128)).T))
    yield spelling("mm_if", one, skipping)
    yield spelling("mm_dyn", [out(x)], plain)


def int4_family() -> Iterator[Draft]:
    x, y = bf(16, 4096), out(f32(4096, 16))
    packed = u8(4096, 2048, fill=between(0, 256))
    words = u32(4096, 512, fill=lambda _: packed.make().view(torch.uint32))

    def in_order(x: Tensor, w: Tensor) -> Tensor:
        return unpack_nibbles(w.view(torch.uint8)) @ x.T

    def interleaved(x: Tensor, w: Tensor, scale: float = 1) -> Tensor:
        k = torch.arange(4096, device=DEVICE)
        steps = unpack_nibbles(w.view(torch.uint8))[:, k // 32 * 32 + k % 8 // 2 * 8 + k // 8 % 4 + k % 2 * 4]
        return (steps * scale).bfloat16().float() @ x.T

    def words0() -> Work:
        first = Draft("words0", [x, words, y], interleaved, tolerance=1 / 1024)
        kernel = first.build()
        if not kernel.is_built:
            raise RuntimeError(f"words0 is refused: {kernel.text()}")
        first.check(kernel, first.make())
        return lambda arguments: kernel([arguments[0], tensors(arguments)[1].view(torch.uint32), arguments[2]])

    for name, weights, reference in (
        ("int4_native", replace(packed, nibbles=True), in_order),
        ("words1", words, in_order),
        ("words2", words, lambda x, w: interleaved(x, w, 0.37)),
    ):
        yield Draft(name, [x, weights, y], reference, ("words0", words0), 1 / 1024, (16, 4096, 4096))


def attention_family() -> Iterator[Draft]:
    x = bf(32768, 128, fill=lambda shape: gaussian(shape) / 3)

    def spelling(number: int, peer: tuple[str, Callable[[], Work]] | None) -> Draft:
        def attended(*given: Tensor) -> Tensor:
            q, k, v = (one.bfloat16()[None, None] for one in given)
            scale = math.log(2) * (0.125 if number == 2 else 1)
            return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)[0, 0]

        return Draft(f"attn{number}", [x, x, x, out(x)], attended, peer, 1 / 16)

    def attn0() -> Work:
        first = spelling(0, None)
        kernel = first.build()
        first.check(kernel, first.make())
        return kernel

    return (spelling(number, ("attn0", attn0)) for number in range(1, 7))


def spellings() -> Iterator[Draft]:
    yield from attention_family()
    yield from mm_family()
    yield from int4_family()
