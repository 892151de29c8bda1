"""`moh schema`: the JSON Schema of moh.json and config.json, for editors."""

import json
from argparse import Namespace

from moh.supervisor.settings.schema import json_schema


def main(args: Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
