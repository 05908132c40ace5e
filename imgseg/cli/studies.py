"""What `segment`, `compare` and `score` share: from flags to options, and from a job to a study."""

from collections.abc import Collection
from typing import cast

from imgseg.cli.options import FEATURES, Given, refuse_unused, was_given
from imgseg.features.points import Features
from imgseg.io.labels import read_truths
from imgseg.io.limits import Request
from imgseg.io.read import read_image
from imgseg.runtime.arrays import Array
from imgseg.workflows.jobs import Job
from imgseg.workflows.study import Options, Study


def study_options(given: Given, methods: Collection[str]) -> Options:
    silhouette = not given["no_silhouette"]
    classic = "merge" in methods and given["linkage"] not in (None, "learned")
    refuse_unused(
        {
            ("threshold", "min_block", "max_block"): (
                set(methods) != {"kmeans"},
                "-m qtd or merge",
            ),
            ("k",): (set(methods) != {"qtd"}, "-m kmeans or merge"),
            ("init", "restarts", "seed"): ("kmeans" in methods, "-m kmeans"),
            ("linkage", "cut", "no_adjacent"): ("merge" in methods, "-m merge"),
            FEATURES: (
                silhouette or classic or "kmeans" in methods,
                "kmeans, a classic linkage or the silhouette",
            ),
            ("exact",): (silhouette, "the silhouette"),
            ("ignore",): (bool(given["truth"]), "--truth"),
        }
    )
    same = ("min_block", "max_block", "init", "restarts", "seed", "linkage", "cut", "ignore")
    return Options(
        **{name: given[name] for name in same},
        adjacent=not given["no_adjacent"],
        features=named_features(given),
        silhouette=silhouette,
        exact=given["exact"] or None,
    )


def named_features(given: Given) -> Features:
    return cast(Features, {name: given[name] for name in FEATURES if was_given(name)})


def open_study(job: Job, options: Options, request: Request, role: str | None = None) -> Study:
    """A study of the job's input, or of its companion in that `role`."""
    image = read_image(job.source(role), frame=request.frame, max_pixels=request.max_pixels)
    return Study(image, options, truths_of(job, options, request))


def truths_of(job: Job, options: Options, request: Request) -> Array | None:
    if "truth" not in job.companions:
        return None
    void = options.ignore if isinstance(options.ignore, bytes) else None
    return read_truths(job.source("truth"), request.max_pixels, void)
