import sys

from coreherd._cli.main import main

sys.exit(main())
