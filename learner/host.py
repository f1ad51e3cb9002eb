"""The machine and the installation that this process runs on."""

from importlib.metadata import version


def release() -> str:
    return version("amu-continual")


def allowed_cores() -> int:
    """The cores that this process may use, after its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()
