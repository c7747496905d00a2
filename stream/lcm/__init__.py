"""To and from `LedgerCloseMeta`, the form in which today's core, lakes and RPC servers give a ledger."""
