"""The service that `tuner run` starts: `python -m tuner.service.temporary SLOTS`.

It stops once no run uses its home. If it cannot start, it prints the error's class and message.
"""

import logging
import sys
import time
from contextlib import ExitStack, suppress

from tuner import home_lock
from tuner.errors import TunerError
from tuner.service import logs
from tuner.service.starting import service_until_signal
from tuner.settings import ServiceOptions, Settings

_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


def main(slots: int) -> None:
    settings = Settings.from_environment()
    # The locks are held until all processes have ended, so that the next run starts a service of its own.
    with suppress(KeyboardInterrupt), ExitStack() as locks:
        if not locks.enter_context(home_lock.for_temporary_service(settings.home)):
            return  # another run has just started one
        logs.configure()
        with service_until_signal(settings, ServiceOptions(slots, defer_tune=True)) as service:
            while not home_lock.keep_runs_out(settings.home, locks):
                for name in service.check():
                    log.warning("The %s died and was restarted", name)
                time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except TunerError as error:
        print(f"{type(error).__name__}\n{error}")
        sys.exit(1)
