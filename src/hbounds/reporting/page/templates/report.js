import { jQuery } from "datatables";

const DataTable = jQuery.fn.dataTable;
const { tables: ROWS, details: DETAILS, methods: METHODS } = JSON.parse(document.getElementById("data").textContent);
const FILTERS = ["Dataset", "Set", "Loss", "γ", "Seed", "Fold", "Verdict"];
const LEAST = 1e-3;
const COLOURS = { "Theorem's bound": "#D55E00", "Distribution bound": "#0173B2", "Set bound": "#DE8F05", "Conjectured bound": "#029E73" };
const PLOT = { displayModeBar: false, responsive: true };

// Both libraries read strings as HTML, and names are the user's.
const escaped = DataTable.util.escapeHtml;
const headingsOf = (table) => [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
const NUMBER = /-?(?:∞|\d+\.?\d*(?:e[+-]?\d+)?)/g;
const numbersIn = (text) => (text.match(NUMBER) ?? []).map((n) => Number(n.replace("∞", "Infinity")));

// "≈a [b, c]", "[b, c]" or "a", as a value and its two ends, kept within the axes.
function quantity(text, least, most) {
  const found = numbersIn(text).map((n) => Math.min(most, Math.max(least, n)));
  return { value: found[0], lo: found.at(-2) ?? found[0], hi: found.at(-1) };
}

function build(table) {
  const rows = ROWS[table.dataset.name];
  const columns = headingsOf(table).map((name, index) => {
    const numeric = !FILTERS.slice(0, 3).includes(name) && rows.every((row) => /^([≈[(]?-?[\d∞]|none exists$|$)/.test(row[index]));
    const render = (text, purpose) => {
      if (purpose === "display") return escaped(text).replace(/ (\[.*\].*|\(.* to .*\)|(?<=\), )[a-z ]+)$/, numeric ? "<small>$1</small>" : " $1");
      return numeric && purpose === "sort" ? (numbersIn(text)[0] ?? "") : text;
    };
    return { name, render, type: numeric ? "number" : "text", className: numeric ? "number" : "" };
  });
  const layout = { topStart: null, topEnd: null, bottomStart: "info", bottomEnd: ["pageLength", "paging"] };
  const few = rows.length <= 25;
  const options = { order: [], orderSequence: ["asc", "desc"], pageLength: 25, autoWidth: false };
  return new DataTable(table, { data: rows, columns, layout, paging: !few, ...options });
}

// Empty cells come last in both directions.
const ordering = (sign) => (a, b) => (a === "") - (b === "") || sign * ((a > b) - (a < b));
DataTable.type("number", { order: { asc: ordering(1), desc: ordering(-1) } });
const collator = new Intl.Collator("en", { numeric: true });
DataTable.type("text", { order: { asc: collator.compare, desc: (a, b) => collator.compare(b, a) } });

const elements = [...document.querySelectorAll("table[data-name]")];
const headings = new Map(elements.map((table) => [table, headingsOf(table)]));
const built = new Map(elements.map((table) => [table, build(table)]));
const central = document.getElementById("table-models");
const models = built.get(central);
const cell = (row, heading) => row[headings.get(central).indexOf(heading)];

// The power of ten above every error. A cost can exceed 1.
const TOP = Math.ceil(Math.log10(Math.max(1, ...ROWS.models.map((row) => numbersIn(cell(row, "Target est. error"))[0] ?? 0))));

function drawComparison() {
  const shown = models.rows({ search: "applied" }).indexes().toArray();
  const panels = Object.entries(COLOURS).filter(([name]) => headings.get(central).includes(name));
  const traces = panels.flatMap(([name, color], panel) => {
    const rows = shown.filter((index) => cell(ROWS.models[index], name));
    const [x, y] = [name, "Target est. error"].map((h) => rows.map((i) => quantity(cell(ROWS.models[i], h), LEAST, 10 ** (TOP + 1))));
    const [bound, error] = [name, "Target est. error"].map((h) => (i) => cell(ROWS.models[i], h));
    const text = rows.map((i) => `${escaped(ROWS.models[i].slice(0, 6).join(" · "))}<br>error ${error(i)}, bound ${bound(i)}`);
    const line = { mode: "lines", hoverinfo: "skip", xaxis: panel ? `x${panel + 1}` : "x" };
    const bars = {
      x: x.flatMap((b) => [b.lo, b.hi, null, b.value, b.value, null]),
      y: y.flatMap((e) => [e.value, e.value, null, e.lo, e.hi, null]),
    };
    const points = { x: x.map((b) => b.value), y: y.map((e) => e.value), text, customdata: rows };
    const hovertemplate = "%{text}<extra></extra>";
    return [
      { ...line, x: [LEAST / 2, 10 ** TOP], y: [LEAST / 2, 10 ** TOP], line: { color: "#444", width: 1 } },
      { ...line, ...bars, opacity: 0.2, line: { color, width: 1 } },
      { ...points, xaxis: line.xaxis, mode: "markers", hovertemplate, marker: { color, size: 6, opacity: 0.7 } },
    ];
  });
  const axis = (text, top) => ({ type: "log", range: [-3.15, top], dtick: 1, title: { text } });
  const across = panels.map(([name], panel) => {
    const domain = [panel + 0.03, panel + 0.97].map((end) => end / panels.length);
    return [panel ? `xaxis${panel + 1}` : "xaxis", { ...axis(name, TOP + 1.15), domain }];
  });
  const layout = {
    ...Object.fromEntries(across),
    yaxis: axis("Target estimation error", TOP + 0.1),
    margin: { t: 10, r: 10, b: 45, l: 60 },
  };
  return Plotly.react("plot", traces, { ...layout, height: 360, showlegend: false }, PLOT);
}

function toggle(row) {
  if (row.child.isShown()) return row.child.hide();
  const [facts, note, bounds, curve] = DETAILS.models[row.index()];
  const box = document.getElementById("details").content.firstElementChild.cloneNode(true);
  box.querySelector(".note").textContent = DETAILS.texts[note];
  box.querySelectorAll("dd").forEach((entry, index) => (entry.textContent = facts[index]));
  for (const [name, transform, verdict, why, ...numbers] of bounds) {
    const line = box.querySelector("tbody").insertRow();
    const texts = [name, transform, verdict].map((index) => DETAILS.texts[index]);
    for (const text of [...texts, ...numbers, DETAILS.texts[why]]) line.insertCell().textContent = text;
  }
  row.child(box).show();
  if (!curve.length) return box.querySelector("figure").remove();
  const traces = ["target", "surrogate"].flatMap((side, index) => {
    const [color, end] = [Object.values(COLOURS)[index], quantity(facts[3 + 2 * index], 1e-4, 1e30)];
    const [x, y] = [curve.map((at) => at[0]), curve.map((at) => Math.max(1e-4, at[1 + index] ?? NaN))];
    const last = { x: [x.at(-1), x.at(-1)], y: [end.lo, end.hi < 1e30 ? end.hi : end.lo], showlegend: false };
    return [
      { x, y, name: `${side} regret`, mode: "lines", line: { color }, customdata: curve.map((at) => at[1 + index]), hovertemplate: "step %{x}: %{customdata}" },
      { ...last, name: "final", hovertemplate: facts[3 + 2 * index], line: { color, width: 3 }, marker: { symbol: "line-ew-open", size: 12, color } },
    ];
  });
  const axes = { xaxis: { type: "log", dtick: 1, title: { text: "step" } }, yaxis: { type: "log", minorloglabels: "complete" } };
  const frame = { height: 210, margin: { t: 5, r: 10, b: 40, l: 45 }, legend: { orientation: "h", y: 1.2 } };
  Plotly.newPlot(box.querySelector(".curve"), traces, { ...axes, ...frame }, PLOT);
}

// With `select`, a model's row names a candidate, and a ranking's row the method that chose it.
const methodOf = (name, text) => (Object.hasOwn(METHODS[name] ?? {}, text) ? METHODS[name][text] : text);

function filter({ name, value }) {
  const matches = (text) => text === value || text === methodOf(name, value) || methodOf(name, text) === value;
  for (const [element, table] of built) {
    const column = headings.get(element).indexOf(name);
    if (column < 0 || (name === "Verdict" && element !== central)) continue;
    table.search.fixed(name, (_, row) => !value || matches(row[column])).draw();
  }
}

// What is shown stays with the page's entry in the history, for Back and for a reload.
const form = document.getElementById("filters");
const saved = history.state ?? {};
function remember() {
  const tables = [...built.values()].map((table) => [table.order(), table.page.len(), table.page()]);
  history.replaceState({ filters: Object.fromEntries(new FormData(form)), tables }, "");
}

for (const name of FILTERS.filter((name) => headings.get(central).includes(name))) {
  const select = document.createElement("select");
  const values = new Set(ROWS.models.flatMap((row) => [methodOf(name, cell(row, name)), cell(row, name)]));
  select.append(new Option("all", ""), ...[...values].map((value) => new Option(value, value)));
  select.name = name;
  form.appendChild(document.createElement("label")).append(`${name} `, select);
  if (values.has(saved.filters?.[name])) filter(Object.assign(select, { value: saved.filters[name] }));
  select.addEventListener("change", () => (filter(select), drawComparison()));
}
for (const [index, table] of [...built.values()].entries()) {
  const [order, length, page] = saved.tables?.length === built.size ? saved.tables[index] : [];
  if (order) table.order(order).page.len(length).draw().page(page).draw("page");
  table.on("draw", remember);
}
addEventListener("hashchange", remember);

models.on("click keydown", "> tbody > tr", (event) => {
  const row = models.row(event.currentTarget);
  if (row.any() && !event.target.closest(".details") && (event.key ?? "Enter") === "Enter") toggle(row);
});
function mark() {
  models.rows({ page: "current" }).every(function () {
    this.node().tabIndex = 0;
    this.node().classList.toggle("failed", /violated|failed/.test(cell(this.data(), "Verdict")));
  });
}
models.on("draw", mark);
mark();

(await drawComparison()).on("plotly_click", ({ points: [{ customdata: index }] }) => {
  const place = models.rows({ search: "applied" }).indexes().indexOf(index);
  models.page(Math.floor(place / models.page.len())).draw("page");
  if (!models.row(index).child.isShown()) toggle(models.row(index));
  models.row(index).node().scrollIntoView({ block: "center" });
});

// MLflow shows the page in a frame that may neither download nor see the files beside it.
if (location.protocol === "blob:") {
  for (const link of document.querySelectorAll("a.file")) {
    const path = Object.assign(document.createElement("code"), { textContent: link.getAttribute("href") });
    link.replaceWith(path);
  }
  for (const files of document.querySelectorAll(".files")) files.prepend("Among this run's artifacts: ");
  // Nor may it go to its own address, which is what following "#…" asks for.
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.querySelector(link.hash).scrollIntoView();
    });
  }
}
