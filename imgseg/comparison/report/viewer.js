// A viewer whose panes all show the same part of a picture. It zooms and pans by mouse, touch and keyboard.

const MAX_ZOOM = 64;
const KEY_STEP = 32; // How far an arrow key moves, in screen pixels.
const CLICK_SLACK = 4; // A press that moves by more screen pixels than this is a drag.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

class Viewer {
  /**
   * `viewport` restores an earlier zoom and position, or is null. `onChange` is called whenever the view or
   * the probe moves. The probe is the pixel under the pointer, or the one reached with the arrow keys.
   * When the pointer leaves, the probe returns to the last place clicked, so that the zoom buttons go there.
   */
  constructor(picture, panes, viewport, onChange) {
    Object.assign(this, { picture, panes, onChange, layers: new Map(), stale: new Set(), probe: null, clicked: null });
    // x and y are the point of the picture at a pane's centre. A zoom of 0 fits the picture to the pane.
    this.viewport = viewport ?? { zoom: 0, x: 0, y: 0 };
    panes.forEach((pane) => this.listen(pane));
    new ResizeObserver(() => this.move({})).observe(panes[0]);
  }

  /** The zoom at which the whole picture just fits in a pane. */
  get fitZoom() {
    const [pane] = this.panes, { width, height } = this.picture;
    return Math.min(pane.clientWidth / width, pane.clientHeight / height, MAX_ZOOM);
  }

  get zoom() {
    return this.viewport.zoom || this.fitZoom;
  }

  /** Screen pixels per pixel of the file. This is less than the zoom if the picture is subsampled. */
  get scale() {
    return this.zoom / this.picture.step;
  }

  /** The point of the picture at a pane's top left corner, rounded so that pixels align with the screen's. */
  get corner() {
    const [pane] = this.panes, { zoom, viewport } = this;
    const edge = (middle, side) => Math.round(middle * zoom - side / 2) / zoom;
    return { x: edge(viewport.x, pane.clientWidth), y: edge(viewport.y, pane.clientHeight) };
  }

  show(canvas, layer) {
    this.layers.set(canvas, layer);
    this.redraw([canvas]);
  }

  /** Schedules canvases to be repainted in the next animation frame. */
  redraw(canvases) {
    if (!this.stale.size) requestAnimationFrame(() => this.draw());
    for (const canvas of canvases) this.stale.add(canvas);
  }

  draw() {
    const { clientWidth, clientHeight } = this.panes[0], { zoom, corner, picture } = this;
    const oversampling = clientWidth * clientHeight > 1e6 ? 1 : 2; // Canvas pixels per CSS pixel, in each direction.
    // Along one axis: the first canvas pixel inside the picture, and the picture's coordinates from there on.
    const along = (length, start, size) => {
      const pixels = Int32Array.from({ length }, (_, at) => Math.floor(start + (at + 0.5) / oversampling / zoom));
      return [pixels.findIndex((pixel) => pixel >= 0), pixels.filter((pixel) => pixel >= 0 && pixel < size)];
    };
    const [width, height] = [clientWidth * oversampling, clientHeight * oversampling];
    const [[left, xs], [top, ys]] = [along(width, corner.x, picture.width), along(height, corner.y, picture.height)];
    for (const canvas of this.stale) {
      // The pane's size may be fractional, and stretching the canvas to fit it would blur the pixels.
      Object.assign(canvas.style, { width: `${clientWidth}px`, height: `${clientHeight}px` });
      const context = Object.assign(canvas, { width, height }).getContext("2d");
      if (xs.length && ys.length) context.putImageData(paint(picture, this.layers.get(canvas), xs, ys), left, top);
    }
    this.stale.clear();
  }

  /** Changes the zoom or the centre, keeping the picture within the panes. */
  move(changes) {
    const [pane] = this.panes, { width, height } = this.picture, viewport = Object.assign(this.viewport, changes);
    viewport.zoom = viewport.zoom <= Math.min(this.fitZoom, 0.999) ? 0 : Math.min(viewport.zoom, MAX_ZOOM);
    const within = (middle, halfSpan, size) => halfSpan < size / 2 ? clamp(middle, halfSpan, size - halfSpan) : size / 2;
    viewport.x = within(viewport.x, pane.clientWidth / 2 / this.zoom, width);
    viewport.y = within(viewport.y, pane.clientHeight / 2 / this.zoom, height);
    for (const each of this.panes) each.classList.toggle("zoomed", this.zoom > this.fitZoom);
    this.redraw(this.layers.keys());
    this.onChange();
  }

