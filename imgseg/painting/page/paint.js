// The page of imgseg paint: its state, the controls that change it, and the edits that go to the server.

const [ERASE, KEEP, DROP] = [0, 1, 2]; // The numbers of a scribble file.
const ERASER_COLOUR = "#8888";
const POLL_DELAY = 100, DETAIL_DELAY = 150; // In milliseconds.
const MIN_BOX_SIDE = 6; // A smaller drag with the box tool, in screen pixels, is a click to keep.
const DETAIL_FROM = 1.3; // Detail is fetched once a pixel of the overview covers this many on the screen.

const state = persistentState({
  ...data.place,
  viewport: { zoom: 0, x: 0, y: 0 },
  tool: { cutout: "box", classes: "brush" },
  fade: { cutout: 0.25, classes: 0.45 },
  number: Number(Object.keys(data.names)[0]),
  size: 12,
  plain: false,
  colour: "#ffffff",
  crop: false,
});
const heldKeys = new Set();
let { names } = data;
let sheet = null; // The open picture in the present mode: its path, its layers, and what the server says of it.
let opening = 0; // This counts calls of `openPicture`, so that a slow answer cannot replace a later one.
let training = { progress: null, version: -1, hasModel: false, advice: "" };
let isPolling = false, isSaving = false, detailTimer = null;
let outcome = { text: "", isProblem: false };

const isCutout = () => state.mode === "cutout";
const currentTool = () => (heldKeys.has(" ") ? "move" : state.tool[state.mode]);
const brushWidth = () => Math.max(Math.round(state.size / easel.zoom), 1);
const sentence = (text) => text && text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");

const server = new Server(render);
const easel = new Easel(byId("pane"), state.viewport, { newGesture, onGesture, scene, onViewChange });

// Pictures and edits.

async function openPicture(index, mode) {
  const turn = ++opening, path = `pictures/${index}/${mode}`;
  if (index !== state.index) state.viewport.zoom = 0;
  Object.assign(state, { index, mode });
  history.replaceState(state, "");
  const viewport = { ...state.viewport };
  for (const layer of Object.values(sheet?.layers ?? {})) layer.focus(null);
  [sheet, easel.pending] = [null, []];
  redraw();
  await server.settled();
  const facts = await server.get(path).catch((error) => ({ problem: error.message }));
  if (turn !== opening) return;
  sheet = { path, ...facts };
  if (!facts.problem) {
    const layer = (name) => new Layer(server, `${path}/${name}`, facts, redraw);
    sheet.layers = { photo: layer("photo"), marks: layer("marks"), result: layer("result") };
    easel.picture = { width: facts.width, height: facts.height, step: 1 };
    easel.move(viewport);
    if (isCutout()) state.tool.cutout = facts.box ? "keep" : "box";
    sheet.layers.photo.reload();
    sheet.layers.marks.reload();
    if (isCutout() || training.hasModel) sheet.layers.result.reload();
    if (!isCutout()) followTraining();
  }
  redraw();
}

function stepPicture(by) {
  if (data.pictures[state.index + by] !== undefined) openPicture(state.index + by, state.mode);
}

/** Sends an edit of the open picture, and resolves when the layer of marks shows it. */
async function edit(change) {
  const edited = sheet, cutsOut = isCutout();
  if (!edited?.layers) return;
  report("");
  try {
    Object.assign(edited, await server.change(edited.path, change));
  } catch (error) {
    return report(`That was not saved: ${error.message}`, true);
  }
  if (cutsOut) edited.layers.result.reload();
  else followTraining();
  await edited.layers.marks.reload();
}

/** Returns the gesture that a press begins. `variant` is "usual", "opposite" or "eraser". */
function newGesture(variant) {
  const tool = { usual: currentTool(), opposite: isCutout() ? "drop" : "erase", eraser: "erase" }[variant];
  if (tool === "move" || !sheet?.layers) return null;
  const number = { box: KEEP, keep: KEEP, drop: DROP, erase: ERASE, brush: state.number }[tool];
  return { tool, number, colour: number ? data.colours[state.mode][number] : ERASER_COLOUR, width: brushWidth() };
}

