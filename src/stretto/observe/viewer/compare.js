// Two runs side by side: their figures, and the steps that differ.

import { address, request, tell } from "./api.js";
import { batched, fill, h, nothing, statusMark, statusPills } from "./dom.js";
import { dollars, duration, number, plural } from "./format.js";

const MEASURES = [
  ["Run time", (run) => run.elapsed, duration],
  ["Critical path", (run) => run.critical, duration],
  ["Model calls", (run) => run.usage.calls, number],
  ["Tokens", (run) => run.usage.total_tokens, number],
  ["Cost", (run) => run.usage.usd, dollars],
];

export function comparePage(params, signal) {
  const element = h(".page.compare");
  request("compare", { before: params.compare, after: params.with }, { signal })
    .then((response) => response.json())
    .then(({ runs, count, changes }) => {
      const swap = h("a.button", { href: address({ compare: params.with, with: params.compare }) }, "Swap");
      const first = count > changes.length ? `. These are the first ${changes.length}` : "";
      fill(
        element,
        h("header", h("div", h("h1", "Compare"), h("p.muted", `${plural(count, "step")} changed${first}`)), swap),
        measures(runs),
        count ? batched(changes, (change) => changeCard(change, runs)) : nothing("Every step is the same in both"),
      );
    })
    .catch((error) => signal.aborted || tell("page", error.message));
  return { element, title: "Compare" };
}

function measures(runs) {
  const title = (run) => h("a", { href: address({ run: run.id }) }, h("strong", run.flow), " ", h("code", run.id));
  const rows = MEASURES.map(([name, read, format]) => {
    const [before, after] = runs.map(read);
    const change = before && after != null ? Math.round((after / before - 1) * 100) : 0;
    const cells = [before, after].map((value) => {
      const width = `${(100 * value) / Math.max(before, after) || 0}%`;
      return h("td", h(".measure", h("span", format(value)), h(".meter", h("i", { style: { width } }))));
    });
    const sign = change > 0 ? "+" : "−";
    return h("tr", h("th", name), cells, h("td.change", change !== 0 && `${sign}${number(Math.abs(change))}%`));
  });
  return h(
    "table.card.measures",
    h(
      "tr",
      h("td"),
      runs.map((run) => h("th", title(run), statusPills(run))),
      h("td"),
    ),
    rows,
  );
}

function changeCard(change, runs) {
  const sides = [change.before, change.after].map((step, side) =>
    step
      ? h("a", { href: address({ run: runs[side].id, step: step.key }) }, statusMark(step.status), step.status)
      : h("span.muted", "Not in this run"),
  );
  const fields = Object.entries(change.fields).filter(([, stretches]) => stretches.length);
  return h(
    "article.card.difference",
    h("header", h("h2", change.path), h("span.tag", change.kind)),
    h(".sides", sides),
    fields.map(([name, stretches]) => [
      h("h3", name),
      h(
        ".sides",
        ["del", "ins"].map((tag, side) => diffSide(stretches, tag, side)),
      ),
    ]),
  );
}

function diffSide(stretches, tag, side) {
  return h(
    ".value",
    stretches.map(([same, ...texts]) => (same ? texts[side] : texts[side] && h(tag, texts[side]))),
  );
}
