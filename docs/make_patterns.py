"""Generates patterns.md from the library's own comments: `python docs/make_patterns.py`."""

import re
from pathlib import Path

from stlkit.language.loader import LIBRARIES

INTRODUCTION = """# Patterns

Common requirements, as ordinary `let`s that every installation has. This page is generated from
[their definitions](../stlkit/language/patterns.stl).

```stl
include "stlkit:patterns"

require no_overshoot = overshoot_within(speed, setpoint, 10%, 5s)
require acknowledged = responds_within(request == 1, grant == 1, 200ms)
require alive        = heartbeat_within(status, 500ms)
```

Each pattern is a complete requirement, except for the helpers `changes` and `step_size`. The control patterns are for
a reference that moves in steps. A period, deadline, lag or timeout is a duration, and a share is a number or a
percentage.
"""
_ENTRY = re.compile(r"^## (.+)|^# (.+)\nlet (.+?) =", re.MULTILINE)


def render_page():
    lines = [INTRODUCTION.rstrip()]
    for heading, description, signature in _ENTRY.findall(LIBRARIES["stlkit:patterns"].read_text()):
        lines += (
            [f"\n## {heading}\n", "| Pattern | Meaning |", "|---|---|"]
            if heading
            else [f"| `{signature}` | {description} |"]
        )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("patterns.md").write_text(render_page())
