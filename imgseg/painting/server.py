"""The web server behind the page, which only the person who started it can use.

It listens on the loopback interface. Every address begins with a random token, which keeps other
users of the machine out. The Host header is checked against DNS rebinding, and the Origin header
against requests from other sites. Pictures are asked for by number, so no request names a file.

The page lays three pictures over one another: the photo, the marks and the result. It asks for the
whole of each layer at a reduced size, and for the part in view when it zooms in. So the size of a
response depends on the screen, and not on the picture.
"""

import io
import json
import math
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flask
import numpy as np
import PIL.Image
from flask import abort, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from imgseg.annotations.model import DROP
from imgseg.batch.text import printable
from imgseg.comparison import report
from imgseg.io.label_maps import label_colours
from imgseg.painting.learning import ROUND_STEPS, Learner
from imgseg.painting.marks import BrushStroke, Marks
from imgseg.painting.workspace import MODES, PaintedPicture, Workspace
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import ImgsegError, OptionError, check_number
from imgseg.segmentation.cutout.hints import Crop, Hints

_LOOPBACK = "127.0.0.1"
_PAGE, _REPORT = Path(__file__).parent / "page", Path(report.__file__).parent
_ASSETS = {name: _REPORT / name for name in ("style.css", "page.js", "viewer.js")} | {
    name: _PAGE / name for name in ("paint.css", "server.js", "layers.js", "easel.js", "paint.js")
}
# These are spelled out, because Windows' registry often gives scripts the wrong type.
_ASSET_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_REQUEST_BYTES = 1 << 20
_MAX_LAYER_PIXELS = 1 << 25
_MAX_BRUSH, _MAX_COORDINATE = 4096, 1 << 24  # In pixels of the picture.
# The colour of each number, in each mode. Classes look as they do in a label PNG.
_PALETTES = {
    "cutout": np.array([(0, 0, 0), (0, 200, 83), (255, 45, 45)], np.uint8),
    "classes": label_colours(),
}

Json = dict[str, Any]


class PaintServer:
    """Serves the page for a workspace at `url`. A port of 0 stands for any free one."""

    def __init__(self, workspace: Workspace, port: int = 0, steps: int = ROUND_STEPS) -> None:
        try:
            listener = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise OptionError(f"port {port} is taken or not allowed; choose another") from error
        with listener:  # werkzeug takes a copy of the socket.
            port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
            self.url = f"http://{_LOOPBACK}:{port}/{token}/"
            self._learner = Learner(workspace, steps)
            app = _make_app(_Routes(workspace, self._learner), token)
            self._server = make_server(
                _LOOPBACK, port, app, True, request_handler=_QuietHandler, fd=listener.fileno()
            )

    def serve(self) -> None:
        """Answer requests until another thread calls `close`."""
        self._server.serve_forever(poll_interval=0.1)

    def close(self) -> None:
        self._server.shutdown()
        self._learner.close()


