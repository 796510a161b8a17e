// Shows a chart's values under the pointer, or at the point that the arrow keys reach.
const tip = document.getElementById("tip");
const ring = document.getElementById("ring");
const REACH_PX = 24;

function spotsOf(figure) {
  figure.spots ??= JSON.parse(figure.dataset.spots);
  const off = new Set(all("svg .off", figure).map((part) => part.dataset.series));
  return figure.spots
    .map(([x, y, series, row, text]) => ({ x, y, series, row, text }))
    .filter((spot) => !off.has(spot.series));
}

// A point's values are read from its row in the table, so the file holds them once.
function describe(figure, spot) {
  const row = document.getElementById(spot.row);
  if (!row) return [element("div", spot.text)];
  const plotted = figure.dataset.columns.split(" ");
  const list = element("dl", "");
  for (const heading of row.closest("table").tHead.rows[0].cells) {
    const value = row.cells[heading.cellIndex].textContent.trim();
    if (value && ("tip" in heading.dataset || plotted.includes(heading.dataset.key))) {
      list.append(element("dt", heading.textContent), element("dd", value));
      list.lastChild.classList.toggle("course", heading.classList.contains("course"));
    }
  }
  const nameOf = (one) => document.getElementById(one.row)?.querySelector("a").textContent;
  const covered = spotsOf(figure).filter(
    (other) => other.series !== spot.series && Math.hypot(other.x - spot.x, other.y - spot.y) < 2,
  );
  const names = [...new Set(covered.map(nameOf))];
  const also = names.length ? `Also here: ${names.slice(0, 5).join(", ")}` : "";
  return [element("b", nameOf(spot)), element("div", spot.text), list, element("div", also)];
}

function showTip(content, at) {
  tip.hidden = false;
  tip.replaceChildren(...content);
  tip.style.left = "0";
  const beside = (from, size, room) =>
    Math.max(4, from + 16 + size < room ? from + 16 : from - 16 - size);
  tip.style.top = `${beside(at.y, tip.offsetHeight, innerHeight)}px`;
  tip.style.left = `${beside(at.x, tip.offsetWidth, innerWidth)}px`;
}

function hideTip() {
  tip.hidden = ring.hidden = true;
  for (const panel of all(".panel.focused")) focusOn(panel, "");
}

function showSpot(figure, spot) {
  const toScreen = figure.querySelector("svg").getScreenCTM();
  const at = new DOMPoint(spot.x, spot.y).matrixTransform(toScreen);
  focusOn(figure.closest(".panel"), spot.series);
  showTip(describe(figure, spot), at);
  ring.hidden = false;
  Object.assign(ring.style, { left: `${at.x + scrollX}px`, top: `${at.y + scrollY}px` });
}

// Between the points, the tooltip reads the two axes.
function showPlace(svg, place, event) {
  const list = element("dl", "");
  for (const [index, axis] of JSON.parse(svg.dataset.axes ?? "[]").entries()) {
    const [label, isLog, from, to, low, high] = axis;
    const share = ((index ? place.y : place.x) - from) / (to - from);
    if (share < 0 || share > 1) return;
    const value = isLog ? low * (high / low) ** share : low + share * (high - low);
    const text = value.toLocaleString("en", { maximumSignificantDigits: 3 });
    list.append(element("dt", label), element("dd", text));
  }
  if (list.children.length) showTip([element("div", "At the pointer, not measured"), list], event);
}

function followPointer(figure, event) {
  const svg = figure.querySelector("svg");
  const toScreen = svg.getScreenCTM();
  const place = new DOMPoint(event.x, event.y).matrixTransform(toScreen.inverse());
  let nearest = null, reach = REACH_PX / toScreen.a;
  for (const spot of spotsOf(figure)) {
    const distance = Math.hypot(spot.x - place.x, spot.y - place.y);
    if (distance < reach) [nearest, reach] = [spot, distance];
  }
  if (nearest) return showSpot(figure, nearest);
  hideTip();
  showPlace(svg, place, event);
}

function step(figure, by) {
  const spots = spotsOf(figure);
  if (!spots.length) return;
  figure.index = ((figure.index ?? 0) + by + spots.length) % spots.length;
  showSpot(figure, spots[figure.index]);
}

for (const figure of all("figure[data-spots]")) {
  figure.tabIndex = 0;
  figure.ariaDescription = "The arrow keys move between its points.";
  for (const kind of ["pointermove", "click"]) {
    figure.addEventListener(kind, (event) => followPointer(figure, event));
  }
  for (const kind of ["mouseleave", "blur"]) figure.addEventListener(kind, hideTip);
  // The browser first scrolls the chart into view.
  figure.addEventListener("focus", () =>
    requestAnimationFrame(() => figure.matches(":focus-visible") && step(figure, 0)),
  );
  figure.addEventListener("keydown", (event) => {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (by) step(figure, by);
  });
}
addEventListener("touchmove", hideTip, { passive: true });
addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
