"""The table of linkages. It imports nothing heavy, so that `--help` can list them."""

from typing import NamedTuple


class Linkage(NamedTuple):
    """One way to choose the two clusters that merge next."""

    # A classic linkage is a formula on the leaves' features. The others are fitted models, which
    # have features of their own, take up to three bands and join neighbours only.
    classic: bool
    # Classic only: the automatic cut, in units of the root mean square distance of the pixels
    # from their mean. Ward's is also in units of the root of the area.
    auto_height: float = 0.0
    transformer: bool = False  # Whether it needs the large model, and so the extra `semantic`.


LINKAGES = {
    "learned": Linkage(classic=False),
    "semantic": Linkage(classic=False, transformer=True),
    "single": Linkage(classic=True, auto_height=0.3),
    "complete": Linkage(classic=True, auto_height=2.0),
    "average": Linkage(classic=True, auto_height=0.75),
    "weighted": Linkage(classic=True, auto_height=1.2),
    "ward": Linkage(classic=True, auto_height=0.2),
}
CLASSIC_LINKAGES = tuple(name for name, linkage in LINKAGES.items() if linkage.classic)
