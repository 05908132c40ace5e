"""The pipeline that segments one image by any method, and scores the result.

A `Method` describes an algorithm, and a `Setting` gives values to its options. A `Pipeline` holds
one image and turns each setting into a `Result`. Both `segment` and `compare` use it, from Python
and as commands. The methods themselves are listed in `methods.py`.
"""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imgseg.core.image import Image
from imgseg.core.label_map import LabelMap
from imgseg.core.window import Window
from imgseg.features.points import NORMALIZATIONS, SPACES, Features, check_features
from imgseg.features.selection import Bands, under_mask, with_bands
from imgseg.labels.components import connected_components, sieve
from imgseg.labels.overlays import OverlayStyle
from imgseg.labels.segments import relabel_sequential
from imgseg.metrics.contingency import Numbering
from imgseg.metrics.families import Evaluation
from imgseg.metrics.fidelity import Fidelity, fidelity, finite_or_none
from imgseg.metrics.silhouette import silhouette_of_labels
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import UnsuitableOptionError, check_number, check_same_size
from imgseg.runtime.notices import collect_notices, notice
from imgseg.runtime.options import Option, Values, values_of
from imgseg.runtime.threads import cached
from imgseg.segmentation.kmeans.pixels import pixel_points
from imgseg.segmentation.result import Segmentation, unchanging
from imgseg.segmentation.scribbles import usable_markers

# These options choose the feature space for clustering and for the silhouette. Without them, a
# pixel's features are its samples.
FEATURES = (
    Option(
        "space",
        str,
        None,
        "Measure colours in this space: rgb, lab or oklab.",
        "NAME",
        SPACES,
        shown_default="rgb",
        sweepable=True,
    ),
    Option(
        "spatial",
        float,
        None,
        "Add each pixel's position with this weight, for more compact clusters.",
        "W",
    ),
    Option(
        "texture",
        float,
        None,
        "Add local contrast with this weight, to tell rough areas from smooth ones.",
        "W",
    ),
    Option(
        "normalize",
        str,
        None,
        "Scale each feature before it is weighted: none, minmax or zscore.",
        "NAME",
        NORMALIZATIONS,
        shown_default="none",
    ),
    Option(
        "distance",
        str,
        None,
        "Compare features by this distance: euclidean, cityblock, chebyshev, minkowski:P, "
        "mahalanobis or correlation.",
        "NAME",
        shown_default="euclidean",
    ),
)
# These options are applied to the labels after any method.
POSTPROCESSING = (
    Option("connected", bool, False, "Give each connected component its own label."),
    Option(
        "min_area",
        int,
        1,
        "Merge a connected component of fewer than N pixels into its largest neighbour. "
        "An object that small is dropped instead.",
    ),
)


def explain_flat_image(result: "Result") -> str | None:
    """Say why there are fewer than two segments, if the image is empty or of a single colour."""
    if result.count >= 2 or result.errors.largest_error != 0:
        return None
    valid = result.image.valid
    is_empty = valid is not None and not valid.any()
    return "every pixel is left out" if is_empty else "the image is one flat colour"


@dataclass(frozen=True)
class Method:
    """A segmentation algorithm, from which flags, help and sweeps are derived.

    Only the first three fields are required.
    """

    name: str
    finds: str  # What the method finds, in a few words for the help.
    # This is called with the image, or with the result of `prepare`, and `options` as keywords.
    function: Callable[..., Segmentation]
    options: Sequence[Option] = ()
    # The values of each option that `compare` tries unless it is given others.
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    # A costly first stage, which is called with the image and `prepare_options` as keywords.
    # Settings that agree on those options share its result.
    prepare: Callable[..., Any] | None = None
    prepare_options: Sequence[Option] = ()
    # This is called like `function`, and gives the count and errors without making the labels.
    shortcut: Callable[..., tuple[int, Fidelity]] | None = None

    # This raises for options that would fail on every image. It runs before any file is read.
    check: Callable[[Values], None] = lambda values: None
    # This fills in the options whose defaults depend on the image.
    adapt: Callable[[Image, Values], Values] = lambda image, values: values
    # Whether the method uses feature options such as `space` under these values, or None if that
    # depends on the image.
    takes_features: Callable[[Values], bool | None] = lambda values: False
    # The end of the error "`space` has no effect on ...". `{name}` stands for an option's value.
    features_error: str = ""
    # This gives the method's own keys for the row of results.
    report: Callable[["Result"], Values] = lambda result: {}
    # This gives a notice for a result that may surprise the user, and otherwise None.
    explain: Callable[["Result"], str | None] = explain_flat_image

    implied_by: str | None = None  # On the command line, this flag chooses the method without -m.
    by_class: bool = False  # Whether a label is a class, which may occur all over the image.
    # Whether it counts objects under these options. If so, the terminal shows their number and
    # size. It leaves out the errors of the mean image, which could be mistaken for counting errors.
    counts_objects: Callable[[Values], bool] = lambda values: False
    shares_centers: bool = False  # Whether one set of centres can be fitted to several images.
    exports: Sequence[str] = ()  # The exports that show this method's intermediate results.

    @property
    def all_options(self) -> list[Option]:
        return [*self.prepare_options, *self.options]

    def takes(self, name: str) -> bool:
        return any(option.name == name for option in self.all_options)


