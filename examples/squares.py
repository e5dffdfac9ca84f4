"""A producer and a worker in Python. With a server running: python examples/squares.py"""

import workmesh

client = workmesh.Client()


@client.worker("squares", concurrency=8)
def square(job: workmesh.Assignment) -> int:
    return int(job.payload) ** 2


if __name__ == "__main__":
    enqueued = client.enqueue("squares", 12)
    square.run(drain=True)
    print("12² =", client.result(enqueued.id))
