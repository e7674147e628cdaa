"""Workers' sessions, claims and leases."""
