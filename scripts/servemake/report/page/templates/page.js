"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const tip = document.getElementById("tip");
document.body.classList.add("scripts");

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function focusOn(panel, series) {
  if (!panel || panel.dataset.focus === series) return;
  panel.dataset.focus = series;
  panel.classList.toggle("focused", Boolean(series));
  for (const part of all("svg [data-series]", panel)) {
    part.classList.toggle("focus", part.dataset.series === series);
  }
}

// A point's values are read from its row in the table, so the file holds them once.
function describe(rowId, text) {
  const row = document.getElementById(rowId);
  if (!row) return [element("div", text)];
  const list = element("dl", "");
  for (const heading of all("thead [data-tip]", row.closest("table"))) {
    const value = row.cells[heading.cellIndex].textContent.trim();
    if (value) list.append(element("dt", heading.textContent), element("dd", value));
  }
  return [element("b", row.cells[0].querySelector("a").textContent), element("div", text), list];
}

function showNearest(figure, event) {
  const panel = figure.closest(".panel");
  const toScreen = figure.querySelector("svg").getScreenCTM();
  figure.spots ??= JSON.parse(figure.dataset.spots);
  let nearest = null, reach = 24;
  for (const spot of figure.spots) {
    const at = new DOMPoint(spot[0], spot[1]).matrixTransform(toScreen);
    const distance = Math.hypot(at.x - event.clientX, at.y - event.clientY);
    if (distance < reach && !panel?.switchedOff.has(spot[2])) [nearest, reach] = [spot, distance];
  }
  tip.hidden = !nearest;
  focusOn(panel, nearest ? nearest[2] : "");
  if (!nearest) return;
  tip.replaceChildren(...describe(nearest[3], nearest[4]));
  tip.style.left = "0";
  const beside = (at, size, room) => Math.max(4, at + 16 + size < room ? at + 16 : at - 16 - size);
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, innerWidth)}px`;
}

for (const figure of all("figure[data-spots]")) {
  for (const kind of ["pointermove", "click"]) {
    figure.addEventListener(kind, (event) => showNearest(figure, event));
  }
  figure.addEventListener("mouseleave", () => {
    tip.hidden = true;
    focusOn(figure.closest(".panel"), "");
  });
}
addEventListener("touchmove", () => (tip.hidden = true), { passive: true });

for (const panel of all(".panel")) {
  const labels = all(".legend label", panel);
  const apply = () => {
    const off = labels.filter((label) => !label.control.checked).map((label) => label.dataset.series);
    // The frontier was found among all deployments, so it goes with the first of them.
    panel.switchedOff = new Set(off.length ? [...off, "frontier"] : []);
    for (const part of all("svg [data-series]", panel)) {
      part.classList.toggle("off", panel.switchedOff.has(part.dataset.series));
    }
    focusOn(panel, "");
  };
  panel.switchedOff = new Set();
  panel.addEventListener("change", apply);
  for (const label of labels) {
    label.addEventListener("pointerenter", (event) => {
      if (event.pointerType === "mouse" && label.control.checked) focusOn(panel, label.dataset.series);
    });
    label.addEventListener("pointerleave", () => focusOn(panel, ""));
  }
  for (const button of all("[data-show]", panel)) {
    button.addEventListener("click", () => {
      for (const label of labels) label.control.checked = button.dataset.show === "all";
      apply();
    });
  }
}

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of all("thead th", table)) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const words = new Intl.Collator("en", { numeric: true }).compare;
  const number = (text) => parseFloat(text.replaceAll(",", ""));
  const order = heading.classList.contains("text") ? words : (a, b) => number(a) - number(b);
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return [(cell.querySelector("a") ?? cell).textContent.trim(), row];
  });
  keyed.sort(([a], [b]) => (a && b ? sign * order(a, b) : !a - !b));
  table.tBodies[0].append(...keyed.map(([, row]) => row));
}

for (const heading of all(".sortable thead th")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortBy(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(heading));
}

document.querySelector("#points input")?.addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  const rows = all("#points tbody tr");
  for (const row of rows) {
    row.text ??= [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    // "valid" must not find "invalid".
    const has = (word) => (word === "valid" ? /\bvalid/.test(row.text) : row.text.includes(word));
    row.hidden = !words.every(has);
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("#points output").value = `${shown} of ${rows.length} rows`;
});

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.tagName === "DETAILS") target.open = true;
}
addEventListener("hashchange", openTarget);
openTarget();
