"""The limits on size and work. Each is read when it is used, so a program may assign another value."""

import os

# Networks
MAX_VARIABLES = 1_000_000
"""Variables in a network."""
MAX_STATES = 100_000
"""States of a variable."""
MAX_TABLE_CELLS = 2**26
"""Cells of one CPT or joint distribution."""
MAX_TABLE_AXES = 48
"""Variables of one CPT or joint distribution."""
MAX_NETWORK_CELLS = 2**28
"""Parameters of a network."""

# Queries
MEMORY_BUDGET = 2**31
"""Bytes of intermediate tables. A query that needs more runs in several passes, by cutset conditioning."""
MAX_WORK = 2e11
"""Multiplications for one exact query, which take a few minutes."""
MAX_MIXTURE_COMPONENTS = 2**22
"""Joint states of the unobserved discrete variables on which one block of continuous variables depends."""
MAX_SAMPLE_CELLS = 2**31
"""Rows times variables in the frame that `sample` returns."""
MAX_REFERENCE_CELLS = 2**27
"""Rows times variables in the reference sample of `outliers`."""
PLAN_CACHE_BYTES = 2**24
"""Bytes of cached query plans per network."""
THREADS = os.process_cpu_count() or 1
"""Threads for a large plan or a table of cases."""

# Dynamic networks
MAX_CARRIED_STATES = 2**22
"""Joint states of the unobserved discrete variables in the forward interface."""
MAX_HISTORIES = 2**16
"""Mixture components of an exact switching Kalman filter at one step."""
MAX_STEPS = 50_000_000
"""Steps of all the sequences in one call, forecasts included."""

# Network files and messages
MAX_FILE_BYTES = 2**28
"""Bytes of a network file, after decompression."""
MAX_YAML_BYTES = 2**22
"""Bytes of a YAML file. JSON parses several times faster, and is the format for large networks."""
MAX_NESTING = 100
"""Nesting depth of a network file."""
MAX_FILE_ELEMENTS = 2**22
"""XML elements, or blocks of a Hugin or Netica file. Each takes far more memory than its text."""
MAX_MESSAGE_BYTES = 2**26
"""Bytes of one request to the service."""

# The service
LOADED_NETWORKS = 64
"""Networks that a service worker caches in memory. The others are reloaded from the store on demand."""
LOADED_NETWORK_BYTES = 2**30
"""Bytes of the networks in that cache."""
MAX_STORED_BYTES = 2**32
"""Bytes of all the networks in a service's store."""
MAX_WAITING_CALLS = 128
"""Calls in one worker, running or queued."""
MAX_QUESTION_BYTES = 2**26
"""Bytes of one JSON request."""
MAX_HELD_BYTES = 2**29
"""Bytes of all the requests in one worker."""
MAX_CALL_SECONDS = 300
"""The timeout of a service call."""
MAX_REPLY_CELLS = 2**23
"""Numbers in one response of the service."""

# Pictures
MAX_DRAWN_VARIABLES = 2_000
"""Variables in one picture or page. Draw a larger network in parts, with `focus`."""
MAX_DRAWN_ARCS = 5_000
"""Arcs in one picture or page."""
LAYOUT_SECONDS = 20.0
"""The timeout of one graph layout for the web page."""

# Series and tables of cases
MAX_READINGS = 50_000_000
"""Readings in one series."""
MAX_LAGS = 1_000
"""`n_steps` of an autoregression."""
MAX_GRID_POINTS = 2_000_000
"""Periods of a resampled series. It is rejected only if it is above the next limit too."""
MAX_GRID_POINTS_PER_READING = 100
"""Periods per reading, so that two readings years apart do not allocate gigabytes."""
MAX_DETECTORS = 32
"""Detectors in one monitor."""
MAX_COLUMNS = 100_000
"""Columns of a table."""
MAX_LINE_BYTES = 2**24
"""Bytes of one line of a delimited file."""
PARTITION_CELLS = 2**22
"""The target size of a partition. Small files and row groups of a directory are joined up to it."""
RESIDENT_BYTES = 2**30
"""Bytes of one table's partitions that a machine keeps in memory. The others are spilled to a temporary file."""
MAX_SUMMARY_CELLS = 2**24
"""Counts and moments of a partitioned table that a search caches. Above it, the partitions count each family."""
WORKER_WAIT_SECONDS = 300
"""The timeout for work on a cluster that has no worker."""

# Structure learning
MAX_SEARCH_VARIABLES = 10_000
"""Columns in a search for a whole graph. Local discovery around one variable has no limit."""
MAX_SEARCH_CELLS = 2**20
"""Cells of a CPT in a score-based search, which adds no parent beyond that."""
MAX_COMPLETED_CELLS = 2**28
"""Cells that structural EM may add by imputing a row once per unit of its weight."""
