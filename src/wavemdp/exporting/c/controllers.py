"""Plans in C, as a controller: a struct with `reset`, `act` and, for hidden state, `observe`.

States, actions and events are passed as arrays, so there may be any number of them. The struct's
`index` holds value indices: the visible states, the memories, the actions, the events, and then
the visible states of the slot that is beginning.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.arrays import Dense
from wavemdp.core.language.declarations import NEXT
from wavemdp.core.language.space import Space, Values, bare
from wavemdp.core.policies.finite import FiniteController, Memory
from wavemdp.core.policies.policy import Policy, RuleChoices
from wavemdp.core.policies.scores import ScorePolicy
from wavemdp.core.support.flat import ArrayPool
from wavemdp.exporting.c.lookups import write_lookup
from wavemdp.exporting.c.priorities import Choice, score_choice
from wavemdp.exporting.c.writer import Writer, comment, integer_type, meaning, passed

_VALUES = """
/* Store the position of a value among those of its variable. Returns whether it has one. */
static inline int32_t $store($controller *c, int32_t place, int32_t variable, int32_t value)
{
    int32_t first = $first_value(variable), count = $value_count(variable), i = 0;
    int32_t least = $value(first);
    if (value >= least && value < least + count && $value(first + (value - least)) == value)
        i = value - least;
    while (i < count && $value(first + i) != value) i++;
    if (i < count) c->index[place] = ($index)i;
    return i < count;
}

/* Call this first, and again when an episode begins. */
static inline void $reset($controller *c)
{
    int32_t i;
    for (i = 0; i < $places; i++) c->index[i] = 0;
    c->running = c->told = 0;
}
"""
_REMEMBER = """
/* Move each memory by what was seen in the last slot. Returns whether the model allows that. */
static inline int32_t $remember($controller *c)
{
    int32_t memory, read, allowed = 1;
    for (memory = 0; memory < $memories; memory++) {
        int32_t signal = 0, entry;
        for (read = $memory_reads(memory); read < $memory_reads(memory + 1); read++) {
            entry = signal * $signal_width(read) + (int32_t)c->index[$signal_variable(read)];
            signal = $signal($signal_first(read) + entry);
        }
        entry = (int32_t)c->index[$states + memory] * $signals(memory) + signal;
        allowed &= $possible($possible_first(memory) + entry);
        c->index[$states + memory] = ($index)$following($following_first(memory) + entry);
    }
    return allowed;
}

