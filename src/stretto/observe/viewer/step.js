// One step in full: what it was asked, what it did, and what that cost.

import { loadStep } from "./api.js";
import { batched, errorNotice, figures, fill, h, icon, notice, statusMark, statusPills, valueBlock } from "./dom.js";
import { dollars, duration, number, plural, tokens } from "./format.js";
import { DRAWN_EVENTS, pictures } from "./pictures.js";

const ROLES = { system: "Instructions", user: "Prompt", tool: "Tool result", assistant: "Reply" };

export function stepPanel(runId) {
  const [head, body] = [h("header"), h(".step-body")];
  const element = h("aside.step", { "aria-label": "Step" }, head, body);
  let shownKey, shownState;

  async function show(step, link) {
    const state = JSON.stringify([step.key, step.status, step.tokens, step.bars.length, step.events]);
    if (state === shownState) return;
    shownState = state;
    const details = await loadStep(runId, step.key).catch((error) => ({ missing: error.message }));
    if (state !== shownState) return;
    fill(head, heading(step, details, link));
    fill(body, details.missing ? notice("failed", details.missing) : sections(step, details, link));
    if (step.key !== shownKey) element.scrollTop = 0;
    shownKey = step.key;
  }

  return { element, show };
}

function heading(step, { path, usage }, link) {
  const copy = h("button.plain", { "aria-label": "Copy a link to this step", title: "Copy a link" }, icon("link"));
  copy.addEventListener("click", async () => {
    await navigator.clipboard.writeText(new URL(link(step), location));
    fill(copy, icon("completed"));
  });
  const split =
    usage &&
    `${number(usage.input_tokens)} in (${number(usage.cached_tokens)} cached), ${number(usage.output_tokens)} out`;
  return [
    h(".step-title", h("h2", step.name), h("span.tag", step.kind), statusPills(step), copy),
    h("code.muted", path),
    figures([
      step.status !== "running" && ["Time", duration(step.end - step.start)],
      ...(usage?.calls
        ? [
            ["Calls", number(usage.calls)],
            ["Tokens", tokens(usage), split],
            ["Cost", dollars(usage.usd)],
          ]
        : []),
    ]),
  ];
}

function sections(step, { input, output, error, effects, events }, link) {
  const section = (title, ...content) => h("section", h("h3", title), content);
  const warnings = events.filter((event) => event.name === "warning");
  const others = events.filter((event) => !["warning", "graph", ...DRAWN_EVENTS].includes(event.name));
  const turns = effects.filter((effect) => effect.kind === "model");
  // An agent's input and output are left out where the conversation has just shown them.
  const said = (value, messages) => messages?.some((message) => message?.text === value.text);
  const eventRow = ({ name, data }) =>
    h("details", h("summary", name), valueBlock({ text: JSON.stringify(data, null, 2), json: true }));
  return [
    error && errorNotice(error),
    batched(warnings, (warning) => notice("interrupted", warning.data.text), 5),
    pictures(events, step).map(({ title, picture }) => section(title, picture)),
    input && !said(input, turns[0]?.prompt) && section("Input", valueBlock(input)),
    batched(effects, effectSection),
    output && !said(output, [turns.at(-1)?.reply]) && section("Output", valueBlock(output)),
    step.children.length > 0 &&
      section(
        "Steps",
        batched(step.children, (child) => callRow(child, link)),
      ),
    others.length > 0 && section("Events", batched(others, eventRow)),
  ];
}

function callRow(step, link) {
  const time = h("span.muted", duration(step.end - step.start));
  return h("a.call", { href: link(step) }, statusMark(step.status), h("span", step.name), time);
}

function effectSection(effect) {
  const { usage, seconds, status } = effect;
  const facts = [seconds != null && duration(seconds), usage && `${tokens(usage)} tokens`, usage && dollars(usage.usd)];
  const unusual = status !== "completed" && status !== "failed" && effect.kind !== "question" && status;
  const title = h(
    "h3",
    effect.model ? h("code", effect.model) : effect.kind,
    h("small", [unusual, ...facts].filter(Boolean).join(" · ")),
  );
  const content = { model: modelTurn, question: questionAsked }[effect.kind] ?? otherEffect;
  return h("section", title, content(effect), effect.error && errorNotice(effect.error));
}

function modelTurn({ prompt, reply, tools }) {
  const offered =
    tools &&
    prompt[0]?.role !== "tool" &&
    h(
      "p.offered",
      `${plural(tools.length, "tool")}: `,
      tools.map((name) => h("code.tag", name)),
    );
  return [offered, batched(prompt, message), reply && message(reply)];
}

function message({ role, text, files, reasoning, tool_calls: calls = [], is_error: failed }) {
  return h(
    `.message.from-${role}`,
    h("h4", failed ? "Tool error" : ROLES[role]),
    reasoning && h("details", h("summary", "Reasoning"), valueBlock({ text: reasoning })),
    text && valueBlock({ text }, role === "assistant" ? 3000 : 700),
    files.map((name) => h("span.tag", name)),
    calls.map((call) => valueBlock({ text: `${call.name}(${call.arguments})`, json: true })),
  );
}

function questionAsked({ question, answer, status }) {
  const verdict = answer && `${answer.approved ? "Yes" : "No"}${answer.by ? ` from ${answer.by}` : ""}`;
  return [
    h(".message", h("h4", status === "unfinished" ? "Not answered yet" : "Asked"), valueBlock({ text: question })),
    answer &&
      h(
        ".message.from-assistant",
        h("h4", verdict),
        answer.reason && valueBlock({ text: answer.reason }),
        answer.value && valueBlock(answer.value),
      ),
  ];
}

function otherEffect({ input, output }) {
  return [input, output].map((value) => value && valueBlock(value));
}
