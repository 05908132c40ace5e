"""One set of k-means classes for all the files of a run."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from imgseg.batch.jobs import Job, Outcome, Product, Task
from imgseg.batch.sources import Sources
from imgseg.features.options import named_features
from imgseg.features.points import FeatureMap, Features
from imgseg.runtime.options import values_of
from imgseg.segmentation.kmeans.centers import Centers, fit_samples, sample_of
from imgseg.segmentation.method import Method
from imgseg.segmentation.settings import Setting

Runner = Callable[[Task, Sequence[Job]], Iterator[tuple[Job, Outcome]]]


def with_shared_centers(
    setting: Setting, sources: Sources, jobs: Sequence[Job], run: Runner
) -> Setting:
    """The setting that labels by centres fitted on all the jobs, as `shared_centers` fits them.

    A file that fails here is passed over. It fails again in its turn, with its own message.
    """

    def results(task: Task, chosen: Sequence[Job]) -> list[Any]:
        return [outcome.extra for _, outcome in run(task, chosen) if outcome.error is None]

    describe = partial(_describe, sources, named_features(setting.given))
    feature_map = next((each for job in jobs for each in results(describe, [job])), None)
    if feature_map is None:
        return setting
    samples = results(partial(_sample, sources, feature_map, len(jobs)), jobs)
    centers = fit_samples(feature_map, samples, **values_of(setting.method.options, setting.given))
    return setting._replace(method=_labelling_by(centers, setting.method))


def _labelling_by(centers: Centers, method: Method) -> Method:
    k = len(centers.values)
    return Method(method.name, method.finds, centers.predict, report=lambda *_: {"k": k})


def _describe(sources: Sources, features: Features, job: Job) -> Product:
    return Product([], extra=FeatureMap.of(sources.study(job).image, features))


def _sample(sources: Sources, feature_map: FeatureMap, images: int, job: Job) -> Product:
    return Product([], extra=sample_of(feature_map.points(sources.study(job).image), images))
