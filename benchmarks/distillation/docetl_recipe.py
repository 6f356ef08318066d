"""DocETL's cascade, run in the peer's own environment: a logistic regression on embeddings, then BARGAIN.

DocETL 0.3 trains on at most 200 rows and takes yes-or-no questions only. This is its recipe for any number of
labels. Reads a task as JSON, and prints for each training size the mean share bought and the mean agreement.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from BARGAIN import BARGAIN_A, Oracle, Proxy
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


def embed(texts: list[str]) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    sums = []
    for start in range(0, len(texts), 32):
        encoded = tokenizer.encode_batch(texts[start : start + 32])
        ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        sums.extend((tokens * mask[..., None]).sum(axis=1))
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


def cascade(vectors: np.ndarray, labels: np.ndarray, training_rows: int, seed: int) -> tuple[float, float]:
    training = np.random.default_rng(seed).choice(len(labels), training_rows, replace=False)
    head = LogisticRegression(max_iter=1000, class_weight="balanced").fit(vectors[training], labels[training])
    chances = head.predict_proba(vectors)
    bought = set(training.tolist())

    class Head(Proxy):
        def proxy_func(self, row: int) -> tuple[int, float]:
            return head.classes_[chances[row].argmax()], chances[row].max()

    class Model(Oracle):
        def oracle_func(self, row: int, proposed: int) -> tuple[bool, int]:
            bought.add(int(row))
            return labels[row] == proposed, labels[row]

    quiet = {"verbose": False, "max_workers": 1}
    bargain = BARGAIN_A(Head(**quiet), Model(**quiet), target=0.95, delta=0.05, verbose=False, seed=seed)
    table = np.array(bargain.process(list(range(len(labels)))))
    table[training] = labels[training]
    return len(bought) / len(labels), float(np.mean(table == labels))


def main() -> None:
    task = json.load(sys.stdin)
    cache = Path(task["embeddings"])
    if not cache.exists():
        np.save(cache, embed(task["texts"]))
    vectors, labels = np.load(cache), np.unique(task["labels"], return_inverse=True)[1]
    for size in task["training_rows"]:
        runs = [cascade(vectors, labels, size, seed) for seed in range(task["seeds"])]
        print(json.dumps([size, *np.mean(runs, axis=0)]), flush=True)


if __name__ == "__main__":
    main()
