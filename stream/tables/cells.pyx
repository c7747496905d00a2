# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""A table's values while they still lie in the ledger's bytes, and how a column of them becomes objects or Arrow.

A cell is a pointer or a number, so building a row copies nothing, and a row that a filter drops is never spelled out.
A column's `Form` says how its cells read. Whoever points a cell into some bytes adds those to `kept`.
"""

from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcmp, memcpy, memset

from headerlast.stream.xdr.decoding cimport (
    MAX_DIGITS, Decoder, characters_of, integer, length_of, prepare_strkeys, room, strkey_length, strkey_text,
    write_digits, write_escaped, write_hex, write_integer, write_strkey,
)
from headerlast.stream.xdr.walker cimport hyper

from headerlast.stream.errors import DataError
from headerlast.stream.times import LAST_SECOND

cdef extern from "Python.h":
    PyObject* name_at "PyTuple_GET_ITEM"(PyObject* names, Py_ssize_t index) nogil

cpdef enum Form:
    # These have a fixed width in Arrow.
    INTEGER, BOOLEAN, TIME, DECIMAL,
    # These are strings there, but for the last.
    NAME, TEXT, HASH, ADDRESS, EVENT_ID, DIGITS, MEMO_TEXT, JSON, JSON_TEXT, BYTES

cdef enum:
    _NAMES = 256

NAMES = _NAMES

cdef struct Job:  # one column on its way to Arrow
    Form form
    const Cell* cells
    PyObject* detail
    char* valid
    char* fixed
    PyObject* text

cdef uint64_t LAST_TIME = LAST_SECOND
cdef At NUMBER = number(0).at
# 10^38, which no decimal of 38 digits reaches.
cdef uint64_t DECIMAL_HIGH = 10**38 >> 64, DECIMAL_LOW = 10**38 % 2**64

prepare_strkeys()


cdef inline str address_text(Cell cell):
    cdef bint typed = cell.number == B_BALANCE
    return strkey_text(cell.number, cell.at - typed, KEY_BYTES + typed)


cdef inline bint same(Form form, Cell cell, Cell other) noexcept nogil:
    if cell.number != other.number:
        return False
    return cell.at == other.at or (form == ADDRESS and other.at and not memcmp(cell.at, other.at, KEY_BYTES))


cdef int spell(Output out, Form form, Cell cell, PyObject* detail) except -1 nogil:
    """Append a cell's text. `detail` is the column's names, or its decoder."""
    cdef size_t size = cell.number
    cdef PyObject* name
    cdef char* to
    if form == MEMO_TEXT:  # whose number has the memo's type above its size
        form = BYTES if size >> 8 == TEXT_MEMO else DIGITS if size >> 8 == ID_MEMO else HASH
        size &= 0xFF
    if form == JSON:
        (<Decoder>detail).write_json(out, cell.at, size)
    elif form == NAME and cell.at == NUMBER:
        name = name_at(detail, cell.number & _NAMES - 1)
        memcpy(append(out, length_of(name)), characters_of(name), length_of(name))
    elif form == NAME or form == TEXT:
        to = room(out, 4 * size)
        out.size += write_escaped(to, cell.at, size, False)
    elif form == BYTES or form == JSON_TEXT:
        memcpy(append(out, size), cell.at, size)
    elif form == HASH:
        write_hex(append(out, 2 * size), cell.at, size)
    elif form == ADDRESS:
        size = KEY_BYTES + (cell.number == B_BALANCE)
        write_strkey(append(out, strkey_length(size)), cell.number, cell.at + KEY_BYTES - size, size)
    else:
        to = room(out, MAX_DIGITS)
        if form == EVENT_ID:
            to += write_digits(to, size, 19)
            to[0] = b"-"
            to += 1 + write_digits(to + 1, cell.at - NUMBER, 10)
        elif cell.at == NUMBER:
            to[0] = b"-"
            to += cell.number < 0
            to += write_digits(to, -<uint64_t>cell.number if cell.number < 0 else <uint64_t>cell.number, 1)
        else:
            to += write_integer(to, cell.at, size, size == 16)
        out.size = to - out.text


cdef object text_of(Output spare, Form form, Cell cell, detail):
    if form == NAME and cell.at == NUMBER:
        return (<tuple>detail)[cell.number & _NAMES - 1]
    spare.size = 0
    spell(spare, form, cell, <PyObject*>detail)
    return PyUnicode_DecodeUTF8(spare.text, spare.size, NULL)


cdef object object_of(Output spare, Form form, Cell cell, detail):
    if form == ADDRESS:
        return address_text(cell)
    if form == BOOLEAN:
        return cell.number != 0
    if form == TIME:
        return <uint64_t>cell.number
    if form == INTEGER or form == DECIMAL or form == DIGITS:
        return cell.number if cell.at == NUMBER else integer(cell.at, cell.number, cell.number == 16)
    if form == HASH or form == JSON or form == BYTES:
        return cell.at[:cell.number]
    if form == MEMO_TEXT and cell.number >> 8 != TEXT_MEMO:
        return hyper(cell.at) if cell.number >> 8 == ID_MEMO else cell.at[:cell.number & 0xFF]
    return text_of(spare, form, cell, detail)


cdef inline bint put_decimal(uint64_t* to, Cell cell) noexcept nogil:
    """As two little-endian halves. False if it has more than 38 digits."""
    cdef uint64_t high = -(cell.number < 0) if cell.at == NUMBER else hyper(cell.at)
    cdef uint64_t low = cell.number if cell.at == NUMBER else hyper(cell.at + 8)
    to[0], to[1] = low, high
    if high >> 63:
        high, low = ~high + (low == 0), -low
    if high < DECIMAL_HIGH or (high == DECIMAL_HIGH and low < DECIMAL_LOW):
        return True
    to[0] = to[1] = 0
    return False


cdef int fill(
    Form form, const Cell* cell, size_t width, size_t count, PyObject* detail, uint8_t* valid, char* fixed, Output text
) except -1 nogil:
    """Arrow's buffers, which start as zeros. `fixed` takes the values, or the offsets of the strings."""
    cdef size_t row, start = 0, size = 0
    cdef Cell last = null()
    cdef bint present
    cdef char* to
    for row in range(count):
        present = cell.at != NULL
        if form > DECIMAL:
            if present and same(form, cell[0], last):
                to = append(text, size)
                memcpy(to, text.text + start, size)
            elif present:
                start, last = text.size, cell[0]
                spell(text, form, last, detail)
                size = text.size - start
            (<int32_t*>fixed)[row + 1] = <int32_t>text.size
        elif form == BOOLEAN:
            fixed[row >> 3] |= (cell.number != 0) << (row & 7)
        elif form == DECIMAL:
            present = present and put_decimal(<uint64_t*>fixed + 2 * row, cell[0])
        elif form == TIME:  # a ledger may claim a time that no calendar holds
            present = present and <uint64_t>cell.number < LAST_TIME
            (<int64_t*>fixed)[row] = cell.number * 1_000_000 if present else 0
        else:
            (<int64_t*>fixed)[row] = cell.number
        valid[row >> 3] |= present << (row & 7)
        cell += width


