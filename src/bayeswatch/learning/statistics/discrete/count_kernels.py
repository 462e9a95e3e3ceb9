"""Kernels that count the cells of a family against the states of other variables, in one pass over the rows.

`count_weighted` takes one weighted row at a time. `count_packed` takes unit-weight rows that are stored as one bit per
state: it gathers the rows of a cell, and a carry-save adder sums 256 of their bits at a time. Its cost is nearly
independent of the number of cells, and hardly higher for 100 variables than for one.
"""

import numpy as np

from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.discrete.intrinsics import ADDER_ROWS, BLOCK_BITS, BLOCK_BYTES, add_rows, prefetch

_CHUNK_ROWS = 2048
"""The number of rows whose keys are computed together, within the L1 cache."""
_GATHER_CAPACITY = 8 * ADDER_ROWS
"""The maximum number of rows whose bit sums fit in a byte."""


@inner_kernel
def _write_cell_keys(codes: Array, sizes: Array, family: Array, cell_count: int, first_row: int, keys: Array) -> None:
    """Write the cell index of each row from `first_row` to `keys`, or `cell_count` if a member is missing."""
    for row in range(len(keys)):
        keys[row] = 0
    missing_key, stride = np.uint32(cell_count), cell_count
    for member in family:
        stride //= sizes[member]
        column_codes = codes[member, first_row : first_row + len(keys)]
        step = np.uint32(stride)
        for row in range(len(keys)):
            # As an unsigned integer, the code -1 of a missing value exceeds every cell index.
            keys[row] += min(np.uint32(np.uint32(np.int32(column_codes[row])) * step), missing_key)
    for row in range(len(keys)):
        keys[row] = min(keys[row], missing_key)


@kernel
def count_weighted(
    codes: Array, weights: Array, sizes: Array, families: Array, bounds: Array, others: Array, starts: Array, out: Array
) -> None:
    """Add each row's weight to `out[bounds[family] + cell]`, in columns 0 and `starts[other] + state`."""
    row_count, key_buffer = codes.shape[1], np.empty(_CHUNK_ROWS, np.uint32)
    for family in range(len(families)):
        cell_count = bounds[family + 1] - bounds[family]
        table = out[bounds[family] : bounds[family + 1]]
        for first_row in range(0, row_count, _CHUNK_ROWS):
            keys = key_buffer[: min(_CHUNK_ROWS, row_count - first_row)]
            _write_cell_keys(codes, sizes, families[family], cell_count, first_row, keys)
            for offset in range(len(keys)):
                if keys[offset] < cell_count:
                    row, cell = np.uint64(first_row + offset), keys[offset]
                    weight = weights[row]
                    table[cell, 0] += weight
                    for other in range(len(others)):
                        state = codes[np.uint64(others[other]), row]
                        if state >= 0:
                            table[cell, np.uint64(starts[other] + state)] += weight


@kernel
def merge_duplicate_rows(codes: Array, sizes: Array, weights: Array) -> None:
    """Move the weight of each row to its first duplicate. The product of `sizes + 1` must fit in 64 bits."""
    row_count, shift = codes.shape[1], 63
    while 1 << (64 - shift) < 2 * row_count:
        shift -= 1
    keys, slots = np.zeros(row_count, np.uint64), np.zeros(1 << (64 - shift), np.uint32)
    for first_row in range(0, row_count, _CHUNK_ROWS):
        chunk_keys = keys[first_row : first_row + _CHUNK_ROWS]
        for variable in range(len(sizes)):
            column_codes, radix = codes[variable, first_row : first_row + _CHUNK_ROWS], np.uint64(sizes[variable] + 1)
            for row in range(len(chunk_keys)):
                chunk_keys[row] = chunk_keys[row] * radix + np.uint64(column_codes[row] + 1)
    for row in range(row_count):
        slot = keys[row] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(shift)
        while slots[slot] and keys[slots[slot] - 1] != keys[row]:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if slots[slot]:
            weights[slots[slot] - 1] += weights[row]
            weights[row] = 0
        else:
            slots[slot] = row + 1


@kernel
def pack_bits(codes: Array, starts: Array, bits: Array, totals: Array) -> None:
    """Set bits 0 and `starts[variable] + state` of each row, and sum each bit into `totals`.

    A variable whose start is 0 is skipped.
    """
    row_count, row_bytes = codes.shape[1], bits.shape[1]
    flat = bits.reshape(-1)
    for first_row in range(0, row_count, 512):
        count = min(512, row_count - first_row)
        for row in range(first_row, first_row + count):
            bits[row, 0] = 1
        for variable in range(len(starts)):
            start = starts[variable]
            if start:
                column_codes = codes[variable, first_row : first_row + count]
                for row in range(count):
                    if column_codes[row] >= 0:
                        bit = start + column_codes[row]
                        byte = (first_row + row) * row_bytes + (bit >> 8 << 5) + (bit & 31)
                        flat[np.uint64(byte)] |= np.uint8(1 << (bit >> 5 & 7))
    offsets, sums = np.empty(_GATHER_CAPACITY, np.int64), np.empty(BLOCK_BITS, np.uint8)
    for first_row in range(0, row_count, _GATHER_CAPACITY):
        count = min(_GATHER_CAPACITY, row_count - first_row)
        for row in range(count):
            offsets[row] = (first_row + row) * row_bytes
        _add_gathered_rows(flat, row_bytes, offsets, count, sums, totals)


