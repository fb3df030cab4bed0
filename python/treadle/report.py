"""The form of `Model.report()`."""

from typing import TypedDict


class ValueReport(TypedDict):
    """An input or output of a node."""

    name: str
    """Its name in the user's model, or "%" and a number. Empty for an absent optional input."""
    type: str
    """As in "float32[batch, 384]"."""
    format: str
    """The storage format, or "plain"."""
    is_constant: bool


class NodeReport(TypedDict):
    """A node of the compiled graph."""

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


class DeclinedRewrite(TypedDict):
    """Why a rewrite did not apply."""

    name: str
    """The path of a fusion or other rewrite that found its pattern but did not apply, as in `passes`."""
    nodes: list[str]
    """The nodes of the user's model that it matched. One without a name is given by its operator, as in "(Add)"."""
    reason: str


class ProductReport(TypedDict):
    """The precision of one product."""

    name: str
    """A linear layer, a convolution or a table of embeddings in the user's model."""
    precision: str
    """One of "int16", "int8" and "int4", or the float type that it keeps."""


class PrecisionReport(TypedDict):
    """What `precision` or `max_error` chose."""

    products: list[ProductReport]
    """Empty for a model that was compiled with neither `precision` nor `max_error`."""
    max_error: float | None
    error: float | None
    """The relative RMS error of the worst output on the samples, if there were any."""
    expected_gain: float | None
    """How many times as fast as in float32 the samples are expected to run, if `max_error` was given."""


class ModelReport(TypedDict):
    """The dict that `Model.report` gives. The others in it are dicts too."""

    nodes: list[NodeReport]
    ranges: list[str]
    """Each free input dimension with its range, as in "batch: 1..32"."""
    unbounded_reason: str
    """The dimension or node because of which there is no memory bound; empty if there is one."""
    output_bound: int | None
    """The bytes of the memory bound that are for the outputs of a run; None if there is no bound."""
    precision: PrecisionReport
    declined: list[DeclinedRewrite]
    """Empty for a loaded model."""
    passes: list[str]
    """The passes that compiling came to, in order, as in "cpu/form_layers/bias". Empty for a loaded model."""
