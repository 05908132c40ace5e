"""The record that describes a method. Flags, sweeps, checks and tests follow from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from imgseg.runtime.options import Option, Values

if TYPE_CHECKING:
    from imgseg.core.image import Image
    from imgseg.metrics.fidelity import Fidelity
    from imgseg.segmentation.result import Segmentation


class Reuse(NamedTuple):
    """A first stage, `function(image, **options)`, which is kept while those options stay."""

    function: Callable[..., Any]
    options: Sequence[Option] = ()


@dataclass(frozen=True)
class Method:
    """One way to segment. Only the first three fields are needed."""

    name: str
    finds: str  # A word or two for the help.
    # Called with the image, or with what `reuse` made of it, and with `options` as keywords.
    function: Callable[..., "Segmentation"]
    options: Sequence[Option] = ()
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # What `compare` tries.
    reuse: Reuse | None = None
    # Refuses, before any file is read, options that would fail on every image.
    check: Callable[[Values], None] = lambda values: None
    # Settles the options that depend on the image.
    adapt: Callable[["Image", Values], Values] = lambda image, values: values
    # Whether, with these options, the first stage takes the feature keywords.
    takes_features: Callable[[Values], bool] = lambda values: False
    # Whether it may take them once `adapt` has settled the options for an image.
    may_take_features: Callable[[Values], bool] = lambda values: False
    # Keys for the row of results, from the image, the first stage's result and the options.
    report: Callable[["Image", Any, Values], Values] = lambda image, reused, values: {}
    # More keys, from the first stage's result and the segmentation.
    assess: Callable[[Any, "Segmentation"], Values] = lambda reused, result: {}
    # Called as `function` is, to give the exact count and errors without making labels.
    shortcut: Callable[..., tuple[int, "Fidelity"]] | None = None

    @property
    def all_options(self) -> list[Option]:
        return [*(self.reuse.options if self.reuse else ()), *self.options]

    def takes(self, name: str) -> bool:
        return any(option.name == name for option in self.all_options)
