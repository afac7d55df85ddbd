"""The paper's network (3.1), with its normalisation inside and optional convolutions in front."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from offline.detection.network import CausalConv
from offline.detection.paper.settings import LstmSettings


class StackedLstm(nn.Module):
    """The state is each convolution's past, then the LSTM's."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, settings: LstmSettings, *, classes: int, mean: ArrayLike, deviation: ArrayLike
    ) -> None:
        super().__init__()
        shape = settings.network
        self.frames_per_step = shape.frames_per_step
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("deviation", torch.tensor(deviation, dtype=torch.float32))
        convs, channels, bands = [], 1, settings.features.size
        for conv in shape.convs:
            convs.append(CausalConv(channels, bands, conv))
            channels, bands = conv.channels, -(-bands // conv.band_stride)
        self.convs = nn.ModuleList(convs)
        self.dropout = nn.Dropout(shape.dropout)
        self.lstm = nn.LSTM(channels * bands, shape.units, shape.layers, batch_first=True)
        self.head = nn.Linear(shape.units, classes)
        self.state_sizes = [conv.state_size for conv in convs] + [shape.layers * shape.units] * 2
        self.state_size = sum(self.state_sizes)

    def initial_state(self, batch: int) -> Tensor:
        return self.mean.new_zeros(batch, self.state_size)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, frames, size) and (batch, state_size) -> logits, embedding, the next state."""
        *pasts, hidden, cell = torch.split(state, self.state_sizes, dim=1)
        x = ((features - self.mean) / self.deviation).unsqueeze(1)
        for index, conv in enumerate(self.convs):
            x, pasts[index] = conv(x, pasts[index])
        x = self.dropout(x.transpose(1, 2).flatten(2))
        embedding, memory = self.lstm(x, (self._by_layer(hidden), self._by_layer(cell)))
        state = torch.cat([*pasts, *(part.transpose(0, 1).flatten(1) for part in memory)], dim=1)
        return self.head(self.dropout(embedding)), embedding, state

    def _by_layer(self, flat: Tensor) -> Tensor:
        stacked = flat.reshape(-1, self.lstm.num_layers, self.lstm.hidden_size)
        return stacked.transpose(0, 1).contiguous()
