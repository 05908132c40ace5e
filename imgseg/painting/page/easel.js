// The report's viewer, extended to draw layers and to turn the mouse, a pen or a finger into gestures.

const CHEQUER_SIDE = 10; // In screen pixels.
const FIT_SHARE = 0.96; // A fitted picture takes this share of the pane.
const MAX_STROKE_POINTS = 5000; // A longer stroke is split, which keeps each request small.
const [MIDDLE_BUTTON, RIGHT_BUTTON, PEN_ERASER] = [1, 2, 5];

/**
 * A gesture is { tool, number, colour, width, points }, in the picture's pixels. The host supplies:
 * - `newGesture(variant)`, which returns one without points, or null if a drag should move the picture;
 * - `onGesture(gesture)`, which is called when one is complete;
 * - `scene()`, which returns the layers and the settings to draw;
 * - `onViewChange()`, which is called when the view or the pointer moves.
 */
class Easel extends Viewer {
  gesture = null; // The one that is being made.
  pending = []; // Complete gestures, which are drawn here until the layer of marks includes them.
  #scratch = document.createElement("canvas");
  #hasSeenPen = false;

  constructor(pane, viewport, host) {
    super({ width: 1, height: 1, step: 1 }, [pane], viewport, () => {
      this.redraw([this.gestureCanvas]);
      host.onViewChange();
    });
    // Gestures have a canvas of their own, so that brushing does not redraw the layers under it.
    [this.sceneCanvas, this.gestureCanvas] = all("canvas", pane);
    Object.assign(this, { pane, host });
    this.show(this.sceneCanvas, null);
    this.show(this.gestureCanvas, null);
    this.#listenForGestures();
  }

  /** This leaves a margin, so that a box can begin outside the picture. */
  get fitZoom() {
    return super.fitZoom * FIT_SHARE;
  }

  /** The part of the picture that is in view, at the step that matches the screen. */
  get visiblePart() {
    const { corner, zoom, pane, picture } = this;
    return {
      x0: Math.max(Math.floor(corner.x), 0),
      y0: Math.max(Math.floor(corner.y), 0),
      x1: Math.min(Math.ceil(corner.x + pane.clientWidth / zoom), picture.width),
      y1: Math.min(Math.ceil(corner.y + pane.clientHeight / zoom), picture.height),
      step: Math.max(Math.floor(1 / zoom), 1),
    };
  }

  refresh() {
    this.redraw(this.layers.keys());
  }

  /** Makes a gesture of one point where the arrow keys have put the probe. */
  clickAtProbe() {
    const gesture = this.probe && this.host.newGesture("usual");
    if (gesture) this.host.onGesture({ ...gesture, points: [[this.probe.x, this.probe.y]] });
  }

  draw() {
    const scene = this.host.scene();
    if (this.stale.has(this.sceneCanvas)) this.#drawScene(this.#emptied(this.sceneCanvas), scene);
    if (this.stale.has(this.gestureCanvas)) this.#drawGestures(this.#emptied(this.gestureCanvas), scene);
    this.stale.clear();
  }