def options_of(method: Method) -> list[Option]:
    """List the method's own options, then those for the feature space and postprocessing."""
    return [*method.all_options, *FEATURES, *POSTPROCESSING]


def named_features(values: Values) -> Any:
    """Pick out the options that define the feature space, such as `space` and `distance`."""
    return values_of(FEATURES, values)


class Setting(NamedTuple):
    """A method together with values for its options."""

    method: Method
    given: Values  # An option that is missing here has its default.
    named: tuple[str, ...] = ()  # The options in which it differs from the rest of a sweep.

    @classmethod
    def of(cls, method: Method, given: Values) -> "Setting":
        """Make a setting from those of the given values that apply to the method."""
        names = {option.name for option in options_of(method)}
        return cls(method, {key: value for key, value in given.items() if key in names})

    @property
    def values(self) -> dict[str, Any]:
        """The given values, with defaults for the other options."""
        return values_of(options_of(self.method), self.given)

    @property
    def name(self) -> str:
        """The method and the options that a sweep varies, as they are typed after -m."""
        varied = {key: self.given[key] for key in self.named}
        return " ".join([self.method.name, *self.flags(varied)])

    def flags(self, values: Values) -> list[str]:
        """Spell these values of the method's options as the words of a command line."""
        words = []
        for option in options_of(self.method):
            if (value := values.get(option.name)) is not None:
                words.append(option.flags[0])
                if option.parse is not bool:
                    words.append(str(value))
        return words

    def at(self, **values: Any) -> "Setting":
        """A copy of the setting with these values changed."""
        return self._replace(given={**self.given, **values})

    def check(self) -> None:
        """Raise an `OptionError` for values that would fail on every image."""
        values = self.values
        check_features(named_features(values))
        check_number("`min_area`", values["min_area"], 1, whole=True)
        self.method.check(values)


@dataclass(frozen=True)
class Scoring:
    """Which scores to compute, and how to read the ground truth for them."""

    silhouette: bool = True
    exact: bool | None = None  # Whether the silhouette must use every pixel instead of a sample.
    ignore: Sequence[int] = ()  # Pixels where the truth has one of these values are not scored.
    # The families of scores to add. By default, objects get "objects", and the classes of a trained
    # model get "classes".
    families: Sequence[str] | None = None
    match: bool = False  # Whether labels are clusters, which must be matched to the true classes.

    def against(
        self, result: Segmentation | LabelMap, truth: LabelMap, valid: Array | None = None
    ) -> Evaluation:
        """Pair a result with its ground truth, over the valid pixels."""
        numbering = Numbering.CLUSTERS if self.match else Numbering.of(result)
        if isinstance(result, LabelMap):
            return Evaluation(result, truth, valid, self.ignore, numbering)
        unsplit = None if result.unsplit is None else self.against(result.unsplit, truth, valid)
        labelled = _numbered_like(result, truth)
        return Evaluation(labelled, truth, valid, self.ignore, numbering, unsplit)

    def scores(
        self, result: Segmentation | LabelMap, truth: LabelMap, valid: Array | None = None
    ) -> dict[str, Any]:
        """Score a result against its ground truth, over the valid pixels."""
        evaluation = self.against(result, truth, valid)
        default = ["objects"] if evaluation.numbering is Numbering.OBJECTS else []
        if isinstance(result, Segmentation) and result.fixed and result.confidence is not None:
            default = ["classes"]
        return evaluation.scores(default if self.families is None else self.families)


