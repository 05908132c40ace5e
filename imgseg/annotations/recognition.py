# ruff: noqa
from imgseg.annotations.files import READ_AS as READ_AS  # SHIM
from imgseg.annotations.files import is_json as is_json  # SHIM
from imgseg.io.formats import named_as_json as named_as_json  # SHIM
from imgseg.io.formats import stem_of as stem_of  # SHIM
