# conda env create -f environment.yml, from the root of the checkout
name: onnx-pass-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - graphviz
  - python-graphviz
  - anywidget
  - ipywidgets
  - jupyterlab
  - pip
  - pip:
      - .
