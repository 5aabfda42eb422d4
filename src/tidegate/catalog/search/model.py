"""A sentence-embedding model in ONNX form. Only its data is read: none of its code is run."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

# The official builds of onnxruntime send telemetry unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from tidegate.core.errors import UserError
from tidegate.core.text import printable, shorten

Vector = NDArray[np.float32]

_MAX_TOKENS = 128
_POOLINGS: dict[str, Callable[[Vector], Vector]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
}


class EmbeddingModel:
    """A loaded model with its tokenizer. The constructor raises `UserError` if it cannot be loaded or run."""

    def __init__(self, name: str) -> None:
        try:
            self._load(name)
            self.dimensions = len(self.embed("A first text shows whether the model runs."))
        # Each of the three libraries has errors of its own, some with no base but Exception.
        except Exception as error:
            cause = shorten(printable(" ".join(str(error).split())), 200)
            raise UserError(
                f"The embedding model {name} cannot be loaded: {cause}\n"
                "Name a folder or a hub model that has tokenizer.json and onnx/model.onnx or "
                "model.onnx, such as Xenova/all-MiniLM-L6-v2."
            ) from None

    def _load(self, name: str) -> None:
        vocabulary = _model_file(name, "tokenizer.json")
        weights = _optional_model_file(name, "onnx/model.onnx") or _model_file(name, "model.onnx")
        pooling = _read_pooling(_optional_model_file(name, "1_Pooling/config.json"))
        self._pool = _POOLINGS[pooling]
        self.fingerprint = f"{_digest(weights)}-{_digest(vocabulary)}-{pooling}-{_MAX_TOKENS}"
        tokenizer = Tokenizer.from_file(str(vocabulary))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Leave the other cores to calls.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        outputs = [node.name for node in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def embed(self, text: str) -> Vector:
        """Return a text's unit vector. Texts are embedded one at a time, so that no vector depends on its batch."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="ignore").decode()).ids], "int64")
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run([self._output], {name: inputs[name] for name in self._inputs})
        vector: Vector = output[0][0].astype(np.float32)
        if vector.ndim > 1:
            vector = self._pool(vector)
        return vector / np.float32(np.linalg.norm(vector) or 1)


def _model_file(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir() or model.startswith(("/", ".", "~")):
        return (folder / name).resolve(strict=True)
    return Path(hf_hub_download(model, name))


def _optional_model_file(model: str, name: str) -> Path | None:
    try:
        return _model_file(model, name)
    except OSError:
        return None


def _read_pooling(config: Path | None) -> str:
    """Read the pooling mode from a sentence-transformers config, in its newer form or its older one."""
    settings = json.loads(config.read_bytes()) if config else {"pooling_mode": "mean"}
    for pooling in _POOLINGS:
        flags = (on for key, on in settings.items() if key.startswith(f"pooling_mode_{pooling}"))
        if settings.get("pooling_mode") == pooling or any(flags):
            return pooling
    raise ValueError(f"its pooling is none of {', '.join(_POOLINGS)}")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