class _QuietHandler(WSGIRequestHandler):
    disable_nagle_algorithm = True  # Otherwise a short answer can be held back for 40 ms.

    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing, since every address holds the token."""


def _make_app(routes: "_Routes", token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None, template_folder=_PAGE)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    picture = f"pictures/<int:index>/<any({', '.join(MODES)}):mode>"
    table: list[tuple[str, str, Callable[..., Any]]] = [
        ("GET", "", routes.page),
        ("GET", "assets/<name>", routes.asset),
        ("GET", picture, routes.state),
        ("POST", picture, routes.edit),
        ("GET", f"{picture}/photo", routes.photo),
        ("GET", f"{picture}/marks", routes.marks),
        ("GET", "pictures/<int:index>/cutout/result", routes.cutout),
        ("POST", "pictures/<int:index>/cutout/result", routes.save_cutout),
        ("GET", "pictures/<int:index>/classes/result", routes.prediction),
        ("POST", "names", routes.rename),
        ("GET", "model", routes.training),
        ("POST", "model", routes.save_model),
    ]
    for method, rule, view in table:
        app.add_url_rule(f"/{token}/{rule}", view_func=view, methods=[method])

    @app.before_request
    def check_access() -> None:
        # Any port is accepted, so that the page also works through an SSH tunnel.
        host = request.headers.get("Host", "")
        if host.partition(":")[0] not in (_LOOPBACK, "localhost"):
            abort(403, "this server answers only under its own address")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "this server answers only its own page")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "open the whole address that imgseg paint printed")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(Exception, _error_response)
    return app


def _error_response(error: Exception) -> flask.Response:
    """Answer any failure with one line of plain text, which the page shows."""
    if isinstance(error, HTTPException):
        status, text = error.code, str(error.description)
    elif isinstance(error, ImgsegError):
        status, text = 422, str(error)
    else:
        status, text = 500, f"unexpected {type(error).__name__} ({error}); please report it"
    return flask.Response(printable(text), status, mimetype="text/plain")


class _Routes:
    """The handler of each kind of request."""

    def __init__(self, workspace: Workspace, learner: Learner) -> None:
        self._workspace, self._learner = workspace, learner
        self._run_id = secrets.token_hex(8)

    def page(self) -> str:
        workspace = self._workspace
        index, mode = workspace.last_place()
        colours = {
            name: [f"#{colour.tobytes().hex()}" for colour in palette]
            for name, palette in _PALETTES.items()
        }
        data = {
            "id": self._run_id,
            "pictures": [printable(each.job.relative) for each in workspace.pictures],
            "place": {"index": index, "mode": mode},
            "names": workspace.names,
            "colours": colours,
        }
        return flask.render_template("paint.html", data=data)

    def asset(self, name: str) -> flask.Response:
        path = _ASSETS.get(name) or abort(404)
        return flask.Response(path.read_bytes(), mimetype=_ASSET_TYPES[path.suffix])

    def state(self, index: int, mode: str) -> Json:
        picture = self._picture(index)
        editor, (numbers, box) = picture.editors[mode], picture.marks(mode)
        return {
            "width": picture.image.width,
            "height": picture.image.height,
            "box": box,
            "isMarked": bool(box or numbers.any()),
            "canUndo": bool(editor.past),
            "canRedo": bool(editor.future),
        }

    def edit(self, index: int, mode: str) -> Json:
        picture = self._picture(index)
        editor, image = picture.editors[mode], picture.image
        match request.get_json():
            case {"action": "stroke", "points": points, "width": width, "number": int(number)}:
                numbers = range(DROP + 1) if mode == "cutout" else (0, *self._workspace.names)
                if number not in numbers:
                    abort(400, f"there is no class {number}")
                editor.paint(image, _stroke(points, width, number))
            case {"action": "box", "box": list(corners)} if mode == "cutout":
                editor.set_box(image, Hints.of(corners, (), ()).on(image).box or abort(400))
            case {"action": "clear"}:
                editor.clear(image)
            case {"action": "undo"}:
                editor.undo()
            case {"action": "redo"}:
                editor.redo()
            case _:
                abort(400, "that is not an edit")
        if mode == "classes":
            self._workspace.include_classes(())
            self._learner.labels_changed()
        self._workspace.remember_place(index, mode)
        return self.state(index, mode)

    def photo(self, index: int, mode: str) -> flask.Response:
        picture = self._picture(index)
        return _plain_png(_view_of(picture).averaged(picture.decoded.shown))

    def marks(self, index: int, mode: str) -> flask.Response:
        picture = self._picture(index)
        return _marks_png(_view_of(picture).marked(picture.marks(mode)), mode)

    def cutout(self, index: int) -> flask.Response:
        picture = self._picture(index)
        view, marks, decoded = _view_of(picture), picture.marks("cutout"), picture.decoded
        if view.step > 1 and view.window.size == marks.numbers.shape[::-1]:
            return _stencil_png(decoded.preview_cutout(marks, view.step))
        return _stencil_png(view.averaged(decoded.cutout_opacities(marks)))

    def save_cutout(self, index: int) -> Json:
        picture = self._picture(index)
        match request.get_json():
            case {"crop": bool(crop), "background": str() | None as background}:
                marks = picture.marks("cutout")
                path = picture.decoded.save_cutout(marks, picture.job, crop, background)
            case _:
                abort(400, "those are not the options of a cutout")
        self._workspace.remember_place(min(index + 1, len(self._workspace.pictures) - 1), "cutout")
        return {"path": printable(path)}

    def prediction(self, index: int) -> flask.Response:
        picture = self._picture(index)
        view, (labels, percentages) = _view_of(picture), self._learner.predict(picture)
        response = _prediction_png(view.sampled(labels))
        response.headers["Class-Percentages"] = json.dumps(percentages)
        return response

    def rename(self) -> Json:
        match request.get_json():
            case {"number": int(number), "name": str(name)}:
                self._workspace.rename({int(number): name})
            case _:
                abort(400, "that is not a class's number and name")
        return {"names": self._workspace.names}

    def training(self) -> Json:
        progress, version, has_model, advice = self._learner.status()
        status = {"progress": progress, "version": version, "hasModel": has_model}
        return status | {"advice": printable(advice), "names": self._workspace.names}

    def save_model(self) -> Json:
        self._learner.save()
        path, command = self._workspace.model_path, self._workspace.segment_command()
        return {"path": printable(str(path)), "command": printable(command)}

    def _picture(self, index: int) -> PaintedPicture:
        if index >= len(self._workspace.pictures):
            abort(404, "there is no such picture")
        return self._workspace.open(index)


def _stroke(points: Any, width: Any, number: int) -> BrushStroke:
    check_number("a brush's width", width, 1)
    places = Hints.of(None, points, ()).keep
    if not len(places) or np.abs(places).max() > _MAX_COORDINATE:
        abort(400, "a stroke needs points near the picture")
    return BrushStroke(places, min(width, _MAX_BRUSH), number)


# Layers.


class LayerView(NamedTuple):
    """A window of a picture, in which each square of `step` pixels becomes one."""

    window: Crop
    step: int

    @property
    def shape(self) -> tuple[int, int]:
        width, height = self.window.size
        return math.ceil(height / self.step), math.ceil(width / self.step)

    def averaged(self, pixels: Array) -> Array:
        return np.asarray(PIL.Image.fromarray(pixels[self.window.slices]).reduce(self.step))

    def sampled(self, labels: Array) -> Array:
        return labels[self.window.slices][:: self.step, :: self.step]

    def marked(self, marks: Marks) -> Array:
        """Reduce the user's strokes to this view's size, without losing even the thinnest."""
        points, numbers = Marks(marks.numbers[self.window.slices]).points()
        reduced = np.zeros(self.shape, np.uint8)
        reduced[*(points // self.step).T[::-1]] = numbers
        return reduced


def _view_of(picture: PaintedPicture) -> LayerView:
    """Read which part of a layer is wanted from the request's query."""
    x0, y0, x1, y1, step = (
        request.args.get(name, -1, type=int) for name in ("x0", "y0", "x1", "y1", "step")
    )
    width, height = picture.image.width, picture.image.height
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height and 1 <= step <= max(width, height)):
        abort(400, "that is not a part of the picture")
    view = LayerView(Crop((x0, y0, x1, y1)), step)
    if view.shape[0] * view.shape[1] > _MAX_LAYER_PIXELS:
        abort(400, "that is too much of the picture at once")
    return view


