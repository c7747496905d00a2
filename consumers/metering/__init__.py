"""Meter readings: `extract/` finds them in transactions, `rollup/` stores them, and `query/` totals them.

A *series* is a meter, a contract and a device. Its readings are kept *raw* for a while, and are summed into *buckets*
of a quarter hour and of a day. A reading is *unfolded* until that has been done. A *register* is a device's running
total, and its *dial* is what that showed at some time. A *mark* records a silence, or something that befell a register.
"""
