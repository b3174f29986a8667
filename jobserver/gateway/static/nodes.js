// The pages about nodes.

import { h } from "./dom.js";
import { ago, counted, duration, number, size } from "./format.js";
import {
  action,
  badge,
  bar,
  card,
  command,
  facts,
  heading,
  jobLink,
  nodeLink,
  outOf,
  table,
  tiles,
  when,
} from "./parts.js";
import { ask } from "./server.js";

export const isSlow = (node) => node.speed != null && node.speed < 0.5;
const isAway = (node) => node.state === "offline" || node.state === "silent";
const speed = (node) => (node.speed == null ? "–" : `${+node.speed.toPrecision(2)}×`);

export function nodeNote(node, now) {
  if (isAway(node)) return `seen ${ago(node.last_seen, now)}`;
  const avoided = Object.keys(node.avoided);
  return node.reason || (avoided.length ? `set aside for ${avoided.join(", ")}` : "");
}

export function firstNode() {
  return card(
    "Add the first node",
    null,
    h(
      "ol.steps",
      h("li", "On the server, make an invitation:", command("adminclient invite node --uses 50")),
      h("li", "On each PC that has Idlegrid, paste it:", command("tasknode install INVITATION")),
    ),
    h("p.muted", "It needs no admin rights. The PC appears here, and works while nobody uses it."),
  );
}

function drainButton({ name, state }) {
  const drain = state !== "draining";
  return action(drain ? "Drain" : "Undrain", { ask: "Drain", name, drain });
}

export async function nodesPage({ now }) {
  const nodes = await ask("Nodes");
  if (!nodes.length) return [heading(null, "Nodes"), firstNode()];
  nodes.sort(
    (a, b) => isAway(a) - isAway(b) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
  const columns = [
    [
      "Node",
      (node) => [nodeLink(node.name), h("div.sub", [node.platform, ...node.tags].join(" · "))],
    ],
    ["State", (node) => [badge(node.state), h("div.sub", nodeNote(node, now))]],
    [
      "Slots",
      (node) => [
        bar(node.busy_slots / (node.slots || 1), "running"),
        h("div.sub", `${node.busy_slots} of ${node.slots}`),
      ],
    ],
    ["Speed", (node) => h(isSlow(node) ? "span.bad" : "span", speed(node)), ".number.wide"],
    ["Done", (node) => number(node.done), ".number.wide"],
    [
      "Failures",
      (node) => h(node.failures ? "span.bad" : "span", number(node.failures)),
      ".number.wide",
    ],
    ["Work given", (node) => (node.work_s ? duration(node.work_s) : "–"), ".number.wide"],
    ["", drainButton, ".number.wide"],
  ];
  return [heading(null, "Nodes"), card(counted(nodes.length, "node"), null, table(columns, nodes))];
}

export async function nodePage({ now }, _query, name) {
  const [node] = await ask("Nodes", { name });
  const trail = h("a", { href: "#/nodes" }, "Nodes");
  const avoided = Object.entries(node.avoided).map(([what, why]) => [h("h3", what), h("pre", why)]);
  return [
    heading(
      trail,
      node.name,
      [badge(node.state), h("span.muted", nodeNote(node, now))],
      drainButton(node),
    ),
    tiles(
      [
        "Busy slots",
        outOf(node.busy_slots, node.slots),
        `${counted(node.running, "task")} running`,
      ],
      ["Speed", speed(node), "against the other nodes"],
      ["Tasks done", number(node.done), counted(node.failures, "failure")],
      ["Work given", node.work_s ? duration(node.work_s) : "–", "time spent on tasks"],
    ),
    avoided.length > 0 && card("Set aside for", null, avoided),
    card(
      "Details",
      null,
      facts(
        [
          "Working on",
          node.jobs.length > 0 &&
            h(
              "div.list.id",
              node.jobs.map((id) => jobLink(id, id)),
            ),
        ],
        ["Last seen", when(node.last_seen, now)],
        ["Address", node.address],
        ["Member", node.member],
        ["Tags", node.tags.join(", ")],
        ["Platform", node.platform],
        ["Software", `Idlegrid ${node.version}, Python ${node.python}`],
        ["Memory", size(node.memory_bytes)],
        ["Threads", `${number(node.threads)} for io tasks`],
      ),
    ),
  ];
}
