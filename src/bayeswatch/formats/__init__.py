"""Network files: a module per format, which `storage.FORMATS` selects by extension.

`native` is the YAML and JSON schema, and `wire` the protocol buffer. A reader of another tool's format uses `parsing`
to fill a `NetworkSpec`, which `intermediate` validates and builds. A writer first checks `capabilities`.
"""
