"""The Python client of coreherd. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from coreherd._client import Client
from coreherd._job import Job
from coreherd._options import JobOptions
from coreherd_shared.errors import (
    ClusterUnavailableError,
    ConfigError,
    CoreherdError,
    InvalidRequestError,
    JobRefusedError,
    UnknownJobError,
)

if TYPE_CHECKING:
    from coreherd_shared.views import (
        ConfigReport,
        CoreInfo,
        CpuInfo,
        Event,
        GpuInfo,
        HostInfo,
        JobInfo,
        Plan,
        QueueInfo,
        SettingInfo,
        StepInfo,
        TaskInfo,
    )

__version__ = "0.1.0"

__all__ = [
    "Client",
    "ClusterUnavailableError",
    "ConfigError",
    "ConfigReport",
    "CoreInfo",
    "CoreherdError",
    "CpuInfo",
    "Event",
    "GpuInfo",
    "HostInfo",
    "InvalidRequestError",
    "Job",
    "JobInfo",
    "JobOptions",
    "JobRefusedError",
    "Plan",
    "QueueInfo",
    "SettingInfo",
    "StepInfo",
    "TaskInfo",
    "UnknownJobError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The result types load on first use, which `coreherd submit` never pays for."""
        if name not in __all__:
            raise AttributeError(f"module 'coreherd' has no attribute {name!r}")
        from coreherd_shared import views

        return getattr(views, name)
