// The report on several images. Its gallery shows each image with one setting, or with its own best.

const state = persistentState({ row: data.best_row, view: data.view, order: data.order, reversed: false });
const cards = all(".card"), dialog = byId("enlarged");
let enlarged = null; // The card of the gallery that the dialog shows.

function showGallery() {
  const { setting, command, method, is_best_per_image } = data.rows[state.row];
  const isShown = (trial) => (is_best_per_image ? trial.recommended && trial.method === method : trial.setting === setting);
  const shown = data.images.map((image, index) => {
    const trial = image.find(isShown);
    // Sorting by name has no utility, and keeps the order of the input files.
    return { card: cards[index], trial, sortKey: trial.utilities[state.order] ?? index };
  });
  shown.sort((a, b) => (state.reversed ? -1 : 1) * (a.sortKey - b.sortKey));
  // A result that is already drawn in its mean colours has no separate picture of them.
  const isDrawn = (view) => view === "mean" || shown.every(({ trial }) => view in trial.pictures);
  const view = isDrawn(state.view) ? state.view : "result";
  for (const radio of all(".views input")) {
    radio.checked = radio.value === view;
    radio.disabled = !isDrawn(radio.value);
  }
  for (const { card, trial } of shown) {
    const legend = card.querySelector(".key");
    card.querySelector(".result").src = trial.pictures[view] ?? trial.pictures.result;
    card.querySelector(".tag").textContent = byId("images").querySelector(".views :checked").parentElement.textContent;
    legend.replaceChildren(view === "disagreement" ? trial.disagreement.summary : view === "error" ? "Error:" : "");
    const keys = { disagreement: trial.disagreement?.legend, error: data.error_legend }[view];
    for (const [colour, text] of keys ?? []) addKey(legend, colour, text);
    card.querySelector(".scores").textContent = is_best_per_image ? `${trial.setting}: ${trial.scores}` : trial.scores;
    card.querySelector("code").textContent = trial.command;
  }
  byId("gallery").append(...shown.map(({ card }) => card));
  byId("shown").selectedIndex = state.row;
  byId("order").value = state.order;
  byId("reversed").checked = state.reversed;
  byId("command").textContent = command ?? "";
  byId("command").parentElement.hidden = !command;
  highlightRow(state.row);
  if (dialog.open) enlarge(enlarged);
}

/** Shows a copy of a card in the dialog. Its two pictures are stacked if that makes them larger. */
function enlarge(card) {
  enlarged = card;
  const copy = card.cloneNode(true), pair = copy.querySelector(".pair");
  const ratio = Number(pair.style.getPropertyValue("--aspect-ratio")), fit = (width, height) => Math.min(width / ratio, height);
  pair.classList.toggle("stacked", fit(innerWidth, innerHeight / 2) > fit(innerWidth / 2, innerHeight));
  pair.ariaLabel = "Close the enlarged image";
  dialog.querySelector("article").replaceWith(copy);
  if (!dialog.open) dialog.showModal();
}

const showPrevious = () => enlarge(enlarged.previousElementSibling ?? byId("gallery").lastElementChild);
const showNext = () => enlarge(enlarged.nextElementSibling ?? byId("gallery").firstElementChild);

function change(changes) {
  Object.assign(state, changes);
  showGallery();
}

onRowSelected((row) => change({ row }));
byId("shown").onchange = ({ target }) => change({ row: target.selectedIndex });
byId("order").onchange = ({ target }) => change({ order: target.value });
byId("reversed").onchange = ({ target }) => change({ reversed: target.checked });
for (const group of all(".views")) group.onchange = ({ target }) => change({ view: target.value });
byId("images").onclick = ({ target }) => {
  if (target.closest("dialog .pair, #close")) dialog.close();
  else if (target.closest(".pair")) enlarge(target.closest(".card"));
};
byId("previous").onclick = showPrevious;
byId("next").onclick = showNext;
dialog.onkeydown = ({ key, target }) => target.matches("input") || ({ ArrowLeft: showPrevious, ArrowRight: showNext })[key]?.();
dialog.onclose = () => {
  dialog.querySelector("article").replaceWith(document.createElement("article"));
  enlarged.querySelector(".pair").focus();
};
showGallery();
