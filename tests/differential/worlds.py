"""Small random clusters, each with running pods and with waiting pods to be judged."""

import random

from tests.support import claims
from tests.support.claims import HOSTNAME, ZONE
from tests.support.differential import ORACLE, PODS_PER_WORLD
from tests.support.objects import namespace, node, pod

NODES = [f"n{index}" for index in range(8)]
RUNNING_PODS = 18
NAMESPACES = {"default": None, "red": {"tier": "gold"}, "blue": {"tier": "iron"}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODE_LABELS = {
    ZONE: ["a", "b", "c"],
    "rack": ["r1", "r2", "r3", "r4"],
    "gen": ["3", "4", "10", "x"],
}
POD_LABELS = {"app": ["web", "db", "cache"], "role": ["lead", "work"]}
TAINT_KEYS = ["spot", "drain", "node.kubernetes.io/unschedulable"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"


class World:
    """`setting` must exist before `pods` are created. `leaving` names those to delete then."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.setting = [namespace(name, labels) for name, labels in NAMESPACES.items() if labels]
        self.setting += [self.node(name) for name in NODES]
        self.setting += [claims.csi_node(name, self.pick(0, 1, 2)) for name in self.some(NODES, 4)]
        self.setting += self.storage()
        self.setting.append(
            {
                "apiVersion": "node.k8s.io/v1",
                "kind": "RuntimeClass",
                "metadata": {"name": "sandbox"},
                "handler": "sandbox",
                "overhead": {"podFixed": {"cpu": "1500m", "memory": "1Gi"}},
            }
        )
        self.claims_by_namespace = {name: [] for name in NAMESPACES}
        running = [self.running_pod(f"running-{index}") for index in range(RUNNING_PODS)]
        self.leaving = [each["metadata"] for each in self.some(running, 3)]
        for metadata in self.leaving:
            metadata["finalizers"] = ["example.com/linger"]
        self.pods = running + [self.waiting_pod(f"case-{n}") for n in range(PODS_PER_WORLD)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, most):
        return self.random.sample(choices, self.random.randint(1, min(most, len(choices))))

    def chance(self, share):
        return self.random.random() < share

    def several(self, make, most=2):
        return [make() for _ in range(self.pick(1, 1, most))]

    def labels(self, vocabulary):
        return {key: self.pick(*values) for key, values in vocabulary.items() if self.chance(0.85)}

    def node(self, name):
        taints = [
            {"key": key, "value": self.pick("", "yes"), "effect": self.pick(*EFFECTS)}
            for key in TAINT_KEYS[:2]
            if self.chance(0.15)
        ]
        manifest = node(name, taints=taints)
        manifest["metadata"]["labels"] = {HOSTNAME: name, **self.labels(NODE_LABELS)}
        manifest["spec"]["unschedulable"] = self.chance(0.08)
        room = {"cpu": self.pick("8", "12", "15500m"), "memory": self.pick("16Gi", "24G")}
        room["pods"] = self.pick("3", "110", "110", "110")
        if self.chance(0.6):
            room["nvidia.com/gpu"] = self.pick("2", "4")
        manifest["status"] |= {"allocatable": room, "capacity": room}
        return manifest

    def storage(self):
        free = [
            claims.volume(f"free-{n}", "local", self.pick("1Gi", "5Gi"), on={HOSTNAME: [name]})
            for n, name in enumerate(self.random.choices(NODES, k=7))
        ]
        return [
            *free,
            claims.local_class(),
            claims.storage_class("at-once", mode="Immediate"),
            claims.storage_class("zonal", zones=self.some(NODE_LABELS[ZONE], 2)),
            claims.storage_class("scarce", "scarce.example.com"),
            claims.storage_object(
                "CSIDriver", "scarce.example.com", spec={"storageCapacity": True}
            ),
            claims.storage_capacity("scarce", "a", "2Gi"),
            claims.storage_capacity("scarce", "b", "9Gi"),
        ]

    def running_pod(self, name):
        manifest = self.pod(name, rarity=0.5)
        manifest["spec"] |= {"schedulerName": "another", "nodeName": self.pick(*NODES)}
        if self.chance(0.2):
            manifest["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [self.peer_term()]}}
        if self.chance(0.4):
            manifest["spec"]["volumes"] = claims.mounts(self.bound_claim(manifest["metadata"]))
        return manifest

    def waiting_pod(self, name):
        manifest = self.pod(name, rarity=1)
        spec, affinity = manifest["spec"], {}
        spec |= {"schedulerName": ORACLE, "affinity": affinity}
        if self.chance(0.6):
            spec["tolerations"] = self.several(self.toleration, 3)
        if self.chance(0.12):
            key = self.pick(*NODE_LABELS)
            spec["nodeSelector"] = {key: self.pick(*NODE_LABELS[key])}
        if self.chance(0.25):
            affinity["nodeAffinity"] = {
                REQUIRED: {"nodeSelectorTerms": self.several(self.node_term)}
            }
        for kind in ("podAffinity", "podAntiAffinity"):
            if self.chance(0.22):
                affinity[kind] = {REQUIRED: self.several(self.peer_term)}
        if self.chance(0.35):
            keys = self.some([ZONE, "rack", HOSTNAME], 2)
            spec["topologySpreadConstraints"] = [self.spread(key) for key in keys]
        if self.chance(0.35):
            names = self.several(lambda: self.claim(manifest["metadata"]))
            spec["volumes"] = claims.mounts(*dict.fromkeys(names))
        return manifest

    def pod(self, name, rarity):
        home = self.pick("default", "default", *NAMESPACES)
        manifest = pod(name, namespace=home, labels=self.labels(POD_LABELS))
        spec = manifest["spec"]
        names = iter("abcdefgh")
        ports = [(port, protocol) for port in (80, 81) for protocol in ("TCP", "UDP")]
        self.random.shuffle(ports)
        spec["containers"] = self.several(lambda: self.container(next(names), ports))
        if self.chance(0.4 * rarity):
            spec["initContainers"] = self.several(lambda: self.container(next(names), ports), 3)
            for container in spec["initContainers"]:
                if self.chance(0.5):
                    container["restartPolicy"] = "Always"
                else:
                    container["resources"]["requests"]["cpu"] = self.pick("1", "4", "7")
        elif len(spec["containers"]) == 1 and self.chance(0.15 * rarity):
            spec["resources"] = {"requests": {"cpu": self.pick("3", "6")}}
        if self.chance(0.2 * rarity):
            spec["runtimeClassName"] = "sandbox"
        return manifest

    def container(self, name, free_ports):
        requests = {"cpu": self.pick("0", "100m", "0.5", "1", "2500m")}
        requests["memory"] = self.pick("0", "100m", "1.5Gi", "2e9", "4Gi")
        limits = {"nvidia.com/gpu": self.pick("1", "2")} if self.chance(0.1) else {}
        resources = {"requests": requests, "limits": limits}
        container = {"name": name, "image": "trainer", "resources": resources}
        if free_ports and self.chance(0.25):
            port, protocol = free_ports.pop()
            address = self.pick("", "0.0.0.0", "10.0.0.1", "10.0.0.2")
            container["ports"] = [
                {"containerPort": 8000, "hostPort": port, "protocol": protocol, "hostIP": address}
            ]
        return container

    def toleration(self):
        effect = self.pick("", *EFFECTS[:2])
        if self.chance(0.5):
            return {"key": self.pick("", *TAINT_KEYS), "operator": "Exists", "effect": effect}
        return {"key": self.pick(*TAINT_KEYS), "value": self.pick("", "yes"), "effect": effect}

    def expression(self, vocabulary):
        key, operator = self.pick(*vocabulary), self.pick("In", "NotIn", "Exists", "DoesNotExist")
        values = self.some(vocabulary[key], 2) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def node_term(self):
        roll = self.random.random()
        if roll < 0.05:
            return {}
        if roll < 0.2:
            name = {"key": "metadata.name", "values": [self.pick(*NODES)]}
            return {"matchFields": [{**name, "operator": self.pick("In", "NotIn")}]}
        if roll < 0.4:
            order = {"key": "gen", "operator": self.pick("Gt", "Lt"), "values": ["4"]}
            return {"matchExpressions": [order]}
        return {"matchExpressions": self.several(lambda: self.expression(NODE_LABELS))}

    def pod_selector(self):
        """The fields of a term or a constraint that select pods by label."""
        roll = self.random.random()
        if roll < 0.14:
            return {"labelSelector": {}} if roll < 0.08 else {}
        if roll < 0.4:
            return {"labelSelector": {"matchExpressions": [self.expression(POD_LABELS)]}}
        selector = {"labelSelector": {"matchLabels": {"app": self.pick(*POD_LABELS["app"])}}}
        return selector | ({"matchLabelKeys": ["role"]} if self.chance(0.2) else {})

    def peer_term(self):
        term = {"topologyKey": self.pick(HOSTNAME, HOSTNAME, "rack", ZONE), **self.pod_selector()}
        if self.chance(0.25):
            term["namespaces"] = self.some(list(NAMESPACES), 2)
        if self.chance(0.25):
            term["namespaceSelector"] = self.pick({}, {"matchLabels": {"tier": "gold"}})
        return term

    def spread(self, key):
        constraint = {
            "topologyKey": key,
            "maxSkew": self.pick(1, 1, 2),
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeAffinityPolicy": self.pick("Honor", "Honor", "Ignore"),
            "nodeTaintsPolicy": self.pick("Honor", "Ignore"),
            **self.pod_selector(),
        }
        if self.chance(0.1):
            return constraint | {"whenUnsatisfiable": "ScheduleAnyway"}
        return constraint | ({"minDomains": self.pick(2, 4)} if self.chance(0.3) else {})

    def bound_claim(self, owner):
        name = f"data-{len(self.setting)}"
        zones = self.some(NODE_LABELS[ZONE], 2)
        where = self.pick(
            {},
            {"on": {ZONE: zones}},
            {"on": {HOSTNAME: self.some(NODES, 5)}},
            {"labels": {self.pick(ZONE, OLD_ZONE): "__".join(zones)}},
        )
        mode = self.pick("ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod")
        self.setting += claims.bound_volume(name, owner["namespace"], mode, **where)
        self.claims_by_namespace[owner["namespace"]].append(name)
        return name

    def claim(self, owner):
        roll, known = self.random.random(), self.claims_by_namespace[owner["namespace"]]
        if roll < 0.03:
            return "missing"
        if roll < 0.3 and known:
            return self.pick(*known)
        if roll < 0.55:
            return self.bound_claim(owner)
        name = f"data-{len(self.setting)}"
        class_name = self.pick(*["local"] * 4, *["zonal", "scarce"] * 2, "at-once")
        size = self.pick("1Gi", "3Gi")
        self.setting.append(
            claims.volume_claim(name, class_name, size, namespace=owner["namespace"])
        )
        return name