async function onGesture(gesture) {
  const { points, width, number } = gesture, [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
  let change = { action: "stroke", points, width, number };
  if (gesture.tool === "box") {
    const isClick = Math.min(Math.abs(x1 - x0), Math.abs(y1 - y0)) * easel.zoom < MIN_BOX_SIDE;
    const box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1) + 1, Math.max(y0, y1) + 1];
    if (isClick) gesture.tool = "keep";
    else change = { action: "box", box };
    state.tool.cutout = "keep";
  }
  easel.pending.push(gesture);
  await edit(change);
  easel.pending = easel.pending.filter((each) => each !== gesture);
  redraw();
}

async function save() {
  if (byId("save").disabled) return;
  const saved = sheet, options = { crop: state.crop, background: state.plain ? state.colour : null };
  isSaving = true;
  report("");
  try {
    if (isCutout()) {
      const isLast = state.index === data.pictures.length - 1;
      const { path } = await server.change(`${saved.path}/result`, options);
      report(`Saved ${path}${isLast && state.index ? ", which is the last picture" : ""}`);
      if (sheet === saved) stepPicture(1);
    } else {
      await server.settled();
      // This waits for the training, so it must not hold up further strokes in the queue of changes.
      const { path, command } = await server.post("model", {});
      byId("command").textContent = command;
      report(`Saved ${path}`);
    }
  } catch (error) {
    report(`Nothing was saved: ${error.message}`, true);
  }
  isSaving = false;
  render();
}

// Classes and training.

/** Polls the server until the training is idle, and fetches each new prediction. */
async function followTraining() {
  training.progress ??= 0;
  training.isOutdated = true; // An answer that is on its way may be older than the last stroke.
  if (isPolling) return;
  isPolling = true;
  while (training.progress !== null || training.isOutdated) {
    const { version } = training;
    training.isOutdated = false;
    Object.assign(training, await server.get("model").catch((error) => ({ progress: null, advice: error.message })));
    names = { ...training.names, ...names };
    const result = isCutout() ? null : sheet?.layers?.result;
    if (training.version !== version && (training.hasModel || result?.overview)) result?.reload();
    render();
    await sleep(POLL_DELAY);
  }
  isPolling = false;
}

async function rename(number, name) {
  try {
    ({ names } = await server.change("names", { number, name }));
    report("");
  } catch (error) {
    report(sentence(error.message), true);
  }
}

async function addClass() {
  let number = 1;
  while (number in names) number++;
  await rename(number, `class ${number}`);
  if (!(number in names)) return;
  chooseClass(number);
  classRow(number).querySelector("[type=text]").focus();
}

function chooseClass(number) {
  [state.number, state.tool.classes] = [number, "brush"];
  render();
}

/** Returns a class's row in the list, which is made when it is first needed. */
function classRow(number) {
  const existing = byId(`class-${number}`);
  if (existing) return existing;
  const row = byId("class-row").content.firstElementChild.cloneNode(true), field = row.querySelector("[type=text]");
  row.id = `class-${number}`;
  row.querySelector("i").style.background = data.colours.classes[number];
  row.onclick = () => chooseClass(number);
  field.onfocus = () => field.select();
  field.onchange = () => rename(number, field.value);
  field.onkeydown = ({ key }) => key === "Enter" && easel.pane.focus();
  return byId("classes").appendChild(row);
}

// Showing the state.

function scene() {
  const showsBrush = !["box", "move"].includes(currentTool());
  return {
    layers: sheet?.layers,
    box: sheet?.box,
    isCutout: isCutout(),
    isPlain: heldKeys.has("h"),
    fade: state.fade[state.mode],
    backdrop: isCutout() && state.plain ? state.colour : null,
    brushWidth: showsBrush ? brushWidth() : 0,
  };
}

