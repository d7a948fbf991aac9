"""A real control plane on loopback with simulated nodes, for `cellwright dev` and the tests."""
