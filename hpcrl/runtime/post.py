"""Messages between roles: bounded queues, and publications of which only the newest counts.

Roles that share a rank use the same queues as roles on different nodes.
"""

import pickle
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from hpcrl.runtime.placement import Layout
from hpcrl.runtime.storage import Tree
from hpcrl.runtime.wire import Wire

FAN_OUT = 4


class Letter(NamedTuple):
    sender: str
    to: str
    kind: str
    fields: bytes  # Packed when sent, so the sender may go on changing its arrays.


class Receipt(NamedTuple):
    sender: str
    to: str
    kind: str


class Publication(NamedTuple):
    origin: int
    to: tuple[str, ...]
    kind: str
    fields: bytes


def relay_targets(rank: int, origin: int, readers: Sequence[int], hosts: Sequence[str]) -> list[int]:
    """Return whom `rank` passes a publication to: a tree over nodes, then a tree within each node."""
    nodes: dict[str, list[int]] = {}
    for reader in [origin, *sorted(set(readers) - {origin})]:
        nodes.setdefault(hosts[reader], []).append(reader)
    targets: list[int] = []
    for tree in ([ranks[0] for ranks in nodes.values()], nodes[hosts[rank]]):
        if rank in tree:
            first = FAN_OUT * tree.index(rank) + 1
            targets += tree[first : first + FAN_OUT]
    return targets


class Post:
    def __init__(self, wire: Wire, layout: Layout, rank: int) -> None:
        self._wire, self._layout, self._rank = wire, layout, rank
        self._inboxes: dict[tuple[str, str], deque[tuple[int, Letter]]] = defaultdict(deque)
        self._unread: Counter[tuple[int, Receipt]] = Counter()
        self._newest: dict[tuple[str, str], bytes] = {}
        self._to_relay: dict[tuple[int, str], Publication] = {}
        self._targets: dict[tuple[int, tuple[str, ...]], list[int]] = {}

    def unread(self, sender: str, to: str, index: int, kind: str) -> int:
        return self._unread[self._layout.ranks_of(to)[index], Receipt(sender, to, kind)]

    def send(self, sender: str, to: str, index: int, kind: str, fields: Tree) -> None:
        rank = self._layout.ranks_of(to)[index]
        self._unread[rank, Receipt(sender, to, kind)] += 1
        self._route(rank, Letter(sender, to, kind, pickle.dumps(fields, protocol=5)))

    def take(self, role: str, kind: str) -> Tree | None:
        inbox = self._inboxes[role, kind]
        if not inbox:
            return None
        source, letter = inbox.popleft()
        self._route(source, Receipt(*letter[:3]))
        return pickle.loads(letter.fields)

    def publish(self, to: tuple[str, ...], kind: str, fields: Tree) -> None:
        self.deliver(self._rank, Publication(self._rank, to, kind, pickle.dumps(fields, protocol=5)))
        self.relay()

    def take_newest(self, role: str, kind: str) -> Tree | None:
        fields = self._newest.pop((role, kind), None)
        return None if fields is None else pickle.loads(fields)

    def deliver(self, source: int, packet: Letter | Receipt | Publication) -> None:
        if isinstance(packet, Letter):
            self._inboxes[packet.to, packet.kind].append((source, packet))
        elif isinstance(packet, Receipt):
            self._unread[source, packet] -= 1
        else:
            for seat in self._layout.seats_on(self._rank):
                if seat.role in packet.to:
                    self._newest[seat.role, packet.kind] = packet.fields
            for target in self._relay_targets(packet):
                self._to_relay[target, packet.kind] = packet

    def relay(self) -> None:
        """Pass publications on. A slow rank gets the newest when it is ready, and misses those between."""
        for target, kind in list(self._to_relay):
            if not self._wire.is_sending((target, kind)):
                self._wire.send(target, self._to_relay.pop((target, kind)), label=(target, kind))

    def state(self) -> Tree:
        """Return the undelivered messages of a run in one process."""
        letters = [letter for inbox in self._inboxes.values() for _, letter in inbox]
        letters += [Letter("", role, kind, fields) for (role, kind), fields in self._newest.items()]
        return {
            str(number): letter._replace(fields=pickle.loads(letter.fields))._asdict()
            for number, letter in enumerate(letters)
        }

    def restore(self, state: Tree) -> None:
        for number in sorted(state, key=int):
            letter: Any = Letter(**state[number])
            if letter.sender:
                self.send(letter.sender, letter.to, 0, letter.kind, letter.fields)
            else:
                self.publish((letter.to,), letter.kind, letter.fields)

    def _route(self, rank: int, packet: Letter | Receipt) -> None:
        if rank == self._rank:
            self.deliver(rank, packet)
        else:
            self._wire.send(rank, packet)

    def _relay_targets(self, packet: Publication) -> list[int]:
        key = packet.origin, packet.to
        if key not in self._targets:
            readers = [rank for role in packet.to for rank in self._layout.ranks_of(role)]
            hosts = [rank.host for rank in self._layout.hardware]
            self._targets[key] = relay_targets(self._rank, packet.origin, readers, hosts)
        return self._targets[key]
