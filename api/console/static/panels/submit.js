// Submitting a job, and trying it out first.

import { get, send } from "../api.js";
import { h, withCode } from "../dom.js";
import { go, linkTo } from "../place.js";
import { count, estimate, number, sentence, sum } from "../words.js";
import { clearDraft, draft, openDraft } from "./draft.js";
import { errorsLeft, errorsOf, jobFields, jobRequest, takeInput } from "./job-form.js";
import { action, joined, note, placeList } from "./parts.js";
import { agreeToEvictions, victimList } from "./victims.js";

const SUGGESTED_JOBS = 30;

// These outlast the view, so that a look at a victim or a node loses nothing.
let tried = null; // the last dry run: the draft's `key`, its `answer`, and the victims that were `seen`
let errors = [];
let underWay = null; // a request's `kind`, and the means to `abort` it

const dryRun = (body, signal) => send("POST", "jobs", { body, query: { dryRun: true }, signal });
const currentAnswer = () => (tried?.key === draft.key ? tried.answer : null);

/** A dry run's answer follows the cluster. */
export async function load({ at }, signal) {
  if (currentAnswer() && !underWay && !at) {
    const last = tried;
    try {
      last.answer = await dryRun(jobRequest(), signal);
    } catch (failure) {
      if (!signal.aborted && last === tried && currentAnswer()) [tried, errors] = [null, errorsOf(failure)];
    }
  }
  if (!draft.dependsOn.length) return [];
  return get("jobs", { state: "queued,running", limit: SUGGESTED_JOBS }, signal).then(({ items }) => items, () => []);
}

export function light(_, { at }) {
  const answer = !at && currentAnswer();
  return answer ? { places: placesOf(answer), preview: { use: "reserved", team: draft.values.virtualCluster } } : {};
}

export function draw(unfinished, { cluster, subject, at, notes, redraw, reload }) {
  if (!notes.isOpen) openDraft(cluster, subject);
  notes.isOpen = true;

  function oninput({ target }) {
    takeInput(target);
    // Or a reload would go back to the virtual cluster that the link named.
    if (target.name === "virtualCluster") history.replaceState(null, "", linkTo("submit", target.value));
    changed(target.name);
  }

  function clear() {
    clearDraft();
    changed();
  }

  function onChange() {
    changed();
    reload();
  }

  function changed(field) {
    underWay?.abort();
    [underWay, errors] = [null, errorsLeft(errors, field)];
    redraw();
  }

  async function act(event) {
    event.preventDefault();
    const [form, kind, attempt] = [event.target, event.submitter.value, new AbortController()];
    const seen = currentAnswer() ? tried.seen : [];
    underWay?.abort();
    [underWay, tried, errors] = [{ kind, abort: () => attempt.abort() }, null, []];
    redraw();
    form.nextElementSibling.scrollIntoView({ block: "nearest" });
    const failure = await (kind === "dry" ? tryOut : submit)(attempt.signal, seen).catch((thrown) => thrown);
    if (attempt.signal.aborted) return;
    [underWay, tried, errors] = failure ? [null, null, errorsOf(failure)] : [null, tried, []];
    redraw();
    const wrong = form.querySelector("[aria-invalid]");
    if (wrong) wrong.focus();
    else form.nextElementSibling?.scrollIntoView({ block: "nearest" });
  }

  const [isSubmitting, answer] = [underWay?.kind === "submit", !at && currentAnswer()];
  // The dry run comes first, so that Enter in a field starts nothing.
  return [
    h("div", { class: "title" },
      h("h1", null, "New job"),
      action("Clear", clear, { class: "quiet end", disabled: isSubmitting }),
    ),
    h("form", { "data-key": draft.id, onsubmit: act, oninput },
      h("fieldset", { class: "fields", disabled: isSubmitting },
        jobFields(cluster, { errors, unfinished, onChange }),
        h("div", { class: "line buttons" },
          reminder(jobRequest()),
          h("button", { class: "half", value: "dry", disabled: Boolean(at) }, "Dry run"),
          h("button", { class: "half primary", value: "submit", disabled: Boolean(at) }, "Submit"),
        ),
      ),
    ),
    h("section", { class: "outcome", role: "status", "aria-label": "Outcome", "aria-busy": String(Boolean(underWay)) },
      at && h("p", { class: "notice warn" }, "Jobs are submitted in the present. Press Now to go back to it."),
      underWay && h("p", { class: "notice busy" }, isSubmitting ? "Submitting…" : "Trying it out…"),
      errors.some(({ field }) => field) && h("p", { class: "notice bad" }, "Please mend what is marked in red above."),
      errors.filter(({ field }) => !field).map(({ text }) => h("p", { class: "notice bad" }, text)),
      answer && outcome(answer, cluster.time),
    ),
  ];
}

/** These fields may be out of sight when the buttons are not. */
function reminder({ array, dependsOn, maxRuntimeSeconds }) {
  const text = joined(
    maxRuntimeSeconds && `At most ${count(maxRuntimeSeconds / 60, "minute")}`,
    array?.count && `A sweep of ${count(array.count, "trial")}`,
    dependsOn.length && `Starts after ${(dependsOn.length === 1 && dependsOn[0].job) || count(dependsOn.length, "job")}`,
  );
  return text && note(text);
}

async function tryOut(signal) {
  const { key } = draft;
  const answer = await dryRun(jobRequest(), signal);
  tried = { key, answer, seen: answer.preempts };
}

async function submit(signal, seen) {
  const [body, { key }] = [jobRequest(), draft];
  async function preview() {
    tried = { key, answer: await dryRun(body, signal), seen: [] };
    return tried.answer;
  }
  if (!(await agreeToEvictions(preview, { verb: "Submit", seen }))) return;
  tried = null;
  const job = await send("POST", "jobs", { body, headers: { "Idempotency-Key": key } });
  clearDraft();
  go(linkTo("gang", job.id, ""));
}

function outcome(answer, now) {
  const { startsNow, reason, placement, preempts, trials } = answer;
  const warnings = answer.warnings.map((text) => h("p", { class: "notice warn" }, sentence(text)));
  if (!startsNow) {
    const isDoomed = reason === "DependencyNeverSatisfied";
    return [
      h("p", { class: `notice ${isDoomed ? "bad" : "warn"}` },
        h("b", null, isDoomed ? "It would be cancelled. " : "It would wait. "), withCode(sentence(answer.message)), " ", estimate(answer, now),
      ),
      warnings,
    ];
  }
  const gpus = sum(placement.map((place) => place.gpuFraction ?? place.gpus.length));
  const borrows = placement.some((place) => place.borrowed);
  return [
    h("div", { class: `notice ${preempts.length ? "warn" : "good"}` },
      h("b", null, trials ? `${number(trials)} of its trials would start now` : "It would start now"),
      gpus > 0 && `, on ${count(gpus, borrows ? "borrowed GPU" : "GPU")}`,
      preempts.length ? [", at the cost of others:", victimList(preempts)] : ".",
    ),
    warnings,
    placeList(placesOf(answer)),
  ];
}

function placesOf({ placement }) {
  return [...Map.groupBy(placement, (place) => place.node)].map(([node, places]) => [
    node,
    [...new Set(places.flatMap((place) => place.gpus))].sort((a, b) => a - b),
  ]);
}
