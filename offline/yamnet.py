"""Google's quantised YAMNet, from a file that the user brings: a teacher, and the benchmarks' peer.

It needs ai-edge-litert.
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from streamsed.audio.samples import Floats

WINDOW, HOP = 15_600, 7_680  # samples at 16 kHz


class Yamnet:
    """A window -> its 521 scores, on one thread."""

    def __init__(self, graph: bytes) -> None:
        self._network = Interpreter(model_content=graph, num_threads=1)
        self._network.allocate_tensors()
        self._input = self._network.get_input_details()[0]["index"]
        self._outputs = self._network.get_output_details()

    def __call__(self, window: Floats) -> Floats:
        self._network.set_tensor(self._input, window.astype(np.float32, copy=False))
        self._network.invoke()
        scores: Floats = self._network.get_tensor(self._outputs[0]["index"])[0]
        return scores


class OpenedYamnet(Yamnet):
    """The same graph, with the input and output of its last layer brought out."""

    def __init__(self, graph: bytes) -> None:
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        model = schema.ModelT.InitFromPackedBuf(graph, 0)
        network = model.subgraphs[0]
        dense = network.operators[-3]  # a sigmoid and a conversion to floats follow
        network.outputs = [*network.outputs, dense.outputs[0], dense.inputs[0]]
        builder = flatbuffers.Builder(len(graph))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        super().__init__(bytes(builder.Output()))

    def describe(self, window: Floats) -> tuple[Floats, Floats]:
        """The window's logits and its embedding."""
        self(window)
        return self._inner(1), self._inner(2)

    def _inner(self, output: int) -> Floats:
        scale, zero = self._outputs[output]["quantization"]
        levels = self._network.get_tensor(self._outputs[output]["index"]).ravel()
        values: Floats = (levels.astype(np.float32) - zero) * scale
        return values
