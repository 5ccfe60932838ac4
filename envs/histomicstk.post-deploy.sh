#!/usr/bin/env bash
# Snakemake runs a copy of this script, which cannot reach histomicstk.txt or
# hemil.post-deploy.sh. A test keeps it in step with both.
set -euo pipefail
python -m pip install --no-deps \
    histomicstk==1.4.0 cachetools==8.0.5 ctk-cli==1.5 girder-slicer-cli-web==5.0.21 \
    large-image==1.35.6 palettable==3.3.3
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo 'import os, sys; sys.path.append(os.environ.get("HEMIL_IMPORT_PATH", os.devnull))' \
    >"$packages/hemil.pth"
