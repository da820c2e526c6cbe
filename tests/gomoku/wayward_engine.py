"""A Gomocup engine that takes the first free point, and misbehaves in each of its first games in turn."""

import sys
import time
from pathlib import Path

ledger = Path(sys.argv[1])  # Counts games across launches.
for line in sys.stdin:
    word, _, rest = line.strip().partition(" ")
    if word in ("START", "RESTART"):
        ledger.write_text(ledger.read_text() + ".")
        size, taken = int(rest) if rest else size, set()  # noqa: F821
        print("a banner\nOK", flush=True)
    elif word == "INFO":
        print("ERROR no such setting", flush=True)
    elif word == "END":
        break
    elif word == "PLAY":
        print(rest, flush=True)
    elif word != "BOARD":
        taken.add(",".join((rest or word).split(",")[:2]))
        if word in ("TURN", "DONE", "BEGIN"):
            game = len(ledger.read_text())
            move = next(point for y in range(size) for x in range(size) if (point := f"{x},{y}") not in taken)
            if game == 1:
                sys.exit(3)
            if game == 2:
                time.sleep(1000)
            print(
                {3: min(taken), 4: "99,0", 5: f"SUGGEST {move}"}.get(game, f"MESSAGE hm\n{move}"), flush=True
            )
            taken.add(move)
