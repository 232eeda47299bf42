"""The built-in metrics, and how a description names them."""
