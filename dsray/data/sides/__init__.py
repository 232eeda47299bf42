"""Side tables: their keys, their rows in time, and the features that come of them."""
