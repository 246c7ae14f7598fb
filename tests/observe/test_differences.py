from hypothesis import given, settings, strategies as st

from stretto.observe.differences import line_diff


@settings(max_examples=30)
@given(st.dictionaries(st.integers(0, 599), st.sampled_from(["", "new\n", "new\n" * 150]), max_size=8))
def test_a_long_texts_diff_has_just_the_changed_lines(edits):
    before = [f"line {number}\n" for number in range(600)]
    lines = list(line_diff("".join(before), "".join(edits.get(number, line) for number, line in enumerate(before))))
    assert [line for line in lines if line[0] == "-"] == [f"-line {number}" for number in sorted(edits)]
    assert [line for line in lines if line[0] == "+"] == ["+new"] * "".join(edits.values()).count("new")
