# ruff: noqa
from imgseg.io.geo.projections import Bounds as Bounds  # noqa  # fmt: skip  # SHIM
from imgseg.core.crs import Keys as Keys  # noqa  # fmt: skip  # SHIM
from imgseg.io.geo.projections import can_reproject as can_reproject  # noqa  # fmt: skip  # SHIM
from imgseg.core.crs import describe_crs as describe  # noqa  # fmt: skip  # SHIM
from imgseg.core.crs import crs_from_keys as from_keys  # noqa  # fmt: skip  # SHIM
from imgseg.io.geo.projections import geocentric as geocentric  # noqa  # fmt: skip  # SHIM
from imgseg.io.geo.projections import overlapping as overlapping  # noqa  # fmt: skip  # SHIM
from imgseg.core.crs import parse_crs as parse  # noqa  # fmt: skip  # SHIM
from imgseg.io.geo.projections import reproject as reproject  # noqa  # fmt: skip  # SHIM
