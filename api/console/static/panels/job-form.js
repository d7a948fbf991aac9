// The fields of a job with one role, the request that they make, and the server's errors about them.

import { h } from "../dom.js";
import { sentence } from "../words.js";
import { addDependency, changeDraft, draft } from "./draft.js";
import { action, note } from "./parts.js";

export const LEVELS = ["experiment", "offline", "normal", "production"];
export const MAX_PRIORITY = 1000;
export const CONDITIONS = { succeeded: "succeeds", failed: "fails", finished: "ends" };

const ROLE = "roles[0]";
const MAX_MINUTES = 10 * 365 * 24 * 60;
const DEPENDENCY = /^dependsOn\[(\d+)\]\.(job|condition)$/;

// A field is named by its path in the request, so that the server's errors find it.
const LABELS = {
  name: "Name",
  namespace: "Namespace",
  virtualCluster: "Virtual cluster",
  level: "Level",
  priority: "Priority",
  image: "Image",
  command: "Command",
  [`${ROLE}.replicas`]: "Pods",
  [`${ROLE}.gpus`]: "GPUs per pod",
  [`${ROLE}.maxReplicas`]: "Grow up to",
  [`${ROLE}.sku`]: "Kind of GPU",
  within: "Within one",
  opportunistic: "Opportunistic",
  burst: "Burst",
  maxRuntimeSeconds: "Minutes at most",
  maxRequeues: "Requeues",
  maxRetries: "Retries",
  "array.count": "Trials",
  "array.maxParallel": "At once",
};
// An error in the first can also be mended in the second.
const PARTNERS = {
  [`${ROLE}.maxReplicas`]: `${ROLE}.replicas`,
  [`${ROLE}.gpus`]: `${ROLE}.sku`,
  opportunistic: "level",
  "array.count": "array.maxParallel",
};

/** `onChange` is for a change that is no input event. `unfinished` are jobs to suggest. */
export function jobFields({ teams, hardware }, { errors, unfinished, onChange }) {
  const { values } = draft;
  const skus = hardware.chains.map((chain) => chain.sku);
  const cellTypes = hardware.chains.flatMap((chain) => chain.cellTypes);

  function field(width, name, tag, attributes, children, label = LABELS[name]) {
    const isWrong = errors.some((error) => error.field === name);
    const marks = isWrong && { "aria-invalid": "true", "aria-describedby": `error-${name}` };
    return h("label", { class: width }, label, h(tag, { name, ...marks, ...attributes }, children));
  }
  const typed = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const text = (width, name, attributes) => field(width, name, "input", { ...typed, value: values[name], ...attributes });
  const amount = (width, name, attributes) => text(width, name, { type: "number", min: 1, ...attributes });
  const option = (value, label, chosen) => h("option", { value, selected: value === chosen, "data-key": value }, label);
  const choice = (width, name, known) => field(width, name, "select", {},
    [...new Set([...known, values[name] ?? ""])].map((value) => option(value, value || "any", values[name])),
  );

  /** Errors stand below the whole line, since a field is too narrow for a sentence. */
  function line(attributes, ...controls) {
    const names = controls.map((each) => each.querySelector("[name]")?.name);
    return h("div", { class: "line", ...attributes }, controls, errors.filter((error) => names.includes(error.field)).map(
      (error) => h("p", { class: "error small", id: `error-${error.field}` }, error.text),
    ));
  }

  function dependency({ id, job, condition }, index) {
    const remove = () => {
      changeDraft(({ dependsOn }) => dependsOn.splice(index, 1));
      onChange();
    };
    return line({ class: "line dependency", "data-key": id },
      field(null, `dependsOn[${index}].job`, "input", { ...typed, value: job, required: true, list: "unfinished" }, [], "Job id"),
      field(null, `dependsOn[${index}].condition`, "select", {},
        Object.entries(CONDITIONS).map(([value, label]) => option(value, label, condition)), "When it"),
      action("×", remove, { class: "quiet square", "aria-label": "Do not wait for this job" }),
    );
  }

  function add() {
    addDependency();
    onChange();
  }

  const group = (title, ...children) => h("div", { class: "group" }, h("h2", null, title), children);
  return [
    line(null, text("half", "name", { required: true, "data-first": true }), text("half", "namespace", { required: true })),
    line(null, text(null, "image", { required: true })),
    line(null, field(null, "command", "textarea",
      { ...typed, rows: 2, placeholder: "Run by sh -c. Leave it empty for the image's own." }, values.command)),
    group("Size",
      line(null,
        amount("third", `${ROLE}.replicas`, { required: true }),
        amount("third", `${ROLE}.gpus`, { required: true, min: 0, step: "any" }),
        amount("third", `${ROLE}.maxReplicas`, { placeholder: "pods" }),
      ),
      note("A pod can also have part of one GPU, such as 0.25."),
      line(null, choice("half", `${ROLE}.sku`, ["", ...skus]), choice("half", "within", ["", ...cellTypes])),
    ),
    group("Place in the queue",
      line({ class: "line ranking" },
        choice(null, "virtualCluster", teams.map((team) => team.name)),
        choice(null, "level", LEVELS),
        amount(null, "priority", { min: 0, max: MAX_PRIORITY }),
      ),
      line(null, h("label", { class: "check" },
        h("input", { type: "checkbox", name: "burst", checked: values.burst }),
        "Burst: borrow idle GPUs while it waits, and keep its place in the queue",
      )),
      line(null, h("label", { class: "check" },
        h("input", { type: "checkbox", name: "opportunistic", checked: values.opportunistic }),
        "Opportunistic: run on anyone's idle GPUs, and be evicted when they are needed",
      )),
    ),
    group("Time limit and retries",
      line(null,
        amount("third", "maxRuntimeSeconds", { min: 0.1, max: MAX_MINUTES, step: "any", placeholder: "any" }),
        amount("third", "maxRequeues", { min: 0 }),
        amount("third", "maxRetries", { min: 0 }),
      ),
      note("Requeues follow the time limit, and retries a failure."),
    ),
    group("Sweep",
      line(null,
        amount("half", "array.count", { placeholder: "no sweep" }),
        amount("half", "array.maxParallel", { placeholder: "all that fit" }),
      ),
      note("Each trial gets its number, from 0, in $CELLWRIGHT_ARRAY_INDEX."),
    ),
    group("Start after",
      draft.dependsOn.map(dependency),
      action("Wait for another job", add, { class: "more" }),
      h("datalist", { id: "unfinished" }, unfinished.map(({ id, state }) => h("option", { value: id }, state))),
    ),
  ];
}

