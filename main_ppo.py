"""python main_ppo.py [--config-name RECIPE] [key=value ...]"""

import sys

from nanoverl.cli.main_ppo import main

if __name__ == "__main__":
    sys.exit(main())
