# ruff: noqa
from imgseg.cli.segment_options import check_scoring, job_reader as sources_of  # SHIM
