"""Checks and times the GPU examples beside their peers. bench/run starts this."""

import argparse
import re
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import attention
import drafts
import drawn
import flex
import gemm
import layers
import operations
import rows
import torch
from draft_harness import run_drafts

SECTIONS = {
    section.__name__: section
    for section in (
        gemm.gemm,
        drawn.drawn,
        drawn.drawn_float8,
        drawn.int4_layer,
        gemm.beside_triton,
        gemm.variants,
        gemm.warp_mma,
        gemm.float8,
        gemm.float8_fast,
        gemm.swiglu,
        gemm.int4,
        gemm.grouped,
        attention.forward,
        attention.plain,
        attention.prefill,
        attention.sparse,
        flex.flex,
        attention.backward,
        attention.decode,
        attention.mla,
        layers.delta_rule,
        layers.mixture,
        rows.rows,
        operations.microscaled,
        operations.three_products,
        operations.float8_attention,
        operations.sorting,
        operations.sequences,
    )
}
DRAFTS = {
    section.__name__: section
    for section in (drafts.drafts, drafts.draft_products, drafts.fused_products, drafts.spellings)
}
CHOICES = {
    section.__name__: section
    for section in (drawn.chosen_gemm, drawn.chosen_narrow, drawn.chosen_decode, drawn.chosen_attention)
}
EVERY_SECTION = [*SECTIONS, *CHOICES, *DRAFTS]


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(EVERY_SECTION)}; all by default")
    parser.add_argument("--tune", action="store_true", help="rank each case's configurations, and time the best")
    parser.add_argument("--only", type=pattern, default="", help="a regular expression to find in the cases' labels")
    parser.add_argument("--record", type=argparse.FileType("a"), help="a file to add each candidate's time to")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(EVERY_SECTION):
        parser.error(f"there is no section {', '.join(unknown)}")
    torch.manual_seed(1)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    names = options.sections or EVERY_SECTION
    sections = {n: [c for c in SECTIONS[n]() if options.only.search(c.label)] for n in names if n in SECTIONS}
    untuned = {n: [d for d in DRAFTS[n]() if options.only.search(d.label)] for n in names if n in DRAFTS}
    choices = {n: [c for c in CHOICES[n]() if options.only.search(c.label)] for n in names if n in CHOICES}
    if not any([*sections.values(), *untuned.values(), *choices.values()]):
        parser.error(f"no case's label matches {options.only.pattern}")
    pool = ThreadPoolExecutor()
    for cases in sections.values():
        for case in cases:
            case.start(options.tune, pool)
    failures = 0
    for name, cases in sections.items():
        if cases:
            print(f"\n## {name}")
        ratios = defaultdict(list)
        for case in cases:
            try:
                found = case.run(options.tune)
            except RuntimeError as error:
                print(f"FAILED {case.label}: {error}")
                failures += 1
                continue
            for peer, ratio in found.items():
                ratios[peer].append(ratio)
        for peer, each in ratios.items():
            if len(each) > 1:
                print(f"geometric mean against {peer}: {statistics.geometric_mean(each):.3f}, lowest {min(each):.3f}")
    for name, cases in choices.items():
        if cases:
            print(f"\n## {name}")
            failures += drawn.run_choices(cases, pool, options.record)
    for name, chosen in untuned.items():
        if chosen:
            print(f"\n## {name}")
            failures += run_drafts(chosen)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
