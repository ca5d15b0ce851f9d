"""Some releases give zeros, and not NaN, for attention with a query of NaN (pytorch#141128)."""

import unittest

import torch


class Attention(unittest.TestCase):
    @unittest.skipIf(torch.__version__.startswith("1."), "scaled_dot_product_attention came with torch 2.0")
    def test_query_of_nan(self) -> None:
        query, key, value = (torch.ones(1, 1, 2, 4) for _ in range(3))
        query[0, 0, 0] = float("nan")
        of_nan, of_ones = torch.nn.functional.scaled_dot_product_attention(query, key, value)[0, 0]
        print("NaNs", int(of_nan.isnan().sum()))
        self.assertEqual(of_ones.tolist(), [1, 1, 1, 1])


unittest.main()
