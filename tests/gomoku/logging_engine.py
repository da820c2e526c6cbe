"""A Gomocup engine that takes the first free point. It logs each command, with the time since it moved."""

import sys
import time

moved_at = 0.0
with open(sys.argv[1], "a", buffering=1) as log:
    for line in sys.stdin:
        print(time.monotonic() - moved_at, line.strip(), file=log)
        word, _, rest = line.strip().partition(" ")
        if word in ("START", "RESTART"):
            free = [f"{x},{y}" for y in range(6) for x in range(6)]
            print("OK", flush=True)
        elif word == "END":
            break
        elif (point := (rest or word)[:3]) in free:
            free.remove(point)
        if word in ("TURN", "DONE"):
            moved_at = time.monotonic()
            print(free.pop(0), flush=True)
