"""The real all-MiniLM-L6-v2, and stand-ins for it, as scripts for a ModelServer's /v1/embeddings."""

import functools
import re
import zlib

import numpy as np

from tests.support.model_server import Status

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model.onnx", "tokenizer.json")
MAX_TOKENS = 256  # What the model was published with.


def download(**options):
    import huggingface_hub

    return [huggingface_hub.hf_hub_download(MODEL, name, **options) for name in FILES]


@functools.cache
def _model():
    import onnxruntime
    import tokenizers

    weights, vocabulary = download(local_files_only=True)
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return tokenizer.compile(), onnxruntime.InferenceSession(weights, options)


def minilm(text):
    tokenizer, session = _model()
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return session.run(None, inputs)[0][0].mean(axis=0)


def hashed_words(text, dimensions=64):
    """Quick, and texts that share words come out close."""
    vector = np.zeros(dimensions)
    for word in re.findall(r"\w+", text.lower()):
        vector += _direction(word, dimensions)
    return vector


@functools.lru_cache(20_000)
def _direction(word, dimensions):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(dimensions).astype(np.float32)


def embeddings(embed=hashed_words):
    def script(seen):
        data = [{"index": n, "embedding": embed(text).tolist()} for n, text in enumerate(seen.body["input"])]
        return Status(200, body={"data": data, "model": seen.body["model"]})

    return script
