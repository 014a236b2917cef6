"""A real Redis or Valkey Cluster on loopback."""

from contextlib import ExitStack

from harness import processes
from harness.store import Store, free_port

SLOTS = 16384


class Server(Store):
    def __init__(self, folder, authority, *options):
        folder.mkdir()
        self.bus_port = free_port()
        usual = f"--cluster-enabled yes --cluster-port {self.bus_port} --cluster-node-timeout 1500"
        usual += " --repl-diskless-sync-delay 0 --cluster-allow-replica-migration no"
        usual += " --tls-cluster yes --tls-replication yes" * bool(authority)
        super().__init__(folder, *usual.split(), *options, authority=authority)

    @property
    def id(self):
        return self.call("CLUSTER", "MYID")

    @property
    def role(self):
        return self.call("ROLE")[0]

    def view(self):
        """The ports of each range's primary and replicas, by its first and last slot."""
        ranges = self.call("CLUSTER", "SLOTS")
        return {(first, last): [each[1] for each in rest] for first, last, *rest in ranges}


class Cluster:
    """Its shards have equal shares of the slots. `replicas[i]`, if any, follows `shards[i]`."""

    def __init__(self, folder, *options, shards=3, replicas=False, authority=None):
        count = shards * (1 + replicas)
        self.servers = [Server(folder / f"server{i}", authority, *options) for i in range(count)]
        self.shards, self.replicas = self.servers[:shards], self.servers[shards:]
        self.key = self.servers[0].key
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            for epoch, server in enumerate(self.servers, 1):
                stack.enter_context(server).call("CLUSTER", "SET-CONFIG-EPOCH", epoch)
            self._form()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _form(self):
        for i, shard in enumerate(self.shards):
            first, end = (SLOTS * n // len(self.shards) for n in (i, i + 1))
            shard.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for i, server in enumerate(self.servers):
            for other in self.servers[:i]:
                server.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        self.settle()
        for shard, replica in zip(self.shards, self.replicas, strict=False):
            replica.call("CLUSTER", "REPLICATE", shard.id)
        processes.wait_until(self._are_replicas_listed, "the replicas follow")

    def _are_replicas_listed(self):
        for shard in self.shards:
            shard.call("FLUSHALL")  # the map lists a replica only once it has had a command
        views = [server.view() for server in self.servers]
        return all(sum(map(len, view.values())) == len(self.servers) for view in views)

    def settle(self):
        """Waits until the servers that run agree on the slots' owners."""

        def is_settled():
            running = [server for server in self.servers if server.process.poll() is None]
            owners = [{key: ports[0] for key, ports in each.view().items()} for each in running]
            return (
                all(b"cluster_state:ok" in server.call("CLUSTER", "INFO") for server in running)
                and all(each == owners[0] for each in owners)
                and set(owners[0].values()) <= {server.port for server in running}
            )

        processes.wait_until(is_settled, "the cluster has settled")

    def flags(self, key=None, **options):
        return self.servers[0].flags(key or self.key, **options)

    def owner(self, slot):
        running = next(server for server in self.servers if server.process.poll() is None)
        [port] = [ports[0] for (low, high), ports in running.view().items() if low <= slot <= high]
        return next(server for server in self.servers if server.port == port)

    def keys(self, pattern="*"):
        """The keys on each primary."""
        return [s.call("KEYS", pattern) for s in self.servers if s.role == b"master"]


class Move:
    """One slot's way to another shard, in the steps of `redis-cli --cluster reshard`."""

    def __init__(self, slot, source, target):
        self.slot, self.source, self.target = slot, source, target
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

    def carry_keys(self):
        while keys := self.source.call("CLUSTER", "GETKEYSINSLOT", self.slot, 100):
            self.source.call("MIGRATE", "127.0.0.1", self.target.port, "", 0, 5000, "KEYS", *keys)

    def finish(self):
        self.carry_keys()
        for server in self.target, self.source:
            server.call("CLUSTER", "SETSLOT", self.slot, "NODE", self.target.id)
