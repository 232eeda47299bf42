"""Workers that take their declared GPU for a real one, with a stand-in for the probe of CUDA."""

from dsray.sandbox.confinement import gpus
from dsray.workers.worker import Worker

IS_A_FORK = "'dsray.sandbox.forker' in sys.modules"


def _worker_that_fails(condition):
    def start(shipped, settings):
        gpus.devices = lambda: ["nvidia0"]
        gpus.PROBE = f"import sys\nif {condition}: raise SystemExit('CUDA error 3')"
        return Worker(shipped, settings)

    return start


never, in_a_fork = _worker_that_fails(False), _worker_that_fails(IS_A_FORK)
