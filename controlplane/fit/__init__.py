"""Whether one pod may go on one node, by the rules of Kubernetes."""
