"""Search spaces, objectives, strategies and the selection of the final trial."""
