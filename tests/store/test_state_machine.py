from tests.store.state_machine import explore


def test_no_order_of_events_loses_or_doubles_a_job(store, tmp_path):
    explore(store, tmp_path, runs=15)
