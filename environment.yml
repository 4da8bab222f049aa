# From the checkout: conda env create -f environment.yml && conda activate hbounds
name: hbounds
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - .
