import sys

from nanoverl.cli import main

sys.exit(main())
