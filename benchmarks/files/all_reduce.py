import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    assert (dist.get_world_size(), total.item()) == (2, 3)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
