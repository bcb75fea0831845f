site_name: wavemdp
site_description: Solve and learn the MDPs of wireless networks.
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start:
      - Overview: index.md
      - Which method: methods.md
      - "Tutorial: from a trace to firmware": tutorial.md
      - Gallery of examples: gallery.md
  - Model and solve:
      - Define a model: models.md
      - Solve: solve.md
      - Distributions and delay: distributions.md
      - Slots of unequal length: durations.md
      - Simulate: simulate.md
  - Plan:
      - Many users: plan.md
      - Whittle indices: indices.md
      - Hidden channels: hidden.md
      - Nodes that decide alone: local.md
  - Learn:
      - Learn a policy: learn.md
      - From your own simulator: gymnasium.md
      - While the network runs: online.md
      - For many users: parts.md
      - Estimate a cost-to-go: estimate.md
  - Measurements and devices:
      - Traces and logs: traces.md
      - Export a policy: export.md
  - Experiments:
      - Compare and sweep: experiments.md
      - Link learning and baselines: link-learning.md
      - The two papers: papers.md
  - Reference:
      - Glossary: glossary.md
      - Commands: commands.md
      - API: api.md
      - File formats: formats.md
      - Limits: limits.md
      - Speed: speed.md
  - How it works:
      - Architecture: architecture.md
      - A Bellman backup: backup.md
      - Fitting a model: fitting.md
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
