# ruff: noqa
from imgseg.core.geotags import Crs as Crs  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import ESRI_WKT as ESRI_WKT  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import GEO_TAGS as GEO_TAGS  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import GeoTag as GeoTag  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import GeoTags as GeoTags  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import GeoKey as Key  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import ModelType as Model  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import Transform as Transform  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import USER_DEFINED as USER_DEFINED  # noqa  # fmt: skip  # SHIM
from imgseg.core.metadata import crs_of as crs_of  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import rearranged as rearranged  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import shift as shift  # noqa  # fmt: skip  # SHIM
from imgseg.core.metadata import system_of as system_of  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import transform_of as transform_of  # noqa  # fmt: skip  # SHIM
from imgseg.core.geotags import with_transform as with_transform  # noqa  # fmt: skip  # SHIM
