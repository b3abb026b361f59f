"""The errors that bad input causes. Each message is one line and names the cause."""


class TraceError(Exception):
    """Base of every error that bad input causes."""


class UsageError(TraceError, ValueError):
    """An argument or option that cannot be used."""


class NotATraceError(TraceError):
    """A file of some other kind. In a folder it is passed over."""


class DamageError(TraceError):
    """A file of a known format that cannot be decoded, or that decodes to nonsense."""


class LimitError(TraceError):
    """Input beyond one of the limits in `analyzer.model.limits`."""
