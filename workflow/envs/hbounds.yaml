# For `--sdm conda`: what the rules import, as pinned in constraints.txt. They run the hbounds that
# Snakemake imported.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - numpy==2.4.6
      - pandas==3.1.2
      - pyarrow==26.0.1
      - pydantic==2.14.4
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - torch==2.13.0
      - alembic==1.20.1
      - itables==2.9.1
      - Jinja2==3.1.6
      - liac-arff==2.5.0
      - matplotlib==3.11.2
      - mlflow==3.18.2
      - openpyxl==3.1.5
      - pillow==13.0.0
      - plotly==7.3.0
      - PyYAML==6.0.5
      - safetensors==0.8.0
      - seaborn==0.13.2
      - SQLAlchemy==2.0.59
      - tabulate==0.10.0
