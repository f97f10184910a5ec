# Where does the code run? `backends` offers places, lowest rank first, and
# `exclude` removes one whoever offered it. Sluice itself removes those in
# `input.unfit`, which cannot enforce the grant.
package sluice.placement

matching_routes := [candidate |
	some candidate in data.settings.backends.routes
	every condition, value in object.get(candidate, "when", {}) {
		holds(condition, value)
	}
]

# The first route that matches stands in for `order`.
route := matching_routes[0] if {
	count(matching_routes) > 0
} else := {"order": data.settings.backends.order}

holds("tenants", names) if input.tenant in names

holds("callers", names) if input.caller.name in names

holds("languages", names) if input.request.language in names

holds("templates", names) if input.request.template in names

holds("labels", labels) if object.subset(input.request.labels, labels)

# The size of an uploaded file is not known here, nor that of a session's later turns.
holds("max_bytes", most) if {
	input.request.session == ""
	count(input.request.code) + sum([file.bytes | some file in input.request.files]) <= most
	every file in input.request.files {
		file.object == ""
	}
}

holds("harmless", wanted) if wanted == harmless

holds("names_backend", wanted) if wanted == names_backend

default names_backend := false

names_backend if input.request.backend != ""

# Every turn after the first names its session's back end, and all must take one route.
names_backend if input.request.session != ""

# Nothing was found, nothing went unread, and the code reaches for nothing. A
# session is never harmless, because its later turns are not known yet.
default harmless := false

harmless if {
	input.request.code != ""
	input.request.session == ""
	every finding in input.findings {
		finding.severity == "info"
	}
	every list in [input.capabilities, input.unanalyzed, input.classes, input.request.network, input.request.secrets] {
		count(list) == 0
	}
}

exclude contains backend.name if {
	some backend in input.backends
	not backend.name in route.order
}

# Root is one flaw away from a kernel that it shares.
exclude contains backend.name if {
	input.request.root
	not data.settings.root.on_shared_kernel
	some backend in input.backends
	backend.root
	not backend.isolation in {"userspace-kernel", "microvm"}
}

known[backend.name] := backend if some backend in input.backends

available := [name |
	some name in route.order
	known[name]
	not name in exclude
]

# What the request would cost if it kept its CPUs busy for one second.
cost(name) := sum([price.execution, price.second, input.request.cpus * price.cpu_second, gigabytes * price.gb_second]) if {
	price := known[name].price
	gigabytes := input.request.memory_mb / 1024
}

ranked := [entry[2] | some entry in sort([[cost(name), i, name] | some i, name in available])] if {
	route.cheapest
} else := available

# Back ends with a weight share the first rank. The rest follow in order.
backends contains {"name": name, "rank": 100, "weight": route.weights[name], "fallback": fallback(name)} if {
	some name in ranked
}

backends contains {"name": name, "rank": 101 + i, "fallback": fallback(name)} if {
	some i, name in ranked
	not route.weights[name]
}

fallback(name) := false if {
	name in data.settings.backends.no_fallback
} else := true

deny contains {"rule": "backend", "message": message} if {
	input.request.backend != ""
	not input.request.backend in available
	message := sprintf(
		"back end %s is not available: leave `backend` out or use one of %v. It needs a worker, and a place in settings.backends.order or in the request's route",
		[input.request.backend, available],
	)
}

deny contains {"rule": "root", "message": message} if {
	input.request.root
	with_root := [name | some name in available; known[name].root]
	every name in with_root {
		not input.request.backend in {"", name}
	}
	message := sprintf(
		"root needs a back end that does not share its host's kernel, such as gvisor or firecracker. Those available are %v: use one, or leave `root` out",
		[with_root],
	)
}
