site_name: kernax
site_description: Kernel methods on JAX
site_dir: build/site
strict: true
theme:
  name: readthedocs
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/doctests.py]
exclude_docs: |
  *.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/options.py]
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: false
            merge_init_into_class: true
            inherited_members: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "^__call__$"]
nav:
  - index.md
  - Use:
      - kernels.md
      - solvers.md
      - losses.md
      - multiclass.md
      - gradients.md
      - tuning.md
      - metric.md
      - networks.md
      - gp.md
      - conformal.md
      - structured.md
      - validity.md
      - methods.md
      - qp.md
      - plots.md
      - saving.md
  - Scale and trust:
      - precision.md
      - scale.md
      - compilation.md
      - devices.md
      - performance.md
  - Switch:
      - scikit-learn.md
      - libsvm.md
      - jaxopt.md
  - Extend:
      - extending.md
      - code.md
  - Reference:
      - reference/core.md
      - reference/modules.md
      - reference/estimators.md