export function takeInput({ name, type, value, checked }) {
  const [, index, part] = name.match(DEPENDENCY) ?? [];
  changeDraft(({ values, dependsOn }) => {
    if (part) dependsOn[index][part] = value;
    else values[name] = type === "checkbox" ? checked : value;
  });
}

/** An empty field is undefined, which JSON leaves out. */
export function jobRequest() {
  const text = (name) => draft.values[name]?.trim() || undefined;
  const amount = (name) => text(name) && Number(text(name));
  const command = text("command") && ["sh", "-c", text("command")];
  const [minutes, count, maxParallel] = ["maxRuntimeSeconds", "array.count", "array.maxParallel"].map(amount);
  return {
    name: text("name"),
    namespace: text("namespace"),
    virtualCluster: draft.values.virtualCluster,
    level: text("level"),
    priority: amount("priority"),
    opportunistic: Boolean(draft.values.opportunistic),
    burst: draft.values.burst || undefined, // otherwise the team's policy decides
    within: text("within"),
    maxRuntimeSeconds: minutes && Math.round(minutes * 60),
    maxRequeues: amount("maxRequeues"),
    maxRetries: amount("maxRetries"),
    array: (count ?? maxParallel) && { count, maxParallel },
    dependsOn: draft.dependsOn.map(({ job, condition }) => ({ job: job.trim(), condition })),
    roles: [{
      name: "worker",
      replicas: amount(`${ROLE}.replicas`),
      maxReplicas: amount(`${ROLE}.maxReplicas`),
      gpus: amount(`${ROLE}.gpus`),
      sku: text(`${ROLE}.sku`),
      template: { spec: { containers: [{ name: "main", image: text("image"), command }] } },
    }],
  };
}

/** A refusal in the form's own words: each error has a `text`, and a `field` if it has a place. */
export function errorsOf(failure) {
  if (!failure.errors?.length) return [{ text: failure.message }];
  return failure.errors.map(({ path, message }) => {
    const field = fieldAt(path);
    const plain = message.replace("at least replicas,", "at least Pods,").replace("in a role with a sku", "once a kind of GPU is chosen");
    const isAboutIt = /^(must|is|has) /.test(plain);
    return { field, text: sentence(isAboutIt ? `${LABELS[field] ?? (field ? "The id" : "The job")} ${plain}` : plain) };
  });
}

function fieldAt(path) {
  if (path in LABELS || DEPENDENCY.test(path)) return path;
  if (path.startsWith(`${ROLE}.template`)) return path.includes("command") ? "command" : "image";
  return undefined;
}

/** Those that a change of this field cannot have mended. */
export function errorsLeft(errors, changed) {
  return errors.filter(({ field }) => field && changed && field !== changed && PARTNERS[field] !== changed);
}
