"""The use cases behind the commands, `optimize` and `TunerSearchCV`."""
