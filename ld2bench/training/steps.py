"""Run training and validation steps, as captured CUDA graphs where that is shown equivalent."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ld2bench.training.capture_checks import describe_host_state, record_synchronizations
from ld2bench.training.cuda_graphs import GraphRecorder, make_graph_recorder

type Step = Callable[[Any], tuple[Tensor, ...]]

# A step that still synchronizes in this call is not merely filling its caches.
_MAX_CHECKED_CALL_COUNT = 4
_MAX_STATE_BYTES = 1 << 26  # the steps of a larger network are not bound by kernel launches
_MAX_RELATIVE_ERROR = 5e-3  # atomic additions reorder sums, also in bfloat16


class _CapturedStep(NamedTuple):
    arguments: list[Tensor]  # the buffers that the graph reads
    replay: Callable[[], tuple[Tensor, ...]]


class StepRunner:
    """Calls the steps of one network and its optimizer, and replays those of fixed shapes.

    A step runs eagerly first. A later call with equal shapes is captured if it does not
    synchronize, changes no state on the host, and has the result of its replay. If one step fails
    this check, all run eagerly from then on.

    Attributes:
        eager_reason: Why steps are not captured, or None.
    """

    def __init__(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, device: torch.device
    ) -> None:
        self.eager_reason: str | None = None
        self._network = network
        self._optimizer = optimizer
        self._recorder = make_graph_recorder(device)
        self._call_counts: Counter[Hashable] = Counter()
        self._captured_steps: dict[Hashable, _CapturedStep] = {}
        group_count = len(optimizer.param_groups) if self._recorder else 0
        self._lr_tensors = [torch.zeros((), device=device) for _ in range(group_count)]
        if not all(getattr(module, "capturable", True) for module in network.modules()):
            self.disable_capture("the model sets capturable = False")

    @property
    def step_type(self) -> str:
        """The value of `Environment.step_type`."""
        return "captured" if self._captured_steps else "eager"

    def disable_capture(self, reason: str) -> None:
        self.eager_reason = self.eager_reason or reason
        self._captured_steps.clear()

    def upload_learning_rates(self) -> None:
        """Copy the optimizer's learning rates to the tensors that captured steps read."""
        for tensor, group in zip(self._lr_tensors, self._optimizer.param_groups, strict=False):
            tensor.fill_(group["lr"])

    def step_optimizer(self) -> None:
        """Update the parameters. A step calls this in place of `optimizer.step`."""
        if not (self._recorder and self._recorder.is_capturing):
            self._optimizer.step()
            return
        groups = self._optimizer.param_groups
        eager_groups = [dict(group) for group in groups]
        for group, lr in zip(groups, self._lr_tensors, strict=True):
            group.update(lr=lr, capturable=True)
        try:
            self._optimizer.step()
        finally:
            for group, eager_group in zip(groups, eager_groups, strict=True):
                group.update(eager_group)

    def run_step(self, name: Hashable, step: Step, argument: Any) -> tuple[Tensor, ...]:
        """Return `step(argument)`, which the next call may overwrite.

        Calls with equal `name` must have equivalent steps.
        """
        if self._recorder is None or self.eager_reason:
            return step(argument)
        leaves, structure = pytree.tree_flatten(argument)
        if not all(leaf is None or type(leaf) is Tensor for leaf in leaves):
            self.disable_capture("batches have varying shapes")
            return step(argument)
        key = name, *(leaf if leaf is None else leaf.shape for leaf in leaves)
        if captured := self._captured_steps.get(key):
            for buffer, tensor in zip(captured.arguments, _list_tensors(leaves), strict=True):
                buffer.copy_(tensor)
            return captured.replay()
        self._call_counts[key] += 1
        if self._call_counts[key] > 1:
            buffers = [leaf if leaf is None else leaf.clone() for leaf in leaves]
            call = partial(step, pytree.tree_unflatten(buffers, structure))
            return self._check_and_capture(self._recorder, key, call, _list_tensors(buffers))
        outputs = step(argument)
        state_bytes = sum(tensor.nbytes for tensor in self._list_state())
        if state_bytes > _MAX_STATE_BYTES or not self._recorder.has_spare_memory():
            self.disable_capture("they are too large to gain from capture")
        return outputs

    def _check_and_capture(
        self, recorder: GraphRecorder, key: Hashable, call: Callable, buffers: list[Tensor]
    ) -> tuple[Tensor, ...]:
        """Advance the network by exactly one step, whether or not the capture succeeds."""
        restore_state = self._save_state(recorder)
        host_state = describe_host_state(self._network)
        with record_synchronizations() as synchronizations:
            outputs = call()
        if describe_host_state(self._network) != host_state:
            self.disable_capture("a step changes Python state or draws random numbers on the host")
        elif synchronizations and self._call_counts[key] >= _MAX_CHECKED_CALL_COUNT:
            self.disable_capture("a step synchronizes the device")
        if synchronizations or self.eager_reason:
            return outputs

        expected = self._collect_results(outputs)
        restore_state(after_failure=False)
        self._optimizer.zero_grad()
        try:
            replay = recorder.capture_call(call)
            outputs = replay()
            if all(map(_are_close, self._collect_results(outputs), expected)):
                self._captured_steps[key] = _CapturedStep(buffers, replay)
                return outputs
            self.disable_capture("a replay differs from its eager step")
        except RuntimeError as error:
            self.disable_capture("capture failed with " + str(error).strip().partition("\n")[0])
        restore_state(after_failure=True)
        return call()

    def _list_state(self) -> list[Tensor]:
        return _list_tensors([*self._network.parameters(), *self._network.buffers()])

    def _save_state(self, recorder: GraphRecorder) -> Callable[..., None]:
        """Return a function that undoes steps. Its copies take no GPU memory."""
        tensors = self._list_state()
        tensors += [value for state in self._optimizer.state.values() for value in state.values()]
        copies = [tensor.detach().to("cpu", copy=True) for tensor in tensors]
        restore_random_state = recorder.save_random_state()

        def restore_state(after_failure: bool) -> None:
            for tensor, copy in zip(tensors, copies, strict=True):
                tensor.detach().copy_(copy)
            restore_random_state(after_failure)

        return restore_state

    def _collect_results(self, outputs: tuple[Tensor, ...]) -> list[Tensor]:
        """Return the outputs, the buffers and the gradients of the last step, on the host.

        Parameters are omitted, because Adam amplifies the rounding error of a zero gradient.
        """
        groups = [*([output] for output in outputs), _list_tensors([*self._network.buffers()])]
        if self._network.training:
            groups.append(_list_tensors([item.grad for item in self._network.parameters()]))
        return [
            torch.cat([torch.zeros(0), *(tensor.detach().cpu().flatten() for tensor in group)])
            for group in groups
        ]


def _list_tensors(items: list) -> list[Tensor]:
    """Return the items that are dense, initialized tensors."""
    return [
        item
        for item in items
        if item is not None and not nn.parameter.is_lazy(item) and item.layout == torch.strided
    ]


def _are_close(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape:
        return False
    return bool((actual - expected).norm() <= _MAX_RELATIVE_ERROR * expected.norm())