cdef Output zeros(size_t size):
    cdef Output out = Output()
    memset(append(out, size), 0, size)
    return out


cdef detail_of(column):
    """Checked, since the loops take its type on trust."""
    detail = column.detail
    if column.form == JSON:
        return <Decoder?>detail
    if column.form == NAME and len(<tuple?>detail) != _NAMES:
        raise ValueError("a column of names has one for each byte")
    return detail


cdef class Cells:
    def __init__(self, str network not None, fields, concerns=()):
        cdef Field field
        self.network, self.kept, self.cells = network, [], zeros(0)
        self.contracts = Output() if CONTRACTS in concerns else None
        self.accounts = Output() if ACCOUNTS in concerns else None
        for field in fields:
            if not wants(self, field):
                self.fields[self.width] = field
                self.width, self.wanted = self.width + 1, self.wanted | <uint64_t>1 << <int>field

    def __len__(self):
        return self.count

    cdef const Cell* column(self, Field field) except NULL:
        """The first row's cell. The next row's is `width` further."""
        cdef size_t i
        for i in range(self.width):
            if self.fields[i] == field:
                return <const Cell*>self.cells.text + i
        raise ValueError("the table was built without this field")

    def add_row(self, dict values not None):
        cdef Field field
        self.kept.append(tuple(values.values()))
        for field, value in values.items():
            if isinstance(value, bytes):
                self.next[<int>field] = Cell(<At>(<bytes>value), len(<bytes>value))
            else:
                self.next[<int>field] = number(<int64_t><uint64_t>value)
        emit(self)

    def objects(self, column, *, bint as_text=False):
        cdef Form form = column.form
        cdef const Cell* cell = self.column(column.field)
        cdef Output spare = Output()
        cdef Cell last = null()
        cdef list found = [None] * <Py_ssize_t>self.count
        cdef size_t row
        detail, value = detail_of(column), None
        as_text = as_text and DECIMAL < form < BYTES
        for row in range(self.count):
            if cell.at:
                if not same(form, cell[0], last):
                    last = cell[0]
                    value = text_of(spare, form, last, detail) if as_text else object_of(spare, form, last, detail)
                found[row] = value
            cell += self.width
        return found

    def buffers(self, columns):
        cdef size_t count = self.count, i, total = len(columns)
        cdef Output jobs = zeros(total * sizeof(Job)), valid, fixed, text
        cdef Job* job = <Job*>jobs.text
        cdef const Cell* cells
        cdef Form form
        details, found = [detail_of(column) for column in columns], []
        for i, column in enumerate(columns):
            form = column.form
            valid, text = zeros((count + 7) // 8), zeros(0)
            fixed = zeros((count + 1) * (16 if form == DECIMAL else 8 if form < DECIMAL else 4))
            cells = self.column(column.field)
            job[i] = Job(form, cells, <PyObject*>details[i], valid.text, fixed.text, <PyObject*>text)
            found.append([valid, fixed, text])
        with nogil:
            for i in range(total):
                fill(
                    job[i].form, job[i].cells, self.width, count, job[i].detail, <uint8_t*>job[i].valid, job[i].fixed,
                    <Output>job[i].text,
                )
        if any([(<Output>job[i].text).size >> 31 for i in range(total)]):
            raise DataError(f"a column of {count:,} rows is over Arrow's limit of 2 GiB")
        return [found[i][: 3 if job[i].form > DECIMAL else 2] for i in range(total)]

    def named(self, column, wanted):
        cdef const Cell* cells = self.column(column.field)
        cdef bytes allowed = bytes([name in wanted for name in detail_of(column)]) if column.form == NAME else b""
        cdef bytearray mask = bytearray(self.count)
        cdef size_t row
        if not allowed:
            return bytearray([value in wanted for value in self.objects(column)])
        for row in range(self.count):
            mask[row] = allowed[cells[row * self.width].number & _NAMES - 1]
        return mask

    def concerning(self, Concern concern, wanted):
        cdef Output links = self.contracts if concern == CONTRACTS else self.accounts
        cdef bytearray mask = bytearray(self.count)
        cdef Cell last = null()
        cdef bint among = False
        cdef Link one
        if links is None:
            raise ValueError("the table was built without these addresses")
        for one in (<Link*>links.text)[:links.size // sizeof(Link)]:
            if one.row < self.count and not mask[one.row]:
                if not same(ADDRESS, one.address, last):
                    last, among = one.address, address_text(one.address) in wanted
                mask[one.row] = among
        return mask

    def where(self, mask, size_t start=0):
        cdef Field field
        cdef Cells kept = Cells(self.network, [field for field in self.fields[:self.width]])
        cdef size_t size = self.width * sizeof(Cell), row
        cdef bytes flags = bytes(mask)
        kept.kept.append(self)
        for row in range(start, min(start + len(flags), self.count)):
            if flags[row - start]:
                memcpy(append(kept.cells, size), self.cells.text + row * size, size)
                kept.count += 1
        return kept
