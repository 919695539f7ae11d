"""Variables that a program keeps from one launch to the next."""

from dataclasses import replace

from clexplore.engine import programs, runtimes
from clexplore.model import wording
from clexplore.model.schedule import Schedule
from clexplore.source.outline import may_have_lasting_variables, outline


def variables(schedule: Schedule) -> list[str]:
    """The program-scope and static variables that its kernels may change."""
    names: list[str] = []
    for launch in schedule.kernels:
        program, kernel = launch.program, launch.signature.name
        # Knowing which #if branches count costs a build, so that comes second.
        if may_have_lasting_variables(program) and outline(program).lasting_variables(kernel):
            live = replace(program, text=programs.live_text(launch.device, program))
            names += outline(live).lasting_variables(kernel)
    return list(dict.fromkeys(names))


def start_afresh(schedule: Schedule) -> list[str]:
    """Gives the schedule's lasting variables their initial values, and returns their names.

    OpenCL cannot reset a program, and PoCL shares variables among all builds of one text. Only a
    new process has them as they were.
    """
    if names := variables(schedule):
        runtimes.shared_worker(schedule.device.runtime).stop()
    return names


def note(names: list[str], were_reset: bool) -> str:
    start = (
        "These results start from the initial value, but timed and inspected launches cannot be "
        "reset: each starts from what the last one left."
        if were_reset
        else "That cannot be reset in the middle of a run, so earlier runs may have changed it."
    )
    return (
        f"The program keeps {wording.listing(names)} from one launch to the next. {start} "
        "A buffer argument is reset for each."
    )
