"""The entry script for `ray submit`: the amu command, on the cluster that it is started in.

ray submit deploy/hosts.yaml deploy/submit.py -- sweep store --out runs/quotas --grid threshold=0.5,0.7
"""

import sys

from amu.cli.main import main

sys.argv += ["--address", "auto"]
main()
