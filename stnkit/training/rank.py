"""The program of each further process that Lightning starts. Its argument is the config as JSON."""

import json
import sys

from stnkit.training.errors import RunError
from stnkit.training.resuming import read_resumed
from stnkit.training.run import train

if __name__ == "__main__":
    try:
        config = json.loads(sys.argv[1])
        train(config, read_resumed(config))
    except (RunError, OSError) as error:
        sys.exit(f"stnkit: {error}")
    except KeyboardInterrupt:
        pass  # Rank 0 reports it.
