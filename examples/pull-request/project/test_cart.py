import unittest

from cart import total


class TotalTest(unittest.TestCase):
    def test_quantities(self):
        self.assertEqual(total([(250, 2), (100, 3)]), 800)
