"""Every bound on input and on queues, with the reason for its size."""

MIB = 1 << 20

# The largest record seen is about 3 MB.
MAX_RECORD_BYTES = 64 * MIB
# The largest ledger seen is 43.5 MB with 9,000 transactions.
MAX_LEDGER_BYTES = 1024 * MIB
MAX_LEDGER_TRANSACTIONS = 1_000_000
# A header has room for 6 upgrades.
MAX_LEDGER_UPGRADES = 6
# Records that carry no ledger data (unknown types, NETWORK, a repeated OPEN) between two closes. Each
# transaction allows SPARE_RECORDS_PER_TRANSACTION more. This is what ends a file of endless filler.
MAX_SPARE_RECORDS = 100_000
SPARE_RECORDS_PER_TRANSACTION = 8
# Blank lines in a row in a base64 file, for the same reason.
MAX_BLANK_LINES = 100_000
# An LCM must be held whole, since its tx set is not in apply order.
MAX_LCM_BYTES = 256 * MIB
# The same LCM in base64, with room for the JSON around it.
MAX_TEXT_BYTES = MAX_LCM_BYTES * 4 // 3 + MIB
# Passphrases and GOODBYE messages are a line of text.
MAX_MESSAGE_BYTES = 4096

# The walker's stack. A level of contract value takes 2 entries, so 2,000 levels fit; core allows 1,500.
MAX_WALK_DEPTH = 4096
# Places that one walk reports: several for each of the most transactions that a ledger may have.
MAX_WALK_MARKS = 8 * MAX_LEDGER_TRANSACTIONS
# Phases, components, stages and clusters in a tx set: no sound set has more than two for each transaction.
MAX_TX_SET_GROUPS = 2 * MAX_LEDGER_TRANSACTIONS

# One read, and one run of TX records: the most that a Linux pipe holds, and small enough to stay in cache.
CHUNK_BYTES = MIB
# Read but not yet consumed. A whole burst of 9,000 transactions fits, so that core is not kept waiting.
QUEUE_BYTES = 48 * MIB
# Ledgers that wait for a validator to vouch for them: some 150 of pubnet's, where one or two are usual. Each counts
# as HELD_LEDGER_BYTES more than its size, so that 4,096 empty ones reach the limit too.
MAX_HELD_BYTES = 256 * MIB
HELD_LEDGER_BYTES = 64 * 1024
# Hashes remembered to compare repeated ledgers with: about a day of them.
REMEMBERED_LEDGERS = 20_000
