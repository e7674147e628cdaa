"""Worker processes, the heartbeat process and signal handling."""
