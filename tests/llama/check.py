"""Checks examples/llama against transformers, and on bad files. Usage: check.py PROGRAM TILE_TESTS [TEST...]"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import files
import gguf
import numpy as np
import torch
import transformers
from checkpoint import Refusal
from generate import DEFAULT_MODEL, located, tokenizer_of, tokens_of
from program import Program, Sampling
from to_gguf import Type, all_as, write_gguf
from weight_samples import random_blocks, write_samples

PROGRAM, TESTS = (Path(path) for path in sys.argv[1:3])
GENERATE = Path(__file__).parents[2] / "tools/generate"
QUESTION = "What is the capital of France?"
transformers.logging.disable_progress_bar()


def small_model(folder: Path, shard: str = "1GB", **changes: Any) -> Path:
    """Random weights in half, with a vocabulary that is no multiple of a tile."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=296, num_hidden_layers=2, initializer_range=0.06, **sizes | changes)
    model = transformers.LlamaForCausalLM(config)
    for name, weights in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weights, 0.5, 1.5)
    model.half().save_pretrained(folder, max_shard_size=shard)
    return folder


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=' a "b" é')))


class Logits(Case):
    def check(self, path: Path, prompt: list[int], count: int, target: str = "c") -> list[int]:
        """After the prompt and each token drawn, tile may be twice as far from float as transformers' bfloat16 is."""
        with Program(PROGRAM, files.read(path), target, len(prompt) + count) as program:
            drawn = list(program.reply(prompt, count, logits=self.folder / "logits"))
        own = torch.from_numpy(np.fromfile(self.folder / "logits", np.float32)).view(count, -1)

        def reference(dtype: torch.dtype) -> torch.Tensor:
            place, file = (path, None) if path.is_dir() else (path.parent, path.name)
            model = transformers.LlamaForCausalLM.from_pretrained(place, gguf_file=file, dtype=dtype)
            with torch.no_grad():
                return model(torch.tensor([prompt + drawn[:-1]]), logits_to_keep=count).logits[0].float()

        exact = reference(torch.float32)
        error, theirs = (
            ((one - exact).norm(dim=1) / exact.norm(dim=1)).max() for one in (own, reference(torch.bfloat16))
        )
        print(f"{path.name[:12]}: the logits are within {error:.4f} of float's, and bfloat16's within {theirs:.4f}")
        self.assertLess(error, 2 * theirs)
        self.assertEqual(drawn, own.argmax(1).tolist())
        return drawn

    def test_the_real_model(self) -> None:
        folder = located(DEFAULT_MODEL)
        tokenizer = tokenizer_of(folder)
        self.assertIn("Paris", tokenizer.decode(self.check(folder, tokens_of(tokenizer, QUESTION, True), 8)))

    def test_shards_scaled_rope_and_a_prompt_of_several_chunks(self) -> None:
        rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 256}
        rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
        model = small_model(self.folder / "model", "1MB", head_dim=32, rope_parameters=rope)
        self.check(model, [i * i % 296 for i in range(638)], 4)

    def test_gguf_with_every_type(self) -> None:
        random = np.random.default_rng(0)
        kinds = {"attn_q": Type.Q4_K, "attn_k": Type.Q4_K, "attn_v": Type.Q6_K, "attn_output": Type.F16}
        kinds |= {"ffn_gate": Type.Q4_0, "ffn_up": Type.Q4_0}
        scales = {Type.Q4_K: 2e-4, Type.Q6_K: 4e-5}

        def encode(name: str, numbers: np.ndarray) -> tuple[Type, np.ndarray]:
            kind = kinds.get(name.split(".")[-2], Type.Q8_0)
            if kind in scales:  # which the gguf package reads, but does not make
                return kind, random_blocks(kind, len(numbers), numbers.shape[1], scales[kind], random)
            return all_as(kind)(name, numbers)

        write_gguf(small_model(self.folder / "model"), self.folder / "mixed.gguf", encode)
        self.check(self.folder / "mixed.gguf", list(range(3, 40)), 4)


