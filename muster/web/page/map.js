// The racks and nodes, and the tooltip that follows the mouse or the keyboard.

const MIN_MAP_HEIGHT = 450;
const AROUND_MAP = 230; // the pixels of the window that are above and below it
const MAX_TIP_LINES = 12;

let plan = { boxes: [], cells: [], height: 40 };
let mouse = null; // where it is in the window, while over the map
let [gangColours, colouredGangs] = [new Map(), 0];
let cursor = 0; // the keyboard's node

// Racks flow like words. `pitch` is the distance from one node to the next.
function arrange(width, pitch) {
  const labelled = pitch >= 14;
  const [pad, gap, head] = labelled ? [6, 8, 18] : [1, 3, 0];
  const boxes = [];
  let [x, y, bottom] = [0, 0, 0];
  for (const rack of cluster.racks) {
    const size = rack.nodes.length;
    const columns = Math.min(size, size <= 64 ? (size <= 16 ? 4 : 8) : Math.max(Math.floor((width - 2 * pad) / pitch), 1));
    const w = Math.max(columns * pitch + 2 * pad, labelled ? 84 : 0);
    const h = Math.ceil(size / columns) * pitch + 2 * pad + head;
    if (x && x + w > width) [x, y] = [0, bottom + gap];
    boxes.push({ rack, x, y, w, h, columns, left: x + pad, top: y + pad + head });
    x += w + gap;
    bottom = Math.max(bottom, y + h);
  }
  return { boxes, labelled, pitch, width, height: Math.max(bottom, 40) };
}

function layOut() {
  const width = $("map").clientWidth;
  for (let pitch = 48; pitch >= 3; pitch -= 1) {
    plan = arrange(width, pitch);
    if (plan.height <= Math.max(innerHeight - AROUND_MAP, MIN_MAP_HEIGHT)) break;
  }
  const { pitch } = plan;
  plan.side = pitch - Math.ceil(pitch / 10);
  plan.cells = plan.boxes.flatMap(({ rack, left, top, columns }) =>
    rack.nodes.map((_, index) => [left + (index % columns) * pitch, top + Math.floor(index / columns) * pitch]),
  );
  cursor = Math.max(Math.min(cursor, plan.cells.length - 1), 0);
  $("map").style.height = `${plan.height}px`;
}

// From green to purple: red and amber stand for trouble. Steps of the golden ratio keep successive colours
// far apart, which a hash of the name would not. A gang keeps its colour for as long as it is on the map.
function colourGangs() {
  const fresh = () => `hsl(${80 + (((colouredGangs += 1) * 0.618034) % 1) * 245} 62% ${[48, 60, 72][colouredGangs % 3]}%)`;
  gangColours = new Map([...cluster.gangs.keys()].map((entry) => [entry, gangColours.get(entry) ?? fresh()]));
}

// Light beside dark, so that they show on any colour.
function stripes(context) {
  const tile = Object.assign(element("canvas"), { width: 6, height: 6 });
  const brush = tile.getContext("2d");
  [COLOURS.held, COLOURS.free, COLOURS.free].forEach((colour, shift) => {
    brush.fillStyle = colour;
    for (let step = 0; step < 6; step += 1) brush.fillRect((step + shift) % 6, 5 - step, 1, 1);
  });
  return context.createPattern(tile, "repeat");
}

// Whether a node stays bright: it has the chosen gang or, failing such a choice, matches the search.
function standsOut(node) {
  const entries = [...node.shares, ...node.holds].map(({ gang }) => gang?.entry ?? "");
  if (chosen.entry && cluster.gangs.has(chosen.entry)) return entries.includes(chosen.entry);
  return !chosen.search || [node.name, node.rack, ...entries.map(nameOf)].some(isSought);
}

function drawNode(context, node, x, y, held) {
  const { side } = plan;
  context.fillStyle = COLOURS.free;
  context.fillRect(x, y, side, side);
  // Each gang gets a band of at least a pixel, even one that asks for none of what is measured.
  const shares = chosen.byGang ? node.shares : node.shares.length ? [{ used: node.used }] : [];
  const bands = shares.map(({ used }) => Math.max(Math.round((side * used) / (node.capacity || 1)), 1));
  const squeeze = Math.min(side / bands.reduce((sum, band) => sum + band, 0), 1);
  let top = y + side;
  shares.forEach(({ gang }, index) => {
    top -= bands[index] * squeeze;
    context.fillStyle = !chosen.byGang ? COLOURS.used : gang ? gangColours.get(gang.entry) : COLOURS.lone;
    context.fillRect(x, top, side, bands[index] * squeeze - (index && side >= 20 ? 1 : 0));
  });
  if (node.holds.length) {
    context.fillStyle = held;
    context.fillRect(x, y, side, side);
  }
  if (node.health) {
    Object.assign(context, { strokeStyle: COLOURS[node.health], lineWidth: Math.min(side / 2, 3) });
    context.strokeRect(x + 1, y + 1, side - 2, side - 2);
  }
}

