// One run: its figures, a choice of views, and the selected step beside them.

import { address, follow, shared } from "./api.js";
import { errorNotice, figures, fill, h, notice, nothing, refill, statusPills } from "./dom.js";
import { date, dollars, duration, number, plural, tokens } from "./format.js";
import { graphView } from "./graph.js";
import { decisionsView } from "./pictures.js";
import { labels } from "./runs.js";
import { stepPanel } from "./step.js";
import { timelineView } from "./timeline.js";

const VIEWS = { graph: graphView, timeline: timelineView, decisions: decisionsView };

export function runPage(params, signal) {
  const id = shared?.overview.run.id ?? params.run;
  const viewName = () => (Object.hasOwn(VIEWS, params.view) ? params.view : "graph");
  /** What the views share. `steps`, `graphs`, `pauses` and `selected` are set before any is drawn. */
  const page = {
    id,
    link: (step, view = viewName()) => address({ run: id, view, step: step.parent && step.key }),
    select: (step) => location.replace(page.link(step)),
  };
  const views = {};
  const panel = stepPanel(id);
  const [head, tabs, stage] = [h("header.run-head"), h("nav.tabs", { "aria-label": "View" }), h(".stage")];
  const element = h(".run", head, h("section.views", tabs, stage), panel.element);

  function receive({ run, questions, steps, graphs, pauses }) {
    Object.assign(page, { steps: asTree(steps), graphs, pauses });
    refill(head, runHeading(run, questions, steps.length));
    if (steps.length) update(params);
    else fill(stage, nothing("This run has not called anything yet"));
  }

  function update(newParams) {
    params = newParams;
    if (!page.steps?.length) return;
    page.selected = page.steps.find((step) => step.key === params.step) ?? page.steps[0];
    const tab = (name) =>
      h("a", { href: page.link(page.selected, name), "data-key": name, "aria-current": name === viewName() }, name);
    refill(tabs, Object.keys(VIEWS).map(tab));
    const view = (views[viewName()] ??= VIEWS[viewName()](page));
    if (!view.element.isConnected) fill(stage, view.element);
    view.draw();
    panel.show(page.selected, page.link);
  }

  if (shared) queueMicrotask(() => receive(shared.overview));
  else follow("run", { run: id }, signal, receive);
  return { element, title: id, update };
}

/** Rows, parents first, as steps that know their parent and children. */
function asTree(rows) {
  const steps = [];
  for (const [key, above, name, kind, status, verified, start, end, tokens, critical, bars, events] of rows) {
    const parent = steps[above];
    const place = { index: steps.length, parent, depth: parent ? parent.depth + 1 : 0, children: [] };
    const ended = !["running", "paused", "interrupted"].includes(status);
    steps.push({ key, name, kind, status, verified, start, end, ended, tokens, critical, bars, events, ...place });
    parent?.children.push(steps.at(-1));
  }
  return steps;
}

function runHeading(run, questions, stepCount) {
  const asked = questions.length === 1 ? questions[0].text : plural(questions.length, "question");
  const inbox =
    !shared && h("a.button.primary", { href: address({ inbox: "" }), "data-key": "inbox" }, "Answer in the inbox");
  return [
    h(
      ".run-title",
      h("div", h("h1", run.flow), statusPills(run)),
      h("p.muted", h("code", run.id), h("span", date(run.created)), labels(run)),
    ),
    figures([
      ["Run time", duration(run.elapsed), "Without the time between a pause and its resume"],
      ["Critical path", duration(run.critical), "The longest chain of work, one piece after another"],
      ["Steps", number(stepCount)],
      ["Model calls", number(run.usage.calls)],
      ["Tokens", tokens(run.usage)],
      ["Cost", dollars(run.usage.usd)],
    ]),
    run.error && errorNotice({ ...run.error, message: [run.error.path, run.error.message].filter(Boolean).join(": ") }),
    run.status === "paused" &&
      notice("paused", h(".asking", h("span", "Waiting for an answer: ", h("strong", asked)), inbox)),
  ];
}
