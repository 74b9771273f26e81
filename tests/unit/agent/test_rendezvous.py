"""The tasks of a group find each other, here on loopback."""

JOIN = """
    import json, os, socket
    master, size = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), int(os.environ["WORLD_SIZE"])
    if os.environ["RANK"] == "0":
        socket.create_server(master).close()
    print(json.dumps([master, size, *(int(os.environ[name]) for name in ("RANK", "NODE_RANK", "LOCAL_RANK"))]))
"""


def test_tasks_that_start_in_any_order_agree_on_an_address_and_a_free_port(node):
    node.plan(JOIN, nodes=2, tasks_per_node=2, procs_per_node=2)

    tasks = [node.start(*task) for task in ((1, 1), (1, 0), (0, 1), (0, 0))]

    masters, sizes, *numbers = zip(*map(node.printed, tasks), strict=True)
    assert len(set(map(tuple, masters))) == 1 and masters[0][0] == "127.0.0.1" and set(sizes) == {4}
    assert numbers == [(3, 2, 1, 0), (1, 1, 0, 0), (1, 0, 1, 0)]


def test_a_task_gives_up_on_a_first_one_that_never_came_when_the_job_is_stopped(node):
    node.plan(JOIN, nodes=2)
    task = node.start(1)

    node.signal("stop")

    assert node.finish(task) == (127, "runpack: rendezvous timed out: the first task never started\n")
