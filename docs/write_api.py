"""Write api.md from the docstrings. With --check, fail if it is out of date instead."""

import re
import sys
import textwrap
from operator import attrgetter
from pathlib import Path

import griffe

import wavemdp as wm

PAGE = Path(__file__).with_name("api.md")
OPENING = """# API

This page lists every public name, with its arguments. The manual writes `import wavemdp as wm`.
`help(wm.solve)` shows the same text, since `make docs` writes this page from the docstrings.

In a signature, a `Rule` is a [function of named variables](models.md#rules), or a fixed value or
distribution. A `PolicyLike` is a result, a policy, a rule or an array over the states. A
`SourceLike` is a model, a Gymnasium environment or a log. `Budgets` map the name of a metric to an
upper bound, or to a (lower, upper) pair. A `Seed` is a number, or `None` for a fresh one.
"""
PACKAGES = {"models": "Ready models and parts", "plots": "Plots", "graphs": "Graphs and wavelets"}
# A name with a dot is the path of a class that users meet, but that `wm` does not export.
TASKS = {
    "Define a model": "Model bernoulli poisson total product from_matrices to_matrices"
    " from_gymnasium to_gymnasium open_model load",
    "Solve": "solve evaluate score frontier Solution Policy Score Frontier"
    " core.analysis.delay.Delay",
    "Plan": "plan whittle Plan planning.indices.whittle.Index core.policies.local.LocalPolicy",
    "Simulate": "monte_carlo simulate priority Simulated Log core.policies.priorities.Priority"
    " core.policies.scores.ScorePolicy core.policies.policy.BasePolicy"
    " core.policies.policy.Controller",
    "Learn and estimate": "learn learning_curve Agent Learned Structure estimate estimation_curve"
    " OnlineEstimator estimation_error approximate",
    "Traces, logs and export": "describe_trace fit_chain replay read_log export FittedChain"
    " FittedHiddenChain traces.describe.TraceSummary traces.replay.Replay"
    " traces.reading.options.Reading",
    "Experiments": "compare sweep summarise reproduce",
    "Errors": "ModelError DataError ConvergenceError",
}
# Members that only the library's other modules call.
INTERNAL = {
    *("blocks", "breach", "compiled", "edit", "fitted", "from_file", "frozen", "network"),
    *("of", "of_network", "reading_lines", "shown", "to_file", "verify", "remarks", "choices"),
    *("allow_rules", "behind", "in_order", "roots", "same", "scopes", "sift", "skeleton"),
}
WIDTH = 100

source = griffe.load("wavemdp", search_paths=[Path(wm.__file__).parent.parent])


def find(name):
    """The title of a name's entry, and its definition."""
    if "." in name and name.split(".")[0] not in PACKAGES:
        return name.rsplit(".")[-1], source[name]
    found = attrgetter(name)(wm)
    return f"wm.{name}", source.modules_collection[f"{found.__module__}.{found.__name__}"]


def signature(title, definition):
    """On one line if it fits, and otherwise with a line for each argument."""
    line = definition.signature(return_type=definition.is_function, name=title)
    if len(line) <= WIDTH:
        return line
    arguments, _, returns = line[len(title) + 1 :].rpartition(")")
    split = re.sub(r", (?=\*|/|\w+[:=])", ",\n", arguments)
    return f"{title}(\n{textwrap.indent(split, '    ')},\n){returns}"


def prose(definition):
    """The docstring, with its `>>>` examples as code, and its sections of arguments as lists."""
    text = re.sub(r"(?m)^(Args|Attributes):(\n    .+)+", listing, definition.docstring.value)
    return re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text)


def listing(section):
    lines = textwrap.dedent(section[0].partition("\n")[2])
    return re.sub(r"(?m)^(\*{0,2}\w+):", r"- `\1`:", lines)


def members(definition, listed):
    """Each documented member, unless a base class's own entry has it."""
    for name, member in definition.all_members.items():
        owner = member.final_target.parent if member.is_alias else definition
        hidden = name in INTERNAL or (name.startswith("_") and name != "__call__")
        if hidden or not member.docstring or (member.inherited and owner.path in listed):
            continue
        if member.is_function:
            name = re.sub(
                r"\((self|cls)?(, )?(/, )?", "(", member.signature(return_type=True), count=1
            )
        yield f"**`{definition.name}.{name}`**\n\n{prose(member)}"


def entry(title, definition, listed):
    """The heading, the signature, the docstring and the members."""
    blocks = [f"### {heading(title, definition)}"]
    if definition.parameters:
        blocks.append(f"```py\n{signature(title, definition)}\n```")
    blocks.append(prose(definition))
    if definition.is_class:
        bases = [listed[base.path] for base in definition.mro() if base.path in listed]
        blocks += [f"It also has the members of {base}." for base in bases]
        blocks += members(definition, listed)
    return "\n\n".join(blocks)


def heading(title, definition):
    """The word `class` keeps the anchors of `plan` and `Plan` apart."""
    return f"class {title}" if definition.is_class else title


def link(title, definition):
    anchor = heading(title, definition).lower().replace(".", "").replace(" ", "-")
    return f"[`{title}`](#{anchor})"


def page():
    tasks = {task: names.split() for task, names in TASKS.items()}
    if missing := set(wm.__all__).difference(PACKAGES, *tasks.values()):
        sys.exit(f"Add {', '.join(sorted(missing))} to TASKS in {__file__}.")
    for package, task in PACKAGES.items():
        module = getattr(wm, package)
        tasks[task] = [f"{package}.{n}" for n in module.__all__ if callable(getattr(module, n))]
    found = {task: [find(name) for name in names] for task, names in tasks.items()}
    listed = {each.path: link(title, each) for part in found.values() for title, each in part}
    contents, entries = [], []
    for task, part in found.items():
        contents.append(f"\n| {task} | |\n|---|---|")
        entries.append(f"## {task}")
        for title, definition in part:
            summary = definition.docstring.lines[0].split(". ")[0].rstrip(".").replace("|", r"\|")
            contents.append(f"| {listed[definition.path]} | {summary}. |")
            entries.append(entry(title, definition, listed))
    return OPENING + "\n".join(contents) + "\n\n" + "\n\n".join(entries) + "\n"


if __name__ == "__main__":
    text = page()
    if "--check" not in sys.argv:
        PAGE.write_text(text, encoding="utf-8")
    elif text != PAGE.read_text(encoding="utf-8"):
        sys.exit("docs/api.md is out of date. Run `make docs`.")
