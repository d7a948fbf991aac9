// A sweep's trials: how many are in each state, and a page of them.

import { get } from "../api.js";
import { h, withCode } from "../dom.js";
import { linkTo } from "../place.js";
import { duration, number, sentence, sum } from "../words.js";
import { action, activityOf, joined, note, revise, section, stateBadge } from "./parts.js";

const PAGE = 10;
const STATES = ["succeeded", "failed", "cancelled", "running", "queued"];

/** `cursors` lead to the page on show. */
export function loadTrials(id, { trialState, cursors = [] }, signal) {
  return get(`jobs/${id}/trials`, { state: trialState, cursor: cursors.at(-1), limit: PAGE }, signal);
}

/** Without a `page`, as in the past, there are only the counts. */
export function trialList({ trials }, page, context) {
  const { notes, cluster } = context;
  const { trialState, cursors = [] } = notes;
  const show = (news) => revise(context, news);
  const states = STATES.filter((state) => trials[state] > 0 || state === trialState);
  const filter = (state, text) => action(text, show({ trialState: state, cursors: [] }), {
    class: `chip ${state ?? ""}`, "aria-pressed": String(state === trialState), disabled: !page,
  });
  return section("Trials", sum(Object.values(trials)),
    h("div", { class: "meter" }, states.map((state) => h("span", { class: state, "--gpus": trials[state] }))),
    h("div", { class: "actions" }, filter(undefined, "All"), states.map((state) => filter(state, `${number(trials[state])} ${state}`))),
    page && h("div", null, page.items.map((trial) => trialRow(trial, cluster.present))),
    page?.items.length === 0 && note("There are none."),
    page && (page.next || cursors.length > 0) && h("div", { class: "actions" },
      action("Previous", show({ cursors: cursors.slice(0, -1) }), { class: "more", disabled: !cursors.length }),
      action("Next", show({ cursors: [...cursors, page.next] }), { class: "more", disabled: !page.next }),
    ),
  );
}

function trialRow(trial, now) {
  const { id, index, state, attempt, startedAt, finishedAt } = trial;
  const took = startedAt && state !== "queued" && duration(startedAt, finishedAt ?? now);
  return h("a", { class: "row", href: linkTo("gang", id), "data-key": id },
    h("span", { class: "title" },
      h("b", null, `Trial ${index}`),
      stateBadge(trial),
      h("span", { class: "end" }, joined(attempt > 1 && `attempt ${attempt}`, took)),
    ),
    (state === "failed" || activityOf(trial)) && h("p", { class: "small brief" }, withCode(sentence(trial.message))),
  );
}
