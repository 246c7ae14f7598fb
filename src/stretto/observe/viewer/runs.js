// The list of runs.

import { address, follow } from "./api.js";
import { fill, h, nothing, refill, searchBox, statusPills } from "./dom.js";
import { date, dollars, duration, number, plural } from "./format.js";
import { virtualList } from "./virtual.js";

const STATUSES = ["running", "paused", "completed", "failed", "cancelled", "interrupted"];
const LABELS_HIDDEN = ["target", "cwd", "mcp"];

export function runsPage(_, signal) {
  let runs = [];
  let words = [];
  let status = null;
  let picked = [];
  const store = h("p.muted");
  const filters = h(".segments", { role: "group", "aria-label": "Status" });
  const comparing = h(".comparing");
  const empty = h("div");
  const list = virtualList({ role: "listbox", label: "Runs", rowHeight: 56, render: row, onkey });
  const titles = ["", "Run", "Status", "", "Started", "Elapsed", "Tokens", "Cost"];
  const element = h(
    ".page.runs",
    h("header", h("h1", "Runs"), store),
    h(
      ".toolbar",
      searchBox("Search runs", (typed) => ((words = typed), update())),
      filters,
      comparing,
    ),
    h(
      ".card.run-table",
      h(
        ".run-row.heading",
        titles.map((title) => h("span", title)),
      ),
      empty,
      list.element,
    ),
  );

  follow("runs", {}, signal, (data) => ((runs = data.runs), fill(store, data.store), update()), 1500);

  function update() {
    const found = runs.filter((run) => words.every((word) => searchText(run).includes(word)));
    const shown = found.filter((run) => !status || run.status === status);
    refill(
      filters,
      [null, ...STATUSES].map((name) => filter(name, found)),
    );
    const [before, after] = runs.filter((run) => picked.includes(run.id)).reverse();
    const link = after && h("a.button.primary", { href: address({ compare: before.id, with: after.id }) }, "Compare");
    fill(comparing, link || h("span.muted", before ? "Tick one more to compare" : plural(shown.length, "run")));
    const hint = ["Start one with ", h("code", "stretto run FILE"), ", and it appears here."];
    fill(empty, !shown.length && (runs.length ? nothing("No run matches") : nothing("No runs yet", hint)));
    list.show(shown);
  }

  function filter(name, found) {
    const count = found.filter((run) => !name || run.status === name).length;
    const onclick = () => ((status = name), update());
    const attributes = { onclick, "data-key": name ?? "all", "aria-pressed": status === name };
    return (count > 0 || !name || status === name) && h("button", attributes, name ?? "all", h("small", number(count)));
  }

  function pick(run) {
    picked = picked.includes(run.id) ? picked.filter((id) => id !== run.id) : [...picked.slice(-1), run.id];
    update();
  }

  function onkey(key, run) {
    if (key === "Enter") location.hash = address({ run: run.id });
    if (key === " ") pick(run);
    return key === "Enter" || key === " ";
  }

  function row(run) {
    const checked = picked.includes(run.id);
    const box = {
      type: "checkbox",
      tabindex: -1,
      checked,
      "aria-label": `Compare ${run.id}`,
      onchange: () => pick(run),
    };
    const ended = run.status !== "running" && run.status !== "interrupted";
    return h(
      ".run-row",
      { role: "option", "aria-selected": checked },
      h("label", h("input", box)),
      h("a.run-name", { href: address({ run: run.id }), tabindex: -1 }, h("strong", run.flow), h("code", run.id)),
      statusPills(run),
      h("span.run-note", labels(run), run.note),
      h("span.muted", date(run.created)),
      [duration(run.updated - run.created), number(run.tokens), dollars(run.usd)].map((t) => h("span", ended && t)),
    );
  }

  return { element, title: "Runs" };
}

function searchText(run) {
  run.text ??= [run.id, run.flow, run.status, run.note, Object.entries(run.metadata)].join(" ").toLowerCase();
  return run.text;
}

export function labels(run) {
  const entries = Object.entries(run.metadata).filter(([name]) => !LABELS_HIDDEN.includes(name));
  return entries.slice(0, 4).map(([name, value]) => h("span.tag", name === "label" ? value : `${name}: ${value}`));
}
