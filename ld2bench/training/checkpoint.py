"""The state of the best epoch."""

from copy import deepcopy

import torch
from torch import Tensor, nn


class Checkpoint:
    """A copy of the weights of `network`, and optionally of the state of `optimizer`."""

    def __init__(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._network = network
        self._optimizer = optimizer
        self._weights: dict[str, Tensor] = {}
        self._optimizer_state: dict = {}

    def save_weights(self) -> None:
        state = self._network.state_dict()
        for name in state.keys() - self._weights.keys():
            self._weights[name] = torch.empty_like(state[name])
        torch._foreach_copy_([self._weights[name] for name in state], list(state.values()))

    def restore_weights(self) -> None:
        self._network.load_state_dict(self._weights)

    def save_optimizer_state(self) -> None:
        self._optimizer_state = deepcopy(self._optimizer.state_dict()["state"])

    def restore_optimizer_state(self) -> None:
        """Restore the moments and step counts. The learning rates keep their current values."""
        state = {"state": deepcopy(self._optimizer_state)}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | state)
