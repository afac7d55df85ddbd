import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from streamsed import Model
from streamsed.model import METADATA_KEY


def _write_classifier(path, *, network="cnn-bigru", sample_rate=8000, window_s=2.0):
    """With 0.2.0's keys. It says "high" if the sign bit changes often, so silence is "low"."""
    whole = {"zero": 0, "one": 1, "last": -1, "end": 1 << 30}
    weights = np.zeros((16, 2), np.float32)
    weights[15] = -20, 20
    constants = {"weights": weights, "bias": np.float32([9.4, -9.4])}
    constants |= {name: np.array([value]) for name, value in whole.items()}
    shape = ["batch", round(window_s * sample_rate), 16]
    graph = helper.make_graph(
        [
            helper.make_node("Slice", ["features", "one", "end", "one"], ["later"]),
            helper.make_node("Slice", ["features", "zero", "last", "one"], ["earlier"]),
            helper.make_node("Sub", ["later", "earlier"], ["difference"]),
            helper.make_node("Abs", ["difference"], ["changes"]),
            helper.make_node("ReduceMean", ["changes"], ["rates"], axes=[1], keepdims=0),
            helper.make_node("Gemm", ["rates", "weights", "bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["scores"]),
        ],
        "toy",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    inputs = {"network": network, "sample_rate": sample_rate, "window_s": window_s}
    described = {"format_version": 1, "kind": "bits", "labels": ["low", "high"], "seen": []}
    described["inputs"] = inputs | {"input": "int16", "peak": None}
    helper.set_model_props(model, {METADATA_KEY: json.dumps(described)})
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def sliding(tmp_path):
    """sliding(network=, sample_rate=, window_s=): a bits model, loaded for streams."""
    return lambda **inputs: Model.load(_write_classifier(tmp_path / "bits.onnx", **inputs))
