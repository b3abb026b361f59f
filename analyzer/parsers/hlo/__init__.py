"""HloProto: a compiled XLA module, from an XSpace or a dump."""
