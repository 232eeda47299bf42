"""The built-in recipes. Copy one, change it, and name your copy in the option `recipes`."""
