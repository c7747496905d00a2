"""The archive: each kept ledger's records in compressed pieces, and the indexes that lead to them."""
