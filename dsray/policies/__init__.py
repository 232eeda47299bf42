"""Policies decide what to try next. They read the tree, and do no I/O."""
