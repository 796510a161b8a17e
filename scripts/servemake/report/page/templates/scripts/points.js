// Sorts and filters the table of points. The download follows what the table shows.

// A browser takes a second to lay out 2,000 rows. The later ones wait until the reader scrolls
// towards them, or calls the browser's search.
const FIRST_ROWS = 200;
const pointsBox = document.querySelector("#points .tall");

function deferLaterRows() {
  for (const [place, row] of all("#points tbody tr:not([hidden])").entries()) {
    row.classList.toggle("later", place >= FIRST_ROWS);
  }
}

deferLaterRows();
pointsBox?.addEventListener("scroll", () => {
  if (pointsBox.scrollTop > pointsBox.scrollHeight / 2) pointsBox.classList.add("whole");
});
addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "F3" || (key === "f" && (ctrlKey || metaKey))) pointsBox?.classList.add("whole");
});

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
    const text = (cell.querySelector("a") ?? cell).textContent.trim();
    return { row, text, last: 2 * !text + row.classList.contains("simulated") };
  });
  // Simulated points stay below the real ones, and empty cells below both.
  keyed.sort((a, b) => a.last - b.last || sign * order(a.text, b.text) || 0);
  table.tBodies[0].append(...keyed.map(({ row }) => row));
  deferLaterRows();
}

for (const heading of all(".sortable thead th")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortBy(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(heading));
}

document.querySelector("#points input")?.addEventListener("input", (event) => {
  const plain = (text) => text.toLowerCase().replace(/(?<=\d),(?=\d{3})/g, "");
  const words = plain(event.target.value).split(/\s+/);
  const rows = all("#points tbody tr");
  for (const row of rows) {
    row.text ??= plain([...row.cells].map((cell) => cell.textContent).join(" "));
    // "valid" must not find "invalid".
    const has = (word) => (word === "valid" ? /\bvalid/.test(row.text) : row.text.includes(word));
    row.hidden = !words.every(has);
  }
  deferLaterRows();
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("#points output").value = `${shown} of ${rows.length} rows`;
});

document.querySelector("#points [download$=csv]")?.addEventListener("click", ({ target: link }) => {
  link.whole ??= link.href;
  if (!document.querySelector("#points [aria-sort], #points tr[hidden]")) {
    link.href = link.whole;
    return;
  }
  const records = atob(link.whole.split(",")[1]).match(/(?:"[^"]*"|[^"\n])+\n/g);
  const shown = all("#points tbody tr:not([hidden])").flatMap((row) => row.dataset.records.split(" "));
  const bytes = Uint8Array.from([0, ...shown].map((n) => records[n]).join(""), (c) => c.charCodeAt(0));
  link.href = URL.createObjectURL(new Blob([bytes], { type: "text/csv" }));
});