@inner_kernel
def _add_gathered_rows(bits: Array, row_bytes: int, offsets: Array, count: int, sums: Array, counts: Array) -> None:
    """Add the bits of the rows at `offsets[:count]` to `counts`. `sums` is scratch space."""
    for padding in range(count, (count + ADDER_ROWS - 1) // ADDER_ROWS * ADDER_ROWS):
        offsets[padding] = len(bits) - row_bytes  # The last row is all zeros.
    for block in range(0, row_bytes, BLOCK_BYTES):
        for bit in range(BLOCK_BITS):
            sums[bit] = 0
        for first_row in range(0, count, ADDER_ROWS):
            add_rows(bits, block, offsets, first_row, sums)
        block_counts = counts[8 * block : 8 * block + BLOCK_BITS]
        for bit in range(len(block_counts)):
            block_counts[bit] += sums[bit]


@kernel
def count_packed(
    codes: Array, bits: Array, totals: Array, sizes: Array, families: Array, bounds: Array, counts: Array
) -> None:
    """Fill the zero-initialised `counts[bounds[family] + cell, bit]` from bit-packed rows of weight 1."""
    row_count, row_bytes, flat = codes.shape[1], bits.shape[1], bits.reshape(-1)
    key_buffer, selected_rows = np.empty(_CHUNK_ROWS, np.uint32), np.empty(_CHUNK_ROWS, np.uint32)
    sums, width = np.empty(BLOCK_BITS, np.uint8), len(totals)
    for family in range(len(families)):
        cell_count = bounds[family + 1] - bounds[family]
        table, counted = counts[bounds[family] : bounds[family + 1]], np.zeros(width)
        gathered, lengths = np.empty((cell_count + 1, _GATHER_CAPACITY), np.int64), np.zeros(cell_count + 1, np.uint32)
        modal_cell = 0
        for first_row in range(0, row_count, _CHUNK_ROWS):
            keys = key_buffer[: min(_CHUNK_ROWS, row_count - first_row)]
            _write_cell_keys(codes, sizes, families[family], cell_count, first_row, keys)
            if first_row == 0:
                modal_cell = _find_modal_key(keys[:256], lengths)
            # The most frequent cell is skipped, and derived by subtracting the other cells from `totals`.
            for index in range(_select_other_rows(modal_cell, keys, selected_rows)):
                row = selected_rows[index]
                cell = keys[row]
                length = lengths[cell]
                gathered[cell, length] = offset = (first_row + row) * row_bytes
                prefetch(flat, offset)
                lengths[cell] = length + 1
                if length == _GATHER_CAPACITY - 1:
                    target = table[cell] if cell < cell_count else counted
                    _add_gathered_rows(flat, row_bytes, gathered[cell], _GATHER_CAPACITY, sums, target)
                    lengths[cell] = 0
        _add_gathered_rows(flat, row_bytes, gathered[cell_count], int(lengths[cell_count]), sums, counted)
        for cell in range(cell_count):
            if lengths[cell]:
                _add_gathered_rows(flat, row_bytes, gathered[cell], int(lengths[cell]), sums, table[cell])
            if table[cell, 0]:
                for bit in range(width):
                    counted[bit] += table[cell, bit]
        if modal_cell < cell_count:
            for bit in range(width):
                table[modal_cell, bit] = totals[bit] - counted[bit]


@inner_kernel
def _select_other_rows(cell: int, keys: Array, rows: Array) -> np.uint64:
    """Write the rows whose key is not `cell` to `rows`, without branching, and return their number."""
    count = np.uint64(0)
    for row in range(len(keys)):
        rows[count] = row
        count += np.uint64(keys[row] != cell)
    return count


@inner_kernel
def _find_modal_key(keys: Array, tally: Array) -> int:
    """Return the most frequent key. `tally` is scratch space that is all zeros on entry and on return."""
    mode = keys[0]
    for key in keys:
        tally[key] += 1
        if tally[key] > tally[mode]:
            mode = key
    for key in keys:
        tally[key] = 0
    return np.int64(mode)  # type: ignore[return-value]
