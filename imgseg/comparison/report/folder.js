// The page for several images: a gallery under one setting, or under each image's best.

const state = rememberedState({ row: data.first, order: data.order, reversed: false });
const cards = all(".card");

function showGallery() {
  const { setting, command, method, is_own_best } = data.rows[state.row];
  const shown = data.images.map((image, at) => {
    const trial = image.find((each) => (is_own_best ? each.recommended && each.method === method : each.setting === setting));
    return { card: cards[at], trial, place: trial.merits[state.order] ?? at };
  });
  shown.sort((a, b) => (state.reversed ? -1 : 1) * (a.place - b.place));
  for (const { card, trial } of shown) {
    card.querySelector(".lines").src = trial.lines;
    card.querySelector(".figures").textContent = is_own_best ? `${trial.setting}: ${trial.figures}` : trial.figures;
    card.querySelector("code").textContent = trial.command;
  }
  byId("gallery").append(...shown.map(({ card }) => card));
  byId("shown").selectedIndex = state.row;
  byId("order").value = state.order;
  byId("reversed").checked = state.reversed;
  byId("command").textContent = command ?? "";
  byId("command").parentElement.hidden = !command;
  markRow(state.row);
}

function change(changes) {
  Object.assign(state, changes);
  showGallery();
}

onRowChosen((row) => change({ row }));
byId("shown").onchange = ({ target }) => change({ row: target.selectedIndex });
byId("order").onchange = ({ target }) => change({ order: target.value });
byId("reversed").onchange = ({ target }) => change({ reversed: target.checked });
showGallery();
