"""From a ledger's records to a verdict: its columns, its hashes, its checks, and which ledgers to let through."""
