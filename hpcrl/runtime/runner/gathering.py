"""The leader's gathering of the other ranks' states for a checkpoint."""

import math
from collections import defaultdict
from collections.abc import Sequence

from hpcrl.runtime.application import RoleKind
from hpcrl.runtime.comm.placement import Layout, RoleInstance
from hpcrl.runtime.runner import control
from hpcrl.runtime.store.checkpoints import Checkpoints
from hpcrl.runtime.store.storage import Tree


class Gathering:
    """Waits for every rank, or after `patience_ends` for those without which a checkpoint would be unsound.

    A checkpoint can do without an expendable role and one that saves nothing. An observer's state may be
    that of the checkpoint before.
    """

    def __init__(
        self, kinds: Sequence[RoleKind], layout: Layout, checkpoints: Checkpoints, serial: int
    ) -> None:
        self._kinds, self._layout, self._checkpoints = {k.name: k for k in kinds}, layout, checkpoints
        self._others = set(range(len(layout.hardware))) - {layout.leader}
        self._answers: dict[int, control.RoleStates] = {}
        self._stateless: set[tuple[str, int]] = set()  # The instances whose last state was empty.
        self.serial = serial
        self.is_under_way = False
        self.patience_ends = math.inf

    def begin(self) -> control.Save:
        """Return the order for the other ranks."""
        self.serial += 1
        self.is_under_way, self.patience_ends = True, math.inf
        return control.Save(self.serial)

    def add(self, rank: int, answer: control.States) -> None:
        if self.is_under_way and answer.serial == self.serial:  # Or it comes too late.
            self._answers[rank] = answer.states
        self._stateless -= answer.states.keys()
        self._stateless |= {instance for instance, state in answer.states.items() if not state}

    def is_complete(self, now: float) -> bool:
        if not self.is_under_way:
            return False
        if len(self._answers) == len(self._others):
            return True
        return now >= self.patience_ends and all(map(self._is_dispensable, self._missing()))

    def end(self, own: control.RoleStates) -> dict[str, dict[str, Tree]]:
        """Return the leader's own states and those that have come, by role and then by index."""
        roles: dict[str, dict[str, Tree]] = defaultdict(dict)
        for states in (own, self._earlier_states(), *self._answers.values()):
            for (role, index), state in states.items():
                if state:
                    roles[role][str(index)] = state
        self._answers, self.is_under_way = {}, False
        return roles

    def _missing(self) -> list[RoleInstance]:
        silent = self._others - self._answers.keys()
        return [instance for rank in silent for instance in self._layout.instances_on(rank)]

    def _is_dispensable(self, instance: RoleInstance) -> bool:
        kind = self._kinds[instance.role]
        saves_nothing = bool(kind.serves) or (instance.role, instance.index) in self._stateless
        return kind.expendable or kind.observer or saves_nothing

    def _earlier_states(self) -> control.RoleStates:
        needed = [instance for instance in self._missing() if not self._kinds[instance.role].expendable]
        if not needed or self.serial == 1:
            return {}
        roles = self._checkpoints.read(self.serial - 1).roles
        return {(one.role, one.index): roles.get(one.role, {}).get(str(one.index), {}) for one in needed}