  /** Clears a canvas, fits it to the pane, and returns its context in the picture's coordinates. */
  #emptied(canvas) {
    const { corner, pane } = this, context = canvas.getContext("2d"), scale = this.zoom * devicePixelRatio;
    const [width, height] = [pane.clientWidth, pane.clientHeight].map((side) => Math.ceil(side * devicePixelRatio) || 1);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.reset();
    context.setTransform(scale, 0, 0, scale, -corner.x * scale, -corner.y * scale);
    return context;
  }

  #drawScene(context, { layers, isCutout, backdrop, fade, isPlain }) {
    if (!layers) return;
    const { photo, marks, result } = layers, { width, height } = this.picture;
    const add = (layer, globalAlpha, globalCompositeOperation = "source-over") => {
      layer.draw(this.#emptied(this.#scratch), this.zoom);
      context.save();
      Object.assign(context, { globalAlpha, globalCompositeOperation }).resetTransform();
      context.drawImage(this.#scratch, 0, 0);
      context.restore();
    };
    add(photo, 1);
    if (result.overview && !isPlain) {
      if (isCutout) {
        add(result, 1, "destination-in");
        add(photo, fade, "destination-over");
      } else {
        add(result, fade);
      }
    }
    if (!isPlain) add(marks, 1);
    context.globalCompositeOperation = "destination-over";
    context.fillStyle = backdrop ?? this.#chequerboard(context);
    context.fillRect(0, 0, width, height);
  }

  #chequerboard(context) {
    const side = CHEQUER_SIDE, tile = new OffscreenCanvas(2 * side, 2 * side), pen = tile.getContext("2d");
    const style = getComputedStyle(this.pane);
    pen.fillStyle = style.getPropertyValue("--background");
    pen.fillRect(0, 0, 2 * side, 2 * side);
    pen.fillStyle = style.getPropertyValue("--line");
    for (const corner of [0, side]) pen.fillRect(corner, corner, side, side);
    const pattern = context.createPattern(tile, "repeat");
    pattern.setTransform(new DOMMatrix().scale(1 / this.zoom));
    return pattern;
  }

  #drawGestures(context, { box, brushWidth }) {
    // A white line on a wider black one shows on any picture.
    const outline = () => {
      for (const [strokeStyle, width] of [["#000", 3], ["#fff", 1.5]]) {
        Object.assign(context, { strokeStyle, lineWidth: width / this.zoom }).stroke();
      }
    };
    Object.assign(context, { lineCap: "round", lineJoin: "round" });
    for (const { tool, colour, width, points } of [...this.pending, this.gesture].filter(Boolean)) {
      if (tool === "box") {
        box = [...points[0], ...points.at(-1)];
        continue;
      }
      context.beginPath();
      for (const [x, y] of [points[0], ...points]) context.lineTo(x + 0.5, y + 0.5);
      context.lineTo(points.at(-1)[0] + 0.501, points.at(-1)[1] + 0.5); // A line of no length is not drawn.
      Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
    }
    if (box) {
      context.beginPath();
      context.rect(box[0], box[1], box[2] - box[0], box[3] - box[1]);
      outline();
    }
    if (this.probe && brushWidth) {
      context.beginPath();
      context.arc(this.probe.x + 0.5, this.probe.y + 0.5, brushWidth / 2, 0, 2 * Math.PI);
      outline();
    }
  }

  /** Takes over the pointer events that make a gesture, and leaves the others to the viewer. */
  #listenForGestures() {
    const { pane } = this, { onpointerdown: startMoving, onpointermove: keepMoving, onpointerup: stopMoving } = pane;
    const moveWith = ({ target, pointerId, clientX, clientY }) => startMoving({ target, pointerId, clientX, clientY });
    let painter = null; // The latest event of the pointer that is making the gesture.
    pane.ondblclick = null;
    pane.oncontextmenu = (event) => event.preventDefault();
    pane.onpointerleave = () => this.probeAt({ x: -1, y: -1 });
    pane.onpointerdown = (event) => {
      this.#hasSeenPen ||= event.pointerType === "pen";
      if (painter?.pointerType === "touch" && event.pointerType === "touch") {
        moveWith(painter); // A second finger turns the gesture into a pinch.
        painter = this.gesture = null;
      }
      if (painter) return;
      // Someone who has a pen paints with it, and may rest a hand on the screen.
      const onlyMoves = event.button === MIDDLE_BUTTON || (event.pointerType === "touch" && (this.#hasSeenPen || !event.isPrimary));
      const variant = { [RIGHT_BUTTON]: "opposite", [PEN_ERASER]: "eraser" }[event.button] ?? "usual";
      const gesture = onlyMoves ? null : this.host.newGesture(variant);
      if (!gesture) return moveWith(event);
      pane.setPointerCapture(event.pointerId);
      [painter, this.gesture] = [event, { ...gesture, points: [] }];
      this.#extendGesture([event]);
    };
    pane.onpointermove = (event) => {
      if (!painter) return keepMoving(event);
      if (event.pointerId !== painter.pointerId) return;
      painter = event;
      this.#extendGesture([...(event.getCoalescedEvents?.() ?? []), event]);
    };
    pane.onpointerup = pane.onpointercancel = (event) => {
      stopMoving(event);
      if (event.pointerId !== painter?.pointerId) return;
      const { gesture } = this;
      painter = this.gesture = null;
      this.host.onGesture(gesture);
    };
  }

  #extendGesture(events) {
    const { gesture } = this;
    for (const event of events) {
      const point = this.pointOf(this.pane, event), [x, y] = [Math.floor(point.x), Math.floor(point.y)];
      const last = gesture.points.at(-1);
      if (last?.[0] !== x || last[1] !== y) gesture.points.push([x, y]);
    }
    if (gesture.tool !== "box" && gesture.points.length >= MAX_STROKE_POINTS) {
      this.host.onGesture(gesture);
      this.gesture = { ...gesture, points: gesture.points.slice(-1) };
    }
    this.probeAt(this.pointOf(this.pane, events.at(-1)));
  }
}
