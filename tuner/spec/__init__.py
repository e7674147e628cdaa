"""The options of studies and commands. Each field is both a flag and a TOML key."""
