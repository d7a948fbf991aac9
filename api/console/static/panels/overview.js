// The front page: every virtual cluster, and what runs.

import { get } from "../api.js";
import { gangList, note, section, teamCard } from "./parts.js";

export const load = ({ at }, signal) => get("console/gangs", { at }, signal);

export function draw(running, { cluster }) {
  return [
    section("Virtual clusters", cluster.teams.length,
      cluster.teams.map((team) => teamCard(team, cluster)),
      cluster.teams.length === 0 && note("No config with virtual clusters is loaded."),
    ),
    gangList("Running", running, cluster, "Nothing that you may read is running."),
  ];
}
