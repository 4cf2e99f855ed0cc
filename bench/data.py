"""Real data sets, each as float32 (items, queries). The tests use them too.

ILK_TEST_DATA names the folder of shared files, ILK_FASHION_MNIST the folder of that data set, and
ILK_CACHE the folder that keeps computed embeddings.
"""

import gzip
import os
import re
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Data = tuple[Matrix, Matrix]

_MINILM = "Xenova/all-MiniLM-L6-v2"


class Unavailable(Exception):
    """The source of a data set is not on this machine."""


def fashion_mnist() -> Data:
    """60,000 and 10,000 images of 784 pixels, from 0 to 255."""
    folder = Path(os.environ.get("ILK_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

    def images(part: str) -> Matrix:
        path = folder / f"{part}-images-idx3-ubyte.gz"
        if not path.is_file():
            raise Unavailable(
                f"{path} is missing: install dataset-fashion-mnist, or set ILK_FASHION_MNIST"
            )
        return np.frombuffer(read(path), np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return images("train"), images("t10k")


def siftsmall() -> Data:
    """10,000 and 100 SIFT descriptors of 128 small integers."""

    def vectors(name: str) -> Matrix:
        rows = np.frombuffer(read(shared(f"dense/siftsmall/{name}")), np.float32)
        return rows.reshape(-1, 1 + 128)[:, 1:].copy()

    return vectors("siftsmall_base.fvecs.gz"), vectors("siftsmall_query.fvecs")


def lemp() -> Data:
    """Two 1,000 x 50 factors of a non-negative matrix factorisation, with very skewed norms."""

    def factor(name: str) -> Matrix:
        path = shared(f"dense/lemp-gnmf/{name}-gnmf-sample.csv.gz")
        return np.loadtxt(path, np.float32, delimiter=",")

    return factor("h"), factor("w")


def ada002() -> Data:
    """101 sentence embeddings of 1,536 dimensions, all close in angle. They query themselves."""
    rows = np.load(shared("dense/ada002/products_ada002.npy"))
    return rows, rows.copy()


def minilm(count: int = 99_000) -> Data:
    """Unit embeddings, 384 wide, of `count` distinct sentences from film reviews.

    The last 1,000, or the last tenth if that is fewer, are the queries. The first call for a count
    downloads the model and takes minutes at the default count; later ones read the cache.
    """
    path = Path(os.environ.get("ILK_CACHE", "~/.cache/ilk")).expanduser() / f"minilm-{count}.npy"
    if not path.is_file():
        embeddings = _embed(_sentences(count))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, embeddings)
        partial.replace(path)
    rows = np.load(path)
    split = count - min(1000, count // 10)
    return rows[:split], rows[split:]


def shared(name: str) -> Path:
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    path = Path(os.environ.get("ILK_TEST_DATA", default)) / name
    if not path.is_file():
        raise Unavailable(f"{path} is missing: set ILK_TEST_DATA to the folder of test data")
    return path


def read(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _sentences(count: int) -> list[str]:
    text = re.sub(r"__label__\S+", "", read(shared("text/imdb.train.gz")).decode())
    pieces = (piece.strip() for piece in re.split(r"[.!?\n]", text))
    distinct = list(dict.fromkeys(piece for piece in pieces if len(piece.split()) >= 4))
    if count > len(distinct):
        raise Unavailable(f"the reviews hold {len(distinct)} distinct sentences, not {count}")
    return distinct[:count]


def _embed(sentences: list[str]) -> Matrix:
    try:
        from huggingface_hub import hf_hub_download
        from onnxruntime import InferenceSession
        from tokenizers import Tokenizer

        vocabulary = hf_hub_download(_MINILM, "tokenizer.json")
        weights = hf_hub_download(_MINILM, "onnx/model.onnx")
    except (ImportError, OSError) as error:
        raise Unavailable(f"cannot load {_MINILM}: {error}") from error
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_truncation(32)
    tokenizer.enable_padding()
    model = InferenceSession(weights)

    embeddings = np.empty((len(sentences), 384), np.float32)
    by_length = np.argsort([len(sentence) for sentence in sentences])  # keeps the padding short
    for first in range(0, len(sentences), 128):
        batch = by_length[first : first + 128]
        encoded = tokenizer.encode_batch([sentences[i] for i in batch])
        ids = np.array([sentence.ids for sentence in encoded])
        mask = np.array([sentence.attention_mask for sentence in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (model.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        embeddings[batch] = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    return embeddings


def program() -> str:
    found = os.environ.get("ILK_PROGRAM") or shutil.which("ilk")
    if found is None:
        raise Unavailable("no ilk program on the PATH: set ILK_PROGRAM")
    return found
