// The queue, the running gangs and the nodes, a page of each at a time. The queue pages itself.

const PAGE_ROWS = 100;

function pagedList(id, onTurn) {
  const [range, previous, next, rows] = [element("small", "", "range"), element("button", "Previous"), element("button", "Next"), element("div", "", "rows")];
  $(id).querySelector(".bar").append(range, previous, next);
  $(id).append(rows);
  const list = {
    offset: 0,
    total: 0,
    // A total of null means that it is not known.
    show(page, total) {
      list.total = total ?? 0;
      const whole = page.length === total;
      const span = whole ? count(total) : `${count(list.offset + 1)} to ${count(list.offset + page.length)} of ${count(total)}`;
      say(range, total === null ? "not known" : `${total ? span : "none"}${chosen.search ? " found" : ""}`);
      previous.hidden = next.hidden = whole || !total;
      previous.setAttribute("aria-disabled", !list.offset);
      next.setAttribute("aria-disabled", list.offset + PAGE_ROWS >= total);
      showLinks(rows, page);
    },
    showOf(items, rowOf) {
      while (list.offset && list.offset >= items.length) list.offset -= PAGE_ROWS;
      list.show(items.slice(list.offset, list.offset + PAGE_ROWS).map(rowOf), items.length);
    },
  };
  for (const [button, step] of [[previous, -PAGE_ROWS], [next, PAGE_ROWS]]) {
    button.onclick = () => {
      if (list.offset + step < 0 || list.offset + step >= list.total) return;
      list.offset += step;
      rows.scrollTop = 0;
      onTurn();
    };
  }
  return list;
}

const lists = {
  waiting: pagedList("waiting", () => askQueue()),
  running: pagedList("running", showLists),
  nodes: pagedList("nodes", showLists),
};

function gangRow(gang) {
  const troubles = [gang.short && "short of its minimum", gang.unready && `${some(gang.unready, "pod")} on nodes that are not ready`];
  const facts = [
    `${some(gang.pods, "pod")} on ${some(gang.nodes, "node")}`,
    gang.used && `${amount(gang.used)} ${unit(cluster.state.resource)}`,
    gang.terminating && `${count(gang.terminating)} terminating`,
    gang.waiting && `${count(gang.waiting)} waiting`,
  ];
  const note = [...troubles, ...facts].filter(Boolean).join(" · ");
  return { href: linkTo("entry", gang.entry), name: gang.name, note, title: note, trouble: troubles.some(Boolean) };
}

function nodeRow(node) {
  const note = [node.health, node.rack, useOf(node), node.holds.length && "reserved"].filter(Boolean).join(" · ");
  return { href: linkTo("node", node.name), name: node.name, note, trouble: node.health === "not ready" };
}

function holdRow({ entry, name, hold, heldNodes, expectedStart }) {
  const start = hold === "reservation" && expectedStart ? `should start by ${clock(new Date(expectedStart * 1000))}` : "";
  return { href: linkTo("entry", entry), name: `${heldFor({ hold })} ${name}`, note: [some(heldNodes, "node"), start].filter(Boolean).join(" · ") };
}

function showLists() {
  if (!cluster.state) return;
  const gangs = [...cluster.gangs.values()].filter(({ name }) => isSought(name));
  gangs.sort((one, other) => (one.name < other.name ? -1 : 1));
  lists.running.showOf(gangs.filter(({ pods }) => pods), gangRow);
  lists.nodes.showOf(cluster.nodes.filter(({ name, rack }) => isSought(name) || isSought(rack)), nodeRow);
  showLinks($("holds"), gangs.filter(({ hold }) => hold).slice(0, PAGE_ROWS).map(holdRow));
}

function showQueue(page) {
  if (page === null) return lists.waiting.show([], null);
  lists.waiting.offset = page.offset;
  const rows = page.entries.map(({ entry, place, state, pods, priority, message }) => ({
    href: linkTo("entry", entry),
    name: nameOf(entry),
    note: `no. ${count(place)} · ${some(pods, "pod")} · priority ${priority} · ${state}`,
    title: message,
  }));
  lists.waiting.show(rows, page.total);
}

function search() {
  chosen.search = $("search").value.trim().toLowerCase();
  for (const list of Object.values(lists)) list.offset = 0;
  askQueue();
  showLists();
  showTeams();
  drawMap();
}

$("search").oninput = search;
$("search").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  document.querySelector("aside .rows a")?.focus();
};
for (const button of document.querySelectorAll("[data-skip]")) button.onclick = () => $(button.dataset.skip).focus();
