"""Messages between roles: bounded queues, and publications of which only the newest counts.

Roles that share a rank use the same queues as roles on different nodes.
"""

import pickle
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from hpcrl.runtime.comm.placement import Layout
from hpcrl.runtime.comm.transport import Transport

FAN_OUT = 4


class Message(NamedTuple):
    sender: str
    to: str
    kind: str
    fields: bytes  # Packed when sent, so the sender may go on changing its arrays.


class Ack(NamedTuple):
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


class Router:
    def __init__(self, transport: Transport, layout: Layout, rank: int) -> None:
        self._transport, self._layout, self._rank = transport, layout, rank
        self._inboxes: dict[tuple[str, str], deque[tuple[int, Message]]] = defaultdict(deque)
        self._unread: Counter[tuple[int, Ack]] = Counter()
        self._newest: dict[tuple[str, str], bytes] = {}
        self._to_relay: dict[tuple[int, str], Publication] = {}
        self._targets: dict[tuple[int, tuple[str, ...]], list[int]] = {}

    def unread(self, sender: str, to: str, index: int, kind: str) -> int:
        return self._unread[self._layout.ranks_of(to)[index], Ack(sender, to, kind)]

    def send(self, sender: str, to: str, index: int, kind: str, fields: dict[str, Any]) -> None:
        rank = self._layout.ranks_of(to)[index]
        self._unread[rank, Ack(sender, to, kind)] += 1
        self._route(rank, Message(sender, to, kind, pickle.dumps(fields, protocol=5)))

    def take(self, role: str, kind: str) -> dict[str, Any] | None:
        inbox = self._inboxes[role, kind]
        if not inbox:
            return None
        source, message = inbox.popleft()
        self._route(source, Ack(*message[:3]))
        return pickle.loads(message.fields)

    def publish(self, to: tuple[str, ...], kind: str, fields: dict[str, Any]) -> None:
        self.deliver(self._rank, Publication(self._rank, to, kind, pickle.dumps(fields, protocol=5)))
        self.relay()

    def take_newest(self, role: str, kind: str) -> dict[str, Any] | None:
        fields = self._newest.pop((role, kind), None)
        return None if fields is None else pickle.loads(fields)

    def deliver(self, source: int, packet: Message | Ack | Publication) -> None:
        if isinstance(packet, Message):
            self._inboxes[packet.to, packet.kind].append((source, packet))
        elif isinstance(packet, Ack):
            self._unread[source, packet] -= 1
        else:
            for instance in self._layout.instances_on(self._rank):
                if instance.reads(packet.to):
                    self._newest[instance.role, packet.kind] = packet.fields
            for target in self._relay_targets(packet):
                self._to_relay[target, packet.kind] = packet

    def relay(self) -> None:
        """Pass publications on. A slow rank gets the newest when it is ready, and misses those between."""
        for target, kind in list(self._to_relay):
            if not self._transport.is_sending((target, kind)):
                self._transport.send(target, self._to_relay.pop((target, kind)), label=(target, kind))

    def state(self) -> dict[str, Any]:
        """Return the undelivered messages of a run in one process."""
        messages = [message for inbox in self._inboxes.values() for _, message in inbox]
        messages += [Message("", role, kind, fields) for (role, kind), fields in self._newest.items()]
        return {
            str(number): message._replace(fields=pickle.loads(message.fields))._asdict()
            for number, message in enumerate(messages)
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Queue the messages of `state()` again."""
        for number in sorted(state, key=int):
            message: Any = Message(**state[number])
            if message.sender:
                self.send(message.sender, message.to, 0, message.kind, message.fields)
            else:
                self.publish((message.to,), message.kind, message.fields)

    def _route(self, rank: int, packet: Message | Ack) -> None:
        if rank == self._rank:
            self.deliver(rank, packet)
        else:
            self._transport.send(rank, packet)

    def _relay_targets(self, packet: Publication) -> list[int]:
        key = packet.origin, packet.to
        if key not in self._targets:
            readers = [instance.rank for instance in self._layout.instances if instance.reads(packet.to)]
            hosts = [rank.host for rank in self._layout.hardware]
            self._targets[key] = relay_targets(self._rank, packet.origin, readers, hosts)
        return self._targets[key]
