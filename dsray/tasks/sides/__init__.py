"""Works out how each side table belongs to the training rows: by which keys, and up to which time."""
