"""The AG-UI front end: one run is one turn of a task. docs/ag-ui.md describes the mapping."""
