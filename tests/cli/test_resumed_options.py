from cli.verdicts.plan import SuiteOptions, merged


def test_a_zero_that_is_given_again_is_applied():
    stored = SuiteOptions(min_quality=80, min_slice=50, claim_improvement=True)
    assert merged(stored, SuiteOptions(min_quality=0)) == SuiteOptions(
        min_quality=0, min_slice=50, claim_improvement=True
    )
