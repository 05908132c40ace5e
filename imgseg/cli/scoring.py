"""The flags that give a truth and choose the scores."""

from imgseg.annotations.recognition import READ_AS
from imgseg.cli import options, parsing
from imgseg.cli.options import Arguments, bundle, option
from imgseg.metrics.table import ALWAYS, FAMILIES

_OPTIONAL = [name for name in FAMILIES if name != ALWAYS]

annotation_flags = bundle(
    option(
        "Annotations",
        "--read-as",
        **options.choice(READ_AS),
        help="What a label stands for: classes or objects.",
    ),
    option(
        "Annotations", "--names", metavar="FILE", help="The classes in order, one on each line."
    ),
    option(
        "Annotations",
        "--class-key",
        metavar="NAME",
        help="The GeoJSON property that holds the class.",
    ),
)
truth_flags = bundle(
    option(
        "Scores",
        "--truth",
        metavar="PATH",
        help="Masks or annotations: a file, a folder, or 'masks/{stem}.png'.",
    ),
    option(
        "Scores",
        "--ignore",
        type=parsing.label_value,
        metavar="VALUE",
        multiple=True,
        help="Leave out pixels where the truth is VALUE or #rrggbb; repeatable.",
    ),
    annotation_flags,
)
families_flag = option(
    "Scores",
    "--scores",
    **options.several(_OPTIONAL, "KIND"),
    help=f"Also {', '.join(_OPTIONAL)}.",
)
score_flags = bundle(
    truth_flags,
    families_flag,
    option(
        "Scores",
        "--exact",
        is_flag=True,
        help="Never sample the silhouette, however long it takes.",
    ),
)
confusion_flag = option(
    "Scores",
    "--confusion",
    metavar="FILE",
    help="Save the classes' matrix: .csv, .png, .svg, .pdf.",
)
match_flag = option(
    "Scores", "--match", is_flag=True, help="The labels are clusters: pair them with the classes."
)


def chosen_families(arguments: Arguments) -> list[str] | None:
    """None leaves the choice to the kind of result."""
    needing = ("ignore", "scores", "confusion", "match")
    options.refuse_unused({needing: (bool(arguments.get("truth")), "--truth")})
    if arguments.get("confusion"):
        return [*(arguments.get("scores") or ()), "classes"]
    return arguments.get("scores")
