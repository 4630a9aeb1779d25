"""The exceptions that the workbench raises. Each message names the cause and, where possible, what to do."""


class WorkbenchError(Exception):
    """The base class of all errors that bad input causes."""


class ModelError(WorkbenchError):
    """A model cannot be read, or is not a valid graph."""


class FeedError(WorkbenchError):
    """Feeds do not fit the model's inputs."""


class RuleError(WorkbenchError):
    """A rule is ill-formed, raised an exception, or built an invalid node."""


class StaleError(WorkbenchError):
    """A proposal or remedy was made for a graph that has since changed."""


class TraceError(WorkbenchError):
    """A trace is damaged, of a later format, or belongs to another model."""
