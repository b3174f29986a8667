// The pages about jobs and their tasks.

import { timeline } from "./charts.js";
import { h } from "./dom.js";
import { ago, counted, duration, lastLine, number } from "./format.js";
import {
  action,
  badge,
  bar,
  card,
  command,
  empty,
  heading,
  jobLink,
  nodeLink,
  outOf,
  table,
  tabs,
  taskUrl,
  tiles,
  when,
} from "./parts.js";
import { ask } from "./server.js";

const PAGE_ROWS = 50;
const hasEnded = (job) => ["done", "failed", "cancelled"].includes(job.state);
const incomplete = (job) => job.state === "done" && !job.complete;
const jobBadge = (job) => badge(incomplete(job) ? "incomplete" : job.state);
const elapsed = (job, now) => duration((job.ended_at ?? now) - job.created_at);
const timeLeft = (job) =>
  job.left_s == null || job.state !== "running"
    ? "–"
    : duration(Math.max(Math.round(job.left_s), 1));

function tasksDone(job) {
  if (!hasEnded(job) && job.stage && job.stage !== "map") return `in ${job.stage}`;
  return `${number(job.done)} of ${number(job.total)}`;
}

export function jobTable(jobs, now) {
  const left = (job) => (timeLeft(job) === "–" ? "–" : `${timeLeft(job)} left`);
  return table(
    [
      ["Job", (job) => [jobLink(job.id, job.package), h("div.sub.id", job.id.slice(0, 12))]],
      ["Owner", (job) => job.owner, ".wide"],
      ["State", jobBadge],
      [
        "Tasks",
        (job) => [
          bar(job.progress, job.state),
          h(
            "div.sub",
            tasksDone(job),
            job.failed > 0 && h("span.bad", ` · ${number(job.failed)} failed`),
          ),
        ],
        ".grow",
      ],
      ["Time", (job) => (hasEnded(job) ? `took ${elapsed(job, now)}` : left(job)), ".number.wide"],
      ["Submitted", (job) => when(job.created_at, now), ".number.wide"],
    ],
    jobs,
  );
}

export const firstJob = () => [
  empty("No jobs yet. To make a package and run it:"),
  command("jobowner new primes"),
  command("jobowner submit primes"),
];

export async function jobsPage({ now }, query) {
  const [state, name, before] = ["state", "package", "before"].map((key) => query.get(key));
  const jobs = await ask("Jobs", {
    everyone: true,
    state,
    package: name,
    before,
    limit: PAGE_ROWS,
  });
  const base = name ? `#/jobs?package=${encodeURIComponent(name)}` : "#/jobs";
  const states = [
    ["All", ""],
    ["Live", "live"],
    ["Failed", "failed"],
    ["Done", "done"],
    ["Cancelled", "cancelled"],
  ];
  const older = new URLSearchParams({ ...Object.fromEntries(query), before: jobs.at(-1)?.id });
  const retryAll =
    state === "failed" &&
    jobs.length > 0 &&
    action(
      "Retry all",
      { ask: "RetryFailed", package: name },
      `Retry the failed jobs of ${name ?? "every package"}, up to 1,000 of them?`,
    );
  return [
    heading(null, name ? `Jobs of ${name}` : "Jobs", null, retryAll),
    card(
      "Newest first",
      tabs(base, "state", states, state),
      jobs.length ? jobTable(jobs, now) : query.size ? empty("No such jobs.") : firstJob(),
      jobs.length === PAGE_ROWS && h("a.more", { href: `#/jobs?${older}` }, "Older jobs"),
    ),
  ];
}

function jobActions(job) {
  const control = (what) => ({ ask: "Control", job: job.id, action: what });
  if (hasEnded(job)) return !job.complete && action("Retry", { ask: "Retry", job: job.id });
  return [
    job.state === "paused"
      ? action("Resume", control("resume"))
      : action("Pause", control("pause")),
    action("Cancel", control("cancel"), `Cancel this job of ${job.package}? Its outputs are kept.`),
  ];
}

function taskCard(job, tasks, state, start) {
  const base = `#/jobs/${encodeURIComponent(job.id)}`;
  const states = ["All", "Running", "Failed", "Waiting", "Done"].map((label) => [
    label,
    label.toLowerCase(),
  ]);
  const columns = [
    [
      "Task",
      (task) => h("a.nowrap", { href: taskUrl(job.id, task.index) }, `Task ${number(task.index)}`),
    ],
    ["State", (task) => badge(task.state)],
    ["Node", (task) => nodeLink(task.node), ".wide"],
    ["Failures", (task) => task.failures || "", ".number.wide"],
    ["Last error", (task) => task.error, ".grow.error"],
  ];
  const from = (index, label) =>
    h("a.more", { href: `${base}?tasks=${state}&start=${index}` }, label);
  return card(
    "Tasks",
    tabs(base, "tasks", states, state),
    tasks.length ? table(columns, tasks) : empty("No such tasks."),
    start > 0 && from(0, "First tasks"),
    tasks.length === PAGE_ROWS && from(tasks.at(-1).index + 1, "Further tasks"),
  );
}

