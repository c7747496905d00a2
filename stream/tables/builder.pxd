# For the archive, whose stored events become rows by the same code as a ledger's.

from headerlast.stream.tables.cells cimport Cells
from headerlast.stream.xdr.walker cimport At, Machine

cdef int add_event(Cells table, Machine values, At event, At end, bint of_fee) except -1 nogil
cdef At past_topic(Machine values, At topic, At end) except NULL nogil
