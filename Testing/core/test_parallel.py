import pytest

from planmaps.parallel import in_threads
from planmaps.progress import silent


def test_blas_has_one_thread_beside_ours_and_gets_its_own_back():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    if not blas:
        pytest.skip("the threads of this BLAS can't be set")

    def fewest_threads(_):
        return min(pool["num_threads"] for pool in blas.info())

    with blas.limit(limits=2):
        assert list(in_threads(fewest_threads, range(3), silent, "")) == [1, 1, 1]
        assert fewest_threads(None) == 2
