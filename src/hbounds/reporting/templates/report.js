"use strict";
const TABLES = JSON.parse(document.getElementById("data").textContent);
const MOST_ROWS = 500;

// An interval sorts by its lower end.
const numberIn = (text) => parseFloat(text.replace("[", "").replace("∞", "Infinity"));

function compare(a, b) {
  const [x, y] = [numberIn(a), numberIn(b)];
  if (Number.isNaN(x) || Number.isNaN(y)) return a.localeCompare(b, undefined, { numeric: true });
  return x === y ? 0 : x - y;
}

for (const box of document.querySelectorAll(".table")) {
  const { columns, rows } = TABLES[box.dataset.name];
  const filter = box.querySelector("input");
  const headings = box.querySelector("thead").insertRow();

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const kept = rows.filter((row) => {
      const text = row.join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const body = box.querySelector("tbody");
    body.replaceChildren();
    for (const row of kept.slice(0, MOST_ROWS)) {
      const line = body.insertRow();
      for (const text of row) line.insertCell().textContent = text;
    }
    const cut = kept.length > MOST_ROWS ? `; the first ${MOST_ROWS} are shown` : "";
    box.querySelector(".count").textContent = `${kept.length} of ${rows.length} rows${cut}`;
  }

  columns.forEach((name, index) => {
    const heading = headings.appendChild(document.createElement("th"));
    heading.appendChild(document.createElement("button")).textContent = name;
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings.children) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      // Empty cells come last in both directions.
      rows.sort((a, b) => !a[index] - !b[index] || sign * compare(a[index], b[index]));
      show();
    });
  });
  filter.addEventListener("input", show);
  show();
}
