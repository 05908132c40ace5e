// The page for one image.

const SLIDER_STOPS = 400;
const state = rememberedState({ row: data.first, threshold: null, view: data.view, wipe: data.wipe, truth: 0, place: null });
let picture, pyramid, layers, viewer, truth, result;

/** The thresholds that the slider stops at: every level of 8 bits, or else more at the fine end. */
function thresholdStops(rows) {
  const top = pyramid.range, everyLevel = picture.whole && top <= SLIDER_STOPS;
  const stops = Array.from({ length: (everyLevel ? top : SLIDER_STOPS) + 1 }, (_, at) => {
    const value = everyLevel ? at : Number((top * (at / SLIDER_STOPS) ** 3).toPrecision(3));
    return picture.whole ? Math.round(value) : value;
  });
  return [...new Set([...stops, ...rows.map((row) => data.rows[row].blocks.threshold)])].sort((a, b) => a - b);
}

/** What the slider runs over: the thresholds of a quad-tree, or else the other rows. */
function slider() {
  const { blocks } = data.rows[state.row];
  const rows = data.rows.flatMap((row, at) => (!row.blocks === !blocks ? [at] : []));
  if (!blocks) return { stops: rows, at: rows.indexOf(state.row), choose: chooseRow };
  const stops = thresholdStops(rows), threshold = state.threshold ?? blocks.threshold;
  return { stops, at: stops.findLastIndex((stop) => stop <= threshold), choose: chooseThreshold };
}

function chooseRow(row) {
  Object.assign(state, { row, threshold: null });
  return showResult();
}

function chooseThreshold(threshold) {
  const row = data.rows.findIndex(({ blocks }) => blocks?.threshold === threshold);
  if (row >= 0) return chooseRow(row);
  state.threshold = threshold;
  return showResult();
}

async function showResult() {
  const { row, threshold } = state, { blocks, labels, silhouettes, ...known } = data.rows[row];
  const isCustom = threshold !== null;
  const next = blocks
    ? new Blocks(pyramid, threshold ?? blocks.limit, blocks.min_block, blocks.max_block)
    : await Labels.load(picture, labels);
  if (row !== state.row) return; // Another was chosen while this one was unpacked.
  result = next;
  const { setting, command, figures } = isCustom ? describeBlocks(blocks, threshold) : known;
  const { stops, at } = slider();
  Object.assign(byId("setting"), { max: stops.length - 1, value: at, disabled: stops.length < 2, ariaValueText: setting });
  byId("slider-name").textContent = blocks ? "Threshold" : "Setting";
  byId("threshold").hidden = !blocks;
  const typed = threshold ?? blocks?.threshold ?? 0;
  if (byId("threshold").valueAsNumber !== typed) byId("threshold").value = isCustom ? typed : brief(typed);
  byId("chosen").textContent = setting;
  byId("figures").textContent = figures;
  byId("command").textContent = command;
  byId("largest").textContent = brief(result.largest);
  byId("silhouettes").replaceChildren();
  if (silhouettes) drawSilhouettes(byId("silhouettes"), `Clusters of ${setting}`, silhouettes);
  markRow(isCustom ? null : row);
  showView();
}

function describeBlocks(blocks, threshold) {
  const [setting, command] = [blocks.setting, blocks.command].map((parts) => parts.join(threshold));
  const psnr = result.psnr === null ? "exact" : result.psnr.toFixed(2);
  return { setting, command, figures: `${counted(result.segments, "segment")}, PSNR ${psnr}, max error ${brief(result.largest)}` };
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
  truth = await Labels.load(picture, data.truths[state.truth]);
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

function showProbe() {
  byId("zoom").textContent = `${Math.round(100 * viewer.zoom)}%`;
  if (!viewer.probe || !result) {
    byId("probe").textContent = "";
    return viewer.mark(null);
  }
  const { x, y } = viewer.probe, block = picture.has(x, y) ? result.blockAt?.(x, y) : null;
  const at = (y * picture.width + x) * picture.channels;
  const facts = [`x ${x * picture.step}, y ${y * picture.step}`];
  if (picture.has(x, y)) {
    facts.push(`value ${Array.from(picture.samples.subarray(at, at + Math.min(picture.channels, 6)), brief).join(" ")}`);
    facts.push(result.labelAt(x, y) ? `segment ${result.labelAt(x, y)}` : "background");
    if (block) facts.push(`block ${block.width}×${block.height}`);
    facts.push(`error ${brief(picture.error(y * picture.width + x, result.means, result.segmentAt(x, y)))}`);
    if (truth) facts.push(`truth ${truth.labelAt(x, y) ?? "not scored"}`);
  } else {
    facts.push("left out");
  }
  byId("probe").textContent = facts.join(" · ");
  viewer.mark(block ?? { left: x, top: y, width: 1, height: 1 });
}

/** Two panes lie side by side, or one over the other if the pictures are then larger. */
function arrangePanes() {
  const { clientWidth, clientHeight } = byId("stage");
  const fit = (width, height) => Math.min(width / picture.width, height / picture.height);
  byId("stage").classList.toggle("stacked", fit(clientWidth, clientHeight / 2) > fit(clientWidth / 2, clientHeight));
}

function listen() {
  onRowChosen(chooseRow);
  byId("setting").oninput = ({ target }) => {
    const { stops, choose } = slider();
    choose(stops[target.valueAsNumber]);
  };
  byId("threshold").oninput = ({ target }) => target.valueAsNumber >= 0 && chooseThreshold(target.valueAsNumber);
  byId("views").onchange = ({ target }) => { state.view = target.value; showView(); drawTruth(); };
  byId("wipe").oninput = ({ target }) => { state.wipe = target.valueAsNumber; showWipe(); };
  byId("which-truth")?.addEventListener("change", ({ target }) => { state.truth = target.selectedIndex; showTruth(); });
  for (const button of all("[data-key]")) button.onclick = () => viewer.press({ key: button.dataset.key });
  new ResizeObserver(arrangePanes).observe(byId("stage"));
}

async function start() {
  picture = await Picture.load(data.picture);
  pyramid = data.rows.some((row) => row.blocks) ? new Pyramid(picture) : null;
  layers = layersOf(picture, data.heat, data.tints);
  arrangePanes();
  viewer = new Viewer(picture, all(".pane"), state.place, showProbe);
  state.place = viewer.place;
  viewer.show(byId("original"), layers.original());
  showWipe();
  await Promise.all([showResult(), showTruth()]);
  listen();
  byId("stage").ariaBusy = "false";
}

start().catch((error) => {
  byId("figures").textContent = `This browser cannot show the picture: ${error.message}`;
  throw error;
});