@dataclass
class Result:
    """A setting applied to one image. The labels are computed only when they are first needed."""

    image: Image
    setting: Setting
    values: Values  # Every option's value, including the defaults that depend on the image.
    prepared: Any  # The result of the method's first stage, or the image if it has none.
    keywords: Values  # The keyword arguments of the method's function.
    # `Pipeline.run` puts the scores here, under the keys that --json prints.
    row: dict[str, Any] = field(default_factory=dict)
    measured: tuple[int, Fidelity] | None = None  # The count and errors, if they are known.
    names: Mapping[int, str] = field(default_factory=dict)  # The names of the scribbled classes.

    @cached
    def segmentation(self) -> Segmentation:
        found = self.setting.method.function(self.prepared, **self.keywords)
        found.names = found.names or self.names
        if not self.is_postprocessed:
            return found
        return _postprocess(found, self.values["connected"], self.values["min_area"])

    @property
    def count(self) -> int:
        """The number of labels that occur."""
        return self._count_and_errors[0]

    @property
    def errors(self) -> Fidelity:
        """The PSNR and the largest error of painting each segment in its mean colour."""
        return self._count_and_errors[1]

    @property
    def is_postprocessed(self) -> bool:
        """Whether the method's labels are then split by `connected` or sieved by `min_area`."""
        return bool(self.values["connected"] or self.values["min_area"] > 1)

    @cached
    def _count_and_errors(self) -> tuple[int, Fidelity]:
        shortcut = self.setting.method.shortcut
        if shortcut and not self.is_postprocessed:
            return self.measured or shortcut(self.prepared, **self.keywords)
        found = self.segmentation
        return _count_labels(found), fidelity(self.image, found.mean_image())


class Pipeline:
    """Segments and scores one image under any number of settings, which share first stages.

    `source` is the image as it was given, and `shown` holds only its chosen bands. `image` is what
    a method sees: those bands, cropped to the window, with the pixels outside the mask left out.
    `truth`, `markers` and every `Result` are on the grid of `image`, and `placed` moves a result to
    the grid of `source`.
    """

    def __init__(
        self,
        image: Image,
        scoring: Scoring,
        truth: LabelMap | Array | None = None,
        *,
        bands: Bands | None = None,
        mask: ArrayLike | None = None,
        markers: LabelMap | ArrayLike | None = None,
        window: Window | None = None,
    ) -> None:
        self.truth = LabelMap(truth) if isinstance(truth, np.ndarray) else truth
        if self.truth is not None:
            size = self.truth.labels.shape[-2:]
            check_same_size("the truth", size, "the image", image.samples.shape[:2])
        self.source, self.scoring = unchanging(image), scoring
        self.shown = with_bands(self.source, bands)
        self.image = under_mask(self.shown, mask)
        self.window = window and window.clipped(image.width, image.height)
        self.marker_names = markers.names if isinstance(markers, LabelMap) else {}
        self.markers = None if markers is None else self._usable_markers(markers)
        self.whole_truth = self.truth
        if self.window:
            rows, columns = self.window.slices
            self.image = self.window.crop(self.image)
            self.truth = self.truth and self.truth.changed(lambda each: each[..., rows, columns])
        self._first_stages: dict[Callable[..., Any], tuple[Values, Any]] = {}

    def _usable_markers(self, markers: LabelMap | ArrayLike) -> Array:
        """Check the markers against the whole image, and keep those in the mask and the window."""
        image, window = self.image, self.window
        if window:
            inside = np.ones(image.pixels[window.slices].shape[:2], bool)
            image = image.within(window.place(inside, image.width, image.height))
        numbers = markers.labels if isinstance(markers, LabelMap) else markers
        usable = usable_markers(numbers, image, self.marker_names)
        return usable[window.slices] if window else usable

    def placed(self, found: Segmentation) -> Segmentation:
        """Move a segmentation of the window to its place in the whole picture, with 0 outside."""
        return found.placed(self.window, self.shown) if self.window else found

    def segment(self, setting: Setting) -> Segmentation:
        """Return what `imgseg.segment` does: the labels of the whole picture, without scores."""
        self.refuse_unused_features(setting)
        return self.placed(self.apply(setting).segmentation)

    def apply(self, setting: Setting) -> Result:
        """Segment the image under this setting, without scoring the result."""
        method = setting.method
        values = method.adapt(self.image, setting.values)
        if self.markers is not None:
            values = {**values, "markers": self.markers}
        features = named_features(values) if method.takes_features(values) else {}
        keywords = values_of(method.options, values)
        if method.prepare is None:
            return Result(self.image, setting, values, self.image, keywords | features)
        first_keywords = values_of(method.prepare_options, values) | features
        prepared = self._prepare(method.prepare, first_keywords)
        return Result(self.image, setting, values, prepared, keywords, names=self.marker_names)

    def run(self, setting: Setting, measured: tuple[int, Fidelity] | None = None) -> Result:
        """Segment the image under this setting, and put the scores in the result's `row`.

        `measured` gives the number of segments and their error, if the caller already knows them.
        """
        started, method = time.perf_counter(), setting.method
        result = self.apply(setting)
        result.measured = measured
        row, errors = result.row, result.errors
        row.update(width=self.image.width, height=self.image.height, method=method.name)
        row.update(method.report(result))
        row.update(segments=result.count, psnr=finite_or_none(errors.psnr))
        row.update(largest_error=errors.largest_error)
        if explanation := method.explain(result):
            notice(explanation)
        if self.scoring.silhouette or self.truth is not None:
            row.update(self.score(result.segmentation, named_features(result.values)))
        row["seconds"] = time.perf_counter() - started
        return result

    def score(self, result: Segmentation | LabelMap, features: Features) -> dict[str, Any]:
        """Compute the silhouette of labels of this image, and score them against its truth."""
        row: dict[str, Any] = {}
        if self.scoring.silhouette:
            _, points = self._prepare(pixel_points, features)  # k-means may have made these.
            value, margin = silhouette_of_labels(points, result.labels, self.scoring.exact)
            row.update(silhouette=value, silhouette_margin=margin)
        if self.truth is not None:
            row.update(self.scoring.scores(result, self.truth, self.image.valid))
        return row

    def refuse_unused_features(self, setting: Setting) -> None:
        """Raise if the setting names features that its method would ignore on this image."""
        method = setting.method
        with collect_notices():  # `apply` gives the same notices, so these are dropped.
            values = method.adapt(self.image, setting.values)
        if (unused := named_features(values)) and not method.takes_features(values):
            subject = method.features_error.format_map(values) or method.name
            raise UnsuitableOptionError(f"`{min(unused)}` has no effect on {subject}")

    def _prepare(self, stage: Callable[..., Any], keywords: Values) -> Any:
        """Run a method's costly first stage on the image, or reuse its last result.

        The result is reused if `keywords` are the same as in the last call of that stage.
        """
        if stage not in self._first_stages or self._first_stages[stage][0] != keywords:
            self._first_stages.pop(stage, None)  # Free the old result before making the new one.
            self._first_stages[stage] = keywords, stage(self.image, **keywords)
        return self._first_stages[stage][1]


