# cython: language_level=3, wraparound=False
"""The loop over a list of `LedgerEntryChange`s, which a ledger runs thousands of times. Every index is checked."""

from libc.stdint cimport uint32_t

cdef enum:
    CREATED, UPDATED, REMOVED, STATE, RESTORED


def paired(record, bytes data not None, changes, operations, dict heads not None, str reason, dict entries, admits):
    cdef const uint32_t[::1] spans = changes
    cdef const int[::1] indexes = operations
    cdef Py_ssize_t number, start, end, fields, state_start = 0, state_end = 0
    cdef int kind
    for number in range(spans.shape[0] // 3):
        start, end = spans[3 * number + 1], spans[3 * number + 2]
        kind = data[start + 3]
        if kind != STATE:
            # An entry has its last ledger before its type, and a key has not.
            fields = start + (8 if kind == REMOVED else 12)
            entry = entries.get(data[fields - 1])
            if entry is not None and (admits is None or admits(entry, data, fields, is_key=kind == REMOVED)):
                ledger, position, tx_hash = <tuple?>heads[spans[3 * number]]
                operation, why = None, reason
                if operations is not None and indexes[number] >= 0:
                    operation, why = indexes[number], "operation"
                before = data[state_start + 4 : start] if state_end == start and kind in (UPDATED, REMOVED) else None
                own = data[start + 4 : end]
                if kind == REMOVED:
                    yield record(ledger, position, operation, tx_hash, why, "removed", entry, before, None, own)
                else:
                    name = "created" if kind == CREATED else "updated" if kind == UPDATED else "restored"
                    yield record(ledger, position, operation, tx_hash, why, name, entry, before, own, None)
            if kind != RESTORED:
                continue
        state_start, state_end = start, end
