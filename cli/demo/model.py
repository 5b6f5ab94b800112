"""Downloads the demo's model, converts it for llama.cpp without PyTorch, and serves it on loopback."""

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401 (it teaches numpy bfloat16, in which the weights are stored)
import numpy as np
import xllamacpp
from safetensors.numpy import load_file

from cli.terminal import note
from protocol.errors import HarnessError

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
SLOTS = 2


@contextmanager
def served() -> Iterator[str]:
    """The base URL of an OpenAI-compatible server, in this process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = xllamacpp.CommonParams()
    settings.model.path = str(converted())
    settings.model_alias = {MODEL.rpartition("/")[2]}  # Or reports would name it by its path in the user's home.
    settings.hostnames, settings.port = ["127.0.0.1"], port
    settings.n_ctx, settings.n_parallel = 1024 * SLOTS, SLOTS
    settings.verbosity = 0
    # Spinning threads crawl once the trials compete for the cores, and a model this small needs few.
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = min(4, max(1, (os.cpu_count() or 2) // 2))
    server = xllamacpp.Server(settings)
    try:
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        del server


def converted() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "harness")
    path = cache / "smollm2-135m-instruct-q8.gguf"
    if not path.exists():
        note(f"Downloading {MODEL} (270 MB, once)")
        try:
            files = {name: Path(huggingface_hub.hf_hub_download(MODEL, name)) for name in FILES}
        except Exception as error:  # The hub's client has no one base class for its failures.
            raise HarnessError(f"{MODEL} could not be downloaded from huggingface.co: {error}") from None
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.part")
        _convert(files, unfinished)
        unfinished.replace(path)
    return path


def _convert(files: dict[str, Path], path: Path) -> None:
    config, tokenizer, chat = (json.loads(files[name].read_bytes()) for name in FILES[:3])
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, tokenizer, config)
    writer.add_chat_template(chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(files["model.safetensors"]).items():
        weights, short_name = stored.astype(np.float32), names.get_name(name, try_suffixes=(".weight",))
        if rotated := re.search(r"([qk])_proj", name):
            # llama.cpp rotates neighbouring pairs of dimensions, where transformers pairs the two halves of a head.
            count = heads if rotated[1] == "q" else shared_heads
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        if weights.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(short_name, gguf.quants.quantize(weights, kind), raw_dtype=kind)
        else:
            writer.add_tensor(short_name, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
