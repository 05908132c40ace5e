"""Segment and compress images by clustering their pixels.

The names here are the public interface. Each is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.1.0"

if TYPE_CHECKING:
    from imgseg.clustering.cutout.finding import cutout as cutout
    from imgseg.clustering.cutout.matting import matte as matte
    from imgseg.clustering.kmeans.centers import Centers as Centers
    from imgseg.clustering.kmeans.centers import shared_centers as shared_centers
    from imgseg.clustering.kmeans.pixels import kmeans as kmeans
    from imgseg.clustering.merging.regions import dendrogram as dendrogram
    from imgseg.clustering.merging.regions import merge as merge
    from imgseg.clustering.merging.tree import Dendrogram as Dendrogram
    from imgseg.clustering.objects.finding import objects as objects
    from imgseg.clustering.quadtree import quadtree as quadtree
    from imgseg.clustering.segmentation import Segmentation as Segmentation
    from imgseg.compression.palette.choose import Palette as Palette
    from imgseg.compression.palette.choose import palette as palette
    from imgseg.compression.palette.compress import compress as compress
    from imgseg.compression.qtd.codec import decode_qtd as decode_qtd
    from imgseg.compression.qtd.codec import encode_qtd as encode_qtd
    from imgseg.compression.qtd.pillow_plugin import register_qtd_opener as register_qtd_opener
    from imgseg.features.measurements import measure as measure
    from imgseg.features.overlays import overlay as overlay
    from imgseg.features.polygons.geometries import polygons as polygons
    from imgseg.io.image import Image as Image
    from imgseg.io.label_writing import write_labels as write_labels
    from imgseg.io.labels import read_labels as read_labels
    from imgseg.io.palettes import read_palette as read_palette
    from imgseg.io.read import read_image as read_image
    from imgseg.io.read import read_stack as read_stack
    from imgseg.io.stacks import Stack as Stack
    from imgseg.io.write import write_image as write_image
    from imgseg.runtime.errors import ImgsegError as ImgsegError
    from imgseg.runtime.errors import InputError as InputError
    from imgseg.runtime.errors import OptionError as OptionError
    from imgseg.runtime.errors import OutputError as OutputError
    from imgseg.runtime.threads import thread_limit as thread_limit
    from imgseg.scoring.agreement import Agreement as Agreement
    from imgseg.scoring.agreement import agreement as agreement
    from imgseg.scoring.boundaries import BoundaryScores as BoundaryScores
    from imgseg.scoring.boundaries import boundary_scores as boundary_scores
    from imgseg.scoring.classes import ClassScores as ClassScores
    from imgseg.scoring.classes import class_scores as class_scores
    from imgseg.scoring.objects import ObjectScores as ObjectScores
    from imgseg.scoring.objects import object_scores as object_scores
    from imgseg.scoring.silhouette import Silhouette as Silhouette
    from imgseg.scoring.silhouette import silhouette as silhouette
    from imgseg.views.comparison import compare as compare
    from imgseg.views.exports.writing import write_polygons as write_polygons
    from imgseg.workflows.scribbles import read_markers as read_markers
    from imgseg.workflows.segmenting import segment as segment

_HOMES = {
    "Agreement": "scoring.agreement",
    "BoundaryScores": "scoring.boundaries",
    "Centers": "clustering.kmeans.centers",
    "ClassScores": "scoring.classes",
    "Dendrogram": "clustering.merging.tree",
    "Image": "io.image",
    "ImgsegError": "runtime.errors",
    "InputError": "runtime.errors",
    "ObjectScores": "scoring.objects",
    "OptionError": "runtime.errors",
    "OutputError": "runtime.errors",
    "Palette": "compression.palette.choose",
    "Segmentation": "clustering.segmentation",
    "Silhouette": "scoring.silhouette",
    "Stack": "io.stacks",
    "agreement": "scoring.agreement",
    "boundary_scores": "scoring.boundaries",
    "class_scores": "scoring.classes",
    "compare": "views.comparison",
    "compress": "compression.palette.compress",
    "cutout": "clustering.cutout.finding",
    "decode_qtd": "compression.qtd.codec",
    "dendrogram": "clustering.merging.regions",
    "encode_qtd": "compression.qtd.codec",
    "kmeans": "clustering.kmeans.pixels",
    "matte": "clustering.cutout.matting",
    "measure": "features.measurements",
    "merge": "clustering.merging.regions",
    "object_scores": "scoring.objects",
    "objects": "clustering.objects.finding",
    "overlay": "features.overlays",
    "palette": "compression.palette.choose",
    "polygons": "features.polygons.geometries",
    "quadtree": "clustering.quadtree",
    "read_image": "io.read",
    "read_labels": "io.labels",
    "read_markers": "workflows.scribbles",
    "read_palette": "io.palettes",
    "read_stack": "io.read",
    "register_qtd_opener": "compression.qtd.pillow_plugin",
    "segment": "workflows.segmenting",
    "shared_centers": "clustering.kmeans.centers",
    "silhouette": "scoring.silhouette",
    "thread_limit": "runtime.threads",
    "write_image": "io.write",
    "write_labels": "io.label_writing",
    "write_polygons": "views.exports.writing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'imgseg' has no attribute {name!r}")
    return getattr(import_module(f"imgseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
