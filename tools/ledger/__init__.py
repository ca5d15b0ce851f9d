"""Keeps the ledger of checks. For developers: none of this is installed or sent into images."""