function drawMap() {
  if (!cluster.state) return;
  if (plan.width !== $("map").clientWidth) layOut();
  const context = pen($("map"), plan.width, plan.height);
  context.font = "11px system-ui, sans-serif";
  for (const { rack, x, y, w, h } of plan.labelled ? plan.boxes : []) {
    context.fillStyle = COLOURS.rack;
    context.beginPath();
    context.roundRect(x, y, w, h, 6);
    context.fill();
    context.fillStyle = COLOURS.faint;
    context.fillText(rack.name, x + 6, y + 16, w - 12);
  }
  const [held, ringed] = [stripes(context), hasKeyboard() ? [plan.cells[cursor]] : []];
  cluster.nodes.forEach((node, index) => {
    context.globalAlpha = !(chosen.search || chosen.entry) || standsOut(node) ? 1 : 0.3;
    drawNode(context, node, ...plan.cells[index], held);
    if (node.name === chosen.node) ringed.push(plan.cells[index]);
  });
  Object.assign(context, { globalAlpha: 1, strokeStyle: "#fdfdfd", lineWidth: 2 });
  for (const [x, y] of ringed) context.strokeRect(x - 1, y - 1, plan.side + 2, plan.side + 2);
  say($("legend"), `filled: in use${chosen.byGang ? " · grey: no gang" : ""} · striped: reserved · red: not ready · amber: cordoned`);
  showTip();
}

const hasKeyboard = () => cluster.nodes.length > 0 && $("map").matches(":focus-visible");
const heldFor = (gang) => (gang.hold === "reservation" ? "reserved for" : "held after a preemption for");
const useOf = (node) => `${amount(node.used)} of ${amount(node.capacity)} ${unit(node.resource)}, ${some(node.pods, "pod")}`;
const shareOf = (node, { used, pods }) => `${some(pods, "pod")}, ${amount(used)} ${unit(node.resource)}`;

function nodeAt({ clientX, clientY }) {
  const { left, top } = $("map").getBoundingClientRect();
  const [across, down] = [clientX - left, clientY - top];
  return plan.cells.findIndex(([x, y]) => x <= across && across < x + plan.pitch && y <= down && down < y + plan.pitch);
}

function showTip() {
  const index = mouse ? nodeAt(mouse) : hasKeyboard() ? cursor : -1;
  const [tip, node] = [$("tip"), cluster.nodes[index]];
  tip.hidden = !node;
  if (!node) return;
  const users = [
    ...node.holds.map(({ gang, pods }) => `${heldFor(gang)} ${gang.name}: ${some(pods, "pod")}`),
    ...node.shares.map((share) => `${share.gang?.name ?? "no gang"}: ${shareOf(node, share)}`),
  ];
  if (users.length > MAX_TIP_LINES) users.splice(MAX_TIP_LINES, Infinity, "and more: open the node");
  const lines = [`${node.name} in ${node.rack}`, useOf(node), ...users, node.health, cluster.stale && "(stale)"];
  tip.setAttribute("aria-live", mouse ? "off" : "polite");
  say(tip, lines.filter(Boolean).join("\n"));
  const { left, top } = $("map").getBoundingClientRect();
  const [x, y] = mouse ? [mouse.clientX, mouse.clientY] : [left + plan.cells[index][0] + plan.side, top + plan.cells[index][1] + plan.side];
  tip.style.left = `${Math.max(Math.min(x + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${y + 14 + tip.offsetHeight > innerHeight ? y - 14 - tip.offsetHeight : y + 14}px`;
}

// The nearest node in the next line of the map, above or below.
function neighbour(direction) {
  const [x, y] = plan.cells[cursor];
  let [best, least] = [cursor, Infinity];
  plan.cells.forEach(([otherX, otherY], index) => {
    const distance = Math.abs(otherY - y) + 4 * Math.abs(otherX - x);
    if ((otherY - y) * direction > 0 && distance < least) [best, least] = [index, distance];
  });
  return best;
}

function onMapKey(event) {
  const last = cluster.nodes.length - 1;
  const moves = {
    ArrowLeft: () => Math.max(cursor - 1, 0), ArrowRight: () => Math.min(cursor + 1, last),
    ArrowUp: () => neighbour(-1), ArrowDown: () => neighbour(1), Home: () => 0, End: () => last,
  };
  if (last < 0 || !(event.key in moves || event.key === "Enter")) return;
  event.preventDefault();
  mouse = null;
  if (event.key === "Enter") location.hash = linkTo("node", cluster.nodes[cursor].name);
  else cursor = moves[event.key]();
  drawMap();
}

function colourBy(gang) {
  chosen.byGang = gang;
  $("by-use").setAttribute("aria-pressed", !gang);
  $("by-gang").setAttribute("aria-pressed", gang);
  drawMap();
}

function point(event) {
  mouse = event;
  showTip();
}

Object.assign($("map"), { onmousemove: point, onmouseleave: () => point(null), onkeydown: onMapKey, onfocus: drawMap, onblur: drawMap });
$("map").onclick = (event) => {
  const node = cluster.nodes[nodeAt(event)];
  if (node) location.hash = linkTo("node", node.name);
};
$("by-use").onclick = () => colourBy(false);
$("by-gang").onclick = () => colourBy(true);
addEventListener("scroll", showTip);
addEventListener("resize", () => {
  layOut();
  drawMap();
});
