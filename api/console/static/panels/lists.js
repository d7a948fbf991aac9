// The lists of jobs that several views show. Each starts short, and grows when the user asks.

import { get } from "../api.js";
import { h, withCode } from "../dom.js";
import { linkTo } from "../place.js";
import { count, duration, estimate, sentence } from "../words.js";
import { action, gangList, gangRow, joined, note, rest, revise, section } from "./parts.js";

const FIRST_ROWS = 30;
const MORE_ROWS = 100;
const MOST_ROWS = 1_000;
const FIRST_FINISHED = 10;
const MORE_FINISHED = 50;

const limitOf = (notes, list) => notes.limits?.[list] ?? FIRST_ROWS;

function grower(list, context) {
  const { notes } = context;
  const limit = Math.min(limitOf(notes, list) + MORE_ROWS, MOST_ROWS);
  return limit > limitOf(notes, list) && revise(context, { limits: { ...notes.limits, [list]: limit } });
}

/** `list` tells apart the lists of one view. */
export function loadGangs(list, query, signal, notes) {
  return get("console/gangs", { ...query, limit: limitOf(notes, list) }, signal);
}

export function runningList(gangs, context) {
  return gangList("Running", gangs, context.cluster, "Nothing that you may read is running.", grower("running", context));
}

/** What neither runs nor stands in a queue would otherwise show nowhere. */
export function sidelinedList(gangs, context) {
  return gangs.total > 0 && gangList("Not in a queue", gangs, context.cluster, "", grower("sidelined", context));
}

export function foundList(gangs, context) {
  return gangs.total > 0 && gangList("Jobs", gangs, context.cluster, "", grower("found", context));
}

export function loadQueue(team, at, signal, notes) {
  return get(`queues/${encodeURIComponent(team)}`, { at, limit: limitOf(notes, "queue") }, signal);
}

export function queueList({ waiting, items }, context) {
  const { cluster } = context;
  return section(cluster.isForecast ? "Queue now" : "Queue", waiting,
    h("div", null, items.map((entry) => queueRow(entry, cluster.present))),
    waiting === 0 && note("Nothing waits."),
    rest(waiting, items.length, grower("queue", context)),
  );
}

/** An entry that the user may not read has no id, name or message. */
function queueRow(entry, now) {
  const { id, level, priority, opportunistic } = entry;
  const rank = opportunistic ? "opportunistic" : `${level}, priority ${priority}`;
  return h(id ? "a" : "div", { class: "row", href: id && linkTo("gang", id), title: id, "data-key": id },
    h("span", { class: "title" },
      h("span", { class: "muted" }, entry.position),
      h("b", null, entry.name ?? "Another namespace's job"),
      h("span", { class: "end" }, count(entry.gpus, "GPU")),
    ),
    note(joined(entry.user, rank, `waiting ${duration(entry.waitingSince, now)}`, entry.reason)),
    h("p", { class: "small" }, withCode(sentence(entry.message)), " ", h("b", null, estimate(entry, now))),
  );
}

/** It alone needs the database, whose trouble must not hide the other lists. */
export function loadFinished(query, signal, notes) {
  return readFinished(query, signal, notes).catch((error) => {
    if (!error.mayPass || signal.aborted) throw error;
    return { items: [], ...(notes.finished?.at === query.at && notes.finished), trouble: true };
  });
}

/** What has ended never changes, so older pages are read once and kept in the view's notes. */
async function readFinished(query, signal, notes) {
  const page = (cursor, limit) => get("console/finished", { ...query, cursor, limit }, signal);
  const kept = notes.finished?.at === query.at && notes.finished;
  const latest = await page(null, FIRST_FINISHED);
  let list = latest;
  if (kept?.isLong) {
    // Unless the two meet, there would be a gap between them.
    const meeting = latest.items.findIndex(({ id }) => id === kept.items[0]?.id);
    list = { ...kept, items: [...latest.items.slice(0, Math.max(0, meeting)), ...kept.items] };
  }
  if (notes.wantsOlder && list.next) {
    const older = await page(list.next, MORE_FINISHED);
    list = { isLong: true, items: [...list.items, ...older.items], next: older.next };
    notes.wantsOlder = false;
  }
  return (notes.finished = { ...list, at: query.at });
}

export function finishedList({ items, next, trouble }, context) {
  return (items.length > 0 || next || trouble) && section("Finished", null,
    trouble && h("p", { class: "notice warn small" }, "This list cannot be read now, and may be out of date."),
    h("div", null, items.map((job) => gangRow(job, context.cluster))),
    next && action("Show more", revise(context, { wantsOlder: true }), { class: "more" }),
  );
}
