"""`moh schema`: the JSON Schema of moh.json and config.json, for editors."""

import json
from argparse import Namespace

from moh.supervisor.settings.schema import CONFIG

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def main(args: Namespace) -> int:
    print(json.dumps({"$schema": _DIALECT, "title": "moh.json", **CONFIG}, indent=2))
    return 0
