# A request that holds card numbers gets a kernel of its own and no way out
# that DLP cannot read. If it can reach the network at all, a person looks first.
package sluice.placement

holds_cards if {
	some found in input.classes
	found.category == "card"
}

exclude contains backend.name if {
	holds_cards
	some backend in input.backends
	not backend.name in {"firecracker", "gvisor"}
}

deny contains {"rule": "card-data", "message": sprintf("card data may not go with uninspected host %s", [host])} if {
	holds_cards
	some host in input.grant.uninspected_hosts
}

hold contains {"rule": "card-data", "message": "the request holds card data and can reach the network"} if {
	holds_cards
	count(input.grant.hosts) + count(input.grant.repositories) > 0
}
