"""The toy's command, with a runtime that waits less at a stop."""

from hpcrl.runtime import entry
from hpcrl.runtime.runner import control, leader, watchdog

control.SLOW_STOP_SECONDS, control.ANSWER_SECONDS, watchdog.SLOW_STEP_SECONDS = 0.2, 0.2, 0.2
leader.BACKSTOP_SECONDS = 0.0

entry.main("tests.runtime.toy.app:APP")
