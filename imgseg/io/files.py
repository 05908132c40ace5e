"""Safe file access: read errors that name the file, and atomic writes that lose nothing."""

import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeGuard

from imgseg.runtime.errors import ImgsegError, InputError, OutputError

PathLike = str | os.PathLike[str]
Source = PathLike | bytes  # A file's path, or its content.
# What to write to a file: its bytes, or a function that writes them, which may also seek.
Content = bytes | Callable[[BinaryIO], None]

# These exceptions point to a bug in the program, and not to a damaged file.
_PROGRAMMING_ERRORS = (AttributeError, TypeError, NameError, ImportError, AssertionError, Warning)

_unfinished: set[Path] = set()  # The temporary files and folders that exist at this moment.


def is_source(value: object) -> TypeGuard[Source]:
    """Whether a caller's argument is a file, given as its path or its bytes."""
    return isinstance(value, str | bytes | os.PathLike)


@contextmanager
def reading(source: Source) -> Iterator[BinaryIO]:
    """Open a path or bytes. Any failure in the block becomes an `InputError` naming the file."""
    if not is_source(source):
        raise InputError(f"expected a path or a file's bytes, not {type(source).__name__}")
    name = "" if isinstance(source, bytes) else f"{os.fspath(source)}: "
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    except MemoryError:
        raise
    except ImgsegError as error:
        raise InputError(f"{name}{error}") from error
    except Exception as error:  # Decoders raise almost any exception on a damaged file.
        if isinstance(error, OSError) and _is_zarr_folder(error.filename):
            raise InputError(
                f"{name}a Zarr array can be segmented, but cannot be read here; use a TIFF instead"
            ) from error
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}{error.strerror.lower()}; check the path") from error
        cause = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, _PROGRAMMING_ERRORS):
            kind = type(error).__name__
            raise InputError(f"{name}unexpected {kind} ({cause}); please report it") from error
        if isinstance(error, NotImplementedError):
            raise InputError(f"{name}cannot be decoded ({cause}); save it another way") from error
        raise InputError(f"{name}damaged or truncated ({cause}); get a good copy") from error


def _is_zarr_folder(name: str | None) -> bool:
    return name is not None and Path(name).suffix == ".zarr" and Path(name).is_dir()


def read_bytes(source: Source) -> bytes:
    """Return the content of a file, or raise an `InputError` that names it."""
    with reading(source) as file:
        return file.read()


def write_files(contents: Mapping[Path, Content]) -> None:
    """Write files atomically: each goes to a temporary file, and all are renamed at the end."""
    staged: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
                _write(buffer := io.BytesIO(), data)
                path.write_bytes(buffer.getbuffer())
                continue
            # A symbolic link is written through instead of being replaced.
            target = path.resolve() if path.is_symlink() else path
            if not (folder := target.parent).is_dir():
                target, folder = target.resolve(), folder.resolve()
                folder.mkdir(parents=True, exist_ok=True)
            temporary = folder / _temporary_name()
            staged[temporary] = target
            _unfinished.add(temporary)
            _stage(temporary, target, data)
        for temporary, path in staged.items():
            temporary.replace(path)
            _unfinished.discard(temporary)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        for temporary in filter(_unfinished.__contains__, staged):
            temporary.unlink(missing_ok=True)
            _unfinished.discard(temporary)


def _temporary_name() -> str:
    return f".imgseg-{os.urandom(8).hex()}.tmp"


def _cannot_write(path: Path, error: OSError) -> OutputError:
    cause = (error.strerror or str(error)).lower()
    return OutputError(f"cannot write {path}: {cause}; choose another place")


def _write(file: BinaryIO, data: Content) -> None:
    if callable(data):
        data(file)
    else:
        file.write(data)


def _stage(temporary: Path, target: Path, data: Content) -> None:
    """Write the temporary file that will replace `target`, with the same owner and permissions."""
    with temporary.open("xb") as file:
        # Permissions are set before writing, so that private content is never exposed.
        if replacing := target.exists():
            _copy_owner_and_mode(target.stat(), temporary)
        _write(file, data)
        if replacing:  # Flush to disk, so that a crash cannot lose both versions.
            file.flush()
            os.fsync(file.fileno())


def _copy_owner_and_mode(old: os.stat_result, path: Path) -> None:
    # Group and owner are set separately, because a user may be allowed to change only the group.
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    path.chmod(stat.S_IMODE(old.st_mode))


def reason_not_to_replace(path: Path) -> str | None:
    """Return the reason why a file should not be replaced in place, or None if it is safe to."""
    status = path.stat()
    if status.st_nlink > 1:
        return "it has other hard links, which would keep the old content"
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):  # Root has access to anything.
        return "it is read-only"
    if hasattr(os, "geteuid") and os.geteuid() not in (0, status.st_uid):
        return "it belongs to another user, and would become yours"
    return None


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Make a hidden folder beside a path, and remove it however the block or the process ends."""
    folder = beside.absolute().parent / _temporary_name()
    _unfinished.add(folder)
    try:
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        raise _cannot_write(beside, error) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _unfinished.discard(folder)


def discard_unfinished() -> None:
    """Remove the temporary files of any writes in progress, before the process exits abruptly."""
    for temporary in list(_unfinished):
        if temporary.is_dir():
            # Threads may still be writing there. A file in its place keeps them from creating the
            # folder again while its content is being removed.
            old = temporary.rename(temporary.with_suffix(".old"))
            temporary.touch()
            shutil.rmtree(old, ignore_errors=True)
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        else:
            temporary.unlink(missing_ok=True)
