site_name: rlkit
site_description: Reinforcement learning in which a population is a batch dimension
use_directory_urls: false # So that site/index.html opens from the disk.
exclude_docs: /mkdocs_hooks/
watch: [README.md, CONTRIBUTING.md, examples, rlkit]

hooks:
  - docs/mkdocs_hooks/repository_pages.py
  - docs/mkdocs_hooks/api_reference.py
  - docs/mkdocs_hooks/settings_reference.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Web fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.indexes]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false # Many are private; api_reference.py names the public one.
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - concepts.md
      - guides/first-run-to-use.md
      - recipes.md
      - cli.md
  - Train on your task:
      - guides/own-env.md
      - envs.md
      - evolution.md
      - runs.md
      - Results: results.md
      - scaling.md
  - Move over:
      - coming-from.md
      - torchrl.md
  - Algorithms:
      - On-policy: on-policy.md
      - Off-policy: off-policy.md
      - Games: multiagent.md
      - offline.md
      - bandits.md
      - slates.md
      - llm.md
  - Build your own:
      - trainer.md
      - networks.md
      - guides/own-loss.md
      - guides/own-recipe.md
  - Measurements:
      - learning.md
      - performance.md
  - Reference:
      - examples.md
      - settings.md
      - run-format.md
      - compatibility.md
  - API: [api/index.md] # api_reference.py adds a page for each package.
  - Development:
      - architecture.md
      - contributing.md
