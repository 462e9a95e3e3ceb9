"""Parquet files as tables."""

import re
from collections.abc import Iterator
from copy import copy
from pathlib import Path

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from bayeswatch import limits
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.file_streams import is_compressed, translate_read_errors
from bayeswatch.errors import InvalidData


class ParquetSource(TableSource):
    row_count: int

    def __init__(self, path: Path) -> None:
        self.path, self.display_name = path, str(path)
        if is_compressed(path):
            raise InvalidData(f"{path}: a Parquet file is compressed inside; unpack this one first")
        # Arrow gets an open file, since it would interpret a path such as s3://… as a URI.
        with translate_read_errors(path), pa.OSFile(str(path)) as file:
            parquet = pq.ParquetFile(file)
            self._schema, self.row_count, metadata = parquet.schema_arrow, parquet.metadata.num_rows, parquet.metadata
            self._row_groups = {group: metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)}
        self._first_row = 0
        self.column_names = [name for name in self._schema.names if not re.fullmatch(r"__index_level_\d+__", name)]

    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        start = self._first_row
        with translate_read_errors(self.path), pa.OSFile(str(self.path)) as file:
            parquet = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
            for batch in parquet.iter_batches(max_rows, list(self._row_groups)):
                yield TableChunk(self, pa.table(batch).select(self.column_names), start)
                start += len(batch)
        if start == self._first_row:
            yield TableChunk(self, self._schema.empty_table().select(self.column_names), start)

    def iter_fragments(self) -> Iterator[tuple[TableSource, int]]:
        # Row groups are combined, since each fragment reads the footer, which grows with their number.
        fragment = self._create_fragment(0)
        for group, row_count in self._row_groups.items():
            if fragment.row_count * len(self.column_names) >= limits.PARTITION_CELLS:
                yield fragment, fragment.row_count * len(self.column_names)
                fragment = self._create_fragment(fragment._first_row + fragment.row_count)
            fragment._row_groups[group], fragment.row_count = row_count, fragment.row_count + row_count
        yield fragment, fragment.row_count * len(self.column_names)

    def _create_fragment(self, first_row: int) -> ParquetSource:
        fragment = copy(self)
        fragment._first_row, fragment._row_groups, fragment.row_count = first_row, {}, 0
        return fragment
