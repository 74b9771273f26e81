import multiprocessing
from multiprocessing import shared_memory


def fill(name, seen):
    attached = shared_memory.SharedMemory(name)
    attached.buf[0] = seen["value"] = 7


with multiprocessing.Manager() as manager:
    block, seen = shared_memory.SharedMemory(create=True, size=100 << 20), manager.dict()
    worker = multiprocessing.Process(target=fill, args=(block.name, seen))
    worker.start()
    worker.join()
    print(block.buf[0], seen["value"])
    block.unlink()
