// The fields of a job with one role, and the request that they make.

import { h } from "../dom.js";
import { LEVELS, MAX_PRIORITY } from "./job-actions.js";

const ROLE = "roles[0]";

/** A field is named by its path in the request, so that the server's errors find it. */
export function jobFields({ teams, hardware }, chosenTeam, errors) {
  const distinct = (values) => [...new Set(values)];
  const skus = distinct(hardware.chains.map((chain) => chain.sku));
  const cellTypes = distinct(hardware.chains.flatMap((chain) => chain.cellTypes));

  function field(width, label, name, tag, attributes, ...children) {
    const error = errors.find(({ path }) => path === name);
    return h("label", { class: width },
      label,
      h(tag, { name, "aria-invalid": error && "true", ...attributes }, children),
      error && h("span", { class: "error" }, error.message),
    );
  }
  const text = (width, label, name, attributes) =>
    field(width, label, name, "input", { autocomplete: "off", spellcheck: "false", ...attributes });
  const whole = (label, name, attributes) => field("third", label, name, "input", { type: "number", ...attributes });
  const choice = (width, label, name, values, chosen) =>
    field(width, label, name, "select", {}, values.map((value) =>
      h("option", { value, selected: value === chosen, "data-key": value }, value || "any"),
    ));

  return [
    text("half", "Name", "name", { required: true, "data-first": true }),
    text("half", "Namespace", "namespace", { required: true, value: "default" }),
    choice("half", "Virtual cluster", "virtualCluster", teams.map((team) => team.name), chosenTeam),
    choice("half", "Level", "level", LEVELS, "normal"),
    whole("Pods", `${ROLE}.replicas`, { required: true, min: 1, value: 1 }),
    whole("GPUs per pod", `${ROLE}.gpus`, { required: true, min: 0, value: 1 }),
    whole("Grow up to", `${ROLE}.maxReplicas`, { min: 1, placeholder: "pods" }),
    choice("half", "Kind of GPU", `${ROLE}.sku`, ["", ...skus]),
    choice("half", "Within one", "within", ["", ...cellTypes]),
    text("", "Image", "image", { required: true }),
    text("", "Command", "command", { placeholder: "Run by sh -c. Empty runs the image's own." }),
    whole("Priority", "priority", { min: 0, max: MAX_PRIORITY, value: 0 }),
    whole("Minutes at most", "maxRuntimeSeconds", { min: 1 }),
    whole("Retries", "maxRetries", { min: 0, value: 0 }),
    h("label", { class: "check" },
      h("input", { type: "checkbox", name: "opportunistic" }),
      "Opportunistic: borrow idle GPUs, and yield to owners",
    ),
  ];
}

/** An empty field is undefined, which JSON leaves out. */
export function jobRequest(form) {
  const data = new FormData(form);
  const text = (name) => data.get(name)?.trim() || undefined;
  const whole = (name, unit = 1) => text(name) && Number(text(name)) * unit;
  const command = text("command") && ["sh", "-c", text("command")];
  return {
    name: text("name"),
    namespace: text("namespace"),
    virtualCluster: data.get("virtualCluster"),
    level: text("level"),
    priority: whole("priority"),
    opportunistic: data.has("opportunistic"),
    within: text("within"),
    maxRuntimeSeconds: whole("maxRuntimeSeconds", 60),
    maxRetries: whole("maxRetries"),
    roles: [{
      name: "worker",
      replicas: whole(`${ROLE}.replicas`),
      maxReplicas: whole(`${ROLE}.maxReplicas`),
      gpus: whole(`${ROLE}.gpus`),
      sku: text(`${ROLE}.sku`),
      template: { spec: { containers: [{ name: "main", image: text("image"), command }] } },
    }],
  };
}
