"""Runs the stand-in for the command line that follows `python -m servemake.simulator`."""

import sys

from servemake.errors import ServemakeError
from servemake.simulator.programs import stand_in_for

try:
    stand_in_for(sys.argv[1:])
except ServemakeError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
