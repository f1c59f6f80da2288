"""The search budget behind each cell of a score table."""

import re

from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.runs import RunGroup
from ld2bench.utils.iterables import group_by

_ASSIGNMENTS_PATTERN = re.compile(r", with .* set$")
_SEARCH_PATTERN = re.compile(r"(?:\w+ )?search, (\d+ trials × \d+ splits?)(, starting from: .*)?")


def format_budget(group: RunGroup) -> str:
    """Return the effort that chose the settings of `group`, from its latest `settings_source`."""
    if all(record.sweep for record in group.records):
        return "a sweep"
    latest = max(group.records, key=lambda record: record.finished)
    source = _ASSIGNMENTS_PATTERN.sub("", latest.settings_source)
    if match := _SEARCH_PATTERN.fullmatch(source):
        return f"{match[1]}, from {'a preset' if match[2] else 'the defaults'}"
    return "no search" if source == "default" else "unknown (a preset or a settings file)"


def describe_budgets(section: Section) -> str:
    """Return a note that states the budget of `section`, or the budgets of its cells."""
    keys_by_budget = group_by(section.cells, lambda key: format_budget(section.cells[key]))
    *others, commonest = sorted(keys_by_budget, key=lambda text: (len(keys_by_budget[text]), text))
    if not others:
        return f"Search budget of every cell: {commonest}."
    exceptions = [
        f"{budget.capitalize()}: {section.format_cells(keys_by_budget[budget])}."
        for budget in others
    ]
    warning = "Search budgets differ, so ranks also reflect tuning."
    return f"{warning} {' '.join(exceptions)} All other cells: {commonest}."
