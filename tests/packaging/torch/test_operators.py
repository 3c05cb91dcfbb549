"""The operators of kernels.cpp, on the CPU and on a GPU. Usage: test_operators.py LIBRARY [unittest's arguments]"""

import sys
import unittest
from typing import Any

import torch

torch.ops.load_library(sys.argv.pop(1))
ops = torch.ops.trial


class OnCpu(unittest.TestCase):
    device = "cpu"

    def random(self, *shape: int, dtype: torch.dtype = torch.float32, grad: bool = False) -> torch.Tensor:
        """Small integers, whose sums and products are exact."""
        return torch.randint(-8, 8, shape, device=self.device).to(dtype).requires_grad_(grad)

    def doubles(self, count: int, grad: bool = True) -> torch.Tensor:
        return self.random(count, dtype=torch.float64, grad=grad)

    def check(self, actual: Any, expected: Any) -> None:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def refuses(self, message: str) -> Any:
        return self.assertRaisesRegex(RuntimeError, message)

    def test_results(self) -> None:
        for count in (0, 1, 5000):
            a, b = self.random(count), self.random(2 * count)[::2]
            self.check(ops.add(a, b), a + b)
        labels = self.random(1000, dtype=torch.int32) + 8
        for _ in range(3):  # the allocator hands the last result's memory out again
            self.check(ops.histogram(labels, 20), torch.bincount(labels, minlength=20).int())
        pairs = torch.randint(0, 256, (300,), dtype=torch.uint8, device=self.device)
        self.check(ops.mirrored(pairs), (pairs << 4 | pairs >> 4).flip(0))
        x = self.doubles(7, grad=False)
        self.check(ops.pooled(x, width=2)[0], torch.stack([part.sum() for part in x.split(2)]))
        self.check(ops.pooled(x, width=3, squared=True)[0], torch.stack([part @ part for part in x.split(3)]))

    def test_mutation(self) -> None:
        for rows, columns in ((5, 8), (1, 64)):
            whole, row = self.random(rows, 100), self.random(columns)
            expected = whole.clone()
            expected[:, :columns] -= row * 0.5 + 3
            ops.update(whole[:, :columns], row, 0.5, 3, True)
            self.check(whole, expected)

    def test_refusals_name_the_argument(self) -> None:
        x, row = self.random(4, 8), self.random(8)
        before = x.clone()
        calls = {
            "`B` must be torch.float32, but is Half": lambda: ops.add(row, row.half()),
            r"`A` must have 1 dimensions, but has the shape \[4, 8\]": lambda: ops.add(x, row),
            "`B` has extent 7 on axis 0, but the kernel needs 8, since `A` has that": lambda: ops.add(row, row[1:]),
            f"`B` is on meta, but `A` is on {self.device}": lambda: ops.add(row, row.to("meta")),
            "`X` has stride 4 on axis 1, but the kernel needs 1": lambda: ops.update(x.view(8, 4).T, row, 1, 0, False),
            "`shift` is of type int8, which cannot hold 200": lambda: ops.update(x, row, 1, 200, False),
            "breaks require": lambda: ops.update(x, row, 1, 13, False),
            "`X` and `in` overlap": lambda: ops.update(x, x[0], 1, 0, False),
            "exported only for N = 8; N = 64": lambda: ops.update(x[:, :4], row[:4], 1, 0, False),
            "`counts` would have a negative extent": lambda: ops.histogram(row.int(), -1),
        }
        for message, call in calls.items():
            with self.subTest(message), self.refuses(message):
                call()
        self.check(x, before)

    def test_gradients(self) -> None:
        x = self.doubles(7)
        self.assertTrue(torch.autograd.gradcheck(lambda x: ops.pooled(x, width=3, squared=True)[0], x))
        self.assertTrue(torch.autograd.gradcheck(ops.total, x))
        self.assertFalse(ops.pooled(x, width=2)[1].requires_grad)
        bias = self.doubles(7, grad=False)
        self.assertTrue(torch.autograd.gradcheck(lambda a, b: ops.product(a, b, bias, 1.5), (x, self.doubles(7))))

    def test_autograd_is_never_silently_wrong(self) -> None:
        x, row = self.doubles(7), self.random(8, grad=True)
        with self.refuses("add has no gradient"):
            ops.add(row, row).sum().backward()
        with self.refuses("`bias` needs a gradient, which trial::product_backward does not give"):
            ops.product(x, x, x, 1)[0].sum().backward()
        with self.refuses("product_backward has no gradient"):
            torch.autograd.grad(ops.product(x, x, x.detach(), 1)[0].sum(), x, create_graph=True)[0].sum().backward()
        with self.refuses("autograd cannot follow"):
            ops.update(self.random(4, 8), row, 1, 0, False)
        with self.refuses("no forward-mode gradient"), torch.autograd.forward_ad.dual_level():
            ops.add(torch.autograd.forward_ad.make_dual(row.detach(), row.detach()), row.detach())
        saved = self.random(4, 8)
        loss = (saved * row).sum()
        ops.update(saved, row.detach(), 1, 0, False)
        with self.refuses("modified by an inplace operation"):
            loss.backward()

    def test_opcheck(self) -> None:
        cases: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = [
            (ops.add, (self.random(9), self.random(9)), {}),
            (ops.update, (self.random(3, 20)[:, :8], self.random(8), 0.5, 3, True), {}),
            (ops.histogram, (self.random(30, dtype=torch.int32) + 8, 16), {}),
            (ops.mirrored, (self.random(6, dtype=torch.uint8),), {}),
            (ops.pooled, (self.doubles(7),), {"width": 3, "squared": True}),
            (ops.total, (self.doubles(7),), {}),
            (ops.product, (self.doubles(5), self.doubles(5), self.doubles(5, grad=False), 1.5), {}),
        ]
        for op, arguments, keywords in cases:
            with self.subTest(op):
                self.assertEqual(set(torch.library.opcheck(op, arguments, keywords).values()), {"SUCCESS"})

    def test_one_compiled_graph_serves_every_length(self) -> None:
        def model(x: torch.Tensor, state: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
            ops.update(state, ops.add(row, row), 0.5, 1, False)
            return ops.pooled(x, width=3, squared=True)[0]

        torch.compiler.reset()
        compiled = torch.compile(model, fullgraph=True, dynamic=True)
        for turn, length in enumerate((10, 11, 300)):
            x, state, row = self.doubles(length), self.random(3, 8), self.random(8)
            expected = state + row + 1
            with torch.compiler.set_stance("fail_on_recompile" if turn > 0 else "default"):
                y = compiled(x, state, row)
            y.backward(torch.ones_like(y))
            self.check((y, x.grad, state), (torch.stack([part @ part for part in x.split(3)]), 2 * x, expected))


@unittest.skipUnless(torch.cuda.is_available(), "this machine has no GPU")
class OnGpu(OnCpu):
    device = "cuda"

    def test_another_device_is_named(self) -> None:
        with self.refuses("`B` is on cpu, but `A` is on cuda:0"):
            ops.add(self.random(8), torch.zeros(8))

    def test_it_runs_on_the_current_stream(self) -> None:
        a = self.random(1000)
        ops.add(a, a)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            a.fill_(21)
            self.check(ops.add(a, a), torch.full_like(a, 42))

    def test_graph_capture(self) -> None:
        labels, pairs = self.random(1000, dtype=torch.int32) + 8, self.random(300, dtype=torch.uint8)

        def step() -> tuple[torch.Tensor, torch.Tensor]:
            return ops.histogram(labels, 20), ops.mirrored(pairs)

        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = step()
        for _ in range(2):
            labels += 1
            pairs += 1
            graph.replay()
            self.check(captured, step())


unittest.main()
