"""The exceptions that reach users. Each message says what is wrong and how to mend it."""


class CoreherdError(Exception):
    """Base of every error that coreherd raises."""


class InvalidRequestError(CoreherdError):
    """An option, script or argument is wrong."""


class JobRefusedError(InvalidRequestError):
    """The job is well formed, but could not run even on the idle cluster."""


class UnknownJobError(InvalidRequestError):
    """No job has this id."""


class NotAllowedError(InvalidRequestError):
    """It is another user's job, or only an administrator may do this."""


class ConfigError(InvalidRequestError):
    """A configuration file has mistakes; the message lists them all."""


class ClusterUnavailableError(CoreherdError):
    """No cluster answers, or one could not be started."""


class JobFailedError(CoreherdError):
    """An executor's job ended without its function's result or exception."""


ERRORS_BY_NAME = {
    kind.__name__: kind
    for kind in (
        CoreherdError,
        InvalidRequestError,
        JobRefusedError,
        UnknownJobError,
        NotAllowedError,
        ConfigError,
        ClusterUnavailableError,
    )
}
