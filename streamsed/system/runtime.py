"""The only importer of onnxruntime, which sends telemetry unless told not to before it loads."""

import os
from typing import Any


def open_session(graph: bytes) -> Any:
    """An inference session on one thread: a pool's idle workers would spin between steps."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
