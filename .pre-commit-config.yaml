# Uses the linters of the environment, which `pip install -r .ci/lint-requirements.txt` pins.
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, entry: ruff check --fix, language: system, types: [python] }
      - { id: ruff-format, name: ruff format, entry: ruff format, language: system, types: [python] }
      - { id: mypy, name: mypy, entry: mypy, language: system, types: [python], pass_filenames: false }
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(h|cpp|cu|cuh)$
