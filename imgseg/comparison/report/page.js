// What both pages share: the table of settings, commands to copy, and surviving Back and Reload.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const data = JSON.parse(byId("data").textContent);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const brief = (value) => String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));

/** What the page shows. The controls are set from it, never the other way round. */
function rememberedState(initial) {
  const state = { ...initial, ...(history.state?.page === data.id && history.state), page: data.id };
  for (const name of ["change", "click", "keyup", "pointerup", "pointerout"]) {
    addEventListener(name, () => {
      if (JSON.stringify(state) !== JSON.stringify(history.state)) history.replaceState(state, "");
    });
  }
  return state;
}

/** Calls `choose` with the number of a row that is picked in the table or in a chart. */
function onRowChosen(choose) {
  addEventListener("click", ({ target }) => {
    const row = target.closest("[data-row]")?.dataset.row;
    if (row) choose(Number(row));
  });
}

/** With null, no row is the current one. */
function markRow(row) {
  for (const each of all("[data-row]")) {
    const isCurrent = Number(each.dataset.row) === row;
    each.classList.toggle("current", isCurrent);
    for (const radio of all("input", each)) radio.checked = isCurrent;
  }
}

addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const code = target.parentElement.querySelector("code");
  getSelection().selectAllChildren(code); // Where the clipboard is refused, the keys still copy it.
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
