// One job or gang of pods: where it stands, where it runs, and its story.

import { ApiError, absent, get } from "../api.js";
import { h, withCode } from "../dom.js";
import { go, linkTo, linkToMoment, pastOnly } from "../place.js";
import { clock, count, duration, estimate, sentence } from "../words.js";
import { startAfter } from "./draft.js";
import { changeForm, jobActions } from "./job-actions.js";
import { jobFacts } from "./job-facts.js";
import { CONDITIONS } from "./job-form.js";
import { showLogs } from "./logs.js";
import { action, activityOf, badge, gangList, more, note, placeList, section, stateBadge } from "./parts.js";
import { loadTrials, trialList } from "./trials.js";

const LISTED_ENTRIES = 200;
const LISTED_NODES = 8;
const TONES = {
  running: "good", succeeded: "good", failed: "bad", queued: "warn", incomplete: "warn", preempting: "warn",
};

/** A gang that has ended is only in the log, and a pruned job only in the table of jobs. */
export async function load({ subject, at }, signal, notes) {
  const read = (path, query) => get(path, query, signal).catch(absent);
  const life = (await read(`stories/${encodeURIComponent(subject)}`))?.lives.at(-1);
  const [id, past] = [life?.id ?? subject, pastOnly(at)];
  const gang = await read("console/gang", { id, at: past });
  const job = gang && !gang.isJob ? null : await read(`jobs/${encodeURIComponent(id)}`, { at: past });
  const pods = gang || job ? null : await read(`gangs/${encodeURIComponent(id)}`);
  if (!(life || gang || job || pods)) {
    throw new ApiError(404, { detail: `There is no job or gang “${subject}” that you may read.` });
  }
  const [relatives, trials, expected] = await Promise.all([
    job && get("console/relatives", { id, at: past }, signal),
    job?.trials && !past && loadTrials(id, notes, signal),
    gang && at !== past && get("console/expected", { id, at }, signal),
  ]);
  // It may have ended between the two reads.
  return { life, gang: job?.finishedAt ? null : gang, job, pods, relatives, trials, expected };
}

export const light = ({ gang, expected }) => ({ places: (expected || gang)?.placement });

export function draw({ life, gang, job, pods, relatives, trials, expected }, context) {
  const { cluster, at } = context;
  const isYetToCome = at && life?.entries[0]?.seq > cluster.seq;
  const known = { state: isYetToCome ? "not yet submitted" : "ended", ...life, ...(!isYetToCome && pods), ...job, ...gang };
  return [
    h("div", { class: "title" }, h("h1", null, relatives?.title ?? known.name), stateBadge(known)),
    relatives?.array && note("One trial of the sweep ", h("a", { href: linkTo("gang", relatives.array) }, relatives.array)),
    known.message && standing(known, cluster.present),
    h("div", { class: "warnings" }, job?.warnings.map((text) => h("p", { class: "notice warn" }, sentence(text)))),
    expected && expectation(expected, cluster),
    job && jobActions(job, relatives, context),
    job?.trials && trialList(job, trials, context),
    jobFacts(known, cluster),
    gang && job && !relatives.array && !at && changeForm(job, context),
    !job && (gang || pods) && !known.finishedAt &&
      note("Its pods come from Kubernetes. Read their logs there, and to stop it, delete them or their workload."),
    job && pipeline(job, relatives, context),
    gang?.placement.length > 0 && section("Nodes", gang.placement.length, placeList(gang.placement)),
    job?.attempts.length > 0 && attempts(job, relatives.title, cluster.present),
    life && story(life, context),
  ];
}

function standing(known, now) {
  return h("div", { class: `notice standing ${activityOf(known)?.[1] ?? TONES[known.state] ?? ""}` },
    h("p", null,
      withCode(sentence(known.message)), " ",
      known.position && `${known.trials ? "Its next trial" : "It"} is number ${known.position} in its queue. `,
      known.state !== "running" && known.position && estimate(known, now),
    ),
    known.reason && known.reason.toLowerCase() !== known.state && note(`Reason: ${known.reason}`),
  );
}

/** The rest of the panel shows the present. */
function expectation({ state, placement }, { time }) {
  const outcome = { running: "to run on:", ended: "to have ended." }[state] ?? "to wait.";
  return h("div", { class: "notice" },
    h("b", null, `At ${clock(time)} `), `it is expected ${outcome}`,
    state === "running" && placeList(placement),
  );
}

function pipeline(job, { array, before, after }, { cluster, at }) {
  function follow() {
    startAfter(job);
    go(linkTo("submit", job.virtualCluster));
  }
  return h("div", { class: "pipeline" },
    before.length > 0 && section("Starts after", before.length, h("div", null, before.map(dependencyRow))),
    after.total > 0 && gangList("Waiting for it", after, cluster),
    !(array || at || job.finishedAt) && action("Add a job that starts after this one", follow, { class: "more" }),
  );
}

/** A job that the user may not read has neither an id nor a state. */
function dependencyRow({ id, state, condition }) {
  return h(id ? "a" : "div", { class: "row", href: id && linkTo("gang", id) },
    h("span", { class: "title" },
      h("b", null, id ?? "Another namespace's job"),
      state && badge(state),
    ),
    note(`When it ${CONDITIONS[condition]}`),
  );
}

/** The latest first. Here is what went wrong before, which the notice above no longer says. */
function attempts(job, title, now) {
  return section("Attempts", job.attempt, job.attempts.toReversed().map(({ number, startedAt, finishedAt, nodes, message }) =>
    h("div", { class: "attempt", "data-key": number },
      h("div", { class: "title" },
        h("b", null, `Attempt ${number}`),
        action("Logs", () => showLogs(job, title, number), { class: "more end", "aria-label": `Logs of attempt ${number}` }),
      ),
      note(`From ${clock(startedAt)}, for ${duration(startedAt, finishedAt ?? now)}`),
      h("p", { class: "small" }, finishedAt ? sentence(message) : "It is under way."),
      h("p", { class: "node-links" }, nodes.slice(0, LISTED_NODES).map((name) => h("a", { href: linkTo("node", name) }, name))),
      more(nodes.length, LISTED_NODES),
    ),
  ));
}

/** Each time is a link to that moment. */
function story({ entries, truncated }, { cluster, at }) {
  const hidden = entries.length - LISTED_ENTRIES;
  return section("Story", null,
    truncated && note("Its beginning was pruned from the log."),
    hidden > 0 && note(`${count(hidden, "earlier event")} left out; \`cellwright story\` prints all.`),
    h("ol", { class: "story" }, entries.slice(-LISTED_ENTRIES).map(({ seq, time, message }) =>
      h("li", { class: at && seq > cluster.seq ? "future" : null },
        h("a", { href: linkToMoment(time), title: "Show this moment" }, clock(time)),
        message,
      ),
    )),
  );
}
