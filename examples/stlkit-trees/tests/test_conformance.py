from stlkit_trees import DecisionTree, RiskDifference

from stlkit.testing import parametrize_with_checks


@parametrize_with_checks([DecisionTree(), RiskDifference()])
def test_conformance(check):
    check()
