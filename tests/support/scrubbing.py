"""A copy of an nsys export that can be published.

An export holds the environment, the command line, the program's output, the host's and the user's
names and a list of all processes. Deleting rows would leave their bytes in the file, and would miss
what a later nsys adds, so only what is listed here is copied, into a new file.
"""

import contextlib
import re
import sqlite3
from pathlib import Path

_TABLES = re.compile(
    r"NVTX_EVENTS|CUDA_GRAPH_(NODE_)?EVENTS|CUDA_GPU_MEMORY_USAGE_EVENTS|ENUM_\w+"
    r"|CUPTI_ACTIVITY_KIND_(KERNEL|RUNTIME|MEMCPY|MEMSET|SYNCHRONIZATION|GRAPH_TRACE|CUDA_EVENT)"
    r"|TARGET_INFO_(GPU|CUDA_DEVICE|CUDA_STREAM|SESSION_START_TIME)|ANALYSIS_DETAILS"
    r"|ThreadNames|META_DATA_EXPORT"
)
_ROWS = {
    # Else it names every thread of the machine.
    "ThreadNames": "globalTid in ({recorded_threads})",
    "META_DATA_EXPORT": "name like 'EXPORT_%_VERSION%' or name like 'EXPORT_PARAM_TIME_%'",
}
_BLANKED = {"uuid", "luid", "busLocation", "ctxswDevPath", "ctrlDevPath", "localTime"}
_STRING_IDS = {"nameId", "textId", "jsonTextId", "demangledName", "shortName", "mangledName"}


def scrub(export, copy, folders):
    """``folders`` maps each folder that markers may name to the name that it is to have."""
    names = {str(folder): name for folder, name in folders.items() if Path(folder).name}
    # The longest first, so that a folder inside another keeps its own name.
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    known = re.compile(rf"(?<![\w.-])({either})(?![\w.-])")

    def renamed(value):
        is_text = isinstance(value, str) and names
        return known.sub(lambda found: names[found[1]], value) if is_text else value

    with (
        contextlib.closing(sqlite3.connect(export)) as source,
        contextlib.closing(sqlite3.connect(copy)) as target,
    ):
        source.text_factory = lambda text: text.decode(errors="replace")
        definitions = dict(
            source.execute("select name, sql from sqlite_master where type = 'table'")
        )
        calls = {"NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME"} & {*definitions}
        threads = " union ".join(f"select globalTid from {table}" for table in calls)
        used_strings = set()
        for table in filter(_TABLES.fullmatch, definitions):
            target.execute(definitions[table])
            wanted = _ROWS.get(table, "true").format(recorded_threads=threads)
            rows = source.execute(f"select * from {table} where {wanted}")
            columns = [name for name, *_ in rows.description]
            insert = f"insert into {table} values ({', '.join('?' * len(columns))})"
            for row in rows:
                cells = list(zip(columns, row, strict=True))
                used_strings.update(value for name, value in cells if name in _STRING_IDS)
                target.execute(insert, ["" if n in _BLANKED else renamed(v) for n, v in cells])
        target.execute(definitions["StringIds"])
        for number, text in source.execute("select id, value from StringIds"):
            if number in used_strings:
                target.execute("insert into StringIds values (?, ?)", (number, renamed(text)))
        target.commit()
