"""Large files: their content is in a blob store, and their metadata in entries of the task store."""
