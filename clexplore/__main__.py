import sys

from clexplore.cli import main

sys.exit(main())
