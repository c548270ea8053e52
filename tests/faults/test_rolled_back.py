from tests.faults.test_standing import ended, standing


def test_a_server_from_a_kit_goes_on_from_a_rollback(federate):
    cluster = federate(3, 5)
    for command in (cluster.server(), *cluster.clients()):
        command.exits(0)
    cluster.command("rollback", cluster.run, 2).exits(0)
    cluster.check_ledger(2)
    for command in (cluster.server(), *cluster.clients()):
        command.exits(0)
    cluster.check_ledger(5)


def test_a_standing_job_is_rolled_back_on_its_stopped_server_or_once_it_is_fetched(federate, tmp_path):
    cluster = federate(3, 6)
    (server, operator), _ = standing(cluster), cluster.clients()
    cluster.hold(0, 6)
    number = operator.submit(cluster.kits.scenario)
    cluster.held(0, 6)
    cluster.run = cluster.kit("server") / "jobs" / str(number) / "results"
    assert "in use" in cluster.command("rollback", cluster.run, 2).exits(2)
    server.kill()
    cluster.release(0, 6)
    cluster.command("rollback", cluster.run, 2).exits(0)
    cluster.check_ledger(2)
    standing(cluster)
    assert ended(operator, number)["status"] == "finished"
    cluster.run = tmp_path / "fetched"
    operator.fetch(number, cluster.run)
    cluster.check_ledger(6)
    cluster.command("rollback", cluster.run, 4).exits(0)
    cluster.check_ledger(4)
