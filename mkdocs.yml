site_name: sild-kernels
site_dir: build/site
strict: true
theme: readthedocs
exclude_docs: "*.py"
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., python]
          options:
            extensions: [docs/api/fields.py]
            docstring_options: # One entry may describe several arguments: `w1, b1: ...`.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
