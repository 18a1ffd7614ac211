"""Alembic's entry point. `Database.migrate` passes the connection in."""

from alembic import context

from tuner.db.tables import Table

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Table.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
