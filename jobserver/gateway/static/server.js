// Asking the server. The token lives in this origin's storage, where no other site can use it.

const TOKEN = "idlegrid.token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function ask(name, fields = {}) {
  let response, body;
  try {
    response = await fetch("dashboard/ask", {
      method: "POST",
      headers: { Authorization: `Bearer ${localStorage.getItem(TOKEN) ?? ""}` },
      body: JSON.stringify({ ask: name, ...fields }),
      signal: AbortSignal.timeout(15000),
    });
    body = await response.json();
  } catch {
    throw new Refusal(503, "The server does not answer.");
  }
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}

export async function logIn(code) {
  localStorage.setItem(TOKEN, await ask("Redeem", { code }));
}

export const logOut = () => localStorage.removeItem(TOKEN);

const HISTORY_S = 3600;
let history = [];

/** The overview. Only new samples of its history travel; the rest are kept here. */
export async function overview() {
  const seen = await ask("GetOverview", { history_after: history.at(-1)?.[0] ?? 0 });
  const latest = history.at(-1)?.[0] ?? 0;
  history = history
    .concat(seen.history.filter(([at]) => at > latest))
    .filter(([at]) => at > seen.now - HISTORY_S && at <= seen.now);
  return { ...seen, history };
}
