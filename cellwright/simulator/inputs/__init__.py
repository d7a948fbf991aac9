"""The sources of jobs. Each gives a `Trace`."""
