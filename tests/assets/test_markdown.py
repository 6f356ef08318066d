from perf_dagster.assets import markdown


def test_prose_escapes_markup_and_leaves_the_rest_readable_in_a_log():
    plain = "1,060 rows (5.66%), more than max_failure_rate allows: run with accept_checks: [drift_team]."
    assert markdown.prose(plain) == plain
    assert (
        markdown.prose("[a](/b) <b> *c* _d_ &amp;\nnext") == r"[a]\(/b) \<b> \*c\* \_d\_ \&amp;" + "\n- next"
    )


def test_a_long_block_says_how_much_is_shown():
    assert markdown.block("x" * 7000).endswith("```\n\n6,000 of 7,000 characters shown.")
    assert markdown.block("x" * 6000).endswith("```")
