"""The answers that users get, as Python values and as JSON. Fields are public: only add."""

from msgspec import Struct


class TaskInfo(Struct, frozen=True, kw_only=True):
    rank: int
    host: str
    cpus: list[int]
    gpus: list[int]
    # From `show`, while the task runs: what the kernel allows its threads, and whether that is
    # other than `cpus`.
    actual_cpus: list[int] | None = None
    differs: bool = False


class CoreInfo(Struct, frozen=True, kw_only=True):
    cpus: list[int]
    socket: int
    numa: int | None
    state: str  # free, held or reserved


class HostInfo(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    reason: str | None
    simulated: bool
    queues: list[str]
    cores: list[CoreInfo]
    slots: int | None
    slots_used: int
    memory: int | None
    memory_used: int
    confinement: str | None = None  # "cgroup" or "psutil"; None until its agent has reported


class Plan(Struct, frozen=True, kw_only=True):
    fits: bool
    would_wait: bool  # it does not fit now, but would be accepted
    queues: list[str]
    reasons: list[str]
    queue: str | None = None
    allocation_rule: str | None = None
    tasks: list[TaskInfo] = []
    hosts: list[HostInfo] = []


class Event(Struct, frozen=True, kw_only=True):
    time: float
    what: str


class JobInfo(Struct, frozen=True, kw_only=True):
    id: int
    index: int | None  # set when this is one member of an array
    name: str
    user: str
    state: str
    exit_code: int | None
    reasons: list[str]
    command: list[str]
    directory: str
    queue: str | None
    tasks: list[TaskInfo]
    output_files: list[str]
    submitted: float
    started: float | None
    ended: float | None
    array: str | None
    members: dict[str, int]  # of an array: how many are in each state
    events: list[Event]


class StepInfo(Struct, frozen=True, kw_only=True):
    state: str
    exit_code: int | None
    reasons: list[str]
    tasks: list[TaskInfo]


class QueueInfo(Struct, frozen=True, kw_only=True):
    name: str
    hosts: str
    tags: list[str]
    required_tags: list[str]
    explicit: bool
    pes: list[str] | None
    default_pe: str | None
    cores: int
    cores_free: int


class SettingInfo(Struct, frozen=True, kw_only=True):
    value: int | str | bool | None
    origin: str


class ConfigReport(Struct, frozen=True, kw_only=True):
    errors: list[str]
    warnings: list[str]


class CpuInfo(Struct, frozen=True, kw_only=True):
    cpu: int
    socket: int
    core: int
    numa: int | None
