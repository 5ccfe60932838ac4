usage:
  mandatory-flags:
    desc: Install hemil beside Snakemake first (see the README), and say how many GPUs to use.
    flags: --resources gpu=1
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
