"use strict";
// Whatever comes from the cluster reaches the page through textContent or the canvas, never as markup.

const POLL_MS = 1000;
const TREND_POINTS = 90;
const MIN_MAP_HEIGHT = 450;
const AROUND_MAP = 230; // the pixels of the window that are above and below it
const MAX_CANVAS_PIXELS = 16000;
const QUEUES = ["active", "leased", "backoff", "unschedulable", "gated"];
const COLOURS = { rack: "#1b2430", free: "#2a3646", used: "#4c9aff", lone: "#71829a", "not ready": "#f0605a", cordoned: "#f0b24a" };

const token = new URLSearchParams(location.search).get("token") ?? "";
const trends = { use: [], rate: [], depth: [] };
let state = null;
let racks = [];
let nodes = []; // [name, resource, capacity, health], in the order of state.nodes
let plan = { cells: [], side: 0 };
let byGang = false;
let selected = null;

const $ = (id) => document.getElementById(id);
const count = (value) => Math.round(value).toLocaleString("en");
const unit = (resource) => (resource === "cpu" ? "CPUs" : "GPUs");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

async function ask(path, query) {
  const address = `${location.pathname}/${path}?${new URLSearchParams({ token, ...query })}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(15000) });
  if (!response.ok) throw new Error(response.status === 401 ? "the token is no longer valid" : response.statusText);
  return response.json();
}

function pen(canvas, height) {
  const scale = Math.min(devicePixelRatio, MAX_CANVAS_PIXELS / height);
  canvas.width = canvas.clientWidth * scale;
  canvas.height = height * scale;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  return context;
}

// Racks flow like words. `pitch` is the distance from one node to the next.
function arrange(width, pitch) {
  const labelled = pitch >= 14;
  const [pad, gap, head] = labelled ? [6, 8, 18] : [1, 3, 0];
  const boxes = [];
  let [x, y, bottom] = [0, 0, 0];
  for (const rack of racks) {
    const size = rack.nodes.length;
    const columns = Math.min(size, size <= 64 ? (size <= 16 ? 4 : 8) : Math.floor((width - 2 * pad) / pitch));
    const w = Math.max(columns * pitch + 2 * pad, labelled ? 84 : 0);
    const h = Math.ceil(size / columns) * pitch + 2 * pad + head;
    if (x && x + w > width) [x, y] = [0, bottom + gap];
    boxes.push({ rack, x, y, w, h, columns, left: x + pad, top: y + pad + head });
    x += w + gap;
    bottom = Math.max(bottom, y + h);
  }
  return { boxes, labelled, pitch, height: Math.max(bottom, 40) };
}

function layOut() {
  for (let pitch = 48; pitch >= 3; pitch -= 1) {
    plan = arrange($("map").clientWidth, pitch);
    if (plan.height <= Math.max(innerHeight - AROUND_MAP, MIN_MAP_HEIGHT)) break;
  }
  const { pitch } = plan;
  plan.side = pitch - Math.ceil(pitch / 10);
  plan.cells = plan.boxes.flatMap(({ rack, left, top, columns }) =>
    rack.nodes.map((_, index) => [left + (index % columns) * pitch, top + Math.floor(index / columns) * pitch, rack.name]),
  );
  $("map").style.height = `${plan.height}px`;
}

// From green to purple: red and amber stand for trouble.
function gangColour(name) {
  let hash = 0;
  for (const letter of name) hash = (Math.imul(hash, 31) + letter.codePointAt(0)) >>> 0;
  return `hsl(${75 + ((hash * 93.58) % 245)} 62% ${56 + (hash % 3) * 6}%)`;
}

function drawMap() {
  const context = pen($("map"), plan.height);
  context.font = "11px system-ui, sans-serif";
  for (const { rack, x, y, w, h } of plan.labelled ? plan.boxes : []) {
    context.fillStyle = COLOURS.rack;
    context.beginPath();
    context.roundRect(x, y, w, h, 6);
    context.fill();
    context.fillStyle = "#8e9cae";
    context.fillText(rack.name, x + 6, y + 16, w - 12);
  }
  const { side } = plan;
  const gangColours = byGang ? state.gangs.map(gangColour) : [];
  state.nodes.forEach(([used, pods, gang], index) => {
    const [x, y] = plan.cells[index];
    const [, , capacity, health] = nodes[index];
    const filled = pods ? Math.max(side * Math.min(used / (capacity || 1), 1), 1) : 0;
    context.fillStyle = COLOURS.free;
    context.fillRect(x, y, side, side);
    context.fillStyle = byGang ? (gangColours[gang] ?? COLOURS.lone) : COLOURS.used;
    context.fillRect(x, y + side - filled, side, filled);
    if (health) {
      context.strokeStyle = COLOURS[health];
      context.lineWidth = Math.min(side / 2, 3);
      context.strokeRect(x + 1, y + 1, side - 2, side - 2);
    }
  });
  $("legend").textContent = `filled: in use${byGang ? " · grey: no gang" : ""} · red: not ready · amber: cordoned`;
}

function drawTrend(name, value, top = 0) {
  const values = trends[name];
  values.push(value);
  values.splice(0, values.length - TREND_POINTS);
  const canvas = $(`${name}-line`);
  const context = pen(canvas, 28);
  const most = Math.max(top, ...values) || 1;
  const step = canvas.clientWidth / Math.max(values.length - 1, 1);
  values.forEach((one, index) => context.lineTo(index * step, 26 - (24 * one) / most));
  Object.assign(context, { strokeStyle: COLOURS.used, lineWidth: 1.5 });
  context.stroke();
}

function showFigures(before) {
  let [used, capacity] = [0, 0];
  nodes.forEach(([, resource, has], index) => {
    if (resource === state.resource) [used, capacity] = [used + state.nodes[index][0], capacity + has];
  });
  const share = capacity && used / capacity;
  const depth = QUEUES.reduce((sum, name) => sum + (state.queue?.[name] ?? 0), 0);
  const known = before && before.boundTotal !== null && state.boundTotal !== null;
  const rate = known ? Math.max(state.boundTotal - before.boundTotal, 0) / (state.time - before.time) : 0;
  $("node-count").textContent = count(nodes.length);
  $("use-label").textContent = `${count(used)} of ${count(capacity)} ${unit(state.resource)} in use`;
  $("use").textContent = `${Math.round(share * 100)}%`;
  $("pods").textContent = count(state.pods);
  $("rate").textContent = known ? count(rate) : "-";
  $("depth").textContent = state.queue ? count(depth) : "-";
  $("queues").textContent = state.queue
    ? QUEUES.map((name) => `${count(state.queue[name] ?? 0)}\u00a0${name}`).join(" · ")
    : "No queue answers.";
  drawTrend("use", share, 1);
  drawTrend("rate", rate);
  drawTrend("depth", depth);
  $("components").replaceChildren(
    ...Object.entries(state.components).map(([name, health]) =>
      element("li", health === "ready" ? name : `${name}: ${health}`, health),
    ),
  );
  $("faults").replaceChildren(
    ...state.faults.map(({ kind, target, since }) => element("li", `Fault: ${kind} ${target}, for ${count(state.time - since)} s`)),
  );
}

// Buttons are kept from one poll to the next, so that neither a click nor the focus is lost.
function showWaiting() {
  const list = $("waiting");
  const old = new Map([...list.children].map((button) => [button.value, button]));
  const wanted = new Set(state.waiting.map(({ entry }) => entry));
  for (const [entry, button] of old) if (!wanted.has(entry)) button.remove();
  state.waiting.forEach(({ entry, state: where, pods, priority, message }, index) => {
    let button = old.get(entry);
    if (!button) {
      button = Object.assign(element("button", ""), { value: entry, onclick: () => select(entry) });
      button.append(element("span", entry.slice(entry.indexOf("/") + 1)), element("small", ""));
    }
    button.lastChild.textContent = `${count(pods)} ${pods === 1 ? "pod" : "pods"} · priority ${priority} · ${where}`;
    button.title = message;
    button.setAttribute("aria-pressed", entry === selected);
    if (list.children[index] !== button) list.insertBefore(button, list.children[index] ?? null);
  });
}

// Asked on a click, and when the entry leaves the queue: an explanation lists every pod, too much work for each poll.
async function select(entry) {
  selected = entry;
  $("why").hidden = entry === null;
  showWaiting();
  if (entry === null) return;
  $("explanation").replaceChildren(element("p", "Asking the scheduler…"));
  const [headline, sections] = await ask("explain", { entry }).catch((error) => [error.message, {}]);
  if (selected !== entry) return;
  const rows = Object.entries(sections).flatMap(([title, lines]) => [element("b", title), element("span", lines.join("\n"))]);
  $("explanation").replaceChildren(element("p", headline), ...rows);
}

function showTip({ offsetX, offsetY, clientX, clientY }) {
  const index = plan.cells.findIndex(([x, y]) => x <= offsetX && offsetX < x + plan.pitch && y <= offsetY && offsetY < y + plan.pitch);
  $("tip").hidden = index < 0;
  if (index < 0) return;
  const [[name, resource, capacity, health], [used, pods, gang]] = [nodes[index], state.nodes[index]];
  const lines = [`${name} in ${plan.cells[index][2]}`, `${used} of ${capacity} ${unit(resource)}, ${pods} pods`, state.gangs[gang], health];
  $("tip").textContent = lines.filter(Boolean).join("\n");
  Object.assign($("tip").style, { left: `${clientX + 14}px`, top: `${clientY + 14}px` });
}

function colourBy(gang) {
  byGang = gang;
  $("by-use").setAttribute("aria-pressed", !gang);
  $("by-gang").setAttribute("aria-pressed", gang);
  if (state) drawMap();
}

function show(fresh) {
  const before = state;
  state = fresh;
  if (state.racks) {
    racks = state.racks;
    nodes = racks.flatMap((rack) => rack.nodes);
    layOut();
  }
  drawMap();
  showFigures(before);
  showWaiting();
  const listed = (one) => one?.waiting.some(({ entry }) => entry === selected);
  if (listed(before) && !listed(state)) select(selected);
  Object.assign($("link"), { textContent: "live", className: "" });
}

function lost(error) {
  Object.assign($("link"), { textContent: `no answer from the API server (${error.message}); retrying`, className: "lost" });
}

async function poll() {
  try {
    if (!document.hidden) await ask("state", { layout: state?.layout ?? "" }).then(show, lost);
  } finally {
    setTimeout(poll, POLL_MS * Math.max(1, nodes.length / 5000));
  }
}

$("by-use").onclick = () => colourBy(false);
$("by-gang").onclick = () => colourBy(true);
$("close").onclick = () => select(null);
$("map").onmousemove = showTip;
$("map").onmouseleave = () => ($("tip").hidden = true);
addEventListener("resize", () => {
  layOut();
  if (state) drawMap();
});
poll();
