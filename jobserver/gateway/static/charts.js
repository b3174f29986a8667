// The two drawings: a quantity over time, and a job's attempts per node.

import { h } from "./dom.js";
import { counted, duration, lastLine, number, rate, sum } from "./format.js";
import { nodeLink, taskUrl } from "./parts.js";

const POINTS = 120;

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= value);
}

/** Means over stretches fixed to the clock, so that the curve slides and does not shimmer. */
function thinned(samples, column, span) {
  const stretches = new Map();
  for (const sample of samples) {
    const key = Math.floor((sample[0] * POINTS) / span);
    stretches.set(key, [...(stretches.get(key) ?? []), sample]);
  }
  return [...stretches.values()].map((group) => [
    group.at(-1)[0],
    sum(group.map((sample) => sample[column])) / group.length,
  ]);
}

/** Draws one column of the history, with another as a dashed ceiling. */
export function overTime({ history, now }, span, tone, column, ceilingColumn) {
  const samples = history.filter(([at]) => at >= now - span);
  const values = thinned(samples, column, span);
  const ceiling = ceilingColumn ? thinned(samples, ceilingColumn, span) : [];
  const top = roundUp(Math.max(1, ...[...values, ...ceiling].map(([, value]) => value)));
  const end = samples.at(-1)?.[0] ?? now;
  const x = (at) => (100 - ((end - at) / span) * 100).toFixed(2);
  const y = (value) => (100 - (value / top) * 100).toFixed(2);
  const path = (points) => `M${points.map(([at, value]) => `${x(at)} ${y(value)}`).join("L")}`;
  return h(
    `div.chart.${tone}`,
    h("div.y-axis", h("span", rate(top)), h("span", rate(top / 2)), h("span", "0")),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      [0, 50, 100].map((level) => h("line", { x1: 0, x2: 100, y1: level, y2: level })),
      values.length > 0 && [
        h("path.area", { d: `${path(values)}V100H${x(values[0][0])}Z` }),
        ceiling.length > 0 && h("path.ceiling", { d: path(ceiling) }),
        h("path.curve", { d: path(values) }),
      ],
    ),
    h(
      "div.x-axis",
      [`${duration(span)} ago`, duration(span / 2), "now"].map((t) => h("span", t)),
    ),
  );
}

/** Puts each attempt in the first lane that is free. A short overlap is only the hand-over. */
function inLanes(attempts, endOf, overlap) {
  const freeAt = [];
  const placed = attempts.map((attempt) => {
    const free = freeAt.findIndex((at) => at <= attempt.began_at + overlap);
    const lane = free < 0 ? freeAt.length : free;
    freeAt[lane] = endOf(attempt);
    return [attempt, lane];
  });
  return [placed, freeAt.length];
}

function kindOf({ outcome, copy, number: tries }) {
  if (outcome !== "done" && outcome !== "running") return outcome;
  return copy ? "copy" : tries > 1 ? "retry" : outcome;
}

function describe(attempt, seconds) {
  const { start, stop } = attempt;
  return [
    stop - start > 1 ? `Tasks ${number(start)} to ${number(stop - 1)}` : `Task ${number(start)}`,
    `${attempt.outcome}, ${duration(seconds)}`,
    attempt.copy && "a copy of an overdue task",
    attempt.number > 1 && `attempt ${attempt.number}`,
    attempt.error && lastLine(attempt.error),
  ]
    .filter(Boolean)
    .join("\n");
}

export function timeline(job, attempts, now) {
  const endOf = (attempt) => attempt.ended_at ?? job.ended_at ?? now;
  const from = Math.min(...attempts.map((attempt) => attempt.began_at));
  const span = Math.max(...attempts.map(endOf), from + 0.001) - from;
  const percent = (seconds) => (seconds / span) * 100;

  const row = (node) => {
    const own = attempts.filter((attempt) => attempt.node === node);
    own.sort((a, b) => a.began_at - b.began_at);
    const [placed, lanes] = inLanes(own, endOf, span / 500);
    const pitch = Math.min(16, 160 / lanes);
    const block = ([attempt, lane]) => {
      const seconds = endOf(attempt) - attempt.began_at;
      const shape = {
        x: `${percent(attempt.began_at - from).toFixed(2)}%`,
        width: `${Math.max(percent(seconds), 0.4).toFixed(2)}%`,
        y: lane * pitch,
        height: pitch * 0.88,
        rx: 2,
        "data-state": kindOf(attempt),
        "data-href": taskUrl(job.id, attempt.start),
      };
      return h("rect", shape, h("title", describe(attempt, seconds)));
    };
    // What is rare is drawn last, so that a thin failure is not painted over.
    placed.sort(([a], [b]) => (kindOf(a) !== "done") - (kindOf(b) !== "done"));
    const height = Math.ceil(lanes * pitch);
    return h("div.lane", h("div.name", nodeLink(node)), h("svg", { height }, placed.map(block)));
  };

  const nodes = [...new Set(attempts.map((attempt) => attempt.node))].sort();
  const tick = (part) => h("span", duration(from - job.created_at + span * part));
  const kinds = ["done", "running", "retry", "copy", "failed", "lost", "stopped"];
  const present = new Set(attempts.map(kindOf));
  return h(
    "div.timeline",
    nodes.map(row),
    h("div.x-axis", [0, 0.25, 0.5, 0.75, 1].map(tick)),
    h(
      "div.legend",
      kinds
        .filter((kind) => present.has(kind))
        .map((kind) => h("span", { "data-state": kind }, kind)),
      h(
        "em",
        attempts.length >= 1000 ? "The latest 1,000 attempts" : counted(attempts.length, "attempt"),
      ),
    ),
  );
}
