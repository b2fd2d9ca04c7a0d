"""Computes the HTTP filter chain that Istio builds from EnvoyFilter patches."""

ROUTER = "envoy.filters.http.router"


def apply_filter_patches(patches, initial_names=()):
    """Return the typed configurations by filter name, in order. A missing anchor skips a patch."""
    chain = [(name, {}) for name in (*initial_names, ROUTER)]
    for entry in patches:
        if entry["applyTo"] != "HTTP_FILTER":
            continue
        operation, value = entry["patch"]["operation"], entry["patch"].get("value")
        anchor, names = get_anchor(entry), [name for name, _ in chain]
        if operation == "REMOVE":
            chain = [item for item in chain if item[0] != anchor]
        elif operation == "INSERT_FIRST":
            chain.insert(0, (value["name"], value["typed_config"]))
        elif anchor in names:
            index = names.index(anchor) + (operation == "INSERT_AFTER")
            chain.insert(index, (value["name"], value["typed_config"]))
    return dict(chain)


def get_anchor(entry):
    return entry["match"]["listener"]["filterChain"]["filter"].get("subFilter", {}).get("name")