export async function jobPage({ now }, query, id) {
  const job = await ask("Watch", { job: id });
  // Unless asked otherwise, show the tasks that someone would look for.
  const state = query.get("tasks") ?? (job.failed ? "failed" : job.running ? "running" : "all");
  const start = Number(query.get("start"));
  const [attempts, tasks, why] = await Promise.all([
    ask("Timeline", { job: job.id }),
    ask("Tasks", { job: job.id, state: state === "all" ? null : state, start, limit: PAGE_ROWS }),
    !hasEnded(job) && (job.waiting || !job.running) ? ask("Why", { job: job.id }) : [],
  ]);
  const stage = !hasEnded(job) && job.stage && job.stage !== "map" && `in ${job.stage}, `;
  const submitted = `from ${job.owner}, ${ago(job.created_at, now)}`;
  return [
    heading(
      [h("a", { href: "#/jobs" }, "Jobs"), h("span.id", job.id)],
      job.package,
      [jobBadge(job), h("span.muted", stage, submitted)],
      jobActions(job),
    ),
    why.length > 0 &&
      h(
        "section.notice",
        h("h2", "Why it is waiting"),
        why.map((line) => h("p", line)),
      ),
    tiles(
      ["Tasks done", job.total ? outOf(job.done, job.total) : "–", bar(job.progress, job.state)],
      ["Running", number(job.running), `${number(job.copies)} copied so far`],
      ["Failed", h(job.failed ? "span.bad" : "span", number(job.failed)), "tasks given up"],
      hasEnded(job)
        ? ["Took", elapsed(job, now), `ended ${ago(job.ended_at, now)}`]
        : ["Time left", timeLeft(job), `${elapsed(job, now)} so far`],
    ),
    job.error &&
      card(
        job.state === "failed" ? "Why it failed" : "First error",
        null,
        h("pre.failure", job.error),
      ),
    card(
      "Timeline",
      null,
      attempts.length ? timeline(job, attempts, now) : empty("No attempts yet."),
    ),
    taskCard(job, tasks, state, start),
  ];
}

export async function taskPage({ now }, _query, id, indexText) {
  const index = Number(indexText);
  const [job, task] = await Promise.all([
    ask("Watch", { job: id }),
    ask("GetTask", { job: id, index }),
  ]);
  const control = (what) => ({ ask: "ControlTask", job: job.id, index, action: what });
  const took = ({ began_at, ended_at, start, stop }) =>
    duration((ended_at ?? now) - began_at) +
    (stop - start > 1 ? ` for ${counted(stop - start, "task")}` : "");
  const columns = [
    ["Attempt", (attempt) => `${attempt.number}${attempt.copy ? " (copy)" : ""}`],
    ["Node", (attempt) => nodeLink(attempt.node)],
    ["Outcome", (attempt) => badge(attempt.outcome)],
    ["Error", (attempt) => lastLine(attempt.error), ".grow.error.wide"],
    ["Began", (attempt) => when(attempt.began_at, now), ".number.wide"],
    ["Took", took, ".number"],
  ];
  const errors = [...new Set(task.attempts.map((attempt) => attempt.error).filter(Boolean))];
  const logEntry = (entry) => [
    h("h3", `${entry.node}, `, when(entry.at, now)),
    h("pre", entry.text),
  ];
  return [
    heading(
      [h("a", { href: "#/jobs" }, "Jobs"), jobLink(job.id, job.package)],
      `Task ${number(index)}`,
      badge(task.state),
      [
        task.state !== "waiting" && action("Run again", control("rerun")),
        task.state !== "done" &&
          action("Skip", control("skip"), "Let the job end without this task?"),
      ],
    ),
    errors.length > 0 &&
      card(
        "Traceback",
        null,
        errors.map((error) => h("pre.failure", error)),
        h("p.muted", "To run it on your own PC, under a debugger:"),
        command(`jobowner debug ${job.id} ${index}`),
      ),
    h(
      "div.pair",
      card("Input", null, h("pre", task.input)),
      card("Output", null, task.state === "done" ? h("pre", task.output) : empty("No output.")),
    ),
    card(
      "Attempts",
      null,
      task.attempts.length ? table(columns, task.attempts) : empty("None yet."),
    ),
    card("Log", null, task.log.length ? task.log.map(logEntry) : empty("It printed nothing.")),
  ];
}
