// The pieces that pages are made of.

import { h } from "./dom.js";
import { ago, number } from "./format.js";

export const badge = (state) => h("span.badge", { "data-state": state }, state);
export const empty = (...text) => h("p.empty", text);
export const jobLink = (id, text) => h("a", { href: `#/jobs/${encodeURIComponent(id)}` }, text);
export const nodeLink = (name) =>
  name && h("a", { href: `#/nodes/${encodeURIComponent(name)}` }, name);
export const taskUrl = (job, index) => `#/jobs/${encodeURIComponent(job)}/tasks/${index}`;
export const when = (at, now) =>
  h("span.nowrap", { title: new Date(at * 1000).toLocaleString() }, ago(at, now));

export function card(title, aside, ...body) {
  return h("section.card", h("div.card-head", h("h2", title), aside), body);
}

export function heading(trail, title, marks, actions) {
  return h(
    "div.heading",
    h("div", trail && h("div.trail", trail), h("div.title", h("h1", title), marks)),
    h("div.actions", actions),
  );
}

/** `options` are [label, value] pairs; the value goes into the address as `?key=value`. */
export function tabs(base, key, options, current) {
  const tab = ([label, value]) => {
    const href = value ? `${base}${base.includes("?") ? "&" : "?"}${key}=${value}` : base;
    return h("a", { href, "aria-current": value === (current ?? "") && "true" }, label);
  };
  return h("div.tabs", options.map(tab));
}

/** A button that sends `ask`, after the question `confirm` if there is one. */
export function action(label, ask, confirm) {
  const attributes = { "data-ask": JSON.stringify(ask), "data-confirm": confirm };
  return h(confirm ? "button.risky" : "button", attributes, label);
}

export function command(text) {
  return h(
    "div.command",
    h("code", text),
    navigator.clipboard && h("button", { "data-copy": text }, "Copy"),
  );
}

export function bar(fraction, state) {
  return h("progress", { value: Math.min(Math.max(fraction, 0), 1), "data-state": state });
}

/** `columns` are [header, cell(row), classes]; a `.wide` column is left out on a phone. */
export function table(columns, rows) {
  const head = columns.map(([header, , classes = ""]) => h(`th${classes}`, header));
  const line = (row) =>
    h(
      "tr",
      columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row))),
    );
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

export const outOf = (part, whole) => [number(part), h("small", ` of ${number(whole)}`)];

export function tiles(...entries) {
  const tile = ([label, value, note]) =>
    h("div.tile", h("div.label", label), h("div.value", value), h("div.note", note));
  return h("div.tiles", entries.map(tile));
}

export function facts(...pairs) {
  return h(
    "dl",
    pairs.filter(([, value]) => value).map(([key, value]) => [h("dt", key), h("dd", value)]),
  );
}
