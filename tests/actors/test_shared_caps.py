from actors.runs.shared_caps import SharedCaps
from protocol.messages.runs import SharedCap


def test_runs_draw_on_one_cap_and_a_late_word_from_the_command_never_raises_it():
    caps = SharedCaps()
    with caps.joined(SharedCap("run", 10)) as first:
        first.spent["a"] = 4
        with caps.joined(SharedCap("run", 9)) as second, caps.joined(SharedCap("other", 1)) as other:
            second.spent["b"] = 1
            assert (first.left_usd, other.left_usd) == (5, 1)
        with caps.joined(SharedCap("run", 2)):  # The command has paid a judge meanwhile.
            assert first.left_usd == 2
