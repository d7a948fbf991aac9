"""`cellwright simulate`: the production core, run on a trace in virtual time."""
