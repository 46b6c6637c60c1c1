import unittest

from src.prices import total


class Total(unittest.TestCase):
    def test_a_discount_is_taken_off(self):
        self.assertEqual(total([600, 400], 10), 900)
