// Pieces that several views show.

import { h, withCode } from "../dom.js";
import { linkTo } from "../place.js";
import { clock, count, duration, number, ranges, sentence } from "../words.js";

const LISTED_PLACES = 64;

export const dot = (cluster, team) => h("span", { class: "dot", "--team": cluster.colourOf(team) });
export const badge = (text, kind = text) => h("span", { class: `badge ${kind}` }, text);
export const note = (...text) => h("p", { class: "muted small" }, text);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** Its decimals are set smaller, or 107.682 would pass for thousands. */
export function amount(value) {
  const [whole, decimals] = number(value).split(".");
  return h("b", null, whole, decimals && h("small", null, `.${decimals}`));
}

export function section(title, total, ...children) {
  return h("section", { "aria-label": title },
    h("h2", null, title, total !== null && h("span", null, number(total))),
    children,
  );
}

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl", { class: "facts" }, given.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));
}

export function more(total, listed, advice = "") {
  return total > listed && note(`And ${number(total - listed)} more. ${advice}`);
}

// A job is running from its first bound pod, and its reason says what its containers do.
const ACTIVITIES = {
  Starting: ["starting", "warn"],
  PullingImage: ["pulling", "warn"],
  Stopping: ["stopping", "warn"],
  CannotStart: ["cannot start", "bad"],
  Crashing: ["crashing", "bad"],
};

/** A word and a tone, for a placed job whose containers do not all run. */
export const activityOf = ({ state, reason }) => state === "running" && ACTIVITIES[reason];

export function stateBadge({ state, reason, borrowed }) {
  const [word, tone] = activityOf({ state, reason }) || [];
  if (word) return badge(word, tone === "bad" ? "bad" : "queued");
  return badge(state === "running" && borrowed ? "borrowing" : state);
}

/** A change to a view's notes, after which it is loaded again. */
export const revise = ({ notes, reload }, news) => () => {
  Object.assign(notes, news);
  reload();
};

export const action = (text, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, text);

function trialCounts(trials) {
  return Object.entries(trials).filter(([, n]) => n > 0).map(([state, n]) => `${number(n)} ${state}`).join(", ");
}

export function gangRow(gang, cluster) {
  const { id, state, trials, gpusHere, sharesHere, gpusHeld, startedAt, finishedAt } = gang;
  const isExpected = startedAt && Date.parse(startedAt) > Date.parse(cluster.present);
  const size = gpusHere ? heldHere(gpusHere, sharesHere) : gpusHeld > 0 && count(gpusHeld, "GPU");
  const age = isExpected ? `from ${clock(startedAt)}` : startedAt && duration(startedAt, cluster.time);
  const when = finishedAt ? clock(finishedAt) : age;
  const needsWords = activityOf(gang) || !(["running", "succeeded"].includes(state) || gang.reason === "Cancelled");
  return h("a", { class: "row", href: linkTo("gang", id), title: id, "data-key": id },
    h("span", { class: "title" },
      dot(cluster, gang.virtualCluster),
      h("b", null, gang.name),
      (state !== "running" || gang.borrowed || activityOf(gang)) && stateBadge(gang),
      isExpected && badge("expected"),
      h("span", { class: "end" }, size),
    ),
    note(joined(gang.virtualCluster, gang.user, !gang.opportunistic && gang.level, when)),
    needsWords && gang.message
      ? h("p", { class: "small brief" }, withCode(sentence(gang.message)))
      : trials && note(`Trials: ${trialCounts(trials)}`),
  );
}

/** `shares` are pairs of a GPU's index and the part of it that is held. */
function heldHere(gpus, shares) {
  const whole = gpus.filter((gpu) => !shares.some(([shared]) => shared === gpu));
  const parts = shares.map(([gpu, part]) => `${number(part)} of GPU ${gpu}`);
  return [whole.length > 0 && `GPU ${ranges(whole)}`, ...parts].filter(Boolean).join(", ");
}

/** With `showMore`, the rest of a long list is a click away. */
export function gangList(title, { items, total }, cluster, whenEmpty, showMore) {
  return section(title, total,
    h("div", null, items.map((gang) => gangRow(gang, cluster))),
    total === 0 && note(whenEmpty),
    rest(total, items.length, showMore),
  );
}

export function rest(total, listed, showMore) {
  if (total > listed && showMore) return action(`Show more (${number(total - listed)} left)`, showMore, { class: "more" });
  return more(total, listed, "Search finds any of them.");
}

/** Pairs of a node's name and GPU indices. Nodes that give the same GPUs share a line. */
export function placeList(places) {
  const alike = Map.groupBy(places.slice(0, LISTED_PLACES), ([, gpus]) =>
    gpus.length ? `GPU ${ranges(gpus)}` : "No GPUs",
  );
  const pairs = [...alike].map(([gpus, nodes]) => [
    gpus,
    h("span", { class: "node-links" }, nodes.map(([name]) => [h("a", { href: linkTo("node", name) }, name), " "])),
  ]);
  return [facts(pairs), more(places.length, LISTED_PLACES)];
}
