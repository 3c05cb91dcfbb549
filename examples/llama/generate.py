"""Streams a Llama model's reply to a prompt. The C++ program does the computing, and this the text and the files."""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

# transformers would otherwise note that it has no PyTorch, which its tokenizers do not need.
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

import files
import huggingface_hub
from checkpoint import Refusal
from program import Program, Sampling
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerFast

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def located(model: str) -> Path:
    """A path as it is, or the folder that a model of that name was downloaded to."""
    if (path := Path(model).expanduser()).exists():
        return path
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) or path.suffix.lower() in (".gguf", ".safetensors"):
        raise Refusal(f"there is no file or folder {model}")
    try:
        return Path(
            huggingface_hub.snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
        )
    except Exception as error:  # the hub's, its HTTP client's or the system's
        raise Refusal(f"{model} is no folder here, and cannot be downloaded: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def tokenizer_of(path: Path) -> Any:
    try:
        if path.is_dir():
            return PreTrainedTokenizerFast.from_pretrained(path)
        return PreTrainedTokenizerFast.from_pretrained(path.parent, gguf_file=path.name)
    except Exception as error:  # tokenizers raises no narrower type
        raise Refusal(f"{path} has no tokenizer that can be read: {first_line(error)}") from error


def tokens_of(tokenizer: Any, prompt: str, as_chat: bool) -> list[int]:
    if as_chat and tokenizer.chat_template:
        turn = [{"role": "user", "content": prompt}]
        return list(tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=False))
    return list(tokenizer.encode(prompt))


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/generate", description="Streams a Llama model's reply to a prompt.")
    parser.add_argument("prompt")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a name on Hugging Face, a folder or a GGUF file (%(default)s)"
    )
    parser.add_argument("--target", default="c", help="c or cuda (%(default)s)")
    parser.add_argument("--tokens", type=int, default=256, help="the most that the reply has (%(default)s)")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token (%(default)s)")
    parser.add_argument("--top-k", type=int, default=0, help="0 keeps all tokens (%(default)s)")
    parser.add_argument("--top-p", type=float, default=1, help="(%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="(%(default)s)")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, without the model's chat template")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.tokens > 0 and 0 <= options.temperature < 1e30 and 0 <= options.top_p <= 1):
        raise Refusal("--tokens must be positive, --temperature not negative, and --top-p from 0 to 1")
    if not (0 <= options.top_k < 2**63 and 0 <= options.seed < 2**64):
        raise Refusal("--top-k and --seed must be from 0 up, and fit 64 bits")
    return options


def main() -> None:
    options = parsed_arguments()
    model = files.read(located(options.model))
    tokenizer = tokenizer_of(model.path)
    # The shell passes any bytes, and those that are no UTF-8 come as surrogates.
    prompt = tokens_of(tokenizer, os.fsencode(options.prompt).decode(errors="replace"), not options.raw)
    context = len(prompt) + options.tokens
    if not prompt:
        raise Refusal("the prompt is empty")
    if max(prompt) >= model.tensors["token_embd.weight"].shape[0]:
        raise Refusal(f"the tokenizer of {model.path} has tokens that its weights lack")
    if context > model.longest:
        raise Refusal(f"the prompt and --tokens come to {context}, and this model may have {model.longest}")

    sampling = Sampling(options.temperature, options.top_k, options.top_p, options.seed)
    text = DecodeStream(prompt, skip_special_tokens=True)
    with Program(options.program, model, options.target, context, sampling) as program:
        for token in program.reply(prompt, options.tokens, model.stops):
            print(text.step(tokenizer.backend_tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except Refusal as refusal:
        sys.exit(str(refusal))
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)