function onViewChange() {
  const { probe, zoom } = easel, part = easel.visiblePart, layers = Object.values(sheet?.layers ?? {});
  byId("position").textContent = probe && layers.length ? `${probe.x}, ${probe.y}` : "";
  byId("zoom").textContent = layers.length ? `${Math.round(100 * zoom)}%` : "";
  if (!layers.length || JSON.stringify(part) === JSON.stringify(sheet.visiblePart)) return;
  sheet.visiblePart = part;
  const { step } = layers[0].whole, needsDetail = part.step < step && zoom * step > DETAIL_FROM;
  clearTimeout(detailTimer);
  detailTimer = setTimeout(() => layers.forEach((layer) => layer.focus(needsDetail ? part : null)), DETAIL_DELAY);
}

function report(text, isProblem = false) {
  outcome = { text, isProblem };
  render();
}

/** Returns what the user should do next, and whether that is because something is wrong. */
function advice() {
  if (server.isUnreachable) {
    const kept = server.unsent ? `all but your last ${plural(server.unsent, "change")}` : "all your work";
    return [`The server has stopped. Run imgseg paint again, and it resumes with ${kept}.`, true];
  }
  if (!sheet) return [""];
  const problem = sheet.problem || sheet.layers.photo.problem;
  if (problem) return [problem, true];
  const { result } = sheet.layers;
  if (isCutout()) {
    if (result.problem) return [sentence(result.problem)];
    if (sheet.isMarked) return ["Click or brush what is missing with Keep, and what is too much with Drop or the right button."];
    return ["If this is right, save it. If not, drag a box around the object, or click on it."];
  }
  const usual = training.hasModel ? "Paint where the prediction is wrong, on this picture or on others. Then save the model." : "";
  return [sentence(training.advice || (training.hasModel && result.problem) || usual)];
}

function activity() {
  const { photo, result } = sheet?.layers ?? {};
  if (server.isUnreachable) return "";
  if (isSaving) return isCutout() || training.progress === null ? "Saving…" : "Training, then saving…";
  if (!sheet || photo?.isLoading) return "Opening…";
  if (isCutout()) return server.unsent || result?.isLoading ? "Cutting out…" : "";
  if (training.progress !== null) return "Training…";
  if (server.unsent) return "Saving…";
  return result?.isLoading ? "Predicting…" : "";
}

function redraw() {
  easel.refresh();
  render();
}

/** Sets every control and message from the state. */
function render() {
  const say = (id, text, isProblem = false) => {
    if (byId(id).textContent !== text) byId(id).textContent = text; // A screen reader would repeat it.
    byId(id).classList.toggle("warning", isProblem);
  };
  for (const each of all("[data-mode]")) each.hidden = each.dataset.mode !== state.mode;
  for (const radio of all("[name=mode]")) radio.checked = radio.value === state.mode;
  for (const radio of all("[name=tool]")) radio.checked = radio.value === currentTool();
  const values = { picture: state.index, size: state.size, fade: state.fade[state.mode], colour: state.colour };
  for (const [id, value] of Object.entries(values)) byId(id).value = value;
  for (const id of ["plain", "crop"]) byId(id).checked = state[id];
  const hasNext = state.index < data.pictures.length - 1;
  const enabled = {
    previous: state.index > 0,
    next: hasNext,
    undo: sheet?.canUndo || server.unsent,
    redo: sheet?.canRedo,
    clear: sheet?.isMarked,
    save: !isSaving && (isCutout() ? sheet?.layers?.result.overview : training.hasModel),
  };
  for (const [id, isEnabled] of Object.entries(enabled)) byId(id).disabled = !isEnabled;
  say("save", isCutout() ? (hasNext ? "Save and go on" : "Save") : "Save the model");
  say("advice", ...advice());
  say("outcome", outcome.text, outcome.isProblem);
  say("busy", activity());
  Object.assign(byId("progress"), { hidden: isCutout() || training.progress === null, value: training.progress ?? 0 });
  byId("next-step").hidden = !byId("command").textContent;
  easel.pane.ariaBusy = Boolean(activity());
  easel.pane.classList.toggle("moving", currentTool() === "move");
  document.title = `${data.pictures[state.index]} · imgseg paint`;
  renderClasses();
}

