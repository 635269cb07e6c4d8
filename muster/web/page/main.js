// The polls, the figures at the top, and whether the picture can be believed.

const POLL_MS = 1000;
const PULSE_MS = 250;
const PULSE_LATE_MS = 600;
const QUEUES = ["active", "leased", "backoff", "unschedulable", "gated"];

const trends = { use: [], rate: [], depth: [] };
// Why the last pulse failed, why the picture is old, and when it was taken.
const link = { silent: "", old: "", takenAt: null };
let health = null; // the latest answer about the components

// The layout changes seldom, and is sent only then. A gang's totals are added up from its nodes.
function readState(state) {
  cluster.state = state;
  cluster.racks = state.racks ?? cluster.racks;
  const totals = { pods: 0, nodes: 0, used: 0, unready: 0, heldNodes: 0 };
  const gangs = state.gangs.map((gang) => ({ ...gang, ...totals, name: nameOf(gang.entry) }));
  cluster.gangs = new Map(gangs.map((gang) => [gang.entry, gang]));
  cluster.nodes = [];
  for (const rack of cluster.racks) {
    for (const [name, resource, capacity, nodeHealth] of rack.nodes) {
      const shares = state.nodes[cluster.nodes.length].map(([index, used, pods]) => ({ gang: gangs[index], used, pods }));
      const node = { name, rack: rack.name, resource, capacity, health: nodeHealth, shares, holds: [], used: 0, pods: 0 };
      for (const { gang, used, pods } of shares) {
        node.used += used;
        node.pods += pods;
        if (!gang) continue;
        gang.nodes += 1;
        gang.pods += pods;
        gang.used += resource === state.resource ? used : 0;
        gang.unready += nodeHealth === "not ready" ? pods : 0;
      }
      cluster.nodes.push(node);
    }
  }
  for (const [node, index, pods] of state.holds) {
    cluster.nodes[node].holds.push({ gang: gangs[index], pods });
    gangs[index].heldNodes += 1;
  }
}

function showFigure(name, value, text, top = 0) {
  say($(name), value === null ? "-" : text(value));
  extend(trends[name], value);
  drawTrend($(`${name}-line`), trends[name], top);
}

function showState(state) {
  readState(state);
  colourGangs();
  Object.assign(link, { old: "", takenAt: new Date() });
  showLink();
  if (state.racks) layOut();
  const measured = cluster.nodes.filter(({ resource }) => resource === state.resource);
  const [used, capacity] = ["used", "capacity"].map((part) => measured.reduce((sum, node) => sum + node[part], 0));
  const unready = cluster.nodes.filter((node) => node.health === "not ready").length;
  say($("node-label"), unready ? `Nodes, of which ${count(unready)} not ready` : "Nodes");
  say($("node-count"), count(cluster.nodes.length));
  say($("use-label"), `${amount(used)} of ${count(capacity)} ${unit(state.resource)} in use`);
  say($("pods"), count(state.pods));
  showFigure("use", capacity ? used / capacity : null, (share) => `${Math.round(share * 100)}%`, 1);
  $("faults").replaceChildren(
    ...state.faults.map(({ kind, target, since }) => element("li", `Fault: ${kind} ${target}, for ${duration(state.time - since)}`)),
  );
  showLists();
  showDetails();
  drawMap();
}

function showHealth(fresh) {
  const [before, queue] = [health, fresh?.queue];
  health = fresh;
  // A queue that has restarted counts from zero again.
  const counted = fresh?.boundTotal != null && before?.boundTotal != null && fresh.boundTotal >= before.boundTotal;
  showFigure("rate", counted ? (fresh.boundTotal - before.boundTotal) / (fresh.time - before.time) : null, count);
  showFigure("depth", queue ? QUEUES.reduce((sum, name) => sum + queue[name], 0) : null, count);
  const hasQueue = cluster.state?.components.includes("queue") ?? true;
  const silent = hasQueue ? "Nothing is known of the queue now." : "This cluster runs no scheduler of its own.";
  say($("queues"), queue ? QUEUES.map((name) => `${count(queue[name])}\u00a0${name}`).join(" · ") : silent);
  showComponents();
}

// The API server asks the others for the page. So while it is silent, nothing is known of them.
function showComponents() {
  const stateOf = (name) => (name === "apiserver" ? (link.silent ? "down" : "ready") : (health?.components[name] ?? "unknown"));
  keepChildren($("components"), cluster.state?.components ?? ["apiserver"], (name) => name, () => element("li"), (chip, name) => {
    chip.className = stateOf(name);
    say(chip, { ready: name, down: `${name}: no answer` }[chip.className] ?? `${name}: ${chip.className}`);
  });
}

function showLink() {
  const cause = link.silent || link.old;
  if (!cause && !link.takenAt) return;
  cluster.stale = Boolean(cause);
  document.body.classList.toggle("stale", cluster.stale);
  say($("link"), cause ? "stale" : "live");
  $("link").className = cause ? "lost" : "";
  $("stale").hidden = !cause;
  say($("stale-cause"), cause);
  const age = link.takenAt && `This picture is from ${clock(link.takenAt)}, ${duration((Date.now() - link.takenAt) / 1000)} ago.`;
  say($("stale-age"), age ?? "");
  showComponents();
  showTip();
}

function losePicture(cause) {
  if (!link.old) for (const trend of [trends.use, ...teamTrends.values()]) extend(trend, null);
  link.old = cause;
  showLink();
}

function loseServer(error) {
  const silence = error.name === "TimeoutError" ? "does not answer" : "is down";
  if (error.status === 401) return losePicture("This address is no longer valid: `muster status` prints the present one.");
  if (error.status) return losePicture(`The API server answers ${error.status} ${error.message}.`);
  link.silent = `The API server ${silence}.`;
  if (health) showHealth(null);
  losePicture(link.silent);
}

function regainServer() {
  if (!link.silent) return;
  link.silent = "";
  losePicture("The API server is back.");
  askAll();
}

const paced = () => POLL_MS * Math.max(1, cluster.nodes.length / 5000);
const askState = follow("state", {
  query: () => ({ layout: cluster.state?.layout ?? "", node: chosen.node ?? "", entry: chosen.entry ?? "" }),
  show: showState, fail: loseServer, pauseMs: paced,
});
const askHealth = follow("components", { show: showHealth, fail: () => showHealth(null), pauseMs: () => POLL_MS });
const askQueue = follow("queue", {
  query: () => ({ search: chosen.search, offset: lists.waiting.offset }),
  show: showQueue, fail: () => showQueue(null), pauseMs: paced,
});
const askTeams = follow("teams", {
  show: readTeams, fail: () => readTeams(null), pauseMs: () => POLL_MS * Math.max(1, teams.length / 100),
});
const askAll = () => [askState, askHealth, askQueue, askTeams].forEach((again) => again());
follow("pulse", { show: regainServer, fail: loseServer, pauseMs: () => PULSE_MS, lateMs: PULSE_LATE_MS });

addEventListener("hashchange", () => {
  readAddress();
  askState();
});
document.addEventListener("visibilitychange", () => (document.hidden ? losePicture("The page was out of view.") : askAll()));
readAddress();
