"""The run folder and its journal, which is the record of a run."""
