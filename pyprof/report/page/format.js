"use strict";
// The report's data, and numbers as the commands print them.

const DATA = JSON.parse(document.getElementById("data").textContent);
const ON_GPU = DATA.summary?.clock === "gpu";
const UNKNOWN = "-";

function scaled(value, units, base = 1000) {
  if (value == null) return UNKNOWN;
  if (value === 0) return "0";
  let power = 0;
  while (Math.abs(value) >= 999.5 && power < units.length - 1) [value, power] = [value / base, power + 1];
  const size = Math.abs(value);
  const decimals = power === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${units[power]}`.trim();
}

const duration = (ns) => scaled(ns, ["ns", "us", "ms", "s"]);
const size = (bytes) => scaled(bytes, ["B", "KiB", "MiB", "GiB", "TiB"], 1024);
const rate = (value, unit = "") => scaled(value || null, ["", "k", "M", "G", "T", "P"].map((p) => p + unit));
const percent = (share) => (share == null ? UNKNOWN : `${(100 * share).toFixed(1)}%`);
const count = (n) => (n == null ? UNKNOWN : n.toLocaleString("en-US", { maximumFractionDigits: n >= 100 ? 0 : 1 }));
const signed = (show) => (value) => (value > 0 ? "+" : "") + show(value);
const yesNo = (value) => (value == null ? "unknown" : value ? "yes" : "no");
const shortPath = (place) => (DATA.root && place?.startsWith(DATA.root) ? place.slice(DATA.root.length) : place);
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);

/** Rows from columns, where a column of text lists each distinct text once. */
function rowsOf(columns) {
  const entries = Object.entries(columns).map(([name, column]) => [
    name,
    column.codes ? column.codes.map((code) => column.texts[code] ?? null) : column,
  ]);
  return entries[0][1].map((_, i) => Object.fromEntries(entries.map(([name, values]) => [name, values[i]])));
}

// A step's parts: key, title and colour.
const PARTS = [
  ["compute", "Compute", "blue"],
  ["communication", "Exposed communication", "pink"],
  ["copies", "Copies", "green"],
  ["input_wait", "Input wait", "orange"],
  ["idle", "Other idle", "grey"],
];
const PART_TITLES = new Map(PARTS.map(([key, title]) => [key, title]));

// Each view's key, with its title and the function that gives its elements.
const VIEWS = new Map();
