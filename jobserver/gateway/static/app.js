// Logging in, choosing the page, keeping it fresh and carrying out clicks.

import { h, update } from "./dom.js";
import { jobPage, jobsPage, taskPage } from "./jobs.js";
import { nodePage, nodesPage } from "./nodes.js";
import { overviewPage } from "./overview.js";
import { packagesPage } from "./packages.js";
import { card, command } from "./parts.js";
import { Refusal, ask, logIn, logOut, overview } from "./server.js";

const REFRESH_MS = 2000;
const SLOWEST_REFRESH_MS = 10000;
const SECTIONS = [
  ["Overview", ""],
  ["Jobs", "jobs"],
  ["Nodes", "nodes"],
  ["Packages", "packages"],
];
const PAGES = [
  [/^\/?$/, overviewPage],
  [/^\/jobs$/, jobsPage],
  [/^\/jobs\/([^/]+)$/, jobPage],
  [/^\/jobs\/([^/]+)\/tasks\/(\d+)$/, taskPage],
  [/^\/nodes$/, nodesPage],
  [/^\/nodes\/([^/]+)$/, nodePage],
  [/^\/packages$/, packagesPage],
];
const [nav, status, page, toast] = ["nav", "status", "page", "toast"].map((id) =>
  document.getElementById(id),
);

let timer, toastTimer, shownPath;
let turn = 0; // an answer that comes after a newer refresh has begun is dropped

function say(text) {
  update(toast, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => update(toast), 6000);
}

function showFrame(path, health, state) {
  const current = (part) => part === (path.split("/")[1] ?? "") && "page";
  update(
    nav,
    SECTIONS.map(([label, part]) =>
      h("a", { href: `#/${part}`, "aria-current": current(part) }, label),
    ),
  );
  update(
    status,
    h("span.badge", { "data-state": state }, health),
    h("button.quiet", { "data-logout": "" }, "Log out"),
  );
}

function showLogin() {
  update(nav);
  update(status);
  update(
    page,
    h(
      "div.login",
      card(
        "Log in",
        null,
        h("p", "Run this where you are logged in as an admin, and open the link that it prints."),
        command("adminclient dashboard"),
        h("p.muted", "A link works once. The login lasts 12 hours."),
      ),
    ),
  );
}

async function content(seen, path, query) {
  for (const [pattern, render] of PAGES) {
    const match = pattern.exec(path);
    if (match)
      return render(seen, new URLSearchParams(query), ...match.slice(1).map(decodeURIComponent));
  }
  throw new Refusal(404, "There is no such page.");
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  const began = performance.now();
  const [path, query] = location.hash.slice(1).split("?");
  let seen, body, error;
  try {
    seen = await overview();
    body = await content(seen, path, query);
  } catch (caught) {
    error = caught;
  }
  if (mine !== turn) return;
  if (error?.status === 401 || (!seen && error.status === 403)) return showLogin();

  const unreachable = !seen || error?.status === 503;
  page.classList.toggle("stale", unreachable);
  if (unreachable) {
    showFrame(path, "No answer from the server", "failed");
  } else {
    showFrame(path, seen.problem ? "Has a problem" : "Healthy", seen.problem ? "failed" : "done");
    const problem =
      seen.problem &&
      h("section.notice.bad", h("h2", "The server has a problem"), h("p", seen.problem));
    update(page, problem, error ? h("section.notice", h("p", error.message)) : body);
    if (path !== shownPath) scrollTo(0, 0);
    shownPath = path;
  }
  // A server that is slow to answer is asked less often, and a hidden tab asks nothing.
  const pause = Math.min(
    Math.max(REFRESH_MS, 20 * (performance.now() - began)),
    SLOWEST_REFRESH_MS,
  );
  timer = setTimeout(() => document.hidden || refresh(), pause);
}

async function navigate() {
  if (location.hash.startsWith("#login=")) {
    const code = location.hash.slice("#login=".length);
    history.replaceState(null, "", "#/");
    await logIn(code).catch((error) => say(error.message));
  }
  await refresh();
}

async function click({ target }) {
  const data = target.closest("button, rect")?.dataset ?? {};
  if (data.href) location.hash = data.href;
  if (data.copy) navigator.clipboard.writeText(data.copy).then(() => say("Copied."));
  if ("logout" in data) {
    logOut();
    await refresh();
  }
  if (data.ask && (!data.confirm || confirm(data.confirm))) {
    const { ask: name, ...fields } = JSON.parse(data.ask);
    await ask(name, fields).catch((error) => say(error.message));
    await refresh();
  }
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.addEventListener("click", click);
navigate();
