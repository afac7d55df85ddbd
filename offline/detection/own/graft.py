"""Adds a trained head to a model file's graph, and leaves every weight of that as it is."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from offline.detection.export import save, trace
from offline.detection.own.bank import Bank
from offline.detection.own.embedding import ancestors
from offline.detection.own.heads import Heads
from streamsed.model import Model, ModelInfo


class _Addition(nn.Module):
    """The last head, with the whitening folded in, after the base's scores or in their place."""

    def __init__(self, heads: Heads, bank: Bank, base: ModelInfo, *, keep_base: bool) -> None:
        super().__init__()
        self.heads, self.base, self.keep_base = heads, base, keep_base
        labels, size = heads.shape[1], len(bank.mean)
        weight = heads.weight.detach()[:, -labels:]
        self.weight = torch.from_numpy(bank.whitening) @ weight[:size]
        self.bias = heads.bias.detach()[-labels:] - torch.from_numpy(bank.mean) @ self.weight
        self.extras_weight = weight[size:].clone()

    def forward(self, features: Tensor, embedding: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """-> the features that the base reads, and the scores."""
        size, frames = self.base.features.size, self.base.frames_per_step
        logits = embedding @ self.weight + self.bias
        if len(self.extras_weight):
            extras = features[:, frames - 1 :: frames, size:]
            logits = logits + self.heads.bumps(extras) @ self.extras_weight
        scores = torch.cat([kept, logits.sigmoid()], dim=2) if self.keep_base else logits.sigmoid()
        return features[:, :, :size], scores


def graft(base: Model, heads: Heads, bank: Bank, info: ModelInfo, path: Path) -> None:
    """Writes `base` with the new labels: `info` ends with them, or has only them."""
    model = onnx.load_from_string(base.path.read_bytes())
    graph = model.graph
    prefix = f"own{len(graph.node)}/"  # differs from that of any earlier graft
    inputs = {
        "features": torch.zeros(1, 2 * info.frames_per_step, info.features.size),
        "embedding": torch.zeros(1, 2, len(bank.mean)),
        "kept": torch.zeros(1, 2, len(base.info.classes)),
    }
    addition = trace(
        _Addition(heads, bank, base.info, keep_base=len(info.classes) > heads.shape[1]),
        inputs=inputs,
        outputs=["known", "scores"],
        axes={name: {0: "batch", 1: f"{name}_length"} for name in inputs},
    )
    added = onnx.compose.add_prefix_graph(addition.graph, prefix)
    _rename(added, {prefix + name: name for name in ("features", "embedding", "scores")})
    _rename(graph, {"features": f"{prefix}known", "scores": f"{prefix}kept"})

    first, last = _split(added, output=f"{prefix}known")
    nodes = [*first, *graph.node, *last]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.extend(added.initializer)
    widths = {"features": info.features.size, "scores": len(info.classes)}
    for value in (*graph.input, *graph.output):
        if value.name in widths:
            value.type.tensor_type.shape.dim[2].dim_value = widths[value.name]
    save(model, info, path)


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        for values in node.input, node.output:
            values[:] = [names.get(name, name) for name in values]


def _split(graph: onnx.GraphProto, *, output: str) -> tuple[list[onnx.NodeProto], ...]:
    """The nodes that `output` needs, which must come before the base's, and the others."""
    needed = ancestors(graph, output)
    return tuple(
        [node for node in graph.node if (node.output[0] in needed) == is_needed]
        for is_needed in (True, False)
    )
