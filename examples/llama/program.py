"""Runs the C++ program on a checkpoint, and exchanges tokens with it."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

from checkpoint import Checkpoint, Refusal, quoted


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    seed: int = 0


GREEDY = Sampling()


class Program:
    def __init__(self, path: Path, model: Checkpoint, target: str, context: int, sampling: Sampling = GREEDY) -> None:
        command = [str(part) for part in (path.resolve(), target, context, *astuple(sampling))]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="surrogateescape"
        )
        self.send(model.description())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def send(self, text: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # it has said why, and reply() finds that it has ended
            self.process.stdin.write(text)
            self.process.stdin.flush()

    def reply(
        self, prompt: Sequence[int], most: int, stops: Sequence[int] = (), logits: Path | str = ""
    ) -> Iterator[int]:
        """`logits` is a file for the floats that each token was drawn from."""
        assert self.process.stdout
        self.send(" ".join(map(str, [most, quoted(logits), len(stops), *stops, len(prompt), *prompt])) + "\n")
        while (line := self.process.stdout.readline()) != "\n":
            if not line:
                status = self.process.wait()
                raise SystemExit(1) if status == 1 else Refusal(f"the program ended with status {status}")
            yield int(line)
