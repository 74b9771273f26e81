import os
import time

import submitit


def task() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
    import all_reduce

    all_reduce.main()


executor = submitit.SlurmExecutor("../submitit")
executor.update_parameters(nodes=2, ntasks_per_node=1)
job = executor.submit(task)
while not all(job.task(rank).paths.result_pickle.exists() for rank in range(2)):  # its own wait polls each second
    time.sleep(0.05)
job.results()
