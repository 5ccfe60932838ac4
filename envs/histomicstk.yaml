# For fitting stains by `stains: {method: macenko}` under `--software-deployment-method conda`.
# histomicstk.post-deploy.sh adds HistomicsTK itself and links hemil in.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - beautifulsoup4==4.15.0
      - defusedxml==0.7.1
      - filelock==4.7.0
      - imagecodecs==2026.3.6
      - jaxtyping==0.3.11
      - numpy==2.4.6
      - opencv-python-headless==5.1.0.95
      - openslide-bin==4.0.1.2
      - openslide-python==1.4.7
      - pillow==13.1.0
      - pydantic==2.14.4
      - pydicom==3.0.2
      - pyyaml==6.0.5
      - shapely==2.2.0
      - simplejpeg==1.9.0
      - snakemake==9.27.2
      - tifffile==2026.3.3
