// The report on one image. It connects the table, the slider and the other controls to the viewer.

const SLIDER_STOPS = 400;
// `threshold` is null for a row of the table. Otherwise it is the text of a threshold, such as "16" or "5%".
const state = persistentState({ row: data.best_row, threshold: null, view: data.view, wipe: data.wipe, truth: 0, viewport: null });
let picture, pyramid, layers, viewer, truth, result, outcomes;

/**
 * Parses a threshold as `imgseg segment` does. Returns its normalised `text`, its `value` in sample units, and
 * the `limit` on a leaf's range. Returns null if it is not a threshold.
 */
function parseThreshold(typed) {
  const [, digits, percent] = typed.match(/^\s*(\d[\d.]*(?:e[-+]?\d+)?|\.\d+)\s*(%?)\s*$/i) ?? [];
  const number = Number(digits), { span, tolerance } = data.percentages;
  if (!Number.isFinite(number)) return null;
  const value = percent ? number * span / 100 : number;
  return { text: number + percent, value, limit: percent ? value * tolerance : value };
}

/**
 * The thresholds at which the slider stops, including those of `rows`. A short range of integers has a
 * stop at each value. Any other range has stops that lie closer together at the low end.
 */
function thresholdStops(rows) {
  const top = pyramid.range, everyLevel = picture.isInteger && top <= SLIDER_STOPS;
  const stops = Array.from({ length: (everyLevel ? top : SLIDER_STOPS) + 1 }, (_, at) => {
    const value = everyLevel ? at : Number((top * (at / SLIDER_STOPS) ** 3).toPrecision(3));
    return picture.isInteger ? Math.round(value) : value;
  });
  return [...new Set([...stops, ...rows.map((row) => data.rows[row].quadtree.threshold).map((text) => parseThreshold(text).value)])].sort((a, b) => a - b);
}

/** The slider's stops and position. It runs over thresholds for a quad-tree, and otherwise over the stored results. */
function slider() {
  const { quadtree } = data.rows[state.row];
  const rows = data.rows.flatMap((row, at) => (!row.quadtree === !quadtree ? [at] : []));
  if (!quadtree) return { stops: rows, at: rows.indexOf(state.row), select: selectRow };
  const stops = thresholdStops(rows), { value } = parseThreshold(state.threshold ?? quadtree.threshold);
  return { stops, at: stops.findLastIndex((stop) => stop <= value), select: (stop) => selectThreshold(String(stop)) };
}

function selectRow(row) {
  Object.assign(state, { row, threshold: null });
  return showResult();
}

/** Selects the table's row for a threshold if there is one, and otherwise the threshold itself. */
function selectThreshold(typed, isTyping = false) {
  const wanted = parseThreshold(typed);
  if (!wanted) return showUnit();
  const row = data.rows.findIndex(({ quadtree }) => quadtree && parseThreshold(quadtree.threshold).value === wanted.value);
  Object.assign(state, row >= 0 ? { row, threshold: null } : { threshold: wanted.text });
  return showResult(isTyping);
}

/** Says what the text in the threshold box means, and widens the box to hold it. */
function showUnit() {
  const box = byId("threshold"), threshold = parseThreshold(box.value), unit = picture.isInteger ? "levels" : "sample units";
  box.ariaInvalid = String(!threshold);
  box.size = Math.max(box.value.length, 5);
  const isPercentage = threshold?.text.endsWith("%");
  byId("unit").textContent = !threshold ? "Type 16 or 5%" : isPercentage ? `= ${formatNumber(threshold.value)} ${unit}` : unit;
}

/** Shows the selected result. While the user `isTyping` in the threshold box, its text is left alone. */
async function showResult(isTyping = false) {
  const { row, threshold } = state, { quadtree, labels, silhouettes, disagreement, ...known } = data.rows[row];
  const isCustom = threshold !== null;
  const next = quadtree
    ? new QuadtreeLeaves(pyramid, parseThreshold(threshold ?? quadtree.threshold).limit, quadtree.min_block, quadtree.max_block)
    : await LabelMap.load(picture, labels);
  const nextOutcomes = disagreement && !isCustom ? await unpack(disagreement.outcomes) : null;
  if (row !== state.row || threshold !== state.threshold) return; // The selection changed during the decoding.
  [result, outcomes] = [next, nextOutcomes];
  const { setting, command, scores } = isCustom ? describeThreshold(quadtree, threshold) : known;
  const { stops, at } = slider();
  Object.assign(byId("setting"), { max: stops.length - 1, value: at, disabled: stops.length < 2, ariaValueText: setting });
  byId("slider-name").textContent = quadtree ? "Threshold" : "Setting";
  byId("threshold-box").hidden = !quadtree;
  if (quadtree && !isTyping) byId("threshold").value = threshold ?? quadtree.threshold;
  if (quadtree) showUnit();
  byId("outcomes").replaceChildren(disagreement?.summary ?? "");
  for (const [colour, text] of disagreement?.legend ?? []) addKey(byId("outcomes"), colour, text);
  byId("chosen").textContent = setting;
  byId("result-scores").textContent = scores;
  byId("command").textContent = command;
  byId("largest-error").textContent = formatNumber(result.largestError);
  byId("silhouettes").replaceChildren();
  if (silhouettes) drawSilhouettes(byId("silhouettes"), `Silhouettes of ${setting}`, silhouettes);
  highlightRow(isCustom ? null : row);
  showView();
}

