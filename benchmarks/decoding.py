"""Runs a decoder with a cache, whose inputs and outputs have the names that Hugging Face's exporters give them."""

import numpy as np
import onnx
import onnxruntime as ort


def session_of(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def cache_of(session: ort.InferenceSession, length: int) -> dict[str, np.ndarray]:
    """Return a cache of random keys and values for one sequence."""
    numbers, caches = np.random.default_rng(0), (i for i in session.get_inputs() if i.name.startswith("past"))
    return {i.name: numbers.standard_normal((1, i.shape[1], length, i.shape[3]), np.float32) for i in caches}


def feed_of(session: ort.InferenceSession, tokens: list[int], cache: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    past = next(iter(cache.values())).shape[2]
    feed = cache | {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens))[None],
    }
    return {i.name: feed[i.name] for i in session.get_inputs()}


def greedy(session: ort.InferenceSession, prompt: list[int], count: int) -> list[int]:
    """Return the most likely next token, `count` times over, starting from an empty cache."""
    cache, new, chosen = cache_of(session, 0), prompt, []
    while len(chosen) < count:
        logits, *grown = session.run(None, feed_of(session, new, cache))
        cache, new = dict(zip(cache, grown)), [int(logits[0, -1].argmax())]
        chosen += new
    return chosen
