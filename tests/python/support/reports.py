"""What a compiled model consists of, read from its report."""


def nodes_of(model):
    """The reports of all nodes, each followed by those of its subgraphs."""

    def walk(nodes):
        for node in nodes:
            yield node
            for subgraph in node["subgraphs"]:
                yield from walk(subgraph)

    return list(walk(model.report()["nodes"]))


def operators_of(model):
    """The operator of each node, in order."""
    return [node["op"] for node in nodes_of(model)]


def engines_of(model):
    """The engines that run at least one node."""
    return {node["engine"] for node in nodes_of(model)} - {""}
