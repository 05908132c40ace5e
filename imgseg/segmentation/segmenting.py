"""Any method by name, with the options that go with them all."""

from typing import Any

from numpy.typing import ArrayLike

from imgseg.core.image import ImageLike
from imgseg.features.selection import Bands
from imgseg.io.read import as_image
from imgseg.runtime.errors import OptionError
from imgseg.segmentation.pipeline import Scoring, Study
from imgseg.segmentation.result import Segmentation
from imgseg.segmentation.settings import Setting, check_keywords


def segment(
    image: ImageLike,
    method: str = "merge",
    *,
    bands: Bands | None = None,
    mask: ArrayLike | None = None,
    connected: bool = False,
    min_area: int = 1,
    **options: Any,
) -> Segmentation:
    """Segment by any method, as the command `imgseg segment` does.

    Parameters
    ----------
    image : array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    method : {"merge", "qtd", "kmeans", "objects"}
        Finds regions, blocks, colours, or objects on a background.
    bands : list of int or str, optional
        Use only these, by name or by number from 1.
    mask : H×W array, optional
        Segment only where this is not 0. The rest gets label 0.
    connected : bool
        Give each connected piece of a class its own label.
    min_area : int
        A piece of fewer pixels joins its largest neighbour, and such an object is dropped.
    **options
        Those of the method's own function: `merge`, `quadtree`, `kmeans` or `objects`.

    Returns
    -------
    Segmentation

    Examples
    --------
    >>> stripes = np.array([[0, 0, 9, 9, 0, 0, 9]])
    >>> segment(stripes, "kmeans", k=2, connected=True, min_area=2).labels
    array([[1, 1, 2, 2, 3, 3, 3]], dtype=int32)
    """
    check_keywords(options)
    setting = Setting.of(method, options | {"connected": connected, "min_area": min_area})
    setting.check()
    study = Study(as_image(image), Scoring(), bands=bands, mask=mask)
    if unused := set(options) - set(setting.given):
        raise OptionError(f"`{min(unused)}` has no effect on {method}")
    study.refuse_unused_features(setting)
    return study.plan(setting).segmentation()
