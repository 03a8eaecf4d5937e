"""The column names that need no flag."""

import re

_NODE = "node vertex user author paper account person"
# A column from each of these two lists makes a graph bipartite.
_USERS = "user customer buyer viewer listener reviewer"
_ITEMS = "item product movie book song track artist business"
USUAL = {
    "source": "source src from sender u node1 id1 head origin user user1 author1 rater caller "
    "nodea usera persona person1",
    "target": "target dst dest destination to tgt trg receiver recipient v j i node2 id2 tail item "
    "user2 author2 ratee callee product movie nodeb userb personb person2",
    "time": "time timestamp ts t date datetime snapshot year month week day unixtime unixts epoch "
    "period step timestep createdat when",
    "weight": "weight w rating value amount score count",
    "label": "label class y category target group",
    "id": f"id name {_NODE}",
}


def plain(name: str) -> str:
    """`FromNodeId`, `from_id` and `From` are one name. A unit in brackets is left off."""
    letters = re.sub(r"[(\[].*[)\]]|[\W_]", "", name.casefold())
    return re.sub(r"(?<=.)(node)?(id)?$", "", letters, count=1)


def is_usual(name: str, *roles: str) -> bool:
    return any(plain(name) in USUAL[role].split() for role in roles or USUAL)


def are_two_sets(source: str, target: str) -> bool | None:
    """What the names of an edge's two columns say: two sets of nodes, one set, or nothing."""
    names = {plain(source), plain(target)}
    users, items = (names & set(kind.split()) for kind in (_USERS, _ITEMS))
    if users and items:
        return True
    one_set = is_usual(source, "source") and is_usual(target, "target") and names != {"u", "i"}
    return False if one_set and not users | items else None
