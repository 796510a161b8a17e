// Ranks the deployments under the reader's own limits. A point is [load, throughput, ...values].
const RANKS_SHOWN = 5;

// Returns how far, from 0 to 1, the way from a passing point to the next stays within the limits.
function reach(passing, next, limits) {
  const shares = limits.map(({ index, sign, limit }) => {
    if (!next[index]) return 0;
    if (sign * next[index] <= sign * limit) return 1;
    return Math.log(limit / passing[index]) / Math.log(next[index] / passing[index]);
  });
  return Math.min(1, ...shares);
}

// Interpolates on logarithmic axes, and never beyond the measured points.
function bestOf(points, limits) {
  let best = null;
  for (const [place, point] of points.entries()) {
    if (!limits.every(({ index, sign, limit }) => point[index] && sign * point[index] <= sign * limit)) continue;
    const next = points[place + 1];
    const share = next?.[1] > point[1] ? reach(point, next, limits) % 1 : 0;
    const between = (index) => point[index] * (share ? (next[index] / point[index]) ** share : 1);
    if (!best || between(1) > best.throughput) {
      best = { load: between(0), throughput: between(1), measured: point, interpolated: share > 0 };
    }
  }
  return best;
}

function answer(box, limits) {
  box.curves ??= JSON.parse(box.dataset.curves);
  const ranked = box.curves
    .map(([name, points]) => ({ name, ...bestOf(points, limits) }))
    .filter((one) => one.throughput)
    .sort((a, b) => b.throughput - a.throughput);
  const figure = (value) =>
    value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
  const at = (load, throughput) => `${figure(throughput)} tok/s per GPU at ${box.dataset.load} ${figure(load ?? Infinity)}`;
  const list = element("ol", "");
  for (const one of ranked.slice(0, RANKS_SHOWN)) {
    const measured = at(...one.measured);
    const text = one.interpolated ? `about ${at(one.load, one.throughput)}, interpolated (measured: ${measured})` : measured;
    list.append(element("li", `${one.name}: ${text}`));
  }
  const heading = ranked.length ? "Under your limits" : "No point is shown to meet your limits.";
  box.replaceChildren(element("b", heading), list);
}

document.querySelector(".question")?.addEventListener("input", () => {
  const limits = all(".question input")
    .map((input, place) => ({ index: place + 2, sign: Number(input.dataset.sign), limit: input.valueAsNumber }))
    .filter(({ limit }) => limit > 0);
  for (const box of all(".answer")) answer(box, limits);
});