/* Take note of the events of the slot just acted in. Returns 0, or -1 for no such value. */
static inline int32_t $observe($controller *c, const int32_t *event)
{
    int32_t i;
    c->told = 0;
    for (i = 0; i < $events; i++)
        if (!$store(c, $first_event + i, $states + $actions + i, event[i])) return -1;
    c->told = 1;
    return 0;
}
"""
_ACT = """
$notes
static inline int32_t $act($controller *c, const int32_t *state, int32_t *action$draw_parameter)
{
    int32_t i, status = 0;
    for (i = 0; i < $states; i++)
        if (!$store(c, $first_next + i, i, state[i])) return -1;$recall
    for (i = 0; i < $states; i++) c->index[i] = c->index[$first_next + i];
    c->running = c->told = 0;
    if (!$choose(c$draw)) return -2;
    for (i = 0; i < $actions; i++)
        action[i] = $value($first_value($states + i) + (int32_t)c->index[$first_action + i]);
    c->running = 1;
    return status;
}
"""
_TABLE_CHOICE = """
static inline int32_t $choose($controller *c$draw_parameter)
{
    int32_t i, action = $decision($read);
    for (i = 0; i < $actions; i++)
        c->index[$first_action + i] = ($index)$joint_action(action * $actions + i);
    return 1;
}
"""


def write_controller(writer: Writer, policy: ScorePolicy | FiniteController) -> None:
    """Add a controller that takes the same actions as `policy.controller()`."""
    if isinstance(policy, FiniteController):
        decision, events, memories = policy.decision, policy.events, policy.memories
    else:
        decision, events, memories = policy, Space({}), ()
    states, actions = policy.states, policy.actions
    coming = [NEXT + name for name in states.names] if memories else []
    names = [*decision.states.names, *actions.names, *events.names, *coming]
    places = {name: place for place, name in enumerate(names)}
    largest = max(*decision.states.sizes, *actions.sizes, *events.sizes, 1)
    words: dict[str, object] = {
        "controller": writer.name("controller"),
        "index": f"{integer_type(0, largest - 1).name}_t",
        "places": len(names),
        "states": _write_positions(writer, "state", states),
        "actions": _write_positions(writer, "action", actions),
        "events": _write_positions(writer, "event", events) if memories else 0,
        "first_action": len(decision.states.names),
        "first_event": len(decision.states.names) + len(actions.names),
        "first_next": len(names) - len(coming) if memories else 0,
    }
    words |= _value_tables(
        writer, [v for s in (states, actions, events) for v in s.variables.values()]
    )
    drawn = isinstance(decision, Policy) and decision.randomised
    words |= {"draw_parameter": ", uint32_t draw" * drawn, "draw": ", draw" * drawn}
    choice = (
        score_choice(writer, decision, places)
        if isinstance(decision, ScorePolicy)
        else _table_choice(writer, decision, places)
    )
    fields = [*choice.fields, f"{words['index']} index[{len(names)}];", "uint8_t running, told;"]
    writer.add("\n/* All the memory that the policy needs. Its fields are private. */\n")
    writer.add("typedef struct {\n" + "".join(f"    {field}\n" for field in fields))
    writer.add(f"}} {words['controller']};\n")
    words |= writer.code(choice.code + _VALUES, **words, **choice.words)
    notes = [
        "Write this slot's action, for the visible state. Returns 0, or:",
        "  -1 if a state has no such value",
        "  -2 if the priorities find no action within the limits",
    ]
    recall = ""
    if memories:
        found = writer.code(_REMEMBER, **words | _memory_tables(writer, memories, places))
        recall = "\n    if (c->running && !c->told) return -3;" * bool(events.names)
        recall += f"\n    if (c->running) status = !{found['remember']}(c);"
        notes.append(f"  -3 if {found['observe']} was not called after the last slot")
        notes.append("   1 if the model rules out what was seen; the action is still written")
    writer.code(_ACT, **words, recall=recall, notes=comment(notes).rstrip())


def _write_positions(writer: Writer, kind: str, space: Space) -> str:
    """Add macros for the place of each variable in its array. Returns the one for their number."""
    total = writer.name(f"{kind}s", upper=True)
    writer.add(f"\n/* The length of `{kind}`, and the place of each variable in it */\n")
    writer.add(f"#define {total} {len(space.names)}\n")
    groups: dict[str, list[int]] = {}
    for place, name in enumerate(space.names):
        groups.setdefault(bare(name), []).append(place)
    shown: dict[str, Values] = {}
    for stem, group in groups.items():
        copies = {space.names[place]: space.variables[space.names[place]] for place in group}
        numbered = list(copies) == [f"{stem}_{copy}" for copy in range(len(group))]
        values, *others = {tuple(each) for each in copies.values()}
        steps = set(np.diff(group).tolist())
        alike = numbered and not others
        shown |= {stem: values} if alike else copies
        if numbered and len(steps) <= 1:
            note = f"copy i of {stem!r}" + (f": {meaning(values)}" if alike else "")
            macro = f"{writer.name('at', stem, upper=True)}(i)"
            writer.add(f"#define {macro} ({group[0]} + {max(steps, default=1)} * (i)) ")
            writer.add(comment([note]))
            continue
        for place, (name, each) in zip(group, copies.items(), strict=True):
            macro = writer.name("at", name, upper=True)
            writer.add(f"#define {macro} {place} {comment([f'{name!r}: {meaning(each)}'])}")
    for name, each in shown.items():
        writer.constants(name, each)
    return total


def _value_tables(writer: Writer, variables: Sequence[Values]) -> dict[str, str]:
    pool = ArrayPool()
    numbers = {id(values): values for values in variables}
    firsts = {key: pool.add(passed(values)) for key, values in numbers.items()}
    tables: dict[str, ArrayLike] = {
        "first_value": [firsts[id(values)] for values in variables],
        "value_count": list(map(len, variables)),
        "value": pool.joined(np.int64),
    }
    return {name: writer.getter(name, data) for name, data in tables.items()}


def _memory_tables(
    writer: Writer, memories: Sequence[Memory], places: Mapping[str, int]
) -> dict[str, object]:
    signal, following, possible = ArrayPool(), ArrayPool(), ArrayPool()
    steps = [step for each in memories for step in each.steps]
    tables: dict[str, ArrayLike] = {
        "memory_reads": np.cumsum([0, *(len(each.reads) for each in memories)]),
        "signal_variable": [places[name] for each in memories for name in each.reads],
        "signal_width": [step.shape[1] for step in steps],
        "signal_first": list(map(signal.add, steps)),
        "signal": signal.joined(np.int64),
        "signals": [each.following.shape[1] for each in memories],
        "following_first": [following.add(each.following) for each in memories],
        "following": following.joined(np.int64),
        "possible_first": [possible.add(each.possible) for each in memories],
        "possible": possible.joined(np.int64),
    }
    getters = {name: writer.getter(name, data) for name, data in tables.items()}
    return {**getters, "memories": len(memories)}


def _table_choice(writer: Writer, policy: Policy, places: Mapping[str, int]) -> Choice:
    """Add a look-up over the value indices of just the variables that a table reads."""
    assert isinstance(policy.choices, RuleChoices)
    table = policy.choices.table
    read = Space({name: range(size) for name, size in table.rows.sizes.items()})
    choices = Dense(read, RuleChoices(read, table).at(read.multi_indices()))
    function, arguments = writer.name("decision"), [writer.name(n, prefix="in") for n in read.names]
    write_lookup(writer, Policy(choices, policy.actions), function, arguments)
    given = [f"(int32_t)c->index[{places[name]}]" for name in read.names]
    words: dict[str, object] = {
        "decision": function,
        "read": ", ".join(given + ["draw"] * policy.randomised),
        "joint_action": writer.getter("joint_action", policy.actions.multi_indices()),
    }
    return Choice([], _TABLE_CHOICE, words)
