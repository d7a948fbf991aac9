"""The job that a batch script and its options ask for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from cellwright.slurm import bundle, values
from cellwright.slurm.runtime.allocation import counts_text, tasks_by_node
from cellwright.slurm.script import Script
from controlplane.jobs.indices import array_field, indices_from, read_indices

MAX_NODES = 512  # their names must fit one variable
MAX_TASKS_PER_NODE = 1024
REQUEUES = 10  # for --requeue, which names no number
PORT = 6818
USUAL_NODE_GPUS = 8

Json = dict[str, Any]
Names = Callable[[], Sequence[str]]  # asks the server
T = TypeVar("T")


@dataclass(frozen=True)
class _Layout:
    """Every node is alike, and as large as the one with the most tasks."""

    tasks: list[int]  # by node
    gpus: int
    sku: str
    cpus: int
    mebibytes: int
    states_cpus: bool


class JobMaker:
    """Adds its errors and warnings to the script's. Of two settings of one name, the last wins."""

    def __init__(self, script: Script, skus: Names | None, teams: Names | None) -> None:
        """Without `skus` or `teams`, that choice is left to the caller."""
        self._script, self._skus, self._teams = script, skus, teams
        self._settings = {each.option.name: each for each in script.settings}

    def has(self, name: str) -> bool:
        return name in self._settings

    def job(self, file_name: str, arguments: Sequence[str], image: str | None, secret: str) -> Json:
        """`image` is for a script that names none. Its pods know each other by `secret`."""
        for each in self._settings.values():
            if why := each.option.without_effect:
                self._script.warnings.append(each.remark(f"it has no effect, since {why}"))
        name, layout = self._read("job-name", str) or file_name, self._layout()
        teams = self._teams
        fields = {
            "name": re.sub("[^a-z0-9]+", "-", name.lower())[:63].strip("-") or "sbatch",
            "virtualCluster": teams and self._read("account", lambda a: values.team(a, teams())),
            "suspend": self.has("hold"),
            "array": self._read("array", array_field),
            "dependsOn": self._read("dependency", values.dependencies),
        }
        limits, variables = self._limits()
        variables |= self._variables(name, layout) | (self._read("export", values.variables) or {})
        variables |= self._array_variables() if fields["array"] else {}
        env = [{"name": key, "value": bundle.literal(str(each))} for key, each in variables.items()]
        requests = {
            "cpu": layout.states_cpus and str(layout.cpus),
            "memory": layout.mebibytes and f"{layout.mebibytes}Mi",
        }
        image = self._read("container-image", lambda text: text.replace("#", "/", 1)) or image
        if not image:
            self._script.errors.append("it needs an image: give --image, or set CELLWRIGHT_IMAGE")
        container = {
            "name": "main",
            "image": image,
            "command": bundle.command(self._script.text, arguments),
            "workingDir": self._read("chdir", values.folder),
            "env": env + _set_by_the_kubelet(len(layout.tasks), bool(fields["array"]), secret),
            "resources": _given({"requests": _given(requests)}),
        }
        role = {
            "name": "worker",
            "replicas": len(layout.tasks),
            "gpus": layout.gpus,
            "sku": layout.sku,
            "template": {"spec": {"containers": [_given(container)]}},
        }
        return _given(fields | limits | {"roles": [_given(role)]})

    def _read(self, name: str, reader: Callable[[str], T]) -> T | None:
        try:
            return reader(self._settings[name].value) if self.has(name) else None
        except ValueError as error:
            self._refuse(name, str(error))
            return None

    def _refuse(self, name: str, why: str) -> None:
        self._script.errors.append(self._settings.pop(name).remark(why))

    def _warn(self, name: str, text: str) -> None:
        self._script.warnings.append(self._settings[name].remark(text))

    def _one_of(self, group: str) -> str:
        names = [name for name, each in self._settings.items() if each.option.group == group]
        for name in names[1:]:
            self._refuse(name, f"it cannot stand beside --{names[0]}")
        return names[0] if names else ""

    def _layout(self) -> _Layout:
        tasks = self._tasks()
        gpus, sku = self._gpus(tasks)
        cpus, by = tasks[0], self._one_of("cpus")
        if each := self._read(by, values.count):
            cpus = each * (gpus if by == "cpus-per-gpu" else tasks[0])
        memory = self._one_of("memory")
        mebibytes = self._read(memory, values.mebibytes)
        if mebibytes == 0:
            self._warn(memory, "it gets its GPUs' share of a node, which may not be all of it")
        for name in ("cpus-per-gpu", "mem-per-gpu"):
            if self.has(name) and not gpus:
                self._refuse(name, "the job asks for no GPUs")
        times = {"mem-per-cpu": cpus, "mem-per-gpu": gpus}.get(memory, 1)
        return _Layout(tasks, gpus, sku, cpus, (mebibytes or 0) * times, bool(each or not gpus))

    def _tasks(self) -> list[int]:
        nodes = self._read("nodes", values.least_nodes)
        tasks, each = (
            self._read("ntasks", values.count),
            self._read("ntasks-per-node", values.count),
        )
        if nodes and "-" in self._settings["nodes"].value:
            self._warn("nodes", f"it gets {nodes}, the least")
        nodes = nodes or (-(-tasks // each) if tasks and each else 1)
        tasks = tasks or nodes * (each or 1)
        if nodes > MAX_NODES:
            self._refuse("nodes" if self.has("nodes") else "ntasks", f"at most {MAX_NODES} nodes")
        elif tasks < nodes:
            self._refuse("ntasks", f"{nodes} nodes need at least as many tasks")
        elif tasks > nodes * (most := min(each or MAX_TASKS_PER_NODE, MAX_TASKS_PER_NODE)):
            why = f"{tasks} tasks do not fit {nodes} nodes of at most {most}"
            self._refuse("ntasks" if self.has("ntasks") else "ntasks-per-node", why)
        else:
            if nodes > 1 and not self._script.calls("srun"):
                why = "as under Slurm the script runs on the first node alone, and it has no srun"
                self._warn("nodes" if self.has("nodes") else "ntasks", why)
            return tasks_by_node(tasks, nodes)
        return [1]

    def _gpus(self, tasks: list[int]) -> tuple[int, str]:
        """For each node. Several options may say it, if they agree."""
        counts, sku = {}, ""
        for name in [key for key, each in self._settings.items() if each.option.group == "gpus"]:
            if not (asked := self._read(name, values.gres if name == "gres" else values.gpus)):
                continue
            gpu_type, count = asked
            if name == "gpus" and count % len(tasks):
                self._refuse(name, f"{count} GPUs cannot be split evenly among {len(tasks)} nodes")
                continue
            counts[name] = {"gpus": count // len(tasks), "gpus-per-task": count * tasks[0]}.get(
                name, count
            )
            first = next(iter(counts))
            if (
                name == "gpus"
                and count > USUAL_NODE_GPUS
                and not self.has("nodes")
                and len(tasks) == 1
            ):
                self._warn(name, "without --nodes, they must all be on one node")
            if counts[name] != counts[first]:
                why = f"it makes {counts[name]} GPUs on each node, and --{first} {counts[first]}"
                self._refuse(name, why)
            elif gpu_type and count and self._skus is not None:
                try:
                    sku = values.sku_named(gpu_type, self._skus())
                except ValueError as error:
                    self._refuse(name, f"{error}. Choose one with --sku")
        return next(iter(counts.values()), 0), sku

    def _limits(self) -> tuple[Json, Json]:
        """The job's fields, and the runtime's variables."""
        seconds = self._read("time", values.seconds)
        signal, ahead = self._read("signal", values.warning_signal) or ("", 0)
        if seconds and ahead >= seconds:
            self._refuse("signal", f"it comes {ahead} s before the end of a run of {seconds} s")
        elif signal and not (signal.startswith("B:") or self._script.calls("srun")):
            self._warn("signal", "it goes to the tasks of srun, and there is none; B: is the shell")
        choices = [each for each in self._script.settings if each.option.group == "requeue"]
        never = bool(choices) and choices[-1].option.name == "no-requeue"
        requeues = seconds and not never and (choices or self._script.calls(r"scontrol\s+requeue"))
        if requeues:
            self._script.warnings.append(
                f"at its time limit it is requeued up to {REQUEUES} times; see --max-requeues"
            )
        elif seconds and self.has("signal") and not never:
            self._warn("signal", "the job fails at its time limit; add --requeue to run on")
        fields = {
            "maxRuntimeSeconds": seconds,
            "graceSeconds": ahead,
            "maxRequeues": requeues and REQUEUES,
        }
        wishes = {"CELLWRIGHT_SLURM_SIGNAL": signal, "CELLWRIGHT_SLURM_NO_REQUEUE": int(never)}
        return fields, _given(wishes)

    def _variables(self, name: str, layout: _Layout) -> Json:
        nodes = len(layout.tasks)
        # Only if asked for, as under Slurm: with it, Lightning starts no processes of its own.
        tasks = sum(layout.tasks) if self.has("ntasks") or self.has("ntasks-per-node") else None
        per_task = self._read("gpus-per-task", values.gpus)
        memory = ("mem", "mem-per-cpu", "mem-per-gpu")
        mem, mem_per_cpu, mem_per_gpu = (self._read(each, values.mebibytes) for each in memory)
        found = {
            "JOB_NAME": name,
            "JOB_ACCOUNT": self._read("account", str),
            "CLUSTER_NAME": "cellwright",
            "NNODES": nodes,
            "JOB_NUM_NODES": nodes,
            "NTASKS": tasks,
            "NPROCS": tasks,
            "NTASKS_PER_NODE": self._read("ntasks-per-node", values.count),
            "TASKS_PER_NODE": counts_text(layout.tasks),
            "PROCID": "0",
            "LOCALID": "0",
            "CPUS_PER_TASK": self._read("cpus-per-task", values.count),
            "CPUS_PER_GPU": self._read("cpus-per-gpu", values.count),
            "CPUS_ON_NODE": layout.cpus,
            "JOB_CPUS_PER_NODE": counts_text([layout.cpus] * nodes),
            "GPUS": self.has("gpus") and layout.gpus * nodes,
            "GPUS_ON_NODE": layout.gpus,
            "GPUS_PER_NODE": layout.gpus,
            "GPUS_PER_TASK": per_task and per_task[1],
            "GPU_BIND": self._read("gpu-bind", values.gpu_binding),
            "MEM_PER_NODE": mem,
            "MEM_PER_CPU": mem_per_cpu,
            "MEM_PER_GPU": mem_per_gpu,
        }
        return {f"SLURM_{key}": value for key, value in _given(found).items()}

    def _array_variables(self) -> Json:
        indices = list(indices_from(read_indices(self._settings["array"].value.split("%")[0]), 0))
        step = indices[1] - indices[0] if len(indices) > 1 else 1
        is_even = indices == list(range(indices[0], indices[-1] + 1, step))
        found = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1]}
        found["STEP"] = step if is_even else 1
        return {f"SLURM_ARRAY_TASK_{key}": value for key, value in found.items()}


def _set_by_the_kubelet(nodes: int, is_array: bool, secret: str) -> list[Json]:
    """The variables that are no user's text. The runtime adds those of the nodes' names."""
    found = {
        "SLURM_JOB_ID": "$(CELLWRIGHT_JOB_ID)",
        "SLURM_JOBID": "$(CELLWRIGHT_JOB_ID)",
        "SLURM_NODEID": "$(CELLWRIGHT_JOB_RANK)",
        "SLURM_ARRAY_JOB_ID": is_array and "$(CELLWRIGHT_ARRAY_ID)",
        "SLURM_ARRAY_TASK_ID": is_array and "$(CELLWRIGHT_ARRAY_INDEX)",
        bundle.RUNTIME_VARIABLE: bundle.packed_runtime(),
        "CELLWRIGHT_SLURM_KEY": nodes > 1 and secret,
        "CELLWRIGHT_SLURM_PORT": nodes > 1 and str(PORT),
    }
    env: list[Json] = [{"name": key, "value": value} for key, value in _given(found).items()]
    address = {"fieldRef": {"fieldPath": "status.podIP"}}
    return env + [{"name": "CELLWRIGHT_SLURM_ADDRESS", "valueFrom": address}] * (nodes > 1)


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}
