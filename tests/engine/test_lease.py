from tuner.engine.controller.lease import Lease
from tuner.engine.messages import Seat, Terms
from tuner.resources import Resources
from tuner.states import Request

A, B, C = (Seat(number, None, Resources(1), "node") for number in range(3))


def lease_on(*seats):
    return Lease(1, "sweep", "trial", Terms(seats, "start"))


def test_an_offer_changes_nothing_until_it_is_accepted():
    lease = lease_on(A)
    lease.offer_seats((A, B), "grow")
    assert (lease.terms.seats, lease.slots, lease.offered.is_set()) == ((A,), 2, True)
    assert lease.accept(7) == lease.terms == Terms((A, B), "grow", tune_iteration=7)
    assert (lease.accept(8), lease.offered.is_set()) == (None, False)


def test_seats_of_a_superseded_offer_come_back_at_once_and_accepted_ones_do_not():
    lease = lease_on(A, B)
    lease.offer_seats((A, B, C), "grow")
    assert lease.offer_seats((A,), "shrink") == [C]
    lease.accept(1)
    assert lease.slots == 2  # B's process has yet to leave


def test_a_pause_can_be_taken_back_only_before_it_is_accepted():
    lease = lease_on(A)
    lease.offer_request(Request.PAUSE, "")
    lease.offer_request(Request.RUN, "")
    assert lease.offer is None
    lease.offer_request(Request.PAUSE, "")
    lease.accept(1)
    lease.offer_request(Request.RUN, "")
    assert lease.latest.request is Request.PAUSE
    lease.offer_request(Request.CANCEL, "")
    assert lease.latest.request is Request.CANCEL


def test_leaving_the_loop_drops_a_resize_but_not_a_cancellation():
    growing, cancelled = lease_on(A, B), lease_on(A, B)
    growing.offer_seats((A, B, C), "grow")
    assert (growing.leave_loop(), growing.offer, growing.terms.seats) == ([C], None, (A,))
    cancelled.offer_request(Request.CANCEL, "asked")
    cancelled.leave_loop()
    assert cancelled.offer == Terms((A,), "asked", Request.CANCEL)
