"""The jobs, on nodes. Each one runs the `planmaps` command in a worker process. No Qt is used here."""
