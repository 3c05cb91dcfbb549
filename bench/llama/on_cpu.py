"""Tokens a second of examples/llama beside llama.cpp, on SmolLM2-135M. Usage: on_cpu.py PROGRAM FOLDER [TYPE...]

FOLDER keeps the model as GGUF files. One thread is timed by the processes' CPU time, and all by the wall clock.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import files
import llama_cpp
import numpy as np
from generate import DEFAULT_MODEL, located, tokenizer_of, tokens_of
from program import Program
from to_gguf import Type, all_as, write_gguf

PAIRS, PROMPT, STEPS = int(os.environ.get("TILE_BENCH_PAIRS", 7)), 512, 64
REST = 0.05  # seconds, for the other side's threads to stop spinning


def seconds_of(work: Callable[[], object], clock: int) -> float:
    time.sleep(REST)
    start = time.clock_gettime(clock)
    work()
    return time.clock_gettime(clock) - start


def cpu_clock_of(process: int) -> int:
    """What Linux's clock_getcpuclockid gives."""
    return ~process << 3 | 2


def evaluate(peer: llama_cpp.Llama, chunks: list[list[int]]) -> np.ndarray:
    peer.reset()
    for chunk in chunks:
        peer.eval(chunk)
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(peer.ctx, -1), (peer.n_vocab(),))


def check(program: Program, peer: llama_cpp.Llama, prompt: list[int]) -> None:
    with tempfile.NamedTemporaryFile() as file:
        drawn = list(program.reply(prompt, 2, logits=file.name))
        own = np.fromfile(file.name, np.float32)[-peer.n_vocab() :]
    theirs = evaluate(peer, [prompt, drawn[:1]])
    if not (agreement := np.corrcoef(own, theirs)[0, 1]) > 0.99:
        sys.exit(f"the logits' correlation with llama.cpp's is only {agreement}")


def compare(path: Path, file: Path, threads: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    options: dict[str, Any] = {"n_ctx": PROMPT + 2, "n_threads": threads, "n_threads_batch": threads, "verbose": False}
    peers = [llama_cpp.Llama(str(file), flash_attn=flash, **options) for flash in (False, True)]
    prompt = peers[0].tokenize(Path(__file__).parents[2].joinpath("docs/tutorial.md").read_bytes())[:PROMPT]
    with Program(path, files.read(file), "c", PROMPT + 2) as program:
        check(program, peers[0], prompt)
        own_clock = cpu_clock_of(program.process.pid) if threads == 1 else time.CLOCK_MONOTONIC
        their_clock = time.CLOCK_PROCESS_CPUTIME_ID if threads == 1 else time.CLOCK_MONOTONIC

        def row(name: str, start: list[int], most: int) -> None:
            chunks = [start, *([token] for token in list(program.reply(start, most))[:-1])]
            peer = min(peers * 2, key=lambda one: seconds_of(lambda: evaluate(one, chunks), their_clock))
            pairs = []
            for _ in range(PAIRS):
                own = seconds_of(lambda: list(program.reply(start, most)), own_clock)
                pairs.append((seconds_of(lambda: evaluate(peer, chunks), their_clock) / own, own))
            ratio, own = statistics.median_low(pairs)
            rate = (len(start) + most - 1) / own
            spread = f"{min(pairs)[0]:.2f} to {max(pairs)[0]:.2f}"
            print(
                f"{file.stem}, {threads} threads, {name}: {rate:.0f} tokens/s, {ratio:.2f} of llama.cpp ({spread})",
                flush=True,
            )

        row("prefill", prompt, 1)
        row("decode", prompt[:1], STEPS)


def time_first_token(path: Path) -> None:
    """From the start of the C++ program, with the model's file in memory."""
    model = files.read(located(DEFAULT_MODEL))
    prompt = tokens_of(tokenizer_of(model.path), "What is the capital of France?", as_chat=True)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TILE_CACHE_DIR=cache):
        for state in ("empty", "warm", "warm", "warm"):
            start, before = time.monotonic(), os.times()
            with Program(path, model, "c", len(prompt) + 1) as program:
                next(program.reply(prompt, 1))
                seconds = time.monotonic() - start
            used = sum(os.times()[2:4]) - sum(before[2:4])
            print(
                f"first token after {len(prompt)}, {state} cache: {seconds:.2f} s, and {used:.2f} s of CPU time",
                flush=True,
            )


if __name__ == "__main__":
    time_first_token(Path(sys.argv[1]))
    for kind in sys.argv[3:] or ("BF16", "Q8_0", "Q4_0"):
        converted = Path(sys.argv[2]) / f"{kind}.gguf"
        if not converted.exists():
            write_gguf(located(DEFAULT_MODEL), converted.with_suffix(".part"), all_as(Type[kind]), with_tokenizer=True)
            converted.with_suffix(".part").rename(converted)
        for count in map(int, os.environ.get("TILE_BENCH_THREADS", f"1 {len(os.sched_getaffinity(0))}").split()):
            compare(Path(sys.argv[1]), converted, count)
