// Patterns' events as pictures, and the view that gathers those of a whole run.

import { loadStep } from "./api.js";
import { batched, fill, h, icon, nothing, notice, refill, statusMark, svg } from "./dom.js";
import { duration, number, percent, plural } from "./format.js";

/** For an event's name: a title, and a function from the data of all such events of a step to a picture. */
const PICTURES = {
  reflection_iteration: ["Scores", (rounds) => revisions(rounds.map((r) => ({ ...r, number: r.iteration })))],
  orchestrate_verdict: ["Verdicts", (rounds) => revisions(rounds.map((r) => ({ ...r, number: r.attempt })))],
  loop_iteration: [
    "Iterations",
    (rounds) => revisions(rounds.map((r) => ({ ...r, number: r.iteration, passed: r.done }))),
  ],
  search_round: ["Best score", (rounds) => lineChart(rounds.map((r) => ({ number: r.round, score: r.best_score })))],
  vote_tally: ["Votes", (tallies) => votes(tallies.at(-1))],
  debate_round: ["Debate", debateRounds],
  goal_step: ["Progress", goalProgress],
  race_winner: ["Race", ([{ winner }], step) => race(winner, step)],
  route_choice: ["Route", ([{ choice, fell_back }]) => trail(["request", fell_back ? "fallback" : "", choice])],
  transition: ["States", (moves) => trail([moves[0].source, ...moves.flatMap((move) => [move.event, move.target])])],
};
export const DRAWN_EVENTS = Object.keys(PICTURES);

export function pictures(events, step) {
  return Object.entries(PICTURES).flatMap(([name, [title, draw]]) => {
    const data = events.filter((event) => event.name === name).map((event) => event.data);
    try {
      return data.length ? [{ title, picture: h(".picture", draw(data, step)) }] : [];
    } catch {
      return []; // a user's own event of the same name, with other fields
    }
  });
}

export function decisionsView(page) {
  const element = h(".decisions");
  const cards = new Map();

  function card(step) {
    const state = JSON.stringify([step.status, step.events]);
    if (cards.get(step.key)?.state === state) return cards.get(step.key).card;
    const body = cards.get(step.key)?.body ?? h("div");
    loadStep(page.id, step.key)
      .then(({ events }) => pictures(events, step).map(({ picture }) => picture))
      .catch((error) => notice("failed", error.message))
      .then((content) => fill(body, content));
    const title = [statusMark(step.status), h("h2", step.name), h("span.tag", step.kind)];
    const made = h("article.card", h("a", { href: page.link(step), "data-key": step.key }, title), body);
    cards.set(step.key, { state, body, card: made });
    return made;
  }

  function draw() {
    const steps = page.steps.filter((step) => DRAWN_EVENTS.some((name) => name in step.events));
    const hint = "Scores, votes, debates, routes and goals are drawn here.";
    refill(
      element,
      steps.length ? h(".decision-cards", batched(steps, card, 24)) : nothing("No decisions in this run", hint),
    );
  }

  return { element, draw };
}

const twoPlaces = (score) => String(+score.toFixed(2));

/** Scores by round, on a scale from 0 to 1 unless they go beyond it. */
function lineChart(rounds, format = twoPlaces) {
  const scores = rounds.map((round) => round.score).filter((score) => score != null);
  if (!scores.length) return null;
  const [low, high] = [Math.min(0, ...scores), Math.max(1, ...scores)];
  const x = (place) => 36 + (324 * (place + 0.5)) / rounds.length;
  const y = (score) => 112 - (90 * (score - low)) / (high - low);
  const points = rounds
    .map((round, place) => ({ ...round, x: x(place), y: y(round.score) }))
    .filter((p) => p.score != null);
  const line = points.map((point) => `${point.x} ${point.y}`).join("L");
  const labelled = points.filter((_, place) => place % Math.ceil(points.length / 8) === 0);
  return svg(
    "svg.chart",
    { viewBox: "0 0 360 134", role: "img", "aria-label": `By round: ${scores.map(format).join(", ")}` },
    [low, (low + high) / 2, high].map((level) => [
      svg("path.rule", { d: `M36 ${y(level)}H360` }),
      svg("text.level", { x: 30, y: y(level) + 3.5 }, format(level)),
    ]),
    svg("path.area", { d: `M${points[0].x} 112L${line}V112z` }),
    svg("path.line", { d: `M${line}` }),
    labelled.map((point) => [
      svg(`circle.${point.passed ? "is-completed" : point.stalled ? "is-paused" : ""}`, {
        cx: point.x,
        cy: point.y,
        r: 4,
      }),
      svg("text.score", { x: point.x, y: point.y - 10 }, format(point.score)),
      svg("text", { x: point.x, y: 129 }, String(point.number)),
    ]),
  );
}

