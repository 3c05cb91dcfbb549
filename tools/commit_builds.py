"""Builds the programs of tools/compare with any commit, or with the working tree, and keeps them."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from includes import ROOT

FOLDER = ROOT / "build-compare"
PROJECT = ROOT / "tools/compare"
JOBS = len(os.sched_getaffinity(0))
WORKING_TREE = "."


def git(*arguments: str) -> bytes:
    result = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        sys.exit(f"git {' '.join(arguments)} failed")
    return result.stdout


def digest_of(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def cmake(*arguments: str) -> None:
    result = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stdout + result.stderr)


class Commit:
    """Its files are read at once, so editing can go on during a comparison."""

    def __init__(self, revision: str) -> None:
        self.name = "the working tree" if revision == WORKING_TREE else revision
        self.files: dict[str, bytes] = {}
        if revision == WORKING_TREE:
            names = os.fsdecode(git("ls-files", "-z", "--cached", "--others", "--exclude-standard")).split("\0")
            self.files = {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
            return
        with tarfile.open(fileobj=io.BytesIO(git("archive", "--end-of-options", revision))) as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    self.files[member.name] = file.read()

    def digest(self, *folders: str) -> str:
        """By content, so that what was kept for the working tree still serves once that is committed."""
        names = sorted(name for name in self.files if name.startswith(folders))
        return digest_of(*(part for name in names for part in (os.fsencode(name), self.files[name])))

    def write_to(self, tree: Path) -> None:
        """Leaves unchanged files alone, so that the build redoes only what it must."""
        for path in list(tree.rglob("*")):
            if path.is_file() and str(path.relative_to(tree)) not in self.files:
                path.unlink()
        for name, content in self.files.items():
            path = tree / name
            if not path.is_file() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def build(self, program: str, kept: Path) -> Path:
        if not kept.exists():
            print(f"building `{program}` with {self.name}", file=sys.stderr)
            tree, build = FOLDER / "tree", FOLDER / "build"
            self.write_to(tree)
            cmake("-S", str(PROJECT), "-B", str(build), "-G", "Ninja", f"-DTILE_TREE={tree}")
            cmake("--build", str(build), "--parallel", str(JOBS), "--target", program)
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(build / program, kept)
        return kept

    def printer(self) -> Path:
        tool = digest_of(*((PROJECT / name).read_bytes() for name in ("CMakeLists.txt", "print.cpp")))
        return self.build("print", FOLDER / "printers" / f"{self.digest('include/', 'examples/')}-{tool}" / "print")

    def has_generator(self) -> bool:
        return "tools/compare/generate.cpp" in self.files

    def generated_scripts(self, count: int) -> list[Path]:
        folder = FOLDER / "kernels" / self.digest("tests/fuzz/")
        scripts = [folder / f"seed_{seed}.tile" for seed in range(count)]
        made = folder / "count"
        first = int(made.read_text()) if made.exists() else 0
        if first < count:
            subprocess.run([self.build("generate", folder / "generate"), folder, str(first), str(count)], check=True)
            made.write_text(str(count))
        return scripts
