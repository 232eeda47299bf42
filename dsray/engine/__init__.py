"""The asynchronous loop that joins policy, operators, sandbox and journal."""
