// Draws the charts and the table of a report. Text from the data only ever becomes textContent.
"use strict";

/**
 * A row is positions in `texts`: one for each of HEADINGS, and then the lines of its explanation.
 * @typedef {number[]} Row
 * @typedef {{results: [string, string][], texts: string[], rows: Row[]}} Data
 */

const HEADINGS = ["Result", "Policy", "Rule", "Namespace", "Resource", "User", "Message"];
const [RESULT, POLICY, NAMESPACE, MESSAGE] = [0, 1, 3, 6];
const PAGE_ROWS = 100;
const CHART_BARS = 10;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${id}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {(string | Node)[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @type {Data} */
const { results, texts, rows } = JSON.parse(byId("data", HTMLElement).textContent ?? "");
const search = byId("search", HTMLInputElement);
const policy = byId("policy", HTMLSelectElement);
const namespace = byId("namespace", HTMLSelectElement);
const ranks = new Map(results.map(([name], rank) => [name, rank]));
/** @type {(row: Row) => number} */
const rankOf = (row) => ranks.get(texts[row[RESULT]]) ?? 0;
/** @type {(number: number) => string} */
const counted = (number) => number.toLocaleString("en");
/** @type {(position: number) => string} */
const nameOf = (position) => texts[position] || "(none)";
const lowered = texts.map((text) => text.toLowerCase());
const columns = [...HEADINGS.keys()].filter((it) => rows.some((row) => texts[row[it]]));

/** @type {Map<number, HTMLInputElement>} By rank. */
const boxes = new Map();
let shown = rows;
let first = 0;

/**
 * For each value of a column, how many rows have each result.
 * @param {Row[]} some
 * @param {number} column
 * @returns {Map<number, number[]>}
 */
function tally(some, column) {
  const groups = new Map();
  for (const row of some) {
    if (!groups.has(row[column])) groups.set(row[column], results.map(() => 0));
    groups.get(row[column])[rankOf(row)] += 1;
  }
  return groups;
}

/**
 * The groups with the most rows that are neither good nor plain come first.
 * @param {string} id
 * @param {number} column
 * @param {HTMLSelectElement} filter
 */
function drawChart(id, column, filter) {
  /** @type {(counts: number[]) => number} */
  const sum = (counts) => counts.reduce((a, b) => a + b, 0);
  /** @type {(counts: number[]) => number} */
  const notable = (counts) =>
    sum(counts.filter((_, rank) => !["good", "plain"].includes(results[rank][1])));
  const groups = [...tally(shown, column)];
  groups.sort(([, a], [, b]) => notable(b) - notable(a) || sum(b) - sum(a));
  const top = groups.slice(0, CHART_BARS);
  const longest = Math.max(...top.map(([, counts]) => sum(counts)));
  const bars = top.map(([position, counts]) => {
    const parts = [...counts.entries()].filter(([, count]) => count > 0);
    const bar = make("span", "bar");
    for (const [rank, count] of parts) {
      bar.appendChild(make("span", results[rank][1])).style.width = `${(100 * count) / longest}%`;
    }
    const name = make("span", "name", nameOf(position));
    const button = make("button", "", name, bar, make("span", "number", counted(sum(counts))));
    const told = parts.map(([rank, count]) => `${counted(count)} ${results[rank][0]}`);
    button.title = `${nameOf(position)}: ${told.join(", ")}`;
    button.onclick = () => {
      filter.value = filter.value ? "" : String(position);
      applyFilters();
    };
    return button;
  });
  const rest = groups.length - top.length;
  const more = rest > 0 ? [make("p", "", `and ${counted(rest)} more`)] : [];
  byId(id, HTMLElement).replaceChildren(...bars, ...more);
}

/**
 * @param {Row} row
 * @returns {HTMLTableRowElement}
 */
function drawRow(row) {
  const tone = results[rankOf(row)][1];
  const button = make("button", tone, texts[row[RESULT]]);
  const cells = columns.map((it) => (it === RESULT ? button : make("div", "", texts[row[it]])));
  const line = make("tr", "row", ...cells.map((cell) => make("td", "", cell)));
  button.ariaExpanded = "false";
  line.onclick = () => {
    const opens = button.ariaExpanded === "false";
    button.ariaExpanded = String(opens);
    if (!opens) return line.nextElementSibling?.remove();
    const lines = row.length > HEADINGS.length ? row.slice(HEADINGS.length) : [row[MESSAGE]];
    const cell = make("td", "", make("pre", tone, lines.map((it) => texts[it]).join("\n")));
    cell.colSpan = columns.length;
    line.after(make("tr", "explanation", cell));
  };
  return line;
}

/** @param {number} start */
function drawPage(start) {
  first = start;
  const page = shown.slice(first, first + PAGE_ROWS);
  const range = `${counted(first + 1)} to ${counted(first + page.length)} of ${counted(shown.length)}`;
  byId("rows", HTMLElement).replaceChildren(...page.map(drawRow));
  byId("range", HTMLElement).textContent = page.length > 0 ? range : "No results";
  byId("previous", HTMLButtonElement).disabled = first === 0;
  byId("next", HTMLButtonElement).disabled = first + PAGE_ROWS >= shown.length;
}

/** Each word of the search must stand in some column of a row. */
function applyFilters() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const hits = words.map((word) => lowered.map((text) => text.includes(word)));
  const wanted = results.map((_, rank) => boxes.get(rank)?.checked);
  const [onlyPolicy, onlyNamespace] = [policy.value, namespace.value];
  shown = rows.filter(
    (row) =>
      wanted[rankOf(row)] &&
      (!onlyPolicy || row[POLICY] === Number(onlyPolicy)) &&
      (!onlyNamespace || row[NAMESPACE] === Number(onlyNamespace)) &&
      hits.every((hit) => columns.some((column) => hit[row[column]])),
  );
  drawChart("by-policy", POLICY, policy);
  drawChart("by-namespace", NAMESPACE, namespace);
  drawPage(0);
}

/**
 * @param {HTMLSelectElement} select
 * @param {number} column
 */
function fill(select, column) {
  const positions = [...new Set(rows.map((row) => row[column]))];
  positions.sort((a, b) => (texts[a] < texts[b] ? -1 : 1));
  positions.forEach((position) => select.add(new Option(nameOf(position), String(position))));
}

function start() {
  rows.sort((a, b) => rankOf(a) - rankOf(b));
  fill(policy, POLICY);
  fill(namespace, NAMESPACE);
  for (const [position, counts] of tally(rows, RESULT)) {
    const [rank, box] = [ranks.get(texts[position]) ?? 0, make("input", "")];
    Object.assign(box, { type: "checkbox", defaultChecked: true, value: texts[position] });
    boxes.set(rank, box);
    const label = make("label", results[rank][1], box, `${box.value} ${counted(counts[rank])}`);
    byId("results", HTMLElement).append(label);
  }
  byId("headings", HTMLElement).append(...columns.map((it) => make("th", "", HEADINGS[it])));
  const form = byId("filters", HTMLFormElement);
  form.oninput = applyFilters;
  form.onsubmit = (event) => event.preventDefault();
  // The fields are reset only after this event.
  form.onreset = () => setTimeout(applyFilters);
  for (const [id, rowsOn] of Object.entries({ previous: -PAGE_ROWS, next: PAGE_ROWS })) {
    byId(id, HTMLElement).onclick = () => {
      drawPage(first + rowsOn);
      form.scrollIntoView();
    };
  }
  applyFilters();
}

start();
