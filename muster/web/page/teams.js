// Each team's use against its quota, and how its work has fared. A team is a ClusterQueue or a Volcano Queue.

const TEAM_TREND_WIDTH = 110;
const UNKNOWN = "?";

let teams = [];
let teamTrends = new Map();
let teamsAreOld = false;

// Null means that the API server gave no answer.
function readTeams(fresh) {
  teamsAreOld = fresh === null;
  teams = fresh ?? teams;
  teamTrends = new Map(teams.map(({ name }) => [name, teamTrends.get(name) ?? []]));
  for (const { name, used, quota } of teams) extend(teamTrends.get(name), ...(fresh ? [used, quota] : [null]));
  showTeams();
}

// Each cell has a figure and a note under it.
function teamCells(team, usedByAll) {
  const { counts } = team;
  const borrows = team.borrowed ? [`borrows ${amount(team.borrowed)}`] : [];
  return [
    [team.name, team.inactive ? `inactive: ${team.inactive}` : team.cohort],
    [`${amount(team.used)} of ${amount(team.quota)} ${team.unit}`, [...borrows, ...team.others].join(" · ")],
    null,
    [usedByAll ? `${Math.round((100 * team.used) / usedByAll)}%` : "-", team.weightedShare === 0 ? "" : `weighted ${team.weightedShare ?? "∞"}`],
    [count(team.running), ""],
    [counts ? count(counts.waiting) : UNKNOWN, ""],
    [counts ? (counts.admitted ? duration(counts.waited / counts.admitted) : "-") : UNKNOWN, ""],
    [counts ? count(counts.evicted) : UNKNOWN, ""],
  ];
}

function showTeams() {
  $("teams").hidden = !teams.length;
  const found = teams.filter(({ name, cohort }) => isSought(name) || isSought(cohort));
  const usedByAll = new Map();
  for (const team of teams) usedByAll.set(team.unit, (usedByAll.get(team.unit) ?? 0) + team.used);
  const cut = found.length > PAGE_ROWS && `the first ${PAGE_ROWS} of ${count(found.length)}: search for others`;
  say($("teams-note"), [teamsAreOld && "stale", cut, "line: use · dashes: quota"].filter(Boolean).join(" · "));
  const create = (team) => {
    const row = element("tr");
    for (const cell of teamCells(team, 0)) row.insertCell().append(...(cell ? [element("span"), element("small")] : [element("canvas")]));
    return row;
  };
  keepChildren($("teams").querySelector("tbody"), found.slice(0, PAGE_ROWS), ({ name }) => name, create, (row, team) => {
    teamCells(team, usedByAll.get(team.unit)).forEach((cell, index) => cell?.forEach((text, part) => say(row.cells[index].children[part], text)));
    row.cells[0].className = team.inactive ? "trouble" : "";
    drawTrend(row.querySelector("canvas"), teamTrends.get(team.name), 0, TEAM_TREND_WIDTH);
  });
}