def _numbered_like(result: Segmentation, truth: LabelMap) -> LabelMap:
    """Give a result's named classes the numbers that the truth has for the same names.

    Annotations number only the classes that occur in them, so their numbers may differ from a
    model's. A class that the truth lacks gets a number that neither uses.
    """
    if not result.by_class:
        return LabelMap(result.labels)
    numbers = {name: number for number, name in truth.names.items()}
    if not numbers.keys() & result.names.values() or result.names.items() <= truth.names.items():
        return LabelMap(result.labels, names=result.names)
    unused = itertools.count(max([result.n_segments, *truth.names]) + 1)
    new = {old: numbers[n] if n in numbers else next(unused) for old, n in result.names.items()}
    labels = np.select([result.labels == old for old in new], [*new.values()], result.labels)
    return LabelMap(labels, names={new[old]: name for old, name in result.names.items()})


def _postprocess(found: Segmentation, connected: bool, min_area: int) -> Segmentation:
    """Remove connected components below `min_area`, and optionally label each of the rest."""
    labels, count, fixed = found.labels, found.n_segments, found.fixed
    if min_area > 1:
        labels = sieve(labels, min_area, drop=found.background)
    class_of, unsplit = None, None
    if connected:
        classes, (labels, count), fixed = labels, connected_components(labels), False
        if found.by_class:
            table = np.zeros(count + 1, classes.dtype)
            table[labels] = classes
            class_of = dict(enumerate(table[1:].tolist(), 1))
            unsplit = Segmentation(
                found.image,
                classes,
                found.n_segments,
                background=found.background,
                fixed=found.fixed,
            )
            unsplit.model, unsplit.names = found.model, found.names
    elif not fixed:
        labels, originals = relabel_sequential(labels)
        count = len(originals)
    result = Segmentation(found.image, labels, count, background=found.background, fixed=fixed)
    result.model, result.confidence = found.model, found.confidence
    result.names, result.class_of, result.unsplit = found.names, class_of, unsplit
    # Connected components of a class share its colour, so lines have to show that they are apart.
    is_split = connected and found.overlay_style is OverlayStyle.QUANTISED
    result.overlay_style = OverlayStyle.MOSAIC if is_split else found.overlay_style
    if found.by_class and not connected:
        before, after = _count_labels(found), _count_labels(result)
        if after < before:
            notice(
                f"`min_area` leaves {after:,} of the {before:,} classes, "
                "since the rest have only smaller connected components; lower it to keep them"
            )
    return result


def _count_labels(result: Segmentation) -> int:
    """Count the labels that occur. Classes that were numbered beforehand may be absent."""
    if result.fixed:
        return int(np.count_nonzero(np.bincount(result.labels.ravel())[1:]))
    return result.n_segments
