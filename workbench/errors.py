"""What the workbench raises. Each message names the cause and, where there is one, the way out."""


class WorkbenchError(Exception):
    """Bad input of any kind."""


class ModelError(WorkbenchError):
    """A model cannot be read, or is no valid graph."""


class FeedError(WorkbenchError):
    """Feeds do not fit the model's inputs."""


class RuleError(WorkbenchError):
    """A rule is ill-formed, raised, or built an invalid node."""


class StaleError(WorkbenchError):
    """A proposal or remedy was made for a graph that has since changed."""


class TraceError(WorkbenchError):
    """A trace is damaged, of a later format, or belongs to another model."""
