"""Find files, recognise them by content and turn them into a `Trace`. The only place that knows protobuf."""
