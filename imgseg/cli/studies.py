"""What the commands that study images share: from flags to the way that each job is read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imgseg.cli.options import Arguments, refuse_unused
from imgseg.cli.scoring import chosen_families
from imgseg.features.options import FEATURES
from imgseg.io.limits import Request
from imgseg.workflows.settings import Setting

if TYPE_CHECKING:
    from imgseg.workflows.sources import Sources

FEATURE_NAMES = tuple(each.name for each in FEATURES)


def check_scoring(arguments: Arguments, settings: Sequence[Setting]) -> None:
    silhouette = not arguments["no_silhouette"]
    clustered = any(each.method.takes_features(each.values) for each in settings)
    refuse_unused(
        {
            FEATURE_NAMES: (silhouette or clustered, "kmeans, a classic linkage or the silhouette"),
            ("exact",): (silhouette, "the silhouette"),
        }
    )


def sources_of(arguments: Arguments) -> "Sources":
    from imgseg.workflows.sources import Sources
    from imgseg.workflows.study import Scoring

    ignored = arguments.get("ignore", ())
    scoring = Scoring(
        silhouette=not arguments.get("no_silhouette"),
        exact=arguments.get("exact") or None,
        ignore=[value for value in ignored if isinstance(value, int)],
        families=chosen_families(arguments),
        match=arguments.get("match", False),
    )
    colours = [value for value in ignored if isinstance(value, bytes)]
    request = Request(arguments["frame"], arguments["max_pixels"])
    return Sources(request, scoring, colours, arguments.get("bands"))
