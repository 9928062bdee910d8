"""The scripted server, which first writes down in the file RECORD how it was started."""

import json
import os
import runpy
import sys
from pathlib import Path

record = Path(os.environ["RECORD"])
record.write_text(json.dumps({"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)}))
sys.argv[1:] = [str(record.with_suffix(".log"))]
runpy.run_path(str(Path(__file__).parents[1] / "scripted_server.py"), run_name="__main__")
