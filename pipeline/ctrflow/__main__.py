import sys

from ctrflow.cli import run

sys.exit(run())
