"""What the commands that study images share: from flags to the way that each job is read."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from imgseg.cli.options import Arguments, refuse_unused
from imgseg.cli.scoring import chosen_families
from imgseg.features.options import FEATURES
from imgseg.io.limits import Request
from imgseg.segmentation.pipeline import Setting

if TYPE_CHECKING:
    from imgseg.batch.sources import Sources

FEATURE_NAMES = tuple(each.name for each in FEATURES)


def check_scoring(arguments: Arguments, settings: Sequence[Setting]) -> None:
    silhouette = not arguments["no_silhouette"]
    clustered = any(each.method.takes_features(each.values) is not False for each in settings)
    refuse_unused(
        {
            FEATURE_NAMES: (silhouette or clustered, "kmeans, a classic linkage or the silhouette"),
            ("exact",): (silhouette, "the silhouette"),
        }
    )


def sources_of(arguments: Arguments, *, label_maps: bool = False) -> "Sources":
    """`label_maps` says that the inputs are such."""
    from imgseg.batch.legends import legend_of_run
    from imgseg.batch.sources import Sources
    from imgseg.segmentation.pipeline import Scoring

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
    inputs, class_key = arguments["inputs"], arguments.get("class_key")
    places = [arguments[role] for role in ("truth", "markers") if arguments.get(role)]
    places += inputs if label_maps else ()
    refuse_unused({("read_as", "names", "class_key"): (bool(places), "--truth or --markers")})
    legend = legend_of_run(arguments.get("names"), places, inputs, request.max_pixels, class_key)
    one_input = len(inputs) == 1 and not Path(inputs[0]).is_dir()
    bands, read_as = arguments.get("bands"), arguments.get("read_as")
    return Sources(request, scoring, colours, bands, read_as, legend, class_key, one_input)
