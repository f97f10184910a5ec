# Outside its repository, the agent may only read.
package sluice.egress

deny contains {"rule": "agent", "message": "the agent may only GET and HEAD, with inspection"} if {
	input.caller.name == data.agent.caller
	input.kind in {"http", "tunnel"}
	not agent_reads
}

agent_reads if {
	input.kind == "http"
	input.method in {"GET", "HEAD"}
}
