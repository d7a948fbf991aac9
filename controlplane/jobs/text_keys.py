"""How a job file is read. The command line needs this without the cost of the models."""

# In a YAML file, `name: 010` and `command: [sleep, 10]` mean text.
TEXT_KEYS = frozenset(
    {"name", "namespace", "virtualCluster", "within", "pinnedCell", "completionRole", "sku"}
    | {"after", "image", "command", "args", "value", "labels", "annotations", "nodeSelector"}
)