function roundList(rounds, describe) {
  return h(
    "ol.rounds",
    batched(rounds, (round) => h("li", h("small", String(round.number)), describe(round)), 10),
  );
}

function revisions(rounds) {
  const describe = ({ passed, feedback }) => [
    h(passed ? "strong.is-completed" : "strong", passed ? "Passed" : "Sent back"),
    h("span", { title: feedback }, feedback),
  ];
  return [lineChart(rounds), roundList(rounds, describe)];
}

function goalProgress(steps) {
  const rounds = steps.map((step) => ({
    ...step,
    number: step.step,
    score: step.satisfaction,
    passed: step.satisfaction >= 1,
  }));
  const describe = ({ nodes, produced, stalled }) => [
    h(stalled ? "strong.is-paused" : "strong", nodes.join(", ")),
    h("span", produced.length ? `gave ${produced.join(", ")}` : "gave nothing new"),
  ];
  return [lineChart(rounds, (score) => percent(+score.toFixed(2))), roundList(rounds, describe)];
}

function bars(rows) {
  const bar = ({ name, share, figure, won }) =>
    h(
      won ? ".tally.won" : ".tally",
      h("span", { title: name }, name),
      h("small", figure),
      h(".meter", h("i", { style: { width: percent(share) } })),
    );
  return batched(rows, bar, 8);
}

function votes({ tally, ballots }) {
  const weights = Object.entries(tally).sort(([, a], [, b]) => b - a);
  const total = weights.reduce((sum, [, weight]) => sum + weight, 0);
  const row = ([name, weight]) => ({
    name,
    share: weight / total,
    figure: number(weight),
    won: weight === weights[0][1],
  });
  return [bars(weights.map(row)), h("small", plural(ballots, "ballot"))];
}

function race(winner, step) {
  const contenders = step.children.filter(
    (child) => child.kind !== "FlowFunction" || !child.name.startsWith("stagger"),
  );
  const longest = Math.max(...contenders.map((child) => child.end - child.start));
  const row = ({ name, start, end, status }) => ({
    name,
    share: (end - start) / longest,
    figure: `${name === winner ? "won" : status}, ${duration(end - start)}`,
    won: name === winner,
  });
  return bars(contenders.map(row));
}

/** Who argued in each round, and whom the judge preferred. */
function debateRounds(rounds, step) {
  const openers = step.children.slice(0, rounds[0].agent_count).map((child) => child.name.replace(/\[1\]$/, ""));
  const names = [...new Set([...openers, ...rounds.map((round) => round.winner)])];
  const cell = (name) => (round) =>
    h(
      "td",
      round.winner === name
        ? h("span.pill.is-completed", icon("completed"), round.score == null ? "won" : twoPlaces(round.score))
        : "·",
    );
  return h(
    "table.debate",
    h(
      "tr",
      h("td"),
      rounds.map((round) => h("th", `Round ${round.round}`)),
    ),
    names.map((name) => h("tr", h("th", name), rounds.map(cell(name)))),
  );
}

/** Places, with what led from each to the next between them. */
function trail(parts) {
  const part = (text, place) =>
    place % 2
      ? h("small", text, icon("chevron"))
      : h(place === parts.length - 1 ? "span.stop.last" : "span.stop", text);
  return h(
    ".trail",
    batched(parts.map(part), (made) => made, 41),
  );
}
