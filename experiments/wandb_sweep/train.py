"""One run of a W&B sweep. Its agent passes the settings as JSON, which keeps lists as lists."""

import json
import sys

import metarl

if __name__ == "__main__":
    metarl.train(**json.loads(sys.argv[1]))
