site_name: lightning-lm
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
  navigation_depth: 3
hooks: [docs/hooks.py]
extra_css: [docs/site.css]
watch: [README.md, CONTRIBUTING.md, lightning_lm]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # **kwargs are described by name
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            line_length: 90
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
