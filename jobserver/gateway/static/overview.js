// The first page: is it healthy, what is running, and where is the trouble.

import { overTime } from "./charts.js";
import { h } from "./dom.js";
import { counted, duration, lastLine, number, rate, size, sum } from "./format.js";
import { firstJob, jobTable } from "./jobs.js";
import { firstNode, isSlow, nodeNote } from "./nodes.js";
import { badge, card, jobLink, nodeLink, outOf, tabs, tiles } from "./parts.js";
import { ask } from "./server.js";

const JOB_ROWS = 6;
const TROUBLE_ROWS = 6;
const NODE_CELLS = 120;
const RECENT_S = 3600;

function troubles(nodes, live, failed, now) {
  const found = [];
  const add = (state, link, text) => found.push(h("li", badge(state), link, h("span", text)));
  for (const job of failed.filter((job) => job.ended_at > now - RECENT_S)) {
    add("failed", jobLink(job.id, job.package), lastLine(job.error));
  }
  for (const job of live) {
    const link = jobLink(job.id, job.package);
    if (job.failed)
      add("failing", link, `${counted(job.failed, "task")} given up. ${lastLine(job.error)}`);
    else if (job.waiting && job.state !== "paused" && now - job.created_at > 5)
      add("waiting", link, job.waiting);
  }
  for (const node of nodes.filter((node) => node.state !== "offline")) {
    const link = nodeLink(node.name);
    if (node.state === "silent") add("silent", link, nodeNote(node, now));
    else if (Object.keys(node.avoided).length) add("failing", link, nodeNote(node, now));
    else if (isSlow(node))
      add("slow", link, `takes ${rate(1 / node.speed)} times as long as the other nodes`);
  }
  return found.slice(0, TROUBLE_ROWS);
}

function nodeGrid(nodes, now) {
  nodes.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const cell = (node) =>
    h(
      "a.cell",
      {
        href: `#/nodes/${encodeURIComponent(node.name)}`,
        "data-state": node.state,
        title: nodeNote(node, now),
      },
      h("b", node.name),
      h("span", node.state === "working" ? `${node.busy_slots} of ${node.slots} busy` : node.state),
    );
  return h("div.cells", nodes.slice(0, NODE_CELLS).map(cell));
}

const byState = (counts) =>
  Object.entries(counts)
    .filter(([, count]) => count)
    .map(([state, count]) => `${number(count)} ${state}`)
    .join(", ");

export async function overviewPage(seen, query) {
  const { now, counters } = seen;
  const list = (state, limit) => ask("Jobs", { everyone: true, state, limit });
  const [nodes, live, latest, failed] = await Promise.all([
    ask("Nodes"),
    list("live", 20),
    list(null, JOB_ROWS),
    list("failed", 3),
  ]);
  const jobs = [...live, ...latest.filter(({ id }) => !live.some((job) => job.id === id))];
  const found = troubles(nodes, live, failed, now);
  const span = { "10m": 600, "1h": 3600 }[query.get("span")] ?? 120;
  const spans = tabs(
    "#/",
    "span",
    [
      ["2 min", ""],
      ["10 min", "10m"],
      ["1 h", "1h"],
    ],
    query.get("span"),
  );
  const lately = seen.history.slice(-3).map(([, tasksPerS]) => tasksPerS);
  const online = sum(Object.values(seen.nodes)) - (seen.nodes.offline ?? 0);
  const all = (href, text) => h("a", { href }, text);
  return [
    !nodes.length && firstNode(),
    tiles(
      ["Nodes online", number(online), byState(seen.nodes) || "none has joined"],
      [
        "Busy slots",
        outOf(seen.busy_slots, seen.slots),
        `${counted(seen.tasks_waiting, "task")} waiting`,
      ],
      [
        "Tasks a second",
        rate(sum(lately) / (lately.length || 1)),
        `${number(counters.tasks_done ?? 0)} done since the start`,
      ],
      ["Live jobs", number(sum(Object.values(seen.jobs))), byState(seen.jobs) || "nothing to do"],
    ),
    found.length > 0 && card("Needs a look", null, h("ul.troubles", found)),
    nodes.length > 0 &&
      h(
        "div.pair",
        card("Tasks a second", null, overTime(seen, span, "green", 1)),
        card("Busy slots", spans, overTime(seen, span, "blue", 2, 3)),
      ),
    card(
      "Jobs",
      all("#/jobs", "All jobs"),
      jobs.length ? jobTable(jobs.slice(0, JOB_ROWS), now) : firstJob(),
    ),
    nodes.length > 0 && card("Nodes", all("#/nodes", "All nodes"), nodeGrid(nodes, now)),
    h(
      "footer",
      `Idlegrid ${seen.version} · up ${duration(now - seen.started_at)} · ${size(seen.stored_bytes)} stored`,
    ),
  ];
}
