"""Events that the fork server writes, one JSON line each, while it handles a request.

Their order is: started, any number of phases and dependencies, a response or a failure, exited.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from ld2bench.records import FrozenModel, History


class StartedEvent(FrozenModel):
    type: Literal["started"] = "started"
    pid: int


class PhaseEvent(FrozenModel):
    type: Literal["phase"] = "phase"
    phase: str
    epoch: int


class DependenciesEvent(FrozenModel):
    """The files loaded so far. It is repeated, because a killed trial sends no last event."""

    type: Literal["dependencies"] = "dependencies"
    dependencies: dict[str, str]


class ResponseEvent(FrozenModel):
    type: Literal["response"] = "response"
    response: dict[str, Any]


class FailureEvent(FrozenModel):
    type: Literal["failure"] = "failure"
    message: str
    out_of_memory: bool
    external: bool  # the cause is outside the trial, so a retry may succeed
    invalid_input: bool
    traceback: str = ""
    history: History = History()  # of the epochs before the failure


class ExitedEvent(FrozenModel):
    type: Literal["exited"] = "exited"
    exit_code: int  # negative for a signal


Event = Annotated[
    StartedEvent | PhaseEvent | DependenciesEvent | ResponseEvent | FailureEvent | ExitedEvent,
    Field(discriminator="type"),
]
