"""Options that several commands have."""

from typing import Annotated, Literal

from cyclopts import Parameter

Exclude = Annotated[
    tuple[str, ...],
    Parameter(
        negative=(),
        help="Leave out files and folders by name or pattern, such as drafts or '*_thumb.jpg'. Repeat it for more.",
    ),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Parameter(help="`auto` takes CUDA if there is one.")]
Float32 = Annotated[
    bool,
    Parameter(
        name="--float32",
        negative=(),
        help="Give the answers of the ONNX export: compute in float32, on fully decoded photos. This is slower.",
    ),
]
Switch = Annotated[bool, Parameter(negative=())]
