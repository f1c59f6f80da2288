"""Validation of settings against a model's Config, and the cache of its responses."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import InspectionRequest, InspectionResponse, SettingsQuery
from ld2bench.records import Failure, FrozenModel
from ld2bench.registry.dependencies import DependencyChecker
from ld2bench.registry.source import ModelSource
from ld2bench.utils.files import write_text
from ld2bench.utils.hashing import compute_digest, compute_package_digest
from ld2bench.utils.paths import get_cache_directory

# The trials' timeout applies within these bounds. A shorter one would reject a valid model.
_MIN_TIMEOUT_S = 5
_MAX_TIMEOUT_S = 600


class _CacheEntry(FrozenModel):
    response: InspectionResponse
    dependencies: dict[str, str]


def inspect_model(
    model: ModelSource, queries: Sequence[SettingsQuery], executor: LocalExecutor
) -> InspectionResponse | Failure:
    """Load `model` in a trial process, and resolve `queries`.

    The response is cached, so that a run with no missing trials never imports torch.
    """
    serialized_queries = [query.model_dump(mode="json") for query in queries]
    names = [model.name, model.base_name]
    key = compute_digest([compute_package_digest(), names, model.digest, serialized_queries])
    path = get_cache_directory("inspections") / f"{key}.json"
    with suppress(OSError, ValidationError):
        entry = _CacheEntry.model_validate_json(path.read_bytes())
        if not DependencyChecker().find_change(entry.dependencies, model):
            return entry.response
    timeout_s = min(max(executor.limits.timeout_s, _MIN_TIMEOUT_S), _MAX_TIMEOUT_S)
    result = executor.send_request(InspectionRequest(model=model, cases=list(queries)), timeout_s)
    if result.failure:
        return result.failure
    response = InspectionResponse.model_validate(result.response)
    if result.dependencies and response.is_cacheable:
        entry = _CacheEntry(response=response, dependencies=result.dependencies)
        write_text(path, entry.model_dump_json())
    return response
