"""The server's side of PMI-1, as a state machine: bytes in, replies out."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

_LONGEST_VALUE = 1024
_LONGEST_LINE = 2**16
_EXIT_FAILURE = 1
_FIXED_REPLIES = {
    "get_maxes": f"maxes kvsname_max=256 keylen_max=64 vallen_max={_LONGEST_VALUE}",
    "get_appnum": "appnum appnum=0",
    "get_my_kvsname": "my_kvsname kvsname=coreherd",
}

Replies = list[tuple[int, bytes]]


class WorldError(Exception):
    """The world cannot go on. `reported` is what a keeper sent with `failure_line`."""

    def __init__(self, reason: str, exit_code: int = _EXIT_FAILURE, reported: bytes = b"") -> None:
        super().__init__(reason)
        self.exit_code = exit_code
        self.reported = reported


def failure_line(report: bytes) -> bytes:
    """Our own addition to the protocol. The task may have left a line unfinished."""
    return b"\ncmd=coreherd_failure report=%s\n" % report.hex().encode()


def process_mapping(ranks_by_host: Sequence[int]) -> str:
    blocks, first = [], 0
    for ranks, alike in itertools.groupby(ranks_by_host):
        hosts = len(list(alike))
        blocks.append(f"({first},{hosts},{ranks})")
        first += hosts
    return f"(vector,{','.join(blocks)})"


class Pmi:
    def __init__(self, ranks_by_host: Sequence[int]) -> None:
        self._size = sum(ranks_by_host)
        mapping = process_mapping(ranks_by_host)
        # Without it the ranks compare host names.
        self._values = {"PMI_process_mapping": mapping} if len(mapping) < _LONGEST_VALUE else {}
        self._unfinished_lines: dict[int, bytes] = defaultdict(bytes)
        self._initialized: set[int] = set()
        self._at_barrier: set[int] = set()
        self._gone: set[int] = set()

    def variables(self, rank: int) -> dict[str, str]:
        # MPICH 5 aborts if it has to choose between this and Open MPI's PMIx.
        return {"PMI_RANK": str(rank), "PMI_SIZE": str(self._size), "MPIR_CVAR_PMI_VERSION": "1"}

    def hear(self, rank: int, data: bytes) -> Replies:
        *lines, self._unfinished_lines[rank] = (self._unfinished_lines[rank] + data).split(b"\n")
        if len(self._unfinished_lines[rank]) > _LONGEST_LINE:
            raise WorldError(f"rank {rank} wrote something other than PMI to $PMI_FD")
        replies: Replies = []
        for line in filter(None, lines):
            fields = dict(field.partition("=")[::2] for field in line.decode("latin-1").split(" "))
            replies += [
                (to, f"cmd={text}\n".encode("latin-1")) for to, text in self._obey(rank, fields)
            ]
        return replies

    def leave(self, rank: int) -> Replies:
        if rank in self._initialized:
            raise WorldError(f"rank {rank} exited without calling MPI_Finalize")
        self._gone.add(rank)
        self._check_barrier()
        return []

    def _obey(self, rank: int, fields: dict[str, str]) -> list[tuple[int, str]]:
        command = fields.get("cmd") or fields.get("mcmd", "")
        if command == "barrier_in":
            return self._enter_barrier(rank)
        if command == "abort":
            code = fields.get("exitcode", "").lstrip("-")
            status = int(fields["exitcode"]) % 256 if code.isdecimal() else 0
            raise WorldError(f"rank {rank} aborted with code {status}", status or _EXIT_FAILURE)
        if command == "coreherd_failure":
            raise WorldError("a task failed", reported=bytes.fromhex(fields["report"]))
        return [(rank, self._reply(rank, command, fields))]

    def _reply(self, rank: int, command: str, fields: dict[str, str]) -> str:
        if command == "init":
            self._initialized.add(rank)
            return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
        if command == "finalize":
            self._initialized.discard(rank)
            return "finalize_ack"
        if command == "put":
            self._values[fields.get("key", "")] = fields.get("value", "")
            return "put_result rc=0"
        if command == "get":
            value = self._values.get(fields.get("key", ""))
            return "get_result " + (
                "rc=-1 msg=not_found" if value is None else f"rc=0 value={value}"
            )
        if command == "get_universe_size":
            return f"universe_size size={self._size}"
        if command in _FIXED_REPLIES:
            return _FIXED_REPLIES[command]
        raise WorldError(
            f"rank {rank} asked for {command[:40]!r}, which `run` does not offer; "
            "start it with mpirun in a batch script"
        )

    def _enter_barrier(self, rank: int) -> list[tuple[int, str]]:
        self._at_barrier.add(rank)
        self._check_barrier()
        if len(self._at_barrier) < self._size:
            return []
        released, self._at_barrier = self._at_barrier, set()
        return [(each, "barrier_out") for each in released]

    def _check_barrier(self) -> None:
        if self._at_barrier and self._gone:
            raise WorldError(f"rank {min(self._gone)} exited while the others wait for it in MPI")
