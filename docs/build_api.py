"""Write docs/api.md from the docstrings of the public names: python docs/build_api.py"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, is_protocol

# Heading -> dotted names. A method is listed under its class.
PUBLIC_NAMES = {
    "Running": """
        run tune report predict load Dataset Dataset.adjacency Dataset.split  DatasetInfo
        InputError DatasetUnavailable ld2.embed data.deriving.derive data.generators.block_model
    """,
    "Stored results": """
        reporting.results.read_results reporting.export.frame reporting.report.write_report
        reporting.options.ReportOptions
    """,
    "Writing a model": """
        Model Model.precompute Model.parameter_groups Model.get_lr_factor Model.start_stage Shape
        Graph Graph.feature_rows Graph.propagate Graph.powers Graph.top_k_ppr
        Graph.top_k_simrank Graph.fit_values Graph.fit_rows Graph.eigenvectors
        Rows Rows.standardized Gather Gathered Edges SparseRows
        settings.BaseConfig settings.BaseConfig.for_dataset settings.Config
        settings.MessagePassingConfig
    """,
    "Writing a model without gradients": """
        Estimator Estimator.precompute Estimator.fit Estimator.predict Estimator.get_state
        Estimator.load_state Estimator.convert_to_logits Estimator.count_parameters
        Estimator.count_bytes Estimator.estimate_fit_bytes NodeSet NodeSet.take
        Training Training.stop_early Training.select_best Training.fit_network
    """,
    "Sparse matrices": """
        SparseMatrix SparseMatrix.as_adjacency SparseMatrix.to_scipy SparseMatrix.entry_values
        SparseMatrix.to SparseMatrix.to_host SparseMatrix.to_dense SparseMatrix.get_entry_tensor
        SparseMatrix.symmetrized SparseMatrix.normalized SparseMatrix.affine
        SparseMatrix.polynomial SparseMatrix.weighted_sum SparseMatrix.edge_dot
    """,
    "Layers and networks": """
        layers.gcn_operator layers.mean_operator layers.pagerank_coefficients
        layers.learnt_polynomial layers.MLP layers.GCNConv layers.NormActivation layers.NodeTable
        layers.BatchNorm layers.EdgeList layers.JumpingKnowledge layers.aggregate_with_attention
        networks.AttentionConfig networks.Residual networks.SpectralFilter
    """,
}


def get_parameters(value: Any) -> list[inspect.Parameter]:
    """Return the parameters that a caller passes. Exceptions and pydantic models list none."""
    if is_protocol(value):  # the harness supplies its instances
        return []
    if inspect.isclass(value) and (issubclass(value, Exception) or hasattr(value, "model_fields")):
        return []
    parameters = inspect.signature(value).parameters.values()
    return [parameter for parameter in parameters if parameter.name != "self"]


def format_signature(name: str, value: Any) -> str:
    parameters = [p.replace(annotation=p.empty) for p in get_parameters(value)]
    signature = re.sub(r"<[^<>]*(<\w+>)?[^<>]*>", "...", str(inspect.Signature(parameters)))
    return f"ld2bench.{name}{signature if parameters or inspect.isroutine(value) else ''}"


def format_docstring(value: Any) -> str:
    """Convert a Google-style docstring to markdown."""
    text = inspect.getdoc(value) or ""
    text = re.sub(r"\n {8}(?=\S)", " ", text)
    text = re.sub(r"^ {4}(\*{0,2}\w[\w, ]*): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(\w+):$", r"**\1**\n", text, flags=re.MULTILINE)
    return re.sub(r"^ +", "", text, flags=re.MULTILINE)


def iter_public_objects(names: str) -> Iterator[tuple[str, Any]]:
    for name in names.split():
        yield name, pkgutil.resolve_name(f"ld2bench.{name}")


def render_page() -> str:
    blocks = [
        "# API reference",
        "Generated from the docstrings by `python docs/build_api.py`. `ld2bench.__version__` is "
        "the installed version. Names that the manual does not show are internal.",
    ]
    for heading, names in PUBLIC_NAMES.items():
        blocks.append(f"## {heading}")
        for name, value in iter_public_objects(names):
            blocks += [f"### {name}", f"`{format_signature(name, value)}`", format_docstring(value)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_page(), encoding="utf-8")
