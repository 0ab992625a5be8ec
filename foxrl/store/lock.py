"""One process at a time in a folder, on any file system."""

import _thread
import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from foxrl.errors import FoxrlError, one_line
from foxrl.files import check_no_link

LOCK = ".lock"
# How long a lease outlasts a holder that has stopped renewing it.
LEASE_SECONDS = 20
# What Lustre, NFS without its lock daemon and FUSE mounts answer.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Claim a folder for this process, or refuse if another has."""
    try:
        lock = _acquired(path)
    except (filelock.Timeout, filelock.LeaseSettingsMismatch):
        raise FoxrlError(f"{path} is in use by another foxrl process. Wait for it to end, or stop it.") from None
    except OSError as error:
        raise FoxrlError(f"{path} cannot be written ({error.strerror}). Mend its permissions.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            if all(entry.name.startswith(LOCK) for entry in path.iterdir()):
                (path / LOCK).unlink()
        lock.release()


def _acquired(path: Path) -> filelock.BaseFileLock:
    """Take the system's lock, which ends with its process, or else a lease, which lapses when its node has died."""
    check_no_link(path / LOCK)
    lock: filelock.BaseFileLock = filelock.FileLock(path / LOCK, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
        return lock
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise

    def stop(_: object) -> None:
        print(one_line(f"This process stalled, and another has taken {path} over."), file=sys.stderr)
        _thread.interrupt_main()

    check_no_link(file := path / f"{LOCK}.lease")
    lock = filelock.SoftFileLease(file, lease_duration=LEASE_SECONDS, on_compromise=stop)
    try:
        lock.acquire(timeout=0.2)  # time enough to take it from a dead process of this node
    except filelock.Timeout:
        print(one_line(f"Waiting {LEASE_SECONDS} s to see whether {path} is still in use."), file=sys.stderr)
        lock.acquire(timeout=LEASE_SECONDS + 2)
    return lock
