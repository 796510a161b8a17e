// Hides the deployments that are unticked, and brings out the one that is pointed at.
function focusOn(panel, series) {
  if (!panel || panel.dataset.focus === series) return;
  panel.dataset.focus = series;
  panel.classList.toggle("focused", Boolean(series));
  for (const part of all("svg [data-series]", panel)) {
    part.classList.toggle("focus", part.dataset.series === series);
  }
}

function applyTicks(panel) {
  const labels = all(".legend label", panel);
  const unticked = labels.filter((label) => !label.control.checked);
  const off = new Set(unticked.map((label) => label.dataset.series));
  // The frontier was found among all deployments, so it goes with the first of them.
  if (off.size) off.add("frontier");
  for (const part of all(":is(svg, figcaption) [data-series]", panel)) {
    part.classList.toggle("off", off.has(part.dataset.series));
  }
  const left = labels.length - unticked.length;
  panel.classList.toggle("few", off.size > 0 && left <= Number(panel.dataset.crowded));
  focusOn(panel, "");
  const hidden = new Set(all(".legend label:has(:not(:checked).scripted)").map((l) => l.dataset.series));
  for (const lane of all("#timelines svg [data-series]")) {
    lane.classList.toggle("off", hidden.has(lane.dataset.series));
  }
  for (const figure of [...all("figure", panel), ...all("#timelines figure")]) {
    figure.classList.toggle("off", !figure.querySelector("svg [data-series]:not(.off)"));
  }
}

for (const panel of all(".panel")) {
  const labels = all(".legend label", panel);
  panel.addEventListener("change", () => applyTicks(panel));
  for (const label of labels) {
    label.addEventListener("pointerenter", (event) => {
      if (event.pointerType === "mouse" && label.control.checked) focusOn(panel, label.dataset.series);
    });
    label.addEventListener("pointerleave", () => focusOn(panel, ""));
  }
  for (const button of all("[data-show]", panel)) {
    button.addEventListener("click", () => {
      for (const label of labels) label.control.checked = button.dataset.show === "all";
      applyTicks(panel);
    });
  }
}
