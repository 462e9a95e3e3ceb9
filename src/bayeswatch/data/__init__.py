"""Reading frames and files as encoded columns and time series, and writing results back as frames and files.

`tables` presents every source as a `TableSource` of chunks, `columns` interprets their cells, and `parallel` maps
functions over partitions. `case_reader`, `dataset_reader` and `series` are the entry points.
"""