def _marks_png(numbers: Array, mode: str) -> flask.Response:
    """Send marks in their colours, with 0 transparent."""
    picture = PIL.Image.fromarray(numbers)
    picture.putpalette(_PALETTES[mode].tobytes())
    return _png(picture, compress_level=1, transparency=0)


def _prediction_png(labels: Array) -> flask.Response:
    """Send classes in their colours, with white boundaries that show on a photo of that colour."""
    colours = np.column_stack([_PALETTES["classes"], np.uint8(255) * (np.arange(256) > 0)])
    pixels = colours.take(labels, axis=0)
    pixels[1:][labels[1:] != labels[:-1]] = pixels[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255
    return _plain_png(pixels)


def _stencil_png(opacities: Array) -> flask.Response:
    """Send a black picture with these opacities, which the page uses as a stencil."""
    picture = PIL.Image.fromarray(opacities)
    picture.putpalette(bytes(3 * 256))
    return _png(picture, compress_level=1, transparency=bytes(range(256)))


def _plain_png(pixels: Array) -> flask.Response:
    return _png(PIL.Image.fromarray(pixels), compress_level=0)


def _png(picture: PIL.Image.Image, **options: object) -> flask.Response:
    """Send a PNG. It needs little or no compression, since it never leaves this machine."""
    picture.save(file := io.BytesIO(), "png", **options)
    return flask.Response(file.getvalue(), mimetype="image/png")
