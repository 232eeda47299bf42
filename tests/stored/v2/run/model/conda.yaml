channels:
- conda-forge
dependencies:
- python=3.11.2
- pip
- pip:
  - clevercsv==0.8.5
  - cloudpickle==3.1.3
  - mlflow==3.19.0
  - numpy==2.4.6
  - pandas==3.1.2
  - psutil==7.2.2
  - py-landlock==0.1.1
  - pyarrow==26.0.1
  - pydantic==2.14.4
  - python-calamine==0.12.0
  - scikit-learn==1.9.1
  - scipy==1.17.1
  - webencodings==0.6.1
