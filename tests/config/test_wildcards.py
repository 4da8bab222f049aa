from hbounds.config.wildcards import path_safe


def test_names_become_distinct_plain_words():
    names = ["digits", "Digits", "../up", "a b", "a$b", "-rf", "relu:hidden=8", "é", "x" * 99]
    safe = ["digits", "Digits-2", "_._up", "a_b", "a_b-2", "_rf", "relu_hidden=8", "é", "x" * 40]
    assert path_safe(names) == safe
