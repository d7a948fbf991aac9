// The front page: every virtual cluster, and what runs.

import { get } from "../api.js";
import { gangList, note, section, sidelinedList, teamCard } from "./parts.js";

export function load({ at }, signal) {
  return Promise.all([false, true].map((sidelined) => get("console/gangs", { at, sidelined }, signal)));
}

export function draw([running, sidelined], { cluster }) {
  return [
    section("Virtual clusters", cluster.teams.length,
      cluster.teams.map((team) => teamCard(team, cluster)),
      cluster.teams.length === 0 && note("No config with virtual clusters is loaded."),
    ),
    sidelinedList(sidelined, cluster),
    gangList("Running", running, cluster, "Nothing that you may read is running."),
  ];
}
