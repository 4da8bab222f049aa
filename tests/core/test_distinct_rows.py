import pytest
import torch

from hbounds.core.distinct_rows import distinct_rows, distinct_rows_of
from tests.models import normal


def in_blocks_of_seven(rows):
    return distinct_rows_of(lambda part: rows[part], len(rows), width=2**21 // 7)


@pytest.mark.parametrize("find", [distinct_rows, in_blocks_of_seven])
def test_distinct_rows_are_those_of_torch_unique(find):
    rows = normal(60, 2).round()  # with both 0.0 and −0.0
    distinct, inverse, counts = find(rows)
    assert sorted(distinct.tolist()) == rows.unique(dim=0).tolist()
    assert torch.equal(distinct[inverse], rows)
    assert counts.tolist() == [int((rows == row).all(1).sum()) for row in distinct]
