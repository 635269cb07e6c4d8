// The node, gang or pod that the address names.

const MIN_EXPLAIN_PAUSE_MS = 2000;

const explained = { standing: "", request: null, askedAt: 0 };
let opener = null; // gets the focus back

const factRows = (facts) => Object.entries(facts).flatMap(([title, text]) => [element("b", title), element(title === "Scores" ? "pre" : "span", text)]);

function showNode() {
  const node = cluster.nodes.find(({ name }) => name === chosen.node);
  const { podsOnNode = [], devicesOnNode = [] } = cluster.state.node === chosen.node ? cluster.state : {};
  const devices = devicesOnNode.map(([driver, taken, all]) => `${driver}: ${amount(taken)} of ${count(all)} allocated`).join("\n");
  const facts = node && { Node: node.name, Rack: node.rack, Health: node.health || "ready", "In use": useOf(node), ...(devices && { Devices: devices }) };
  const rows = node ? factRows(facts) : [element("p", `There is no node named ${chosen.node}.`)];
  if (rows.map((row) => row.textContent).join("") !== $("explanation").textContent) $("explanation").replaceChildren(...rows);
  if (!node) return showLinks($("related"), []);
  const links = new Map();
  const add = (entry, name, note) => links.set(entry, { href: linkTo("entry", entry), name, note: [links.get(entry)?.note, note].filter(Boolean).join(" · ") });
  for (const { gang, pods } of node.holds) add(gang.entry, gang.name, `${heldFor(gang)} ${some(pods, "pod")}`);
  for (const share of node.shares) if (share.gang) add(share.gang.entry, share.gang.name, shareOf(node, share));
  for (const [key, phase] of podsOnNode) add(`pods/${key}`, `pod ${key}`, phase);
  showLinks($("related"), [...links.values()]);
}

function showEntry() {
  const gang = cluster.gangs.get(chosen.entry);
  const has = (parts) => parts.some((part) => part.gang === gang);
  const nodes = gang ? cluster.nodes.filter(({ shares, holds }) => has(shares) || has(holds)) : [];
  showLinks($("related"), nodes.slice(0, 10 * PAGE_ROWS).map(nodeRow));
  // An explanation costs a scheduler a dry run. So it is asked for when something has changed, and bears its time.
  const standing = JSON.stringify([gang?.terminating, gang?.heldNodes, cluster.state.standing]);
  if (standing !== explained.standing && performance.now() - explained.askedAt > MIN_EXPLAIN_PAUSE_MS) {
    explained.standing = standing;
    explainEntry();
  }
}

async function explainEntry() {
  explained.request?.abort();
  const request = (explained.request = new AbortController());
  explained.askedAt = performance.now();
  const signal = AbortSignal.any([request.signal, AbortSignal.timeout(TIMEOUT_MS)]);
  const [headline, sections] = await ask("explain", { entry: chosen.entry }, signal).catch(() => {
    explained.standing = "";
    return ["The API server gave no explanation.", {}];
  });
  if (request.signal.aborted) return;
  const facts = Object.fromEntries(Object.entries(sections).map(([title, lines]) => [title, lines.join("\n")]));
  $("explanation").replaceChildren(element("p", headline), ...factRows(facts), element("small", `As of ${clock(new Date())}`));
}

function showDetails() {
  if (cluster.state && chosen.node) showNode();
  else if (cluster.state && chosen.entry) showEntry();
}

function readAddress() {
  const named = new URLSearchParams(location.hash.slice(1));
  const wasOpen = !$("details").hidden;
  chosen.node = named.get("node") || null;
  chosen.entry = (!chosen.node && named.get("entry")) || null;
  explained.request?.abort();
  Object.assign(explained, { standing: "", askedAt: -Infinity });
  $("details").hidden = !(chosen.node || chosen.entry);
  $("refresh").hidden = !chosen.entry;
  say($("details-title"), chosen.node ? "Node" : chosen.entry?.startsWith("pods/") ? "Pod" : "Gang");
  $("explanation").replaceChildren(element("p", "Asking…"));
  if (!$("details").contains(document.activeElement) && !$("details").hidden) opener = document.activeElement;
  if (!$("details").hidden) $("details").focus();
  else if (wasOpen) opener?.focus();
  showDetails();
  showLists();
  drawMap();
}

function closeDetails() {
  history.pushState(null, "", location.pathname + location.search);
  readAddress();
}

$("refresh").onclick = explainEntry;
$("close").onclick = closeDetails;
addEventListener("keydown", (event) => {
  if (event.target === $("search") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && !$("details").hidden) closeDetails();
  if (event.key === "/") {
    event.preventDefault();
    $("search").select();
  }
});
