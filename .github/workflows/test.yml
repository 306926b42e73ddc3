name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: Lint and all tests (Linux, Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install the libraries that MetaDrive's OpenCV links to
        run: sudo apt-get update && sudo apt-get install -y libgl1 libglib2.0-0
      - run: make test PYTHON=python

  portable:
    name: Vector layer and training (${{ matrix.os }}, Python ${{ matrix.python }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    defaults:
      run:
        shell: bash
    env:
      # A venv, because its python.exe on Windows is a launcher, which the workers must bypass.
      PYTHON: ${{ matrix.os == 'windows-latest' && '.venv/Scripts/python' || '.venv/bin/python' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install
        run: |
          python -m venv .venv
          "$PYTHON" -m pip install --constraint constraints.txt --editable ".[train,sb3]" \
            hypothesis mpe2 pymunk pytest pytest-timeout rlcard sb3-contrib
      - name: Test the vector layer
        run: |
          "$PYTHON" -m pytest tests/parenv -m "not ray"
      - name: Train, resume and evaluate
        run: |
          "$PYTHON" -m parenv train CartPole-v1 --steps 4000 --out runs/smoke
          "$PYTHON" -m parenv train --resume runs/smoke --steps 8000
          "$PYTHON" -m parenv eval runs/smoke
