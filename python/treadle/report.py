"""The form of `Model.report()`."""

from typing import TypedDict


class ValueReport(TypedDict):
    name: str
    """Its name in the user's model, or "%" and a number. Empty for an absent optional input."""
    type: str
    """As in "float32[batch, 384]"."""
    format: str
    """The storage format, or "plain"."""
    is_constant: bool


class NodeReport(TypedDict):
    op: str
    names: list[str]
    """The nodes of the user's model that this one stands for."""
    engine: str
    """Empty for a node that needs no kernel: a view, shape arithmetic or control flow."""
    refusals: list[str]
    """Why each preferred engine refused it."""
    inputs: list[ValueReport]
    outputs: list[ValueReport]
    subgraphs: list[list["NodeReport"]]


class ModelReport(TypedDict):
    nodes: list[NodeReport]
    ranges: list[str]
    """Each free input dimension with its range, as in "batch: 1..32"."""
    unbounded_reason: str
    """The dimension or node because of which there is no memory bound; empty if there is one."""
    passes: list[str]
    """The passes that compiling came to, in order, as in "cpu/fuse_products/residual". Empty for a loaded model."""
