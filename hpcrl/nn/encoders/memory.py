"""A network's memory of its episode."""

import torch
from torch import Tensor, nn

LONGEST_SPAN = 100  # Steps.


class Gru(nn.Module):
    """A gated recurrent unit (Cho et al. 2014, arXiv:1406.1078), with torch's formulas.

    Half of its units start with spans up to `LONGEST_SPAN` (Tallec and Ollivier 2018, arXiv:1804.11188), or
    what it saw twenty steps ago would leave no gradient. The others start with a span of about one step, or
    it would be slow to learn what has just changed, such as a velocity.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.from_inputs, self.from_memory = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width)
        with torch.no_grad():
            keep = self.from_inputs.bias[width : 2 * width]
            keep.uniform_(1, LONGEST_SPAN).log_()
            keep[: width // 2] = 0

    def forward(self, inputs: Tensor, memory: Tensor, continues: Tensor | None = None) -> Tensor:
        """Return the memory after each step [T, B, width].

        inputs: [T, B, width]. memory: [B, width], before the first step.
        continues: [T - 1, B] or more, false where the next step is the first of an episode.
        """
        width, memories = self.width, []
        all_gates, all_candidates = self.from_inputs(inputs).split([2 * width, width], 2)
        for t, (gates, candidate) in enumerate(zip(all_gates.unbind(), all_candidates.unbind(), strict=True)):
            if t and continues is not None:
                memory = memory * continues[t - 1].unsqueeze(1)
            own_gates, own_candidate = self.from_memory(memory).split([2 * width, width], 1)
            reset, keep = (gates + own_gates).sigmoid().split([width, width], 1)
            memory = torch.lerp(torch.addcmul(candidate, reset, own_candidate).tanh(), memory, keep)
            memories.append(memory)
        return torch.stack(memories)