  /** Multiplies the zoom by `factor`, while `point` of the picture stays where it is on the screen. */
  zoomBy(factor, point = this.viewport) {
    const zoom = clamp(this.zoom * factor, Math.min(this.fitZoom, 0.999), MAX_ZOOM), ratio = this.zoom / zoom;
    const towards = (axis) => point[axis] + (this.viewport[axis] - point[axis]) * ratio;
    this.move({ zoom, x: towards("x"), y: towards("y") });
  }

  /** Converts the position of a pointer event to the picture's coordinates. */
  pointOf(pane, { clientX, clientY }) {
    const { left, top } = pane.getBoundingClientRect(), { corner, zoom } = this;
    return { x: corner.x + (clientX - left) / zoom, y: corner.y + (clientY - top) / zoom };
  }

  probeAt({ x, y }) {
    const isInside = x >= 0 && y >= 0 && x < this.picture.width && y < this.picture.height;
    this.probe = isInside ? { x: Math.floor(x), y: Math.floor(y) } : null;
    this.onChange();
  }

  /** Draws a frame around a box of the picture in every pane. Passing null hides the frame. */
  highlight(box) {
    const { corner, zoom } = this;
    for (const pane of this.panes) {
      const frame = pane.querySelector(".highlight");
      frame.hidden = !box;
      const sides = box ? { ...box, left: box.left - corner.x, top: box.top - corner.y } : {};
      for (const [name, length] of Object.entries(sides)) frame.style[name] = `${length * zoom}px`;
    }
  }

  listen(pane) {
    const pointers = new Map();
    let pressed = null;
    pane.onpointerdown = (event) => {
      if (event.target.matches("input") || event.button) return;
      pane.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, event);
      pressed = event;
      this.clicked = this.pointOf(pane, event);
      this.probeAt(this.clicked);
    };
    pane.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return this.probeAt(this.pointOf(pane, event));
      const other = [...pointers.values()].find((pointer) => pointer !== last);
      pointers.set(event.pointerId, event);
      if (Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > CLICK_SLACK) this.clicked = null;
      if (other) { // Two pointers are a pinch.
        const distance = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
        return this.zoomBy(distance(event) / distance(last), this.pointOf(pane, other));
      }
      const [from, to] = [last, event].map((each) => this.pointOf(pane, each));
      this.move({ x: this.viewport.x + from.x - to.x, y: this.viewport.y + from.y - to.y });
    };
    pane.onpointerup = pane.onpointercancel = (event) => pointers.delete(event.pointerId);
    pane.onpointerleave = (event) => event.pointerType === "mouse" && this.probeAt(this.clicked ?? { x: -1, y: -1 });
    pane.ondblclick = (event) => this.zoomBy(2, this.pointOf(pane, event));
    pane.onwheel = (event) => {
      event.preventDefault();
      this.clicked = null;
      this.zoomBy(2 ** (-clamp(event.deltaY, -60, 60) / 120), this.pointOf(pane, event));
    };
    pane.onkeydown = (event) => {
      const isForPane = event.target === pane && !(event.ctrlKey || event.metaKey || event.altKey);
      if (isForPane && this.press(event)) event.preventDefault();
    };
  }

  /** Handles a key, and returns whether it was used. The arrows move the probe, and the view follows. */
  press({ key, shiftKey }) {
    const from = this.probe ?? this.viewport;
    if (key in ARROWS) {
      const [across, down] = ARROWS[key], step = shiftKey ? 1 : Math.ceil(KEY_STEP / this.zoom);
      const x = clamp(from.x + across * step, 0, this.picture.width - 1);
      const y = clamp(from.y + down * step, 0, this.picture.height - 1);
      this.clicked = null;
      this.probeAt({ x, y });
      this.move({ x, y });
    } else if ("+=-".includes(key)) {
      this.zoomBy(key === "-" ? 0.5 : 2, from);
    } else if ("01".includes(key)) {
      this.move({ ...from, zoom: Number(key) * this.picture.step });
    } else {
      return false;
    }
    return true;
  }
}
