# For `--software-deployment-method conda`. hemil itself is linked in by hemil.post-deploy.sh.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