/** The name, command and scores of the current result, at a threshold that is not in the table. */
function describeThreshold(quadtree, threshold) {
  const [setting, command] = [quadtree.setting, quadtree.command].map((parts) => parts.join(threshold));
  const psnr = result.psnr === null ? "exact" : result.psnr.toFixed(2);
  const perBlock = (data.valid_pixels / (result.segments || 1)).toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
  const scores = `${plural(result.segments, "segment")}, PSNR ${psnr}, max error ${formatNumber(result.largestError)}, ${perBlock} pixels per block`;
  return { setting, command, scores };
}

function showView() {
  // Only the rows that were scored as objects have a disagreement view.
  const view = state.view === "disagreement" && !outcomes ? "segments" : state.view;
  for (const radio of all("[name=view]")) {
    radio.checked = radio.value === view;
    radio.disabled = radio.value === "disagreement" && !outcomes;
  }
  byId("legend").hidden = view !== "error";
  byId("outcomes").hidden = view !== "disagreement";
  viewer.show(byId("result"), layers[view](result, outcomes, parseColours(data.outcome_colours)));
  showProbe();
}

async function showTruth() {
  if (!data.truths.length) return;
  if (byId("which-truth")) byId("which-truth").selectedIndex = state.truth;
  truth = await LabelMap.load(picture, data.truths[state.truth]);
  drawTruth();
}

function drawTruth() {
  if (truth) viewer.show(byId("truth"), layers[["outlines", "disagreement"].includes(state.view) ? "outlines" : "segments"](truth));
}

function showWipe() {
  byId("wipe").value = state.wipe;
  byId("stage").style.setProperty("--wipe", `${state.wipe}%`);
  byId("original-name").hidden = state.wipe < 15;
}

/** Describes and highlights the pixel under the pointer. */
function showProbe() {
  byId("zoom").textContent = `${Math.round(100 * viewer.scale)}%`;
  if (!viewer.probe || !result) {
    byId("probe").textContent = "";
    return viewer.highlight(null);
  }
  const { x, y } = viewer.probe, block = picture.isValid(x, y) ? result.blockAt?.(x, y) : null;
  const at = (y * picture.width + x) * picture.channels;
  const facts = [`x ${x * picture.step}, y ${y * picture.step}`];
  if (picture.isValid(x, y)) {
    facts.push(`value ${Array.from(picture.samples.subarray(at, at + Math.min(picture.channels, 6)), formatNumber).join(" ")}`);
    const label = result.labelAt(x, y), first = result.segmentAt(x, y) * picture.channels;
    if (result.isPalette) facts.push(`becomes ${result.means.subarray(first, first + picture.channels).join(" ")}`);
    else facts.push(label ? `segment ${label}` : "background");
    if (block) facts.push(`block ${block.width}×${block.height}`);
    facts.push(`error ${formatNumber(picture.error(y * picture.width + x, result.means, result.segmentAt(x, y)))}`);
    if (truth) facts.push(`truth ${truth.labelAt(x, y) ?? "not scored"}`);
  } else {
    facts.push("masked or transparent");
  }
  byId("probe").textContent = facts.join(" · ");
  viewer.highlight(block ?? { left: x, top: y, width: 1, height: 1 });
}

/** Puts two panes side by side, or one above the other if that makes the pictures larger. */
function arrangePanes() {
  const { clientWidth, clientHeight } = byId("stage");
  const fit = (width, height) => Math.min(width / picture.width, height / picture.height);
  byId("stage").classList.toggle("stacked", fit(clientWidth, clientHeight / 2) > fit(clientWidth / 2, clientHeight));
}

function listen() {
  onRowSelected(selectRow);
  byId("setting").oninput = ({ target }) => {
    const { stops, select } = slider();
    select(stops[target.valueAsNumber]);
  };
  byId("threshold").oninput = ({ target }) => selectThreshold(target.value, true);
  byId("views").onchange = ({ target }) => { state.view = target.value; showView(); drawTruth(); };
  byId("wipe").oninput = ({ target }) => { state.wipe = target.valueAsNumber; showWipe(); };
  byId("which-truth")?.addEventListener("change", ({ target }) => { state.truth = target.selectedIndex; showTruth(); });
  for (const button of all("[data-key]")) button.onclick = () => viewer.press({ key: button.dataset.key });
  new ResizeObserver(arrangePanes).observe(byId("stage"));
}

async function start() {
  picture = await Picture.load(data.picture);
  pyramid = data.rows.some((row) => row.quadtree) ? new Pyramid(picture) : null;
  layers = layersOf(picture, data.heat, data.tints);
  arrangePanes();
  viewer = new Viewer(picture, all(".pane"), state.viewport, showProbe);
  state.viewport = viewer.viewport;
  viewer.show(byId("original"), layers.original());
  showWipe();
  await Promise.all([showResult(), showTruth()]);
  listen();
  byId("stage").ariaBusy = "false";
}

start().catch((error) => {
  byId("result-scores").textContent = `This browser cannot show the picture: ${error.message}`;
  throw error;
});
