"""`pyprof doctor`."""

from __future__ import annotations


def doctor() -> None:
    """Say which of torch, nsys and a GPU are here, what each allows, and how to get the rest."""
    from pyprof.live.doctor import examine, lost_hooks
    from pyprof.report.grid import paragraph

    checks = examine()
    for check in checks:
        print(paragraph(check.found or "not found", f"{check.part:<7}"))
        print(paragraph(check.allows, "       Allows: "))
        if not check.found:
            print(paragraph(check.remedy, "       To get: "))
    if not any(check.part == "torch" and check.found for check in checks):
        return
    hooks = lost_hooks()
    if not hooks:
        found = (
            "not checked: capture does not load" if hooks is None else "all work with this torch"
        )
        print(paragraph(found, "hooks  "))
    for lost in hooks or ():
        print(paragraph(f"{lost.hook} is off: torch has no {lost.missing_name}", "hook   "))
        print(paragraph(lost.effect, "       Effect: "))
