"""What the commands print: answers, progress, tables and saved files."""
