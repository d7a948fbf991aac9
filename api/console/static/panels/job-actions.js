// Changing a job's level and priority, and cancelling it.

import { send } from "../api.js";
import { h } from "../dom.js";

export const LEVELS = ["experiment", "offline", "normal", "production"];
export const MAX_PRIORITY = 1000;

export function jobActions(job, { notes, redraw, reload }) {
  function remember(news) {
    Object.assign(notes, news);
    redraw();
  }

  async function write(method, body) {
    remember({ isBusy: true, isAsking: false, complaint: "" });
    const failure = await send(method, `jobs/${job.id}`, { body }).then(() => null, (error) => error);
    remember({ isBusy: false, complaint: failure?.message });
    reload();
  }

  function save(event) {
    event.preventDefault();
    const { level, priority } = event.target.elements;
    write("PATCH", { level: level.value, priority: priority.valueAsNumber });
  }

  const button = (text, onclick, kind) =>
    h("button", { type: "button", class: kind, disabled: notes.isBusy, onclick }, text);

  // The key changes with the job, so that the fields follow a change made elsewhere.
  return h("section", { "aria-label": "Actions", "data-key": `${job.level} ${job.priority}` },
    h("form", { class: "actions", onsubmit: save },
      h("label", null, "Level",
        h("select", { name: "level" }, LEVELS.map((name) => h("option", { selected: name === job.level }, name))),
      ),
      h("label", null, "Priority",
        h("input", { name: "priority", type: "number", min: 0, max: MAX_PRIORITY, required: true, value: job.priority }),
      ),
      h("button", { disabled: notes.isBusy }, "Save"),
      button("Cancel job", () => remember({ isAsking: true }), "danger"),
    ),
    notes.isAsking && h("div", { class: "notice bad actions" },
      h("p", null, "Its pods will be deleted, and it cannot be resumed."),
      button("Keep it", () => remember({ isAsking: false })),
      button("Yes, cancel it", () => write("DELETE"), "danger"),
    ),
    h("p", { class: "error", role: "alert" }, notes.complaint),
  );
}
