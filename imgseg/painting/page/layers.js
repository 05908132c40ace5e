// The pictures that the page lays over one another: the photo, the marks and the result.

const OVERVIEW_SIDE = 1400; // The whole picture is fetched with at most this many pixels along a side.

/**
 * One layer of a picture. It holds an overview of the whole, and the part in view at a finer step when the
 * user has zoomed in. Each part is { x0, y0, x1, y1, step }, with a bitmap once it has been fetched.
 */
class Layer {
  overview = null;
  detail = null;
  headers = null; // Those of the response that brought the overview.
  problem = ""; // Why the server has no such layer at present.
  #loading = null;
  #isStale = false;
  #wantedDetail = null;
  #isFetchingDetail = false;

  /** `onChange` is called when there is something new to draw, and when `isLoading` changes. */
  constructor(server, path, { width, height }, onChange) {
    Object.assign(this, { server, path, onChange });
    this.whole = { x0: 0, y0: 0, x1: width, y1: height, step: Math.ceil(Math.max(width, height) / OVERVIEW_SIDE) };
  }

  get isLoading() {
    return this.#loading !== null;
  }

  /** Fetches the layer again. Calls that come while it is being fetched share one further request. */
  reload() {
    this.#isStale = true;
    this.#loading ??= this.#loadUntilFresh().finally(() => {
      this.#loading = null;
      this.#loadDetail();
      this.onChange();
    });
    this.onChange();
    return this.#loading;
  }

  /** Asks for a part at a finer step than the overview's. Passing null asks for none. */
  focus(part) {
    this.#wantedDetail = part;
    this.#loadDetail();
  }

  /** Draws the layer on an empty canvas whose coordinates are the picture's. */
  draw(context, zoom) {
    for (const part of [this.overview, this.detail].filter(Boolean)) {
      const { x0, y0, x1, y1, step, bitmap } = part, size = [x1 - x0, y1 - y0];
      context.imageSmoothingEnabled = step > 1 || zoom < 2; // Close up, single pixels show as squares.
      context.clearRect(x0, y0, ...size);
      context.drawImage(bitmap, 0, 0, size[0] / step, size[1] / step, x0, y0, ...size);
    }
  }

  async #loadUntilFresh() {
    while (this.#isStale) {
      this.#isStale = false;
      const { part, headers, problem } = await this.#fetch(this.whole);
      Object.assign(this, { overview: part, detail: null, headers, problem });
      this.onChange();
    }
  }

  async #loadDetail() {
    const { overview } = this, wanted = this.#wantedDetail;
    if (!wanted || !overview || this.detail?.request === wanted || this.isLoading || this.#isFetchingDetail) return;
    this.#isFetchingDetail = true;
    const { part } = await this.#fetch(wanted);
    this.#isFetchingDetail = false;
    if (!part) return;
    if (overview === this.overview) this.detail = part;
    this.onChange();
    this.#loadDetail(); // The view or the layer may have changed meanwhile.
  }

  async #fetch(request) {
    try {
      const response = await this.server.request(`${this.path}?${new URLSearchParams(request)}`);
      const bitmap = await createImageBitmap(await response.blob());
      return { part: { ...request, request, bitmap }, headers: response.headers, problem: "" };
    } catch (error) {
      return { part: null, headers: null, problem: error.message };
    }
  }
}