class Replies(Case):
    def generate(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run([GENERATE, *arguments], capture_output=True, text=True, cwd=self.folder, env=environment)

    def test_the_tool_prints_only_the_reply(self) -> None:
        result = self.generate(QUESTION)
        self.assertEqual((result.returncode, result.stdout), (0, "The capital of France is Paris.\n"), result.stderr)

    def test_the_tool_refuses_in_one_line(self) -> None:
        (self.folder / "cut.gguf").write_bytes(b"GGUF")
        result = self.generate("--model", "cut.gguf", QUESTION)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertEqual(result.stderr.splitlines()[-1], "cut.gguf is cut short or is not GGUF. Download it again")
        self.assertNotIn("Traceback", result.stderr)

    def test_a_gguf_file_brings_its_tokenizer(self) -> None:
        model = small_model(self.folder / "model")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(located(DEFAULT_MODEL) / name, model)
        write_gguf(model, self.folder / "small.gguf", all_as(Type.F16), with_tokenizer=True)
        text = "Größe: 12345 🙂\r\n  ok"
        self.assertEqual(*(tokens_of(tokenizer_of(path), text, True) for path in (self.folder / "small.gguf", model)))

    def test_a_seed_repeats_a_reply_and_a_stop_ends_it(self) -> None:
        model = files.read(located(DEFAULT_MODEL))
        prompt = tokens_of(tokenizer_of(model.path), QUESTION, True)
        with Program(PROGRAM, model, "c", 128, Sampling(3, 40, 0.95, 1)) as program:
            first = list(program.reply(prompt, 8))
            self.assertEqual(list(program.reply(prompt, 8, [first[5]])), first[: first.index(first[5])])
        with Program(PROGRAM, model, "c", 128, Sampling(3, 40, 0.95, 2)) as program:
            self.assertNotEqual(list(program.reply(prompt, 8)), first)


class Files(Case):
    def refusal(self, path: Path) -> str:
        with self.assertRaises(Refusal) as caught:
            files.read(path)
        self.assertNotIn("\n", str(caught.exception))
        return str(caught.exception)

    def test_files_that_are_cut_short(self) -> None:
        model = small_model(self.folder / "model")
        write_gguf(model, self.folder / "model.gguf", all_as(Type.Q8_0))
        for file, path in [(self.folder / "model.gguf",) * 2, (model / "model.safetensors", model)]:
            size = file.stat().st_size
            for length in (size - 40, size // 2, 700, 30, 5, 0):
                os.truncate(file, length)
                self.assertIn(f"{file} is cut short", self.refusal(path))
        os.truncate(model / "config.json", 50)
        self.assertIn("config.json is cut short", self.refusal(model))

    def test_other_models(self) -> None:
        model = small_model(self.folder / "model")
        config = json.loads((model / "config.json").read_bytes())
        for change, cause in [
            ({"model_type": "gpt2"}, "of type gpt2"),
            ({"num_hidden_layers": 3}, "lacks the tensor blk.2"),
            ({"num_key_value_heads": 4}, "but the model's sizes make it"),
            ({"rope_parameters": {"rope_type": "yarn"}}, "scaling is yarn"),
            ({"num_attention_heads": "four"}, "not valid"),
        ]:
            (model / "config.json").write_text(json.dumps(config | change))
            self.assertIn(cause, self.refusal(model))
        self.assertIn("which a plain Llama model has not", self.refusal(small_model(model, attention_bias=True)))
        self.assertIn("config.json: No such file", self.refusal(self.folder))

        write_gguf(small_model(model), self.folder / "five.gguf", all_as(Type.Q5_1))
        self.assertIn("of type Q5_1", self.refusal(self.folder / "five.gguf"))
        writer = gguf.GGUFWriter(self.folder / "other.gguf", "gemma")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        self.assertIn("of type gemma", self.refusal(self.folder / "other.gguf"))

    def test_a_configuration_that_windows_saved(self) -> None:
        model = small_model(self.folder / "model")
        clean, text = files.read(model), (model / "config.json").read_text()
        for encoding in ("utf-8-sig", "utf-16"):
            (model / "config.json").write_text(text, encoding, newline="\r\n")
            self.assertEqual(files.read(model / "model.safetensors"), clean)

    def test_the_library_decodes_weights_as_others_do(self) -> None:
        write_samples(self.folder)
        subprocess.run([TESTS, "[weight_samples]"], env=os.environ | {"TILE_WEIGHT_SAMPLES": self.folder}, check=True)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
