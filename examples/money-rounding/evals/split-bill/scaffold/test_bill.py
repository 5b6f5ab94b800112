import unittest

from bill import split


class SplitTest(unittest.TestCase):
    def test_shares_add_up(self):
        self.assertEqual(sum(split(100, 3)), 100)
