"""Measures the memory needed to optimise, check and save a model with 2.4 GB of external data, worker included.

python benchmarks/large.py
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from processes import MB, measure, optimize

_WIDTH, _LAYERS = 4096, 36


def write_model(folder: Path) -> Path:
    """Write a model whose layers are each a MatMul and an unfused GELU."""
    layers = "".join(
        f"m{n} = MatMul(h{n}, w{n}) d{n} = Div(m{n}, root) e{n} = Erf(d{n}) s{n} = Add(e{n}, one) "
        f"p{n} = Mul(m{n}, s{n}) h{n + 1} = Mul(p{n}, half) "
        for n in range(_LAYERS)
    )
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> large (float[N,{_WIDTH}] h0) => (float[N,{_WIDTH}] h{_LAYERS}) '
        f"<float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}> {{ {layers} }}"
    )
    weights = np.random.default_rng(0).standard_normal((_WIDTH, _WIDTH), np.float32) * np.float32(1.5 / _WIDTH**0.5)
    with (folder / "large.data").open("wb") as file:
        for n in range(_LAYERS):
            tensor = model.graph.initializer.add(name=f"w{n}", data_type=onnx.TensorProto.FLOAT, dims=weights.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "large.data"), ("offset", file.tell()), ("length", weights.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.roll(weights, n, 0))
    onnx.save(model, folder / "large.onnx")
    return folder / "large.onnx"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        usage = measure(optimize(write_model(folder), folder / "out.onnx"))
        if usage is None:
            raise SystemExit("optimize failed")
        size = (folder / "out.onnx.data").stat().st_size / MB
        print(f"{size:.0f} MB saved in {usage.seconds:.0f} s with {usage.private:.0f} MB of private memory")
        print(f"private memory over model size: {usage.private / size:.2f}")
