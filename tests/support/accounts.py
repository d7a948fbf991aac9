"""Users of the API, with rights from the real API server's RBAC."""

from tests.support.jobs import JobClient
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


def pods(*verbs):
    return {"apiGroups": [""], "resources": ["pods"], "verbs": verbs}


async def account(kube, replica, name, where, *rules):
    """A client for a new user with these rights in one namespace, or with None in all."""
    kind = "Role" if where else "ClusterRole"
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name, "namespace": where}}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    await kube.create(common | {"kind": kind, "rules": rules})
    await kube.create(common | {"kind": f"{kind}Binding"} | binding)
    client = JobClient(replica, kube, await kube.token_for(name))
    await eventually(lambda: may(kube, name, where, rules[0]))
    return client


async def may(kube, name, where, rule):
    attributes = {"namespace": where, "resource": "pods", "verb": rule["verbs"][0]}
    spec = {"user": f"system:serviceaccount:default:{name}", "resourceAttributes": attributes}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return (await kube.request("POST", path, {"spec": spec}))["status"]["allowed"]
