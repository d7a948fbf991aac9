"""Alembic's entry point. `upgrade.py` hands it a connection that is inside a transaction."""

from alembic import context

if __name__ != "migrations.env":  # Alembic runs this file under a name of its own
    context.configure(
        connection=context.config.attributes["connection"], version_table="cellwright_version"
    )
    context.run_migrations()
