"use strict";
// The files of this folder are joined into one script, in the order that routes.py gives.
// Whatever comes from the cluster reaches the page through textContent or the canvas, never as markup.

const TIMEOUT_MS = 30000;
const TREND_S = 300;
const TREND_GAP_S = 30; // A line breaks where nothing was heard for longer.
const MAX_CANVAS_PIXELS = 16000;
const COLOURS = {
  rack: "#1b2430", free: "#2a3646", used: "#4c9aff", lone: "#71829a", faint: "#8e9cae",
  held: "#f3e9d2", "not ready": "#f0605a", cordoned: "#f0b24a",
};

// What the page knows. A node joins its row of the layout with its row of the latest state.
const cluster = { state: null, racks: [], nodes: [], gangs: new Map(), stale: true };
// What the user has asked for. `node` and `entry` come from the address, so that each has a link.
const chosen = { search: "", node: null, entry: null, byGang: false };

const token = new URLSearchParams(location.search).get("token") ?? "";
const $ = (id) => document.getElementById(id);
const count = (value) => Math.round(value).toLocaleString("en");
const amount = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const unit = (resource) => (resource === "cpu" ? "CPUs" : "GPUs");
const nameOf = (entry) => entry.slice(entry.indexOf("/") + 1).replace(/\/$/, "");
const linkTo = (kind, name) => `#${kind}=${encodeURIComponent(name).replaceAll("%2F", "/")}`;
const isSought = (text) => text.toLowerCase().includes(chosen.search);
const clock = (date) => date.toLocaleTimeString("en-GB");

function duration(seconds) {
  if (seconds < 120) return `${count(seconds)} s`;
  return seconds < 7200 ? `${count(seconds / 60)} min` : `${amount(seconds / 3600)} h`;
}

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Leaves equal text alone, so that a selection survives and a screen reader is not told twice.
function say(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// Children are kept by key from one poll to the next, so that neither a click nor the focus is lost.
function keepChildren(parent, items, keyOf, create, update) {
  const wanted = new Set(items.map(keyOf));
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const focused = document.activeElement;
  for (const [key, child] of old) {
    if (wanted.has(key)) continue;
    if (child.contains(focused)) parent.closest("section").focus({ preventScroll: true });
    child.remove();
  }
  items.forEach((item, index) => {
    const child = old.get(keyOf(item)) ?? create(item);
    child.dataset.key = keyOf(item);
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    update(child, item);
  });
  if (parent.contains(focused) && document.activeElement !== focused) focused.focus({ preventScroll: true });
}

// Each row is { href, name, note, title, trouble }.
function showLinks(parent, rows) {
  const create = ({ href, name }) => {
    const link = Object.assign(element("a"), { href });
    link.append(element("span", name), element("small"));
    return link;
  };
  keepChildren(parent, rows, (row) => row.href, create, (link, { href, note, title = "", trouble }) => {
    say(link.lastChild, note);
    Object.assign(link, { title, className: trouble ? "trouble" : "" });
    link.setAttribute("aria-current", href === location.hash);
  });
}

async function ask(path, query, signal) {
  const response = await fetch(`${location.pathname}/${path}?${new URLSearchParams({ token, ...query })}`, { signal });
  if (!response.ok) throw Object.assign(new Error(response.statusText), { status: response.status });
  return response.json();
}

// Asks over and over while the page is in view. The function that it returns asks at once.
// An answer that is late counts as a failure, but is still awaited.
function follow(path, { query = () => ({}), show, fail, pauseMs, lateMs = TIMEOUT_MS }) {
  let [timer, current] = [0, null];
  async function once() {
    clearTimeout(timer);
    current?.abort();
    const own = (current = new AbortController());
    const unlessOvertaken = (handle) => (result) => own === current && handle(result);
    const late = setTimeout(unlessOvertaken(fail), lateMs, { name: "TimeoutError" });
    try {
      const signal = AbortSignal.any([own.signal, AbortSignal.timeout(TIMEOUT_MS)]);
      if (!document.hidden) await ask(path, query(), signal).then(unlessOvertaken(show), unlessOvertaken(fail));
    } finally {
      clearTimeout(late);
      if (own === current) timer = setTimeout(once, pauseMs());
    }
  }
  timer = setTimeout(once);
  return once;
}

function pen(canvas, width, height) {
  const scale = Math.min(devicePixelRatio, MAX_CANVAS_PIXELS / height);
  canvas.width = width * scale;
  canvas.height = height * scale;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  return context;
}

// A trend is a list of [time, value, limit]. A value of null, for one that was not known, leaves a gap.
function extend(trend, value, limit = null) {
  const now = performance.now() / 1000;
  if (trend.length && now - trend.at(-1)[0] > TREND_GAP_S) trend.push([now, null, null]);
  trend.push([now, value, limit]);
  trend.splice(0, trend.findIndex(([time]) => time > now - TREND_S));
}

function drawTrend(canvas, trend, top = 0, width = canvas.clientWidth) {
  const context = pen(canvas, width, 28);
  const most = Math.max(top, ...trend.map(([, value, limit]) => Math.max(value, limit))) || 1;
  const [start, end] = [trend[0][0], trend.at(-1)[0]];
  for (const [column, colour, dashes] of [[2, COLOURS.faint, [3, 3]], [1, COLOURS.used, []]]) {
    context.beginPath();
    trend.forEach((point, index) => {
      if (point[column] === null) return;
      const joined = index > 0 && trend[index - 1][column] !== null;
      context[joined ? "lineTo" : "moveTo"]((width * (point[0] - start)) / (end - start || 1), 26 - (24 * point[column]) / most);
    });
    Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 });
    context.setLineDash(dashes);
    context.stroke();
  }
}
