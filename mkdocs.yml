site_name: wavemdp
site_description: Solve and learn the MDPs of wireless networks.
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start: index.md
  - Define a model: models.md
  - Solve: solve.md
  - Plan for many users: plan.md
  - Whittle indices: indices.md
  - Distributions and delay: distributions.md
  - Slots of unequal length: durations.md
  - Nodes that decide alone: local.md
  - Hidden channels: hidden.md
  - Simulate: simulate.md
  - Learn: learn.md
  - Learn while the network runs: online.md
  - Learn many parts: parts.md
  - Simulators: gymnasium.md
  - Estimate: estimate.md
  - Which method: methods.md
  - From a trace to firmware: tutorial.md
  - Traces, logs and exports: traces.md
  - Export: export.md
  - Experiments and clusters: experiments.md
  - How the fit works: fitting.md
  - Link learning: link-learning.md
  - The two papers: papers.md
  - Speed: speed.md
  - Limits: limits.md
  - Commands: commands.md
  - API: api.md
  - File formats: formats.md
  - Architecture: architecture.md
  - How a backup works: backup.md
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/fence_examples.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            filters: ["!^_"]
