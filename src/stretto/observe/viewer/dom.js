// Building the page. Strings only ever become text nodes, so nothing that a run holds can become markup.

const ICONS = {
  logo: "M2 3.5h7M4.5 8h7M7 12.5h7",
  completed: "M3.5 8.5l3 3 6-7",
  failed: "M4.5 4.5l7 7m0-7l-7 7",
  paused: "M6 4v8m4-8v8",
  running: "M8 2.5a5.5 5.5 0 1 1-5.5 5.5",
  cancelled: "M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM4.2 4.2l7.6 7.6",
  interrupted: "M9 2L4 9h4l-1 5 5-7H8z",
  skipped: "M4 8h8",
  verified: "M8 1.8l5 1.9v4c0 3-2 5.3-5 6.5-3-1.2-5-3.5-5-6.5v-4zM5.8 8l1.6 1.6 2.8-3.2",
  warning: "M8 2.2l6.3 11H1.7zM8 6.5v3m0 1.8v.1",
  chevron: "M6 4l4 4-4 4",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3.1 3.1 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.1 3.1 0 0 1 3.5 8l1-1",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a4.6 4.6 0 0 0 7 7z",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm3.3 7.8l3.2 3.2",
};

/** An element, from "tag.class.class", optional attributes, and children. Empty children are dropped. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value != null && (value !== false || name.startsWith("aria-"))) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Like `fill`, but the focus stays with the child that has the same `data-key`. */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export function icon(name) {
  return svg(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));
}

export function statusMark(status) {
  return h(`span.mark.is-${status}`, { role: "img", "aria-label": status, title: status }, icon(status));
}

export function statusPills({ status, verified }) {
  const check = verified ? ["completed", "verified", "Verified"] : ["failed", "warning", "Check failed"];
  return h(
    "span.pills",
    h(`span.pill.is-${status}`, icon(status), status[0].toUpperCase() + status.slice(1)),
    verified != null && h(`span.pill.quiet.is-${check[0]}`, icon(check[1]), check[2]),
  );
}

export function figures(pairs) {
  const figure = ([name, value, hint]) => h("div", { title: hint }, h("dt", name), h("dd", value));
  return h("dl.figures", pairs.filter(Boolean).map(figure));
}

export function notice(status, ...children) {
  return h(`.notice.is-${status}`, icon(status === "paused" ? "paused" : "warning"), h("div", children));
}

export function errorNotice(error) {
  return notice("failed", h("strong", error.message), error.fix && h("p", error.fix));
}

export function nothing(title, ...explanation) {
  return h(".nothing", icon("logo"), h("h2", title), h("p", explanation));
}

export function searchBox(label, oninput) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label });
  input.addEventListener("input", () => oninput(input.value.toLowerCase().split(/\s+/).filter(Boolean)));
  return h("label.search", icon("search"), input, h("kbd", { "aria-hidden": true }, "/"));
}

/** A value from the server, with its start shown and the rest a click away. */
export function valueBlock({ text, json }, limit = 1500) {
  const block = h(json ? ".value.code" : ".value");
  const all = () => fill(block, revealed(text));
  if (text.length <= limit * 1.2) return all();
  const more = h("button.more", { onclick: all }, `Show all ${text.length.toLocaleString("en")} characters`);
  return fill(block, revealed(text.slice(0, limit)), "…", more);
}

/** Characters that hide or reorder text are spelled out, so that a person sees all that they approve. */
function revealed(text) {
  const hidden = /[\0-\x08\x0b\x0c\x0e-\x1f\u200b\u202a-\u202e\u2060-\u2069\u{e0000}-\u{e007f}]/gu;
  return text.replace(hidden, (found) => `⟨U+${found.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);
}

/** The first items of a list, and a button for each further batch. */
export function batched(items, render, size = 40) {
  if (items.length <= size) return items.map(render);
  const onclick = () => more.replaceWith(...batched(items.slice(size), render, size).flat(Infinity).filter(Boolean));
  const more = h("button.more", { onclick }, `Show more (${(items.length - size).toLocaleString("en")} left)`);
  return [...items.slice(0, size).map(render), more];
}
