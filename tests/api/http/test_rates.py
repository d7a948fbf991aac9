import pytest

from api.http.problems import Problem
from api.http.rates import BURST_SECONDS, RateLimiter


def test_a_new_service_account_brings_its_namespace_no_new_allowance():
    limiter = RateLimiter(5, "requests")
    for number in range(5 * BURST_SECONDS):
        limiter.count(f"system:serviceaccount:lab:robot-{number}", 0)
    with pytest.raises(Problem):
        limiter.check("system:serviceaccount:lab:another", 0)
    limiter.check("system:serviceaccount:other-lab:robot-0", 0)
    limiter.check("ada", 0)
