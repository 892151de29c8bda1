import unittest

from prices import discounted


class Discounts(unittest.TestCase):
    def test_none(self):
        self.assertEqual(discounted(2000, 0), 2000)

    def test_a_quarter_off(self):
        self.assertEqual(discounted(2000, 25), 1500)
