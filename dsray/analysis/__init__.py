"""The playbooks: what agents do in each kind of analysis."""
