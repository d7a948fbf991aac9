// The jobs that a submit or a change would evict, and asking before it does.

import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { linkTo } from "../place.js";
import { count, number } from "../words.js";
import { joined, note } from "./parts.js";

export function victimList(victims, ownId) {
  return h("ul", { class: "victims" }, victims.map((victim) => {
    const { id, name, user, namespace, level, opportunistic } = victim;
    const who = id === ownId ? "This job itself" : id ? h("a", { href: linkTo("gang", id) }, name) : "Another namespace's job";
    return h("li", null,
      h("p", null, who, ` would ${fateOf(victim)}.`),
      note(joined(id, user, namespace, opportunistic ? "opportunistic" : level)),
    );
  }));
}

function fateOf({ pods, podsLeft, moved }) {
  if (moved) return "be stopped, and start again on other GPUs";
  if (!pods) return "go on, but on borrowed GPUs that it can lose";
  if (podsLeft) return `shrink from ${number(pods + podsLeft)} to ${count(podsLeft, "pod")}`;
  return `be stopped (${count(pods, "pod")})`;
}

/** Resolves to whether to go ahead. The cluster may change while the user reads, so a yes is
 *  followed by another `preview`, until it names nobody whom the user has not `seen`. */
export async function agreeToEvictions(preview, { verb, seen = [], ownId }) {
  for (let hasAsked = false; ; hasAsked = true) {
    const { preempts, isCutShort } = await preview();
    if (areAmong(preempts, seen) && (hasAsked || !isCutShort)) return true;
    const body = [
      hasAsked && h("p", null, "The cluster changed while you were reading."),
      victimList(preempts, ownId),
      isCutShort && h("p", null, "The queue is too long to try in full, so this may not be all."),
    ];
    const title = preempts.length ? `This would disturb ${count(preempts.length, "running job")}` : "This may evict running jobs";
    if (!(await ask({ title, body, yes: `${verb} anyway`, no: "Go back" }))) return false;
    seen = preempts;
  }
}

/** Jobs that the user may not read have no id, so they are counted. */
function areAmong(victims, seen) {
  const group = (list) => Map.groupBy(list, (each) => `${each.id} ${each.level} ${fateOf(each)}`);
  const known = group(seen);
  return [...group(victims)].every(([key, alike]) => alike.length <= (known.get(key)?.length ?? 0));
}
