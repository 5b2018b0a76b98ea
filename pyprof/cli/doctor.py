"""`pyprof doctor`."""

from __future__ import annotations


def doctor() -> None:
    """Say which of torch, nsys and a GPU are here, what each allows, and how to get the rest."""
    from pyprof.live.doctor import examine
    from pyprof.report.grid import paragraph

    for check in examine():
        print(paragraph(check.found or "not found", f"{check.part:<7}"))
        print(paragraph(check.allows, "       Allows: "))
        if not check.found:
            print(paragraph(check.remedy, "       To get: "))
