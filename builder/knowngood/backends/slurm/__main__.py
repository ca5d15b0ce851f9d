import sys

from knowngood.backends.slurm.job import main

try:
    main(*sys.argv[1:])
except KeyboardInterrupt:
    sys.exit(143)
