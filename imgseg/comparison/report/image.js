// The report on one image. It connects the table, the slider and the other controls to the viewer.

const SLIDER_STOPS = 400;
// `threshold` is null unless the slider has been moved away from the thresholds in the table.
const state = persistentState({ row: data.best_row, threshold: null, view: data.view, wipe: data.wipe, truth: 0, viewport: null });
let picture, pyramid, layers, viewer, truth, result;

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
  return [...new Set([...stops, ...rows.map((row) => data.rows[row].quadtree.threshold)])].sort((a, b) => a - b);
}

/** The slider's stops and position. It runs over thresholds for a quad-tree, and otherwise over the stored results. */
function slider() {
  const { quadtree } = data.rows[state.row];
  const rows = data.rows.flatMap((row, at) => (!row.quadtree === !quadtree ? [at] : []));
  if (!quadtree) return { stops: rows, at: rows.indexOf(state.row), select: selectRow };
  const stops = thresholdStops(rows), threshold = state.threshold ?? quadtree.threshold;
  return { stops, at: stops.findLastIndex((stop) => stop <= threshold), select: selectThreshold };
}

function selectRow(row) {
  Object.assign(state, { row, threshold: null });
  return showResult();
}

function selectThreshold(threshold) {
  const row = data.rows.findIndex(({ quadtree }) => quadtree?.threshold === threshold);
  if (row >= 0) return selectRow(row);
  state.threshold = threshold;
  return showResult();
}

async function showResult() {
  const { row, threshold } = state, { quadtree, labels, silhouettes, ...known } = data.rows[row];
  const isCustom = threshold !== null;
  const next = quadtree
    ? new QuadtreeLeaves(pyramid, threshold ?? quadtree.limit, quadtree.min_block, quadtree.max_block)
    : await LabelMap.load(picture, labels);
  if (row !== state.row) return; // Another row was selected while this one was being decoded.
  result = next;
  const { setting, command, scores } = isCustom ? describeThreshold(quadtree, threshold) : known;
  const { stops, at } = slider();
  Object.assign(byId("setting"), { max: stops.length - 1, value: at, disabled: stops.length < 2, ariaValueText: setting });
  byId("slider-name").textContent = quadtree ? "Threshold" : "Setting";
  byId("threshold").hidden = !quadtree;
  const typed = threshold ?? quadtree?.threshold ?? 0;
  if (byId("threshold").valueAsNumber !== typed) byId("threshold").value = isCustom ? typed : formatNumber(typed);
  byId("chosen").textContent = setting;
  byId("result-scores").textContent = scores;
  byId("command").textContent = command;
  byId("largest-error").textContent = formatNumber(result.largestError);
  byId("silhouettes").replaceChildren();
  if (silhouettes) drawSilhouettes(byId("silhouettes"), `Clusters of ${setting}`, silhouettes);
  highlightRow(isCustom ? null : row);
  showView();
}

/** The name, command and scores of the current result, at a threshold that is not in the table. */
function describeThreshold(quadtree, threshold) {
  const [setting, command] = [quadtree.setting, quadtree.command].map((parts) => parts.join(threshold));
  const psnr = result.psnr === null ? "exact" : result.psnr.toFixed(2);
  return { setting, command, scores: `${plural(result.segments, "segment")}, PSNR ${psnr}, max error ${formatNumber(result.largestError)}` };
}

function showView() {
  for (const radio of all("[name=view]")) radio.checked = radio.value === state.view;
  byId("legend").hidden = state.view !== "error";
  viewer.show(byId("result"), layers[state.view](result));
  showProbe();
}

async function showTruth() {
  if (!data.truths.length) return;
  if (byId("which-truth")) byId("which-truth").selectedIndex = state.truth;
  truth = await LabelMap.load(picture, data.truths[state.truth]);
  drawTruth();
}

function drawTruth() {
  if (truth) viewer.show(byId("truth"), layers[state.view === "outlines" ? "outlines" : "segments"](truth));
}

function showWipe() {
  byId("wipe").value = state.wipe;
  byId("stage").style.setProperty("--wipe", `${state.wipe}%`);
  byId("original-name").hidden = state.wipe < 15;
}

/** Describes and highlights the pixel under the pointer. */
function showProbe() {
  byId("zoom").textContent = `${Math.round(100 * viewer.zoom)}%`;
  if (!viewer.probe || !result) {
    byId("probe").textContent = "";
    return viewer.highlight(null);
  }
  const { x, y } = viewer.probe, block = picture.isValid(x, y) ? result.blockAt?.(x, y) : null;
  const at = (y * picture.width + x) * picture.channels;
  const facts = [`x ${x * picture.step}, y ${y * picture.step}`];
  if (picture.isValid(x, y)) {
    facts.push(`value ${Array.from(picture.samples.subarray(at, at + Math.min(picture.channels, 6)), formatNumber).join(" ")}`);
    facts.push(result.labelAt(x, y) ? `segment ${result.labelAt(x, y)}` : "background");
    if (block) facts.push(`block ${block.width}×${block.height}`);
    facts.push(`error ${formatNumber(picture.error(y * picture.width + x, result.means, result.segmentAt(x, y)))}`);
    if (truth) facts.push(`truth ${truth.labelAt(x, y) ?? "not scored"}`);
  } else {
    facts.push("left out");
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
  byId("threshold").oninput = ({ target }) => target.valueAsNumber >= 0 && selectThreshold(target.valueAsNumber);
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