function renderClasses() {
  const percentages = JSON.parse(sheet?.layers?.result.headers?.get("Class-Percentages") ?? "{}");
  for (const [number, name] of Object.entries(names)) {
    const row = classRow(Number(number)), [radio, field] = all("input", row);
    Object.assign(radio, { checked: Number(number) === state.number, ariaLabel: name });
    if (field !== document.activeElement && !server.unsent) field.value = name;
    row.querySelector("output").value = number in percentages ? `${percentages[number].toFixed(1)}%` : "";
  }
}

// Controls and shortcuts.

function onInput(selector, change) {
  for (const control of all(selector)) {
    control.oninput = () => {
      change(control);
      redraw();
    };
  }
}

/** Handles a key that is pressed without Ctrl, and returns whether it was used. */
function pressKey(event) {
  const key = event.key.toLowerCase(), isOnControl = event.target.matches("button, input, select, summary");
  const control = all("[data-shortcut]").find((each) => each.dataset.shortcut === key && !each.closest("[hidden]"));
  const number = isCutout() ? undefined : Object.keys(names)[Number(key) - 1];
  if (control) {
    control.click();
  } else if (number) {
    chooseClass(Number(number));
  } else if (key === "[" || key === "]") {
    const change = Math.ceil(state.size / 5);
    state.size = clamp(state.size + (key === "[" ? -change : change), 1, Number(byId("size").max));
  } else if (key === "h" || (key === " " && (!isOnControl || easel.probe))) {
    heldKeys.add(key);
  } else if (key === "enter" && !isOnControl) {
    easel.clickAtProbe();
  } else {
    return !(isOnControl && event.key in ARROWS) && easel.press(event);
  }
  redraw();
  return true;
}

easel.pane.onkeydown = null; // The keys work wherever the focus is, except in a class's name.
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), isTyping = event.target.matches("[type=text]");
  const hasControl = (event.ctrlKey || event.metaKey) && !event.altKey; // AltGr types [ on many keyboards.
  const button = hasControl && { s: "save", y: "redo", z: event.shiftKey ? "redo" : "undo" }[key];
  if (button && (!isTyping || button === "save")) {
    event.preventDefault();
    easel.pane.focus();
    byId(button).click();
  } else if (!hasControl && !isTyping && !(event.altKey && event.key in ARROWS) && pressKey(event)) {
    event.preventDefault();
  }
});
addEventListener("keyup", (event) => heldKeys.delete(event.key.toLowerCase()) && redraw());
addEventListener("blur", () => {
  heldKeys.clear();
  redraw();
});
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;

onInput("[name=mode]", ({ value }) => openPicture(state.index, value));
onInput("#picture", ({ value }) => openPicture(Number(value), state.mode));
onInput("[name=tool]", ({ value }) => (state.tool[state.mode] = value));
onInput("#size", ({ value }) => (state.size = Number(value)));
onInput("#fade", ({ value }) => (state.fade[state.mode] = Number(value)));
onInput("#colour", ({ value }) => Object.assign(state, { colour: value, plain: true }));
onInput("#plain, #crop", ({ id, checked }) => (state[id] = checked));
for (const action of ["undo", "redo", "clear"]) byId(action).onclick = () => edit({ action });
for (const button of all("[data-key]")) button.onclick = () => easel.press({ key: button.dataset.key });
byId("previous").onclick = () => stepPicture(-1);
byId("next").onclick = () => stepPicture(1);
byId("add-class").onclick = addClass;
byId("save").onclick = save;

const count = data.pictures.length;
byId("picture").append(...data.pictures.map((name, at) => new Option(`${at + 1} of ${count}: ${name}`, at)));
openPicture(state.index, state.mode);
