"""How well `cutout` finds an object from a box or clicks, and how fast, against GrabCut."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from scipy import ndimage
from skimage.color import rgb2lab
from skimage.segmentation import watershed

import imgseg
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.foreground import ObjectFinder
from imgseg.segmentation.cutout.hints import Hints
from scripts.benchmark.figures import (
    SYNTHETIC,
    TUNED,
    VALIDATION,
    Figure,
    Files,
    at_least,
    at_most,
)
from scripts.benchmark.measuring import IMGSEG, race, race_commands, timed
from scripts.data import bsds, mosaic, pngs, rgb
from scripts.training.cutout.scenes import compose, grown_box, lifted

_ICONS = Path("/usr/share/icons/oxygen/base/256x256/devices")
_COMPOSED = 30  # Pictures on each kind of background.


class Case(NamedTuple):
    pixels: Array
    truth: Array
    box: tuple[int, int, int, int]


def measure() -> Iterator[Figure]:
    cases = bsds_objects()
    files = _photos(cases)
    for linkage, floor in (("learned", 0.79), ("semantic", 0.83)):
        boxed, clicked = np.mean([_corrected(linkage, case) for case in cases], axis=0)
        work = f"{len(cases)} objects of BSDS500 val, {linkage} linkage: IoU from the box"
        yield Figure(work, boxed, "{:.3f}", files, at_least(floor))
        yield Figure("The same after three clicks", clicked, "{:.3f}", files, at_least(0.86))
    work = "The same objects, `cv2.grabCut`: IoU from the box"
    yield Figure(work, _mean_iou(grabcut, cases), "{:.3f}", files)
    files = Files(_COMPOSED, SYNTHETIC)
    for kind, cluttered in (("photos", True), ("plain backdrops", False)):
        cases = composed(cluttered)
        ours, theirs = _mean_iou(_from_box, cases), _mean_iou(grabcut, cases)
        shown, floor = f"{{:.3f}} (GrabCut {theirs:.3f})", at_least(max(0.92, round(theirs, 3)))
        yield Figure(f"Composed on {kind}: IoU from a tight box", ours, shown, files, floor)
    work = "Composed on plain backdrops: IoU with no hint"
    yield Figure(work, _mean_iou(_unaided, cases), "{:.3f}", files)
    cases = cut_by_the_bottom()
    work = f"{len(cases)} objects of BSDS500 val that the bottom edge cuts: IoU with no hint"
    yield Figure(work, _mean_iou(_unaided, cases), "{:.3f}", _photos(bsds_objects()[::2]))
    cases = touching_the_bottom()
    work = "Subjects of BSDS500 val that touch the bottom edge: IoU with no hint"
    yield Figure(work, _mean_iou(_unaided, cases), "{:.3f}", _photos(cases))


def measure_markers() -> Iterator[Figure]:
    methods = {
        "`segment --markers`": lambda pixels, marks: imgseg.merge(pixels, markers=marks).labels,
        "scikit-image's `watershed`": _watershed,
    }
    pairs = [(pixels, truths[0], scribbled(truths[0])) for pixels, truths in bsds("val")]
    for name, method in methods.items():
        right = np.mean([(method(pixels, marks) == truth).mean() for pixels, truth, marks in pairs])
        work = f"{name}: share of pixels that are right"
        yield Figure(work, right, "{:.3f}", Files(len(pairs), VALIDATION))


def measure_speed() -> Iterator[Figure]:
    cases = bsds_objects()[::6]
    _from_box(cases[0])
    ours = np.mean([race(partial(_from_box, case), rounds=3) for case in cases])
    theirs = np.mean([timed(partial(grabcut, case)) for case in cases])
    work, shown = "A BSDS object: time against GrabCut", f"{{:.2f}}× ({ours * 1000:.0f} ms)"
    yield Figure(work, ours / theirs, shown, _photos(cases), at_most(0.25))

    large, box, files = rgb(mosaic()), (200, 150, 3800, 2850), Files(1, TUNED)
    ours, theirs = race(partial(_matted, large, box), partial(imgseg.segment, large), rounds=3)
    work = "`cutout` and `matte` on the mosaic: time against `segment`"
    yield Figure(work, ours / theirs, f"{{:.2f}}× ({ours:.1f} s)", files, at_most(3))
    ours, theirs = race_commands(
        (*IMGSEG, "cutout", mosaic(), "--box", ",".join(map(str, box)), "-d", "out"),
        (*IMGSEG, "segment", mosaic(), "-d", "out"),
    )
    shown = f"{{:.2f}}× ({ours.seconds:.1f} s, {ours.memory / 1e6:.0f} MB)"
    yield Figure("The same as commands", ours.seconds / theirs.seconds, shown, files, at_most(3))


def _photos(cases: list[Case]) -> Files:
    """Count the photos of some cases. One photo can hold several objects."""
    return Files(len({id(case.pixels) for case in cases}), VALIDATION)


@cache
def bsds_objects(split: str = "val") -> list[Case]:
    """Regions of the first truth that are clear of the frame, and that others drew too."""
    cases = []
    for pixels, (first, *others) in bsds(split):
        for label in np.unique(first):
            region = first == label
            if 0.03 <= region.mean() <= 0.4 and region.sum() == region[1:-1, 1:-1].sum():
                matches = [_best_iou(region, other) > 0.8 for other in others]
                if np.mean(matches) >= 0.5:
                    cases.append(Case(pixels, region, grown_box(region, 0.1)))
    return cases


def touching_the_bottom() -> list[Case]:
    """Large subjects that touch the bottom edge and no other, as a person in a portrait does.

    A subject is a connected group of the first truth's regions that touch no other edge.
    """
    cases = []
    for pixels, (first, *_) in bsds("val"):
        behind = np.isin(first, np.concatenate([first[0], first[:, 0], first[:, -1]]))
        groups, _ = ndimage.label(~behind)
        subject = groups == 1 + np.bincount(groups.ravel(), minlength=2)[1:].argmax()
        if subject.mean() >= 0.1 and subject[-1].mean() >= 0.1:
            cases.append(Case(pixels, subject, grown_box(subject, 0.1)))
    return cases


def cut_by_the_bottom() -> list[Case]:
    """Every second object of `bsds_objects`, framed so that it loses its lowest quarter."""
    cases = []
    for pixels, truth, _ in bsds_objects()[::2]:
        x0, y0, x1, y1 = grown_box(truth, np.array([0.35, 0.2, 0.35, -0.25]))
        part = truth[y0:y1, x0:x1]
        cases.append(Case(pixels[y0:y1, x0:x1], part, grown_box(part, 0.1)))
    return cases


def composed(cluttered: bool) -> list[Case]:
    """Icons and objects of BSDS val, on backdrops or Kodak photos. None was fitted on."""
    random = np.random.default_rng([5000, cluttered])
    icons = [PIL.Image.open(path).convert("RGBA") for path in sorted(_ICONS.glob("*.png"))]
    icons = [icon.crop(icon.getbbox()) for icon in icons if _is_solid(icon)]
    objects = [lifted(case.pixels, case.truth) for case in bsds_objects()]
    photos, cases = pngs("kodak"), []
    for index in range(_COMPOSED):
        things = icons if index % 2 else objects
        thing = things.pop(random.integers(len(things)))
        photo = rgb(photos[index % len(photos)]) if cluttered else None
        pixels, alpha = compose(random, [thing], photo, (512, 384), random.uniform(0.7, 0.9))
        cases.append(Case(pixels, alpha > 0.5, grown_box(alpha > 0.5, 0.01)))
    return cases


def scribbled(truth: Array) -> Array:
    """Markers with a straight stroke in each region that covers a hundredth of the photo."""
    random, markers = np.random.default_rng(0), np.zeros(truth.shape, np.int32)
    for label in np.flatnonzero(np.bincount(truth.ravel()) > truth.size / 100):
        depths = ndimage.distance_transform_cdt(np.pad(truth == label, 1))[1:-1, 1:-1]
        inner = depths > depths.max() / 4
        y, x = np.linspace(*random.choice(np.argwhere(inner), 2), 500).astype(int).T
        markers[y, x] += int(label) * (inner[y, x] & (markers[y, x] == 0))
    return markers


def grabcut(case: Case) -> Array:
    import cv2  # The tests use this module without the extra `bench`.

    x0, y0, x1, y1 = case.box
    labels = np.zeros(case.truth.shape, np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(
        case.pixels, labels, (x0, y0, x1 - x0, y1 - y0), None, None, 5, cv2.GC_INIT_WITH_RECT
    )
    return labels % 2 == 1


def iou(mask: Array, truth: Array) -> float:
    return float((mask & truth).sum() / (mask | truth).sum())


def _watershed(pixels: Array, markers: Array) -> Array:
    edges = ndimage.gaussian_gradient_magnitude(rgb2lab(pixels), 2, axes=(0, 1))
    return watershed(np.linalg.norm(edges, axis=2), markers)


def _unaided(case: Case) -> Array:
    try:
        return imgseg.cutout(case.pixels)
    except imgseg.InputError:  # Nothing stood out.
        return np.zeros_like(case.truth)


def _from_box(case: Case) -> Array:
    return imgseg.cutout(case.pixels, case.box)


def _matted(pixels: Array, box: tuple[int, ...]) -> imgseg.Image:
    return imgseg.matte(pixels, imgseg.cutout(pixels, box), box)


def _mean_iou(method: Callable[[Case], Array], cases: list[Case]) -> float:
    return float(np.mean([iou(method(case), case.truth) for case in cases]))


def _corrected(linkage: str, case: Case) -> tuple[float, float]:
    """The IoU from the box, and after three clicks, each at the centre of the largest error.

    `cutout` makes a new `ObjectFinder` at each call. Keeping one gives the same masks sooner.
    """
    image = imgseg.Image(case.pixels)
    finder, keep, drop = ObjectFinder(image, linkage), [], []

    def cut() -> Array:
        return finder.mask(Hints.of(case.box, keep, drop).on(image))

    first = mask = cut()
    for _ in range(3):
        missed, count = ndimage.label(case.truth & ~mask)
        extra, _ = ndimage.label(mask & ~case.truth)
        errors = np.where(extra, extra + count, missed)
        if errors.any():
            largest = errors == 1 + np.bincount(errors.ravel())[1:].argmax()
            depths = ndimage.distance_transform_edt(np.pad(largest, 1))[1:-1, 1:-1]
            y, x = np.unravel_index(depths.argmax(), depths.shape)
            (keep if case.truth[y, x] else drop).append((x, y))
            mask = cut()
    return iou(first, case.truth), iou(mask, case.truth)


def _best_iou(region: Array, labels: Array) -> float:
    shared = np.bincount(labels[region], minlength=labels.max() + 1)
    return float((shared / (np.bincount(labels.ravel()) + region.sum() - shared)).max())


def _is_solid(icon: PIL.Image.Image) -> bool:
    """Whether it is a thing, with little glass or glow."""
    alpha = np.asarray(icon)[..., 3]
    return bool((alpha > 240).sum() > 0.85 * (alpha > 50).sum())
