"""Connections, transactions and retries."""
