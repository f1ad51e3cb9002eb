"""`amu demo`: one run without the long-term memory, and the same run with it."""

from pathlib import Path

from ..learner.settings import Settings

# A working memory this small makes even digits get forgotten.
SETTINGS = {"method": "balanced", "tasks": 5, "exemplars": 4, "epochs": 2, "batch_size": 32, "augment": "crop"}
WITHOUT = "without-memory"


def demo(*, out: Path = Path("runs/demo"), fresh: bool = False, in_process: bool = True) -> None:
    """
    Parameters
    ----------
    out
        Folder for the run with the memory. The other goes into its folder without-memory.
    fresh
        Replace the runs that are there.
    in_process
        Run in this process, which starts sooner than Ray.
    """
    from ..cluster import run
    from ..evaluation import Results
    from .demo_display import DemoDisplay

    def learned(update: str, folder: Path) -> Results:
        settings = Settings.checked(SETTINGS | {"update": update, "in_process": in_process})
        return run("digits", folder, settings, fresh=fresh, observer=display)

    with DemoDisplay() as display:
        display.introduce(Settings.checked(SETTINGS).exemplars)
        with_memory, without = learned("stream", out), learned("none", out / WITHOUT)
        display.compared(with_memory, without, [out / "report.html", out / WITHOUT / "report.html"])
