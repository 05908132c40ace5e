// The report on several images. Its gallery shows each image with one setting, or with its own best.

const state = persistentState({ row: data.best_row, order: data.order, reversed: false });
const cards = all(".card");

function showGallery() {
  const { setting, command, method, is_best_per_image } = data.rows[state.row];
  const isShown = (trial) => (is_best_per_image ? trial.recommended && trial.method === method : trial.setting === setting);
  const shown = data.images.map((image, index) => {
    const trial = image.find(isShown);
    // Sorting by name has no utility, and keeps the order of the input files.
    return { card: cards[index], trial, sortKey: trial.utilities[state.order] ?? index };
  });
  shown.sort((a, b) => (state.reversed ? -1 : 1) * (a.sortKey - b.sortKey));
  for (const { card, trial } of shown) {
    card.querySelector(".outlines").src = trial.outlines;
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
}

function change(changes) {
  Object.assign(state, changes);
  showGallery();
}

onRowSelected((row) => change({ row }));
byId("shown").onchange = ({ target }) => change({ row: target.selectedIndex });
byId("order").onchange = ({ target }) => change({ order: target.value });
byId("reversed").onchange = ({ target }) => change({ reversed: target.checked });
showGallery();
