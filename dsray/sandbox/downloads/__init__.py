"""What trusted code fetches for candidates, once for each machine."""
