// Panes that show the same part of the picture, and zoom and pan by mouse, touch and keyboard.

const MOST_ZOOM = 64;
const KEY_STEP = 32; // Pixels of the screen.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

class Viewer {
  /** `onChange` is called after a move of the view or of the probe, the pixel that is described. */
  constructor(picture, panes, place, onChange) {
    Object.assign(this, { picture, panes, onChange, layers: new Map(), stale: new Set(), probe: null });
    this.place = place ?? { zoom: 0, x: 0, y: 0 }; // The pane's middle. A zoom of 0 fits the picture.
    panes.forEach((pane) => this.listen(pane));
    new ResizeObserver(() => this.move({})).observe(panes[0]);
  }

  get fit() {
    const [pane] = this.panes, { width, height } = this.picture;
    return Math.min(pane.clientWidth / width, pane.clientHeight / height, MOST_ZOOM);
  }

  get zoom() {
    return this.place.zoom || this.fit;
  }

  /** The point of the picture at a pane's top left corner, which lies on a whole pixel of the screen. */
  get corner() {
    const [pane] = this.panes, { zoom, place } = this;
    const edge = (middle, side) => Math.round(middle * zoom - side / 2) / zoom;
    return { x: edge(place.x, pane.clientWidth), y: edge(place.y, pane.clientHeight) };
  }

  show(canvas, layer) {
    this.layers.set(canvas, layer);
    this.redraw([canvas]);
  }

  redraw(canvases) {
    if (!this.stale.size) requestAnimationFrame(() => this.draw());
    for (const canvas of canvases) this.stale.add(canvas);
  }

  draw() {
    const { clientWidth, clientHeight } = this.panes[0], { zoom, corner, picture } = this;
    const fineness = clientWidth * clientHeight > 1e6 ? 1 : 2; // Samples to a side of a screen's pixel.
    const along = (length, start, size) => {
      const pixels = Int32Array.from({ length }, (_, at) => Math.floor(start + (at + 0.5) / fineness / zoom));
      return [pixels.findIndex((pixel) => pixel >= 0), pixels.filter((pixel) => pixel >= 0 && pixel < size)];
    };
    const [width, height] = [clientWidth * fineness, clientHeight * fineness];
    const [[left, xs], [top, ys]] = [along(width, corner.x, picture.width), along(height, corner.y, picture.height)];
    for (const canvas of this.stale) {
      // A pane's own size may have a fraction, and stretching to that would blur the pixels.
      Object.assign(canvas.style, { width: `${clientWidth}px`, height: `${clientHeight}px` });
      const context = Object.assign(canvas, { width, height }).getContext("2d");
      if (xs.length && ys.length) context.putImageData(paint(picture, this.layers.get(canvas), xs, ys), left, top);
    }
    this.stale.clear();
  }

  move(changes) {
    const [pane] = this.panes, { width, height } = this.picture, place = Object.assign(this.place, changes);
    place.zoom = place.zoom <= Math.min(this.fit, 0.999) ? 0 : Math.min(place.zoom, MOST_ZOOM);
    const within = (middle, reach, size) => reach < size / 2 ? clamp(middle, reach, size - reach) : size / 2;
    place.x = within(place.x, pane.clientWidth / 2 / this.zoom, width);
    place.y = within(place.y, pane.clientHeight / 2 / this.zoom, height);
    for (const each of this.panes) each.classList.toggle("zoomed", this.zoom > this.fit);
    this.redraw(this.layers.keys());
    this.onChange();
  }

  /** Keeps the picture's `point` where it is on the screen. */
  zoomBy(factor, point = this.place) {
    const zoom = clamp(this.zoom * factor, Math.min(this.fit, 0.999), MOST_ZOOM), share = this.zoom / zoom;
    const towards = (axis) => point[axis] + (this.place[axis] - point[axis]) * share;
    this.move({ zoom, x: towards("x"), y: towards("y") });
  }

  pointOf(pane, { clientX, clientY }) {
    const { left, top } = pane.getBoundingClientRect(), { corner, zoom } = this;
    return { x: corner.x + (clientX - left) / zoom, y: corner.y + (clientY - top) / zoom };
  }

  probeAt({ x, y }) {
    const isInside = x >= 0 && y >= 0 && x < this.picture.width && y < this.picture.height;
    this.probe = isInside ? { x: Math.floor(x), y: Math.floor(y) } : null;
    this.onChange();
  }

  /** Frames a box of the picture in every pane, or with null nothing. */
  mark(box) {
    const { corner, zoom } = this;
    for (const pane of this.panes) {
      const frame = pane.querySelector(".mark");
      frame.hidden = !box;
      const sides = box ? { ...box, left: box.left - corner.x, top: box.top - corner.y } : {};
      for (const [name, length] of Object.entries(sides)) frame.style[name] = `${length * zoom}px`;
    }
  }

  listen(pane) {
    const fingers = new Map();
    pane.onpointerdown = (event) => {
      if (event.target.matches("input") || event.button) return;
      pane.setPointerCapture(event.pointerId);
      fingers.set(event.pointerId, event);
      this.probeAt(this.pointOf(pane, event));
    };
    pane.onpointermove = (event) => {
      const last = fingers.get(event.pointerId);
      if (!last) return this.probeAt(this.pointOf(pane, event));
      const other = [...fingers.values()].find((finger) => finger !== last);
      fingers.set(event.pointerId, event);
      if (other) {
        const gap = (finger) => Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY) || 1;
        return this.zoomBy(gap(event) / gap(last), this.pointOf(pane, other));
      }
      const [from, to] = [last, event].map((each) => this.pointOf(pane, each));
      this.move({ x: this.place.x + from.x - to.x, y: this.place.y + from.y - to.y });
    };
    pane.onpointerup = pane.onpointercancel = (event) => fingers.delete(event.pointerId);
    pane.onpointerleave = (event) => event.pointerType === "mouse" && this.probeAt({ x: -1, y: -1 });
    pane.ondblclick = (event) => this.zoomBy(2, this.pointOf(pane, event));
    pane.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(2 ** (-clamp(event.deltaY, -60, 60) / 120), this.pointOf(pane, event));
    };
    pane.onkeydown = (event) => {
      const isOurs = event.target === pane && !(event.ctrlKey || event.metaKey || event.altKey);
      if (isOurs && this.press(event)) event.preventDefault();
    };
  }

  /** The arrows move the probe, and the view follows it. Returns whether the key has a use. */
  press({ key, shiftKey }) {
    const from = this.probe ?? this.place;
    if (key in ARROWS) {
      const [across, down] = ARROWS[key], step = shiftKey ? 1 : Math.ceil(KEY_STEP / this.zoom);
      const x = clamp(from.x + across * step, 0, this.picture.width - 1);
      const y = clamp(from.y + down * step, 0, this.picture.height - 1);
      this.probeAt({ x, y });
      this.move({ x, y });
    } else if ("+=-".includes(key)) {
      this.zoomBy(key === "-" ? 0.5 : 2, from);
    } else if ("01".includes(key)) {
      this.move({ ...from, zoom: Number(key) });
    } else {
      return false;
    }
    return true;
  }
}
