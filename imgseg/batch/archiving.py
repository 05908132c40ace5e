# ruff: noqa
from imgseg.batch.qtd_tasks import compress_qtd_task as compress_by_quadtree  # SHIM
from imgseg.batch.qtd_tasks import decompress_task as restore  # SHIM
