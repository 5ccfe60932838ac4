#!/usr/bin/env bash
# Let this environment import the hemil that runs the workflow, wherever that is at the time.
set -euo pipefail
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo 'import os, sys; sys.path.append(os.environ.get("HEMIL_IMPORT_PATH", os.devnull))' \
    >"$packages/hemil.pth"
