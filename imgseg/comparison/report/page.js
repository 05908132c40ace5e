// What both reports share: selecting a row of the table, copying a command, and keeping the page's
// state across Back and Reload.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const data = JSON.parse(byId("data").textContent);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatNumber = (value) => String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));

/**
 * Returns the object that holds what the page shows, and saves it in the browser's history after each
 * interaction. The controls are always set from this state, and never read back.
 */
function persistentState(initial) {
  const state = { ...initial, ...(history.state?.page === data.id && history.state), page: data.id };
  for (const name of ["change", "click", "keyup", "pointerup", "pointerout"]) {
    addEventListener(name, () => {
      if (JSON.stringify(state) !== JSON.stringify(history.state)) history.replaceState(state, "");
    });
  }
  return state;
}

/** Calls `select` with the index of a row whenever one is clicked, in the table or in a chart. */
function onRowSelected(select) {
  addEventListener("click", ({ target }) => {
    const row = target.closest("[data-row]")?.dataset.row;
    if (row) select(Number(row));
  });
}

/** Appends a coloured dot and its meaning to a legend. */
function addKey(legend, colour, text) {
  const dot = document.createElement("i");
  dot.style.background = colour;
  legend.appendChild(document.createElement("span")).append(dot, ` ${text}`);
}

/** Highlights a row in the table and in the charts. Passing null clears the highlight. */
function highlightRow(row) {
  for (const each of all("[data-row]")) {
    const isCurrent = Number(each.dataset.row) === row;
    each.classList.toggle("current", isCurrent);
    for (const radio of all("input", each)) radio.checked = isCurrent;
  }
}

addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const code = target.parentElement.querySelector("code");
  getSelection().selectAllChildren(code); // If the clipboard is refused, Ctrl+C can still copy it.
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
