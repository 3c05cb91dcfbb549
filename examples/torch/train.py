"""Trains a small transformer twice from one start, through tile's operators and through PyTorch's, and compares them.

Usage: python3 train.py build/liblayers.so [cuda]
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS, DIM = 2, 64  # as in CMakeLists.txt
WIDTH, WORDS, LENGTH, BATCH, STEPS = HEADS * DIM, 32, 70, 8, 60
EPSILON = 1e-5


class TileLayers:
    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return torch.ops.layers.rms_norm(x.flatten(0, 1), weight, EPSILON).view_as(x)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.ops.layers.attention(q, k, v)[0]


class TorchLayers:
    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, [WIDTH], weight, EPSILON)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        by_head = (part.transpose(1, 2) for part in (q, k, v))
        return functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)


class Model(nn.Module):
    def __init__(self, layers: TileLayers | TorchLayers) -> None:
        super().__init__()
        self.layers = layers
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.gains = nn.Parameter(torch.ones(2, WIDTH))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.logits = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens) + self.places
        q, k, v = self.qkv(self.layers.norm(x, self.gains[0])).bfloat16().unflatten(2, (3, HEADS, DIM)).unbind(2)
        x = x + self.mix(self.layers.attend(q, k, v).flatten(2).float())
        return self.logits(self.layers.norm(x, self.gains[1]))


def train(layers: TileLayers | TorchLayers, device: str) -> tuple[Tensor, list[Tensor]]:
    """Gives each step's loss, and the first step's gradients. The task, to repeat the last word, needs attention."""
    torch.manual_seed(0)
    model = Model(layers).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    losses, gradients = [], []
    for step in range(STEPS):
        tokens = torch.randint(WORDS, (BATCH, LENGTH)).to(device)
        loss = functional.cross_entropy(model(tokens)[:, 1:].flatten(0, 1), tokens[:, :-1].flatten())
        optimizer.zero_grad()
        loss.backward()
        if step == 0:
            gradients = [parameter.grad.clone() for parameter in model.parameters()]
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), gradients


def main(library: str, device: str = "cpu") -> None:
    torch.ops.load_library(library)
    (ours, our_gradients), (theirs, their_gradients) = train(TileLayers(), device), train(TorchLayers(), device)
    for step in range(0, STEPS, 10):
        print(f"step {step:2}: tile {ours[step]:.4f}, PyTorch {theirs[step]:.4f}")
    apart = float((ours - theirs).abs().max())
    error = max(float((a - b).norm() / b.norm()) for a, b in zip(our_gradients, their_gradients, strict=True))
    print(f"the loss falls to {ours[-1]:.3f}, within {apart:.4f} of PyTorch's; the gradients are within {error:.4f}")
    # Attention's weights and results are rounded to bfloat16, which has 8 bits.
    if not (apart < 0.01 and error < 0.01 and ours[-1] < ours[0] / 2):
        sys.exit("that is not close enough")


if __name__ == "__main__":
    main(*sys.argv[1:])
