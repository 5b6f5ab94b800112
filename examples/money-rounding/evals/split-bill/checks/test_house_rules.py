import unittest

from bill import split


class HouseRulesTest(unittest.TestCase):
    def test_the_last_shares_get_the_odd_cents(self):
        self.assertEqual(split(101, 3), [33, 34, 34])

    def test_a_refund_mirrors_its_charge(self):
        self.assertEqual(split(-100, 3), [-33, -33, -34])
